"""What a network sees of a point: rows of a table that is counted on training trajectories only."""

from collections.abc import Callable

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.core.extras import baseline_library
from tulse_jax.data import clock, grid
from tulse_jax.data.shards import Dataset
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.linker import Arrays

MAX_TABLE_VALUES = 250_000_000
MAX_USERS = 20_000
WORD2VEC_WIDTH = 250
WORD2VEC_POINTS = 1_000_000


def training_cells(dataset: Dataset) -> np.ndarray:
    cells = np.empty(0, np.int64)
    for shard in dataset.stream(["train"]):
        cells = np.union1d(cells, shard.cell)
    return cells


def refuse_dense(cells: int, users: int) -> None:
    if users > MAX_USERS or cells * users > MAX_TABLE_VALUES:
        raise InputError(
            f"{users:,} users in {cells:,} cells are too many for this model: its limits are {MAX_USERS:,} users "
            f"and {MAX_TABLE_VALUES:,} users times cells. Use --model=evidence, or a larger --cell_meters."
        )


def _per_unit(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return values / np.where(deviation > 1e-6, deviation, 1)


def access_feature(visits: np.ndarray) -> np.ndarray:
    """Section 3.3, from visits [cells, users]: less each user's mean, over each cell's deviation."""
    return _per_unit(visits - visits.mean(0), visits.std(1, keepdims=True))


def dayparting_vector(visits: np.ndarray) -> np.ndarray:
    """Section 3.3, from visits [cells, 24]: each hour standardised over the cells."""
    return _per_unit(visits - visits.mean(0), visits.std(0))


def _visits(
    dataset: Dataset, cells: np.ndarray, width: int, column: Callable[[Trajectories], np.ndarray]
) -> np.ndarray:
    visits = np.zeros((len(cells), width), np.float32)
    for shard in dataset.stream(["train"]):
        np.add.at(visits, (np.searchsorted(cells, shard.cell), column(shard)), 1)
    return visits


def access_table(dataset: Dataset, cells: np.ndarray) -> np.ndarray:
    return access_feature(_visits(dataset, cells, len(dataset.users), lambda shard: shard.user[shard.trajectory_index]))


def dayparting_table(dataset: Dataset, cells: np.ndarray) -> np.ndarray:
    timezone = dataset.read_settings.timezone
    return dayparting_vector(_visits(dataset, cells, 24, lambda shard: clock.hour_of_day(shard.time_us, timezone)))


def word2vec_table(dataset: Dataset, cells: np.ndarray, seed: int) -> np.ndarray:
    """Skip-gram. Each vector is scaled alike, or a rare cell's would be too faint to tell from any other."""
    train = dataset.load(["train"])
    sentences = [part.tolist() for part in np.split(np.searchsorted(cells, train.cell), train.offsets[1:-1])]
    model = baseline_library("gensim.models").Word2Vec(
        sentences, vector_size=WORD2VEC_WIDTH, window=5, sg=1, min_count=1, seed=seed, workers=1,
        epochs=int(np.clip(WORD2VEC_POINTS // len(train.cell), 5, 50)),
    )  # fmt: skip
    vectors = model.wv[list(range(len(cells)))]
    vectors = vectors - vectors.mean(0)
    return _per_unit(vectors, vectors.std(1, keepdims=True))


def _lines(cell: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """[points, 2]: a key for the row, and one for the column in a flat grid about the data's centre."""
    cell_meters, center = frame[0], frame[1:]
    east_m = grid.local_meters(np.stack(grid.cell_center(cell, cell_meters), -1), center)[:, 0]
    # Each row of cells is cut on its own, so a column is a strip of one cell's width.
    return np.stack([2 * (cell >> 32), 2 * np.floor(east_m / cell_meters).astype(np.int64) + 1], -1)


def fit_encoding(name: str, dataset: Dataset, seed: int) -> Arrays:
    """`table` ends with a row of zeros, for whatever training never saw."""
    cells = training_cells(dataset)
    refuse_dense(len(cells), len(dataset.users))
    arrays = {"cells": cells}
    if name == "one_hot":
        if dataset.manifest["center"] is None:
            raise InputError("One-hot rows and columns need coordinates. Choose another --encoding.")
        arrays["frame"] = np.append(
            dataset.settings.cell_meters, grid.cell_center(cells[len(cells) // 2], dataset.settings.cell_meters)
        )
        arrays["lines"] = np.unique(_lines(cells, arrays["frame"]))
        refuse_dense(len(arrays["lines"]), len(arrays["lines"]))
    parts: dict[str, Callable[[], np.ndarray]] = {
        "access": lambda: access_table(dataset, cells),
        "dayparting": lambda: dayparting_table(dataset, cells),
        "supervised": lambda: np.hstack([parts["access"](), parts["dayparting"]()]),
        "word2vec": lambda: word2vec_table(dataset, cells, seed),
        "one_hot": lambda: np.eye(len(arrays["lines"]), dtype=np.float32),
        "index": lambda: np.zeros((0, 1), np.float32),  # For a network that learns its own vectors.
    }
    return arrays | {"table": np.pad(parts[name](), ((0, 1), (0, 0)))}


def tokens(encoding: Arrays, trajectories: Trajectories) -> np.ndarray:
    """[points, rows]: the rows of the table that add up to each point."""
    if "lines" in encoding:
        return ragged.find(encoding["lines"], _lines(trajectories.cell, encoding["frame"])).astype(np.int32)
    return ragged.find(encoding["cells"], trajectories.cell).astype(np.int32)[:, None]
