"""Points as rows of a table. A recurrent encoder can take them so, without spelling them out."""

from typing import NamedTuple

from jaxtyping import Float, Integer

from tulse_jax.layers.arrays import Array


class ProjectedTable(NamedTuple):
    gate_inputs: Float[Array, "directions rows gates"]


class Lookup(NamedTuple):
    """A point is the sum of the rows that its tokens name."""

    table: Float[Array, "rows features"] | ProjectedTable
    tokens: Integer[Array, "batch steps tokens"]
    is_one_hot: bool = False
    """Whether the table is the identity, with a last row of zeros."""
