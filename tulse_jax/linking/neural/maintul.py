"""MainTUL: an LSTM and a Transformer teach each other, one seeing a trajectory and the other a longer view.

A training row holds the trajectory, a gap, and the long view, so that one pass with little padding serves both.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Integer

from tulse_jax.core import ragged
from tulse_jax.data import clock
from tulse_jax.data.parts import Shards
from tulse_jax.data.shards import Host, host_rows
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.layers.arrays import Array
from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.layers.transformer import Transformer, masked_maximum
from tulse_jax.linking.encodings import HOURS, Encoding, fit_encoding
from tulse_jax.linking.linker import Context
from tulse_jax.linking.neural.batches import Examples
from tulse_jax.linking.neural.network import SequenceLinker
from tulse_jax.linking.neural.sequences import Sequences
from tulse_jax.linking.settings import MainTulSettings
from tulse_jax.training import precision
from tulse_jax.training.task import Batch, Variables

COMPANIONS = 8
COMPANION_POINTS = 32
TEMPERATURE = 10.0
DISTILLATION_WEIGHT = 10.0
TRANSFORMER_LAYERS = 3
GAP = -1
"""In place of a cell."""
CPU_POINTS_AT_ONCE = 2560
ACCELERATOR_POINTS_AT_ONCE = 32_768

Tokens = Integer[Array, "batch steps 3"]
"""A cell, an hour, and the minutes passed."""
Lengths = Integer[Array, " batch"]


class MainTulNetwork(nn.Module):
    cells: int
    users: int
    units: int
    dropout: float

    def __call__(self, tokens: Tokens, length: Lengths, train: bool = False) -> Float[Array, "batch users"]:
        short, _ = self.by_view(tokens, length)
        return short.mean(0)

    def embed(self, tokens: Tokens, length: Lengths) -> Float[Array, "batch width"]:
        """The two encoders' summaries, joined."""
        short, _ = self._summaries(tokens, length)
        return jnp.concatenate(short, -1)

    @nn.compact
    def by_view(
        self, tokens: Tokens, length: Lengths, seeds: Integer[Array, " batch"] | None = None
    ) -> Float[Array, "2 2 batch users"]:
        """Logits for the short and the long view, by the LSTM and the Transformer."""
        classifiers = [Classifier(self.users, 0, self.dropout, name=f"Classifier_{number}") for number in range(2)]
        return jnp.array(
            [
                [classify(summary, seeds) for classify, summary in zip(classifiers, of_view, strict=True)]
                for of_view in self._summaries(tokens, length)
            ]
        )

    @nn.compact
    def _summaries(self, tokens: Tokens, length: Lengths) -> list[tuple[Array, Array]]:
        """For each view, the LSTM's last output and the maximum of the Transformer's. Stored models fix the names."""
        cell, hour, minutes = tokens.T
        embed = functools.partial(nn.Embed, embedding_init=nn.initializers.normal(1.0))
        place = embed(self.cells + 1, self.units // 2, name="Embed_0")(cell) * (cell < self.cells)[..., None]
        points = jnp.concatenate([place, embed(HOURS, max(1, self.units // 8), name="Embed_1")(hour)], -1)
        mask = ((jnp.arange(len(cell))[:, None] < length) & (cell != GAP)).astype(points.dtype)
        recurrent, _ = Recurrent(self.units, name="Recurrent_0")(points, mask)
        attended, _ = Transformer(self.units // 2, TRANSFORMER_LAYERS, name="Transformer_0")(points, mask, minutes / 60)

        is_past_gap = jnp.cumsum(cell == GAP, axis=0) > 0
        summaries = []
        for in_view in (mask * ~is_past_gap, mask * is_past_gap):
            is_last = in_view * (1 - jnp.pad(in_view[1:], ((0, 1), (0, 0))))
            summaries.append(((recurrent * is_last[..., None]).sum(0), masked_maximum(attended, in_view)))
        return summaries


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


class _BothViews(Examples):
    """Drawn afresh in each epoch."""

    def __init__(self, shards: Shards, as_sequences: Callable[[Trajectories], Sequences], seed: int) -> None:
        super().__init__(shards, as_sequences)
        self._seed = seed
        self._views = functools.lru_cache(maxsize=1)(self._draw_views)

    def _draw_views(self, shard: int, epoch: int) -> Sequences:
        short = self.shards.read(shard)
        long = long_views(short, np.random.default_rng([self._seed, epoch, shard, COMPANIONS]))
        return joined_by_gaps(self.as_sequences(short), self.as_sequences(long))

    def sequences(self, shard: int, host: Host, epoch: int) -> Sequences:
        both = self._views(shard, epoch)
        return both.take(np.arange(len(both.lengths))[host_rows(len(both.lengths), host)])

    def lengths(self, shard: int, epoch: int) -> np.ndarray:
        return self._views(shard, epoch).lengths

    def longest(self) -> int:
        return 2 * super().longest() + 1 + COMPANION_POINTS


@dataclasses.dataclass(frozen=True)
class MainTulLinker(MainTulSettings, SequenceLinker):
    def encode(self, train: Shards, context: Context) -> Encoding:
        return fit_encoding("index", train, context, self.seed)

    def build(self, users: int, cells: int) -> nn.Module:
        return MainTulNetwork(cells, users, self.units, self.dropout)

    def tokens(self, encoding: Encoding, trajectories: Trajectories, timezone: str) -> Integer[np.ndarray, "points 3"]:
        hour = clock.hour_of_day(trajectories.time_us, timezone)
        minutes = trajectories.time_us // (60 * clock.SECOND_US)
        elapsed = minutes - minutes[trajectories.offsets[trajectories.trajectory_index]]
        return np.column_stack([encoding.tokens(trajectories), hour, elapsed]).astype(np.int32)

    def inputs(self, table: Any, batch: Batch) -> tuple:
        return batch["tokens"], batch["length"]

    def examples(self, train: Shards, as_sequences: Callable[[Trajectories], Sequences]) -> Examples:
        return _BothViews(train, as_sequences, self.seed)

    def training_logits(
        self, network: nn.Module, variables: Variables, table: Any, batch: Batch
    ) -> tuple[Any, Variables]:
        return network.apply(variables, *self.inputs(table, batch), batch["seed"], method="by_view"), {}

    def losses(self, logits: Any, user: Any) -> Float[jax.Array, " batch"]:
        short, long = logits
        labels = jnp.broadcast_to(user, logits.shape[:3])
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum(0)
        # Each encoder's short view learns from the other encoder's long one.
        student = nn.log_softmax(short / TEMPERATURE)
        teacher = nn.log_softmax(long[::-1] / TEMPERATURE)
        divergence = optax.losses.kl_divergence_with_log_targets(student, teacher)
        return (cross_entropy + DISTILLATION_WEIGHT * TEMPERATURE**2 * divergence).sum(0)

    @property
    def has_transformer(self) -> bool:
        return True

    def arithmetic(self) -> str:
        return precision.resolve(self.precision, self.units)

    def rows_at_once(self, batch: Batch) -> float:
        points = CPU_POINTS_AT_ONCE if jax.default_backend() == "cpu" else ACCELERATOR_POINTS_AT_ONCE
        return max(1, points // batch["tokens"].shape[1])
