"""Sort the clean points a pile at a time. DuckDB's own sort slows down beyond its memory, and can run out of it."""

import functools
from collections.abc import Iterator, Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.core.piles import SAMPLED_ROWS_PER_PILE, Piles, Room
from tulse_jax.core.tables import evenly_cut

MOST_PIECES_OF_GROUP = 10
_CLEAN = "FROM judged WHERE fault = 0"


def _bounds(database: duckdb.DuckDBPyConnection, key: str, room: Room) -> pa.Array:
    """The keys at which piles of even size would start, but for the first."""
    if room.pieces == 1:
        return pa.array([], pa.string())
    stride = ragged.stride_for(room.points, SAMPLED_ROWS_PER_PILE * room.pieces)
    sample = database.sql(f'SELECT "{key}" {_CLEAN} AND hash("row") % {stride} = 0 ORDER BY ALL').to_arrow_table()[0]
    return sample.take(np.arange(1, room.pieces) * len(sample) // room.pieces).combine_chunks()


def _refuse_large_groups(
    database: duckdb.DuckDBPyConnection, key: str, bounds: pa.Array, room: Room, limit_mb: int
) -> None:
    """One that is too large spans several bounds, so only those need be counted."""
    spanning = pc.unique(bounds[1:].filter(pc.equal(bounds[1:], bounds[:-1]))).to_pylist()
    if not spanning:
        return
    most = MOST_PIECES_OF_GROUP * room.piece_points
    query = f'SELECT "{key}" {_CLEAN} AND "{key}" IN $spanning GROUP BY ALL HAVING count(*) > {most} ORDER BY ALL'
    for (name,) in database.execute(query, {"spanning": spanning}).fetchall():
        raise InputError(
            f"The {key} {name!r} has over {most:,} points, more than fit in --memory_limit_mb={limit_mb}. Raise it."
        )


def _sorted(database: duckdb.DuckDBPyConnection, pile: pa.Table) -> pa.Table:
    return database.from_arrow(pile).order("ALL").to_arrow_table()


def sorted_groups(
    database: duckdb.DuckDBPyConnection, columns: Sequence[str], key: str, room: Room, limit_mb: int
) -> Iterator[pa.Table]:
    """By each column in turn, of which `key` is the first. All the rows of one key come together."""
    with database.cursor() as cursor:
        bounds = _bounds(cursor, key, room)
        _refuse_large_groups(cursor, key, bounds, room, limit_mb)
        piles = Piles(room)
        batches = cursor.sql(f"SELECT {', '.join(columns)} {_CLEAN}").to_arrow_reader()
        for table in evenly_cut(map(pa.table, batches), room.piece_points):
            piles.deal(table, pc.search_sorted(bounds, table[key], side="right").to_numpy())
        # Unlike a loop, a map keeps no pile alive beside its sorted copy.
        yield from map(functools.partial(_sorted, cursor), filter(len, piles.drained()))
