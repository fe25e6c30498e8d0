"""An encoder, a pooling and a classifier, composed. `Tulse` is the paper's choice of the three."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float, Integer, Shaped

from tulse_jax.layers.arrays import Array
from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.lookup import Lookup, ProjectedTable
from tulse_jax.layers.pooling import AttentionPooling
from tulse_jax.layers.recurrent import Recurrent

MAX_PROJECTED_VALUES = 2**25

Points = Float[Array, "*batch steps features"] | Lookup
Mask = Shaped[Array, "*batch steps"]
"""True, or 1, for a point, with padding at either end."""


class _Composition(nn.Module):
    """Of the submodules `encoder`, `pooling` and `classifier`. Its arrays may start with any number of batch axes."""

    def __call__(
        self, points: Points, mask: Mask, train: bool | None = None, seeds: Integer[Array, " rows"] | None = None
    ) -> Float[Array, "*batch users"]:
        """The logits. `Classifier` says when dropout is on."""
        logits = self.classifier(self.pooling(*self._encode(points, mask)), seeds, train)
        return logits.reshape(*mask.shape[:-1], -1)

    def embed(self, points: Points, mask: Mask) -> Float[Array, "*batch width"]:
        """What the classifier sees of each trajectory."""
        return self.pooling(*self._encode(points, mask)).reshape(*mask.shape[:-1], -1)

    def attention(self, points: Points, mask: Mask) -> Float[Array, "*batch heads steps"]:
        """Each head's weight on each point. A trajectory's add up to 1."""
        return self.pooling.attention(*self._encode(points, mask)).reshape(*mask.shape[:-1], -1, mask.shape[-1])

    def _encode(self, points: Any, mask: Array) -> tuple[Array, ...]:
        """The encoder's outputs, its final state and the mask, all time-major."""
        encoder = self.encoder
        steps = mask.shape[-1]
        mask = (mask.reshape(-1, steps).T > 0).astype(jnp.float32)
        if not isinstance(points, Lookup):
            return *encoder(points.reshape(-1, steps, points.shape[-1]).swapaxes(0, 1), mask), mask

        table = points.table
        tokens = points.tokens.swapaxes(0, 1)
        if isinstance(table, ProjectedTable):
            projected = jax.vmap(lambda rows, index: rows[index].mean(2))(table.gate_inputs, encoder.each_way(tokens))
        elif points.is_one_hot and type(encoder) is Recurrent:  # A subclass may do more with the points.
            projected = encoder.project_one_hot(encoder.each_way(tokens), table.shape[1])
        else:
            return *encoder(table[tokens].sum(2), mask), mask
        return *encoder.recur(projected, mask), mask

    def projected_table(self, table: Float[Array, "rows features"], tokens_per_point: int) -> Array | ProjectedTable:
        """Once the weights are fixed, a row need only be projected once, however often it is looked up."""
        encoder = self.encoder
        if type(encoder) is not Recurrent:
            return table
        if len(encoder.directions) * len(table) * encoder.gate_width > MAX_PROJECTED_VALUES:
            return table
        # The mean of projections holds the bias once, where their sum would hold it for each token.
        return ProjectedTable(encoder.project(jnp.stack([tokens_per_point * table] * len(encoder.directions))))


class SequenceClassifier(_Composition):
    encoder: nn.Module
    pooling: nn.Module
    classifier: nn.Module


class Tulse(_Composition):
    """Hu et al. 2025: a BiLSTM, multi-head attention and a dense classifier.

    It takes points [batch, steps, features] and a mask [batch, steps], which is false on padding at either end.

    >>> import jax, jax.numpy as jnp
    >>> from tulse_jax import Tulse
    >>> points, mask = jnp.ones((64, 10, 36)), jnp.ones((64, 10), bool)
    >>> network = Tulse(users=12, units=8)
    >>> variables = jax.jit(network.init)(jax.random.key(0), points, mask)
    >>> jax.jit(network.apply)(variables, points, mask, rngs={"dropout": jax.random.key(1)}).shape
    (64, 12)
    """

    users: int
    units: int = 400
    heads: int = 6
    dropout: float = 0.6

    def setup(self) -> None:
        self.encoder = Recurrent(self.units, "lstm", bidirectional=True)
        self.pooling = AttentionPooling(self.heads)
        self.classifier = Classifier(self.users, 2 * self.units, self.dropout)
