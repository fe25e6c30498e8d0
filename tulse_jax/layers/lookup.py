"""Points as rows of a table. A recurrent encoder can take them so, without spelling them out."""

from typing import NamedTuple

from flax import struct
from jaxtyping import Float, Integer

from tulse_jax.layers.arrays import Array


class ProjectedTable(NamedTuple):
    gate_inputs: Float[Array, "directions rows gates"]


@struct.dataclass
class Lookup:
    """A point is the sum of the rows that its tokens name."""

    table: Float[Array, "rows features"] | ProjectedTable
    tokens: Integer[Array, "batch steps tokens"]
    is_one_hot: bool = struct.field(pytree_node=False, default=False)
    """Whether the table is the identity, with a last row of zeros."""
