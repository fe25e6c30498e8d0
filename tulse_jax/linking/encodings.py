"""What a network sees of a point: rows of a table that is counted on training trajectories only."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.core.extras import optional_library
from tulse_jax.core.records import Record
from tulse_jax.data import clock, grid
from tulse_jax.data.parts import Shards
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.layers.lookup import SparseTable
from tulse_jax.linking.linker import Context

MAX_TABLE_VALUES = 250_000_000
MAX_USERS = 20_000
MAX_NETWORK_USERS = 200_000
MOST_SPELLED_OUT_VALUES = 2**25
"""A larger table of access features is kept sparse."""
HOURS = 24
LEAST_DEVIATION = 1e-6
WORD2VEC_WIDTH = 250
WORD2VEC_WINDOW = 5
WORD2VEC_POINTS = 1_000_000
WORD2VEC_EPOCHS = (5, 50)
"""It passes over about WORD2VEC_POINTS in all, within these bounds."""

Cells = Integer[np.ndarray, " cells"]


@dataclasses.dataclass(frozen=True, eq=False)
class FlatGrid(Record):
    """Rows and columns about the data's centre. Each row of cells is cut on its own, so a column is a strip."""

    cell_meters: float
    center: Float[np.ndarray, "2"]

    def lines(self, cell: Integer[np.ndarray, " points"]) -> Integer[np.ndarray, "points 2"]:
        """An even key for the row, and an odd one for the column."""
        centers = np.stack(grid.cell_center(cell, self.cell_meters), -1)
        column = np.floor(grid.local_meters(centers, self.center)[:, 0] / self.cell_meters).astype(np.int64)
        row = cell >> 32
        return np.stack([2 * row, 2 * column + 1], -1)


def _with_row_of_zeros(vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors, ((0, 1), (0, 0)))


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding(Record):
    keys: Integer[np.ndarray, " keys"]
    """What each row of the table stands for: a cell, or else a line of the flat grid."""
    table: SparseTable | Float[np.ndarray, "rows features"]
    """It ends with a row of zeros, for whatever training never saw."""
    flat_grid: FlatGrid | None = None

    @classmethod
    def of(cls, keys: np.ndarray, vectors: np.ndarray, flat_grid: FlatGrid | None = None) -> Encoding:
        return cls(keys, _with_row_of_zeros(vectors), flat_grid)

    def tokens(self, trajectories: Trajectories) -> Integer[np.ndarray, "points tokens"]:
        """The rows of the table that add up to each point."""
        keys = self.flat_grid.lines(trajectories.cell) if self.flat_grid else trajectories.cell[:, None]
        return ragged.find(self.keys, keys).astype(np.int32)


def training_cells(train: Shards) -> Cells:
    cells = np.empty(0, np.int64)
    for shard in train:
        cells = np.union1d(cells, shard.cell)
    return cells


def refuse_dense(cells: int, users: int) -> None:
    if users > MAX_USERS or cells * users > MAX_TABLE_VALUES:
        raise InputError(
            f"{users:,} users in {cells:,} cells are too many for this model: its limits are {MAX_USERS:,} users "
            f"and {MAX_TABLE_VALUES:,} users times cells. Use --model=evidence, or a larger --cell_meters."
        )


