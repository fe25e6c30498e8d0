"""Points as rows of a table. A recurrent encoder can take them so, without spelling them out."""

import dataclasses
from typing import NamedTuple

import jax
from jaxtyping import Float, Integer

from tulse_jax.layers.arrays import Array


class ProjectedTable(NamedTuple):
    gate_inputs: Float[Array, "directions rows gates"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lookup:
    """A point is the sum of the rows that its tokens name."""

    table: Float[Array, "rows features"] | ProjectedTable
    tokens: Integer[Array, "batch steps tokens"]
    is_one_hot: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether the table is the identity, with a last row of zeros."""
