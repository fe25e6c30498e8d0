"""Rows of integers that come in pieces, added up and sorted beyond memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.core.piles import SAMPLED_ROWS_PER_PILE, Piles, Room


def _table(rows: np.ndarray) -> pa.Table:
    return pa.table({str(number): column for number, column in enumerate(rows.T)})


def _rows(table: pa.Table) -> np.ndarray:
    return np.column_stack([column.to_numpy() for column in table.columns])


def summed(pieces: Iterable[tuple[np.ndarray, np.ndarray]], room: Room) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """From rows of keys and rows of values, the same in other pieces, with each key once and its values added up."""
    piles = Piles(room)
    for keys, values in pieces:
        width = keys.shape[1]
        piles.deal_by_hash(_table(np.column_stack([keys, values.astype(np.int64)])), ragged.mix(*keys.T))
    for rows in map(_rows, piles.drained()):
        keys, values = np.split(rows, [width], axis=1)
        _, first, group = np.unique(ragged.mix(*keys.T), return_index=True, return_inverse=True)
        sums = np.zeros((len(first), values.shape[1]), np.int64)
        np.add.at(sums, group, values)
        yield keys[first], sums


def _comparable(rows: np.ndarray) -> np.ndarray:
    """One string of bytes for each row, which sort as the rows do."""
    unsigned = (rows ^ np.iinfo(np.int64).min).astype(">u8", order="C")
    return unsigned.view(f"S{8 * rows.shape[1]}").ravel()


def in_order(pieces: Iterable[np.ndarray], room: Room) -> Iterator[np.ndarray]:
    """The same rows, sorted by each column in turn, in pieces that are not empty."""
    pieces = room.kept(pieces)
    total = sum(map(len, pieces))
    if not total:
        return
    piles = Piles(room, room.holding(total).pieces)
    stride = ragged.stride_for(total, SAMPLED_ROWS_PER_PILE * piles.count)
    sample = np.sort(np.concatenate([_comparable(rows[::stride]) for rows in pieces]))
    bounds = sample[np.arange(1, piles.count) * len(sample) // piles.count]
    for rows in pieces:
        piles.deal(_table(rows), np.searchsorted(bounds, _comparable(rows)))
    yield from (rows[np.lexsort(rows.T[::-1])] for rows in map(_rows, piles.drained()) if len(rows))
