"""What speaks for each known person as the maker of some records. The plain linkers are single clues."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float, Integer
from scipy import sparse, spatial

from tulse_jax.core import ragged
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.scores import POOLING_FLOOR, Scores
from tulse_jax.privacy.judging.distortion import Distortion
from tulse_jax.privacy.judging.neighbours import nearest

LINKER = "the linker"
KERNEL = "the likelihood of the noise"
TIME_JOIN = "a join on time"
CELLS = "naive Bayes over published cells"
NEAREST = "the nearest known record"
PLAIN = (LINKER, KERNEL, TIME_JOIN, CELLS, NEAREST)

CROWD_SHARE = 0.15
"""Of a person's points, those that go where the crowd goes."""
LEAST_KERNEL_METERS = 100.0
WIDE_KERNEL_METERS = 1000.0
"""Beyond that of the noise."""
PLACES_PER_KERNEL = 3
"""Across the kernel's mean distance. Points are merged that finely."""
KERNEL_REACH = 3.5
LEAST_AREA_METERS = 2000.0
JITTERS_PER_MOMENT = 4
NEAREST_RECORDS = 8


class Clue(NamedTuple):
    """A group of records scores the sum of the table's rows for its items, which are points or whole records."""

    key: Integer[np.ndarray, " items"]
    offsets: Integer[np.ndarray, " bounds"]
    """Record i has the items from `offsets[i]` up to `offsets[i + 1]`."""
    table: sparse.csr_array
    """[keys, people]: log-likelihood ratios, from zero for a person who never had the key."""


def _log_ratios(visits: sparse.csr_array, points: np.ndarray) -> sparse.csr_array:
    """From [keys, people]. Each person's rate is mixed with the crowd's."""
    crowd_rate = (visits.sum(1) / max(points.sum(), 1)).astype(np.float32)
    ratio = visits.data / points.astype(np.float32)[visits.indices]
    ratio /= np.repeat(crowd_rate / (1 / CROWD_SHARE - 1), np.diff(visits.indptr))
    return sparse.csr_array((np.log1p(ratio, out=ratio), visits.indices, visits.indptr), visits.shape)


def _visits(key: np.ndarray, keys: int, user: np.ndarray, people: int) -> sparse.csr_array:
    is_asked = key < keys
    return sparse.csr_array((np.ones(is_asked.sum(), np.float32), (key[is_asked], user[is_asked])), (keys, people))


def _points_of_people(known: Trajectories, people: int) -> np.ndarray:
    return np.bincount(known.user, known.lengths, people)


def _same_value(
    of_known: np.ndarray, known: Trajectories, asked: np.ndarray, queries: Trajectories, people: int
) -> Clue:
    values, key = np.unique(asked, return_inverse=True)
    key_of_known = pc.index_in(of_known, pa.array(values)).fill_null(len(values)).to_numpy()
    visits = _visits(key_of_known, len(values), known.user_index, people)
    return Clue(key, queries.offsets, _log_ratios(visits, _points_of_people(known, people)))


def _merged(trips: Trajectories, meters: float) -> tuple[np.ndarray, spatial.KDTree]:
    """Each point's place, and the places, each at the mean of its points."""
    place = pc.dictionary_encode(grid.cell_index(trips.latitude, trips.longitude, meters)).indices.to_numpy()
    degrees = (np.bincount(place, axis) / np.bincount(place) for axis in (trips.latitude, trips.longitude))
    return place, spatial.KDTree(grid.earth_centered_meters(*degrees).T, balanced_tree=False)


def _kernel(known: Trajectories, queries: Trajectories, meters: float, people: int) -> Clue:
    """The likelihood of each point under planar Laplace noise round a person's known points."""
    place, places = _merged(known, meters / PLACES_PER_KERNEL)
    key, asked = _merged(queries, meters / PLACES_PER_KERNEL)
    near = asked.sparse_distance_matrix(places, KERNEL_REACH * meters, output_type="ndarray")
    weights = sparse.csr_array(
        (np.exp(-2 * near["v"] / meters, dtype=np.float32), (near["i"], near["j"])), (asked.n, places.n)
    )
    visits = weights @ _visits(place, places.n, known.user_index, people)
    return Clue(key, queries.offsets, _log_ratios(visits, _points_of_people(known, people)))


def _by_record(users: np.ndarray, values: np.ndarray, people: int) -> Clue:
    row, place = np.nonzero(users >= 0)
    table = sparse.csr_array((values[row, place].astype(np.float32), (row, users[row, place])), (len(users), people))
    return Clue(np.arange(len(users)), np.arange(len(users) + 1), table)


def _ends_meters(trips: Trajectories) -> Float[np.ndarray, "trips 6"]:
    ends = np.stack([trips.offsets[:-1], trips.offsets[1:] - 1])
    return grid.earth_centered_meters(trips.latitude[ends], trips.longitude[ends]).reshape(6, -1).T


def _nearest_records(known: Trajectories, queries: Trajectories, people: int) -> Clue:
    """Each of the nearest counts for more than all further ones together."""
    found = nearest(_ends_meters(known), _ends_meters(queries), NEAREST_RECORDS)
    votes = np.broadcast_to(0.5 ** np.arange(NEAREST_RECORDS), found.shape)
    return _by_record(ragged.take_or(known.user, found, missing=-1), votes, people)


def of_linker(scores: Scores, people: int) -> Clue:
    floor = np.log(POOLING_FLOOR / people)
    return _by_record(scores.users, np.logaddexp(0, scores.log_probability - floor), people)


def _values(trips: Trajectories, distortion: Distortion, timezone: str) -> Iterator[tuple[str, np.ndarray]]:
    """That a query's point may share with known ones."""
    for number, codes in enumerate(trips.extras_at(np.arange(len(trips.cell))).T):
        yield f"extra column {number}", codes
    moment_us = max(clock.SECOND_US, round(JITTERS_PER_MOMENT * distortion.jitter_seconds * clock.SECOND_US))
    yield TIME_JOIN, trips.time_us // moment_us
    yield "time and cell", ragged.mix(trips.time_us // moment_us, trips.cell)
    yield "cell", trips.cell
    day, hour = np.divmod(clock.local_us(trips.time_us, timezone) // clock.HOUR_US, 24)
    yield "day", day
    yield "hour", hour
    area = trips.on_grid(max(LEAST_AREA_METERS, 2 * distortion.noise_meters)).cell
    yield "day and area", ragged.mix(day, area)
    yield "month and area", ragged.mix(day // 30, area)
    yield "hours and area", ragged.mix(hour // 3, area)


def plain_clues(
    known: Trajectories,
    known_records: Trajectories,
    queries: Trajectories,
    distortion: Distortion,
    people: int,
    timezone: str,
) -> dict[str, Clue]:
    """`known` are trips as they are expected to be published, and `known_records` those of them that were."""
    values = zip(_values(known, distortion, timezone), _values(queries, distortion, timezone), strict=True)
    clues = {name: _same_value(of_known, known, asked, queries, people) for (name, of_known), (_, asked) in values}
    clues[CELLS] = _same_value(known_records.cell, known_records, queries.cell, queries, people)
    if queries.has_coordinates:
        meters = max(LEAST_KERNEL_METERS, distortion.noise_meters)
        clues[KERNEL] = _kernel(known, queries, meters, people)
        clues["a wide kernel"] = _kernel(known, queries, 2 * meters + WIDE_KERNEL_METERS, people)
        clues[NEAREST] = _nearest_records(known, queries, people)
    return clues
