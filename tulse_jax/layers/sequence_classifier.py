"""A table of points, an encoder, a pooling and a classifier, composed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from tulse_jax.layers.recurrent import Recurrent

MAX_PROJECTED_VALUES = 2**25


class ProjectedTable(NamedTuple):
    gate_inputs: jax.Array
    """[directions, rows of the table, gates]"""


class SequenceClassifier(nn.Module):
    """A point is the sum of the table's rows that its `tokens` name."""

    encoder: nn.Module
    pooling: nn.Module
    classifier: nn.Module
    one_hot: bool = False
    """Whether the table is the identity, with a last row of zeros."""

    def __call__(self, table: jax.Array | ProjectedTable, batch: Mapping[str, Any]) -> jax.Array:
        tokens = batch["tokens"].swapaxes(0, 1)
        mask = (jnp.arange(len(tokens))[:, None] < batch["length"]).astype(jnp.float32)
        outputs, final = self._encode(table, tokens, mask)
        return self.classifier(self.pooling(outputs, final, mask), batch.get("seed"))

    def _encode(
        self, table: jax.Array | ProjectedTable, tokens: jax.Array, mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        encoder = self.encoder
        if isinstance(table, ProjectedTable):
            looked_up = jax.vmap(lambda rows, index: rows[index].mean(2))(table.gate_inputs, encoder.each_way(tokens))
            return encoder.recur(looked_up, mask)
        if self.one_hot and type(encoder) is Recurrent:  # A subclass may do more with the points.
            return encoder.recur(encoder.project_one_hot(encoder.each_way(tokens), table.shape[1]), mask)
        return encoder(table[tokens].sum(2), mask)

    def table_for_scoring(self, table: jax.Array, tokens_per_point: int) -> jax.Array | ProjectedTable:
        """Once the weights are fixed, a cell need only be projected once, however often it is visited."""
        encoder = self.encoder
        if self.one_hot or type(encoder) is not Recurrent:
            return table
        if len(encoder.directions) * len(table) * encoder.gate_width > MAX_PROJECTED_VALUES:
            return table
        # The mean of projections holds the bias once, where their sum would hold it for each token.
        return ProjectedTable(encoder.project(jnp.stack([tokens_per_point * table] * len(encoder.directions))))
