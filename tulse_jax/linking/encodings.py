"""What a network sees of a point: rows of a table that is counted on training trajectories only."""

import numpy as np

from tulse_jax.data import clock, ragged
from tulse_jax.data.shards import Dataset
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.errors import InputError
from tulse_jax.linking.linker import Arrays

MAX_TABLE_VALUES = 250_000_000
MAX_USERS = 20_000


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


def supervised_tables(dataset: Dataset, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The access feature and the dayparting vector of each cell."""
    by_user = np.zeros((len(cells), len(dataset.users)), np.float32)
    by_hour = np.zeros((len(cells), 24), np.float32)
    for shard in dataset.stream(["train"]):
        cell = np.searchsorted(cells, shard.cell)
        np.add.at(by_user, (cell, shard.user[shard.owner]), 1)
        np.add.at(by_hour, (cell, clock.hour_of_day(shard.time_us, dataset.read_settings.timezone)), 1)
    return access_feature(by_user), dayparting_vector(by_hour)


def fit_encoding(name: str, dataset: Dataset, seed: int) -> Arrays:
    """`table` ends with a row of zeros, for whatever training never saw."""
    cells = training_cells(dataset)
    refuse_dense(len(cells), len(dataset.users))
    access, dayparting = supervised_tables(dataset, cells)
    table = np.hstack(
        {"supervised": [access, dayparting], "access": [access], "dayparting": [dayparting]}[name]
    )
    return {"cells": cells, "table": np.pad(table, ((0, 1), (0, 0)))}


def tokens(encoding: Arrays, trajectories: Trajectories) -> np.ndarray:
    """[points, rows]: the rows of the table that add up to each point."""
    return ragged.find(encoding["cells"], trajectories.cell).astype(np.int32)[:, None]
