"""Points as rows of a table. A recurrent encoder can take them so, without spelling them out."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Integer
from scipy import sparse

from tulse_jax.core.records import Record
from tulse_jax.layers.arrays import Array


class ProjectedTable(NamedTuple):
    gate_inputs: Float[Array, "directions rows gates"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class SparseTable(Record):
    """Sparse values plus a term of rank one, and then some dense columns. Rows are formed as they are looked up."""

    # No shapes are annotated, since JAX also fills these fields with stand-ins for arrays.
    offsets: Any
    """Row i has the entries from `offsets[i]` up to `offsets[i + 1]`."""
    column: Any
    value: Any
    row_factor: Any
    column_factor: Any
    dense: Any
    most_entries: int = dataclasses.field(metadata={"static": True})
    """In one row."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), len(self.column_factor) + self.dense.shape[1]

    def spelled_out(self) -> Float[np.ndarray, "rows features"]:
        values = sparse.csr_array((self.value, self.column, self.offsets), (len(self.dense), len(self.column_factor)))
        return np.hstack([values + np.outer(self.row_factor, self.column_factor), self.dense])

    def __getitem__(self, index: Integer[Array, "..."] | int | slice) -> Float[Array, "... features"]:
        table = jax.tree.map(jnp.asarray, self)
        rows = jnp.arange(len(table.dense))[index]

        def formed(row: Array) -> Array:
            entry = table.offsets[row] + jnp.arange(table.most_entries)
            value = jnp.where(entry < table.offsets[row + 1], table.value[entry], 0)
            of_rank_one = table.row_factor[row] * table.column_factor
            return jnp.concatenate([of_rank_one, table.dense[row]]).at[table.column[entry]].add(value)

        return jax.vmap(formed)(rows.ravel()).reshape(*rows.shape, -1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lookup:
    """A point is the sum of the rows that its tokens name."""

    table: Float[Array, "rows features"] | SparseTable | ProjectedTable
    tokens: Integer[Array, "batch steps tokens"]
    is_one_hot: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether the table is the identity, with a last row of zeros."""
