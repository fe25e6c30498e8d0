"""MainTUL: an LSTM and a Transformer teach each other, one seeing a trajectory and the other a longer view.

A training row holds the trajectory, a gap, and the long view, so that one pass with little padding serves both.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from tulse_jax.core import ragged
from tulse_jax.data import clock
from tulse_jax.data.shards import Host, host_rows
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.layers.transformer import Transformer, masked_maximum
from tulse_jax.linking.neural.network import NetworkLinker, Recipe
from tulse_jax.linking.neural.sequences import Sequences
from tulse_jax.training.task import Batch, Params

COMPANIONS = 8
COMPANION_POINTS = 32
TEMPERATURE = DISTILLATION_WEIGHT = 10.0
GAP = -1
"""In place of a cell."""
CPU_POINTS_AT_ONCE = 2560
ACCELERATOR_POINTS_AT_ONCE = 32_768


class MainTulNetwork(nn.Module):
    cells: int
    users: int
    units: int
    dropout: float

    @nn.compact
    def by_view(self, batch: Batch) -> jax.Array:
        """Logits [(short, long), (LSTM, Transformer), rows, users]. A token is a cell, an hour and minutes passed."""
        cell, hour, minutes = batch["tokens"].T
        init = nn.initializers.normal(1.0)
        place = nn.Embed(self.cells + 1, self.units // 2, embedding_init=init)(cell) * (cell < self.cells)[..., None]
        points = jnp.concatenate([place, nn.Embed(24, max(1, self.units // 8), embedding_init=init)(hour)], -1)
        mask = ((jnp.arange(len(cell))[:, None] < batch["length"]) & (cell != GAP)).astype(points.dtype)
        recurrent, _ = Recurrent(self.units)(points, mask)
        attended, _ = Transformer(self.units // 2, layers=3)(points, mask, minutes / 60)

        classifiers = [Classifier(self.users, 0, self.dropout) for _ in range(2)]
        is_past_gap = jnp.cumsum(cell == GAP, axis=0) > 0
        logits = []
        for in_view in (mask * ~is_past_gap, mask * is_past_gap):
            is_last = in_view * (1 - jnp.pad(in_view[1:], ((0, 1), (0, 0))))
            finals = (recurrent * is_last[..., None]).sum(0), masked_maximum(attended, in_view)
            logits.append(
                [classify(final, batch.get("seed")) for classify, final in zip(classifiers, finals, strict=True)]
            )
        return jnp.array(logits)

    def __call__(self, table: jax.Array, batch: Batch) -> jax.Array:
        return self.by_view(batch)[0].mean(0)


def companions(user: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[rows, 1 + COMPANIONS]: each row, then other rows of its user in random order, or -1. `user` is sorted."""
    first, end = (np.searchsorted(user, user, side) for side in ("left", "right"))
    chosen = np.arange(len(user))[:, None]
    for _ in range(COMPANIONS):
        left = end - first - chosen.shape[1]
        drawn = first + random.integers(np.maximum(left, 1))
        for taken in np.sort(chosen, axis=1).T:
            drawn += drawn >= taken
        chosen = np.column_stack([chosen, np.where(left > 0, drawn, -1)])
    return chosen


def long_views(trajectories: Trajectories, random: np.random.Generator) -> Trajectories:
    """Each trajectory with the first `COMPANION_POINTS` points of its companions, in order of time."""
    members = companions(trajectories.user, random)
    ends = np.cumsum(np.where(members < 0, 0, trajectories.lengths[members]), axis=1)
    counts = np.diff(np.minimum(ends, ends[:, :1] + COMPANION_POINTS), prepend=0)
    points = ragged.ranges(trajectories.offsets[members].ravel(), counts.ravel())
    view = np.repeat(np.arange(len(members)), counts.sum(1))
    in_order = points[np.lexsort((trajectories.time_us[points], view))]
    return trajectories.with_points(in_order, trajectories.user, counts.sum(1))


def joined_by_gaps(short: Sequences, long: Sequences) -> Sequences:
    both = dataclasses.replace(short, lengths=short.lengths + 1 + long.lengths)
    tokens = np.tile(np.array([GAP, 0, 0], np.int32), (both.lengths.sum(), 1))
    tokens[ragged.ranges(both.offsets[:-1], short.lengths)] = short.tokens
    tokens[ragged.ranges(both.offsets[1:] - long.lengths, long.lengths)] = long.tokens
    return dataclasses.replace(both, tokens=tokens)


class MainTul(NetworkLinker):
    own = Recipe(encoding="index", encoder="lstm", units=1024, dropout=0.1, batch_size=512)
    has_transformer = True

    def build(self) -> nn.Module:
        return MainTulNetwork(len(self.arrays["cells"]), self.users, self.recipe.units, self.recipe.dropout)

    def tokens(self, trajectories: Trajectories) -> np.ndarray:
        hour = clock.hour_of_day(trajectories.time_us, self.dataset.read_settings.timezone)
        minutes = trajectories.time_us // (60 * clock.SECOND_US)
        elapsed = minutes - minutes[trajectories.offsets[trajectories.trajectory_index]]
        return np.column_stack([ragged.find(self.arrays["cells"], trajectories.cell), hour, elapsed]).astype(np.int32)

    def _views(self, shard: int, epoch: int) -> tuple[Trajectories, Trajectories]:
        short = self.dataset.trajectories("train", shard).thinned()
        return short, long_views(short, np.random.default_rng([self.training.seed, epoch, shard, COMPANIONS]))

    def training_sequences(self, shard: int, host: Host, epoch: int) -> Sequences:
        both = joined_by_gaps(*map(self.sequences, self._views(shard, epoch)))
        return both.take(np.arange(len(both.lengths))[host_rows(len(both.lengths), host)])

    def training_lengths(self, shard: int, epoch: int) -> np.ndarray:
        short, long = self._views(shard, epoch)
        return short.lengths + 1 + long.lengths

    def training_histogram(self, trajectories_by_length: np.ndarray) -> np.ndarray:
        longest = 2 * np.flatnonzero(trajectories_by_length)[-1] + 1 + COMPANION_POINTS
        lengths = (self.training_lengths(shard, 0) for shard in self.dataset.shards("train"))
        histogram = np.sum([np.bincount(of_shard, minlength=longest + 1) for of_shard in lengths], axis=0)
        histogram[longest] = max(histogram[longest], 1)
        return histogram

    def rows_at_once(self, batch: Batch) -> float:
        points = CPU_POINTS_AT_ONCE if jax.default_backend() == "cpu" else ACCELERATOR_POINTS_AT_ONCE
        return max(1, points // batch["tokens"].shape[1])

    def loss(self, params: Params, table: jax.Array, batch: Batch) -> jax.Array:
        short, long = self.network.apply(params, batch, method="by_view")
        labels = jnp.broadcast_to(batch["user"], short.shape[:2])
        entropy = sum(optax.softmax_cross_entropy_with_integer_labels(logits, labels) for logits in (short, long))
        # Each encoder's short view learns from the other encoder's long one.
        softened = (nn.log_softmax(logits / TEMPERATURE) for logits in (short, long[::-1]))
        divergence = optax.losses.kl_divergence_with_log_targets(*softened)
        return ((entropy + DISTILLATION_WEIGHT * TEMPERATURE**2 * divergence) * batch["weight"]).sum()