def _divided(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return values / np.where(deviation > LEAST_DEVIATION, deviation, 1)


def access_feature(visits: sparse.csr_array) -> SparseTable:
    """Section 3.3: visits [cells, users] less each user's mean, over each cell's deviation. A row of zeros ends it."""
    visits = visits.astype(np.float64)
    variance = visits.power(2).mean(1) - visits.mean(1) ** 2
    scale = _divided(np.ones(len(variance)), np.sqrt(variance.clip(0)))
    entries = np.diff(visits.indptr)
    return SparseTable(
        offsets=np.pad(visits.indptr, (0, 1), "edge"),
        column=visits.indices,
        value=(visits.data * np.repeat(scale, entries)).astype(np.float32),
        row_factor=np.pad(scale, (0, 1)).astype(np.float32),
        column_factor=-visits.mean(0).astype(np.float32),
        dense=np.zeros((len(entries) + 1, 0), np.float32),
        most_entries=int(entries.max()),
    )


def dayparting_vector(visits: Float[np.ndarray, "cells hours"]) -> Float[np.ndarray, "cells hours"]:
    """Section 3.3: each hour standardised over the cells."""
    return _divided(visits - visits.mean(0), visits.std(0))


def _visits(train: Shards, cells: Cells, width: int, column: Callable[[Trajectories], np.ndarray]) -> sparse.csr_array:
    visits = sparse.csr_array((len(cells), width), dtype=np.float32)
    for shard in train:
        entries = np.searchsorted(cells, shard.cell), column(shard)
        visits += sparse.csr_array((np.ones(len(shard.cell), np.float32), entries), visits.shape)
    return visits


def access_table(train: Shards, cells: Cells, users: int) -> SparseTable:
    return access_feature(_visits(train, cells, users, lambda shard: shard.user_index))


def dayparting_table(train: Shards, cells: Cells, timezone: str) -> Float[np.ndarray, "cells 24"]:
    visits = _visits(train, cells, HOURS, lambda shard: clock.hour_of_day(shard.time_us, timezone))
    return dayparting_vector(visits.toarray())


def word2vec_table(train: Shards, cells: Cells, seed: int) -> Float[np.ndarray, "cells width"]:
    """Skip-gram. Each vector is scaled alike, or a rare cell's would be too faint to tell from any other."""
    known = train.load()
    sentences = [part.tolist() for part in np.split(np.searchsorted(cells, known.cell), known.offsets[1:-1])]
    model = optional_library("gensim.models").Word2Vec(
        sentences,
        vector_size=WORD2VEC_WIDTH,
        window=WORD2VEC_WINDOW,
        sg=1,
        min_count=1,
        seed=seed,
        workers=1,
        epochs=int(np.clip(WORD2VEC_POINTS // len(known.cell), *WORD2VEC_EPOCHS)),
    )
    vectors = model.wv[list(range(len(cells)))]
    vectors = vectors - vectors.mean(0)
    return _divided(vectors, vectors.std(1, keepdims=True))


def _one_hot(train: Shards, cells: Cells, cell_meters: float) -> Encoding:
    if not train.read(0).has_coordinates:
        raise InputError("One-hot rows and columns need coordinates. Choose another --encoding.")
    middle = len(cells) // 2
    flat_grid = FlatGrid(cell_meters, np.ravel(grid.cell_center(cells[middle : middle + 1], cell_meters)))
    lines = np.unique(flat_grid.lines(cells))
    refuse_dense(len(lines), len(lines))
    return Encoding.of(lines, np.eye(len(lines), dtype=np.float32), flat_grid)


def fit_encoding(name: str, train: Shards, context: Context, seed: int) -> Encoding:
    cells = training_cells(train)
    if context.users > MAX_NETWORK_USERS:
        raise InputError(
            f"{context.users:,} users are too many for a network, whose weights grow with them: "
            f"its limit is {MAX_NETWORK_USERS:,}. Use --model=evidence."
        )
    if name == "one_hot":
        return _one_hot(train, cells, context.cell_meters)
    if name == "word2vec":
        return Encoding.of(cells, word2vec_table(train, cells, seed))
    if name == "index":  # For a network that learns its own vectors.
        return Encoding.of(cells, np.zeros((0, 1), np.float32))
    if name == "dayparting":
        return Encoding.of(cells, dayparting_table(train, cells, context.timezone))
    table = access_table(train, cells, context.users)
    if name == "supervised":
        table = dataclasses.replace(table, dense=_with_row_of_zeros(dayparting_table(train, cells, context.timezone)))
    return Encoding(cells, table if math.prod(table.shape) > MOST_SPELLED_OUT_VALUES else table.spelled_out())
