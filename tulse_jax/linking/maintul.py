"""MainTUL: an LSTM and a Transformer teach each other, one seeing a trajectory and the other a longer view."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from tulse_jax.data import clock, ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.layers.transformer import Transformer
from tulse_jax.linking.network import NetworkLinker, Recipe
from tulse_jax.training.task import Batch, Params

COMPANIONS = 8
COMPANION_POINTS = 32
TEMPERATURE = DISTILLATION_WEIGHT = 10.0


class MainTulNetwork(nn.Module):
    cells: int
    users: int
    units: int
    dropout: float

    @nn.compact
    def both(self, tokens: jax.Array, length: jax.Array, seeds: jax.Array | None) -> jax.Array:
        """Logits [(LSTM, Transformer), rows, users]. A token is a cell, an hour and a time in minutes."""
        cell, hour, minutes = tokens.T
        init = nn.initializers.normal(1.0)
        place = nn.Embed(self.cells + 1, self.units // 2, embedding_init=init)(cell) * (cell < self.cells)[..., None]
        points = jnp.concatenate([place, nn.Embed(24, max(1, self.units // 8), embedding_init=init)(hour)], -1)
        mask = (jnp.arange(len(points))[:, None] < length).astype(points.dtype)
        finals = (
            Recurrent(self.units)(points, mask)[1],
            Transformer(self.units // 2, layers=3)(points, mask, (minutes - minutes[:1]) / 60)[1],
        )
        return jnp.stack([Classifier(self.users, 0, self.dropout)(final, seeds) for final in finals])

    def __call__(self, table: jax.Array, batch: Batch) -> jax.Array:
        return self.both(batch["tokens"], batch["length"], None).mean(0)


class MainTul(NetworkLinker):
    own = Recipe(encoding="index", encoder="lstm", units=1024, dropout=0.1, batch_size=512)

    def build(self) -> nn.Module:
        return MainTulNetwork(len(self.arrays["cells"]), self.users, self.recipe.units, self.recipe.dropout)

    def tokens(self, trajectories: Trajectories) -> np.ndarray:
        hour = clock.hour_of_day(trajectories.time_us, self.dataset.read_settings.timezone)
        minutes = trajectories.time_us // (60 * clock.SECOND_US)
        return np.column_stack([ragged.find(self.arrays["cells"], trajectories.cell), hour, minutes]).astype(np.int32)

    def training_batch(
        self, trajectories: Trajectories, tokens: np.ndarray, rows: np.ndarray, steps: int, seeds: np.ndarray
    ) -> Batch:
        """Adds the long view: the trajectory and others of its user, in order of time. A shard is sorted by user."""
        long = np.zeros((len(rows), steps + COMPANION_POINTS, tokens.shape[1]), np.int32)
        lengths = np.zeros(len(rows), np.int32)
        firsts, ends = (np.searchsorted(trajectories.user, trajectories.user[rows], side) for side in ("left", "right"))
        for number, (row, first, end, seed) in enumerate(zip(rows, firsts, ends, seeds, strict=True)):
            others = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(first, end), row))[:COMPANIONS]
            chosen = np.append(row, others)
            view = tokens[ragged.ranges(trajectories.offsets[chosen], trajectories.lengths[chosen])[: long.shape[1]]]
            long[number, : len(view)], lengths[number] = (view[np.argsort(view[:, 2], kind="stable")], len(view))
        return super().training_batch(trajectories, tokens, rows, steps, seeds) | {
            "long_tokens": long,
            "long_length": lengths,
        }

    def loss(self, params: Params, table: jax.Array, batch: Batch) -> jax.Array:
        short, long = (
            self.network.apply(params, batch[f"{view}tokens"], batch[f"{view}length"], batch["seed"], method="both")
            for view in ("", "long_")
        )
        labels = jnp.broadcast_to(batch["user"], short.shape[:2])
        entropy = sum(optax.softmax_cross_entropy_with_integer_labels(logits, labels) for logits in (short, long))
        # Each encoder's short view learns from the other encoder's long one.
        softened = (nn.log_softmax(logits / TEMPERATURE) for logits in (short, long[::-1]))
        divergence = optax.losses.kl_divergence_with_log_targets(*softened)
        return ((entropy + DISTILLATION_WEIGHT * TEMPERATURE**2 * divergence) * batch["weight"]).sum()
