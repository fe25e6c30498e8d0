"""Data that outgrows memory, in pieces that each fit. A row goes to disk once, so the cost is linear.

The files are private and have no name, so they are gone when this one ends, however it does.
"""

import array
import dataclasses
import math
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged

PIECE_POINTS_PER_MB = 250
SAMPLED_ROWS_PER_PILE = 100
"""Enough to find bounds that make piles even to about a tenth."""


@dataclasses.dataclass(frozen=True)
class Room:
    """How much data a job has, and where it waits. What fits in one piece stays in memory, as by default."""

    points: int = 1
    piece_points: int = 1
    folder: Path | None = None

    @classmethod
    def within(cls, memory_limit_mb: int, points: int, folder: Path) -> Self:
        return cls(points, math.ceil(PIECE_POINTS_PER_MB * memory_limit_mb), folder)

    @property
    def pieces(self) -> int:
        return max(1, math.ceil(self.points / self.piece_points))

    def holding(self, points: int) -> Self:
        """For more or fewer points. With no folder, it is all memory whatever their number."""
        return dataclasses.replace(self, points=points) if self.folder else self

    def store(self) -> list | _Spool:
        """To append pieces to, and go through them any number of times."""
        return [] if self.pieces == 1 else _Spool(self)

    def kept[Item](self, items: Iterable[Item]) -> Iterable[Item]:
        """The same items, in a store."""
        if isinstance(items, _Spool):
            return items
        store = self.store()
        for item in items:
            store.append(item)
        return store


def _nameless_file(owner: object, room: Room) -> IO[bytes]:
    file = tempfile.TemporaryFile(dir=room.folder)  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


class _Spool:
    """Pickles are safe here, since nothing else can write to the file."""

    def __init__(self, room: Room) -> None:
        self._file = _nameless_file(self, room)
        self._offsets: list[int] = []

    def append(self, item: object) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file)

    def __iter__(self) -> Iterator[Any]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)


class Piles:
    """So many piles of rows with one schema. Each keeps the order in which its rows came."""

    def __init__(self, room: Room, count: int | None = None) -> None:
        self.count = count or room.pieces
        self._file = _nameless_file(self, room) if self.count > 1 else None
        self._writer: pa.ipc.RecordBatchFileWriter | None = None
        self._batch_piles = array.array("i")
        self._only_pile: list[pa.Table] = []

    def deal(self, table: pa.Table, pile: np.ndarray) -> None:
        """Each row to the pile with its number."""
        if self._file is None:
            self._only_pile.append(table)
            return
        self._writer = self._writer or pa.ipc.new_file(self._file, table.schema)
        if not len(table):
            return
        narrow = pile.astype(np.min_scalar_type(self.count))  # NumPy sorts those by radix.
        [rows] = table.take(np.argsort(narrow, kind="stable")).combine_chunks().to_batches()
        sizes = np.bincount(narrow)
        firsts = ragged.offsets_of(sizes)
        # For an empty slice, Arrow would write the offsets of all the text.
        for number in np.flatnonzero(sizes).tolist():
            self._writer.write_batch(rows.slice(firsts[number], sizes[number]))
            self._batch_piles.append(number)

    def deal_by_hash(self, table: pa.Table, hashes: np.ndarray) -> None:
        """They lie evenly below 2**63. An earlier pile gets the smaller ones."""
        self.deal(table, (hashes >> 32) * self.count >> 31)

    def drained(self) -> Iterator[pa.Table]:
        """Once, after the dealing: every pile, empty ones too, unless there was no dealing."""
        if self._only_pile:
            yield pa.concat_tables(self._only_pile).combine_chunks()
            self._only_pile.clear()
        elif self._file and self._writer:
            with self._file:
                self._writer.close()
                reader = pa.ipc.open_file(self._file)
                batch_piles = np.array(self._batch_piles)
                for pile in range(self.count):
                    batches = map(reader.get_batch, np.flatnonzero(batch_piles == pile))
                    yield pa.Table.from_batches(batches, reader.schema).combine_chunks()
