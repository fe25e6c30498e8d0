"""Counts with differential privacy for a whole person. OpenDP draws all noise, and finds its scale and threshold.

A threshold must hide a row that only one person has, so it takes some 25 people's weight to pass. Pairs of zones rarely
have that. So the threshold chooses zones, and all pairs among those are then counted, empty ones too, which needs none.
The constants were fixed on other cities than those whose results we publish.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import opendp.prelude as dp
from scipy import sparse

from tulse_jax.core import ragged, sums
from tulse_jax.core.piles import Room
from tulse_jax.data import grid
from tulse_jax.privacy.settings import DELTA
from tulse_jax.privacy.tally import Counts, Keys, Shape, Tally, distinct, rows_among

LENGTH = 1000
"""Each person's counts are scaled to this Euclidean length, and rounded down."""
ROWS_OF_PERSON = 50
ZONES_SHARE = 0.47
TOTAL_SHARE = 0.06
"""Of the budget. Pairs get what is left."""
SIZE_CLASSES = 14
"""People are counted by their number of trips, in doublings."""
MOST_PAIRS = 30_000
PAIRS_AT_ONCE = 500_000
DISTANCE_CLASSES = 8
GRAVITY_POWER = 0.75
DEVIATIONS_TO_PASS = {1.0: 1.0, 0.4: 2.0, 0.0: 3.2}
"""By what a gravity model expects of a pair, in deviations of the noise: how many its count must reach."""

dp.enable_features("contrib")
_VECTORS = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="i64")
_MAPS = (
    dp.map_domain(dp.atom_domain(T="i64"), dp.atom_domain(T="i64")),
    dp.l02inf_distance(dp.absolute_distance(T="i64")),
)


@dataclasses.dataclass(frozen=True)
class Budget:
    """In zero-concentrated privacy, which adds up. Half of delta pays for turning that into epsilon."""

    epsilon: float
    delta: float

    @functools.cached_property
    def _least_scale(self) -> float:
        def is_within(scale: float) -> bool:
            profile = dp.c.make_zCDP_to_approxDP(dp.m.make_gaussian(*_VECTORS, scale)).map(1)
            return profile.epsilon(self.delta / 2) <= self.epsilon

        return dp.binary_search(is_within, bounds=(0.1, 1e4))

    def deviation(self, share: float, length: int = LENGTH) -> float:
        return length * self._least_scale / math.sqrt(share)

    def noisy(self, values: np.ndarray, share: float, length: int = LENGTH) -> np.ndarray:
        return np.array(
            dp.m.make_gaussian(*_VECTORS, self.deviation(share, length))(values.astype(int).tolist()), float
        )

    def over_threshold(self, values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that appear, in order, and their noisy values."""
        selection = _selection(self.deviation(share), self.delta / 2)
        found = selection({row: int(values[row]) for row in np.flatnonzero(values).tolist()})
        # OpenDP also lets a value pass that is far below zero.
        rows = np.array(sorted(row for row, value in found.items() if value > 0), int)
        return rows, np.array([found[row] for row in rows], float)


_budget = functools.cache(Budget)


@functools.cache
def _selection(deviation: float, delta: float) -> dp.Measurement:
    def with_threshold(threshold: float) -> dp.Measurement:
        return dp.m.make_gaussian_threshold(*_MAPS, deviation, int(threshold))

    def is_within(threshold: float) -> bool:
        return with_threshold(threshold).map((ROWS_OF_PERSON, LENGTH, LENGTH))[1] <= delta

    return with_threshold(dp.binary_search(is_within, bounds=(LENGTH + 1, LENGTH + round(10 * deviation))))


def bounded(by_person: sparse.csr_array, counts_repeats: bool = True) -> sparse.csr_array:
    """Each person's largest rows, at LENGTH in all. Ties go by the rows' order, which nobody else may change."""
    entries = by_person.sorted_indices().tocoo()
    is_kept = (ragged.rank_within(entries.row, -entries.data) < ROWS_OF_PERSON) & (entries.data > 0)
    person = entries.row[is_kept]
    values = entries.data[is_kept] if counts_repeats else np.ones(len(person))
    lengths = np.sqrt(np.bincount(person, values**2))
    return sparse.csr_array(
        (np.floor(LENGTH * values / lengths[person]), (person, entries.col[is_kept])), entries.shape
    )


class _Added(NamedTuple):
    """What the people of one piece add to some rows."""

    keys: Keys
    by_person: sparse.csr_array

    def to(self, keys: Keys) -> sparse.csr_array:
        with_empty_row = sparse.hstack([self.by_person, sparse.csr_array((self.by_person.shape[0], 1))], "csr")
        return with_empty_row[:, rows_among(self.keys, keys)]

    def to_ends(self) -> _Added:
        """From flows to keys of one zone, with the period and the extra values."""
        ends, end = distinct(np.concatenate([np.delete(self.keys, other, 1) for other in (1, 0)]))
        flow = np.tile(np.arange(len(self.keys)), 2)
        touches = sparse.csr_array((np.ones(len(end)), (flow, end)), (len(self.keys), len(ends)))
        return _Added(ends, self.by_person @ touches)

    def weights(self, counts_repeats: bool) -> tuple[Keys, np.ndarray]:
        weights = bounded(self.by_person, counts_repeats).sum(0)
        return self.keys[weights > 0], weights[weights > 0, None]


def _passing(
    weights: Iterable[tuple[Keys, np.ndarray]], share: float, budget: Budget, room: Room
) -> tuple[Keys, np.ndarray]:
    """And their noisy weights. Each row has noise of its own, so drawing it a pile at a time spends the share once."""
    passing_keys = []
    noisy_weights = []
    for keys, totals in sums.summed(weights, room):
        rows, values = budget.over_threshold(totals[:, 0], share)
        passing_keys.append(keys[rows])
        noisy_weights.append(values)
    return np.concatenate(passing_keys), np.concatenate(noisy_weights)


def _people_by_size(by_person: sparse.csr_array) -> np.ndarray:
    trips = by_person.sum(1)
    size_class = np.minimum(np.log2(trips[trips > 0]).astype(int), SIZE_CLASSES - 1)
    return np.bincount(size_class, minlength=SIZE_CLASSES)


def _in_trips(values: np.ndarray, whole: float, people_by_size: np.ndarray, budget: Budget) -> np.ndarray:
    """Scaled so that the whole is about the true total, which a noisy histogram of people by their trips gives."""
    people = budget.noisy(people_by_size, TOTAL_SHARE, length=1)
    deviations = people / budget.deviation(TOTAL_SHARE, length=1)
    # Noise alone lifts some empty class over 3 deviations in one table of 60, and a class of frequent travellers
    # would then multiply the total. So a class needs a neighbour that passes too, or 5 deviations.
    passes = np.pad(deviations > 3, 1)
    is_sure = (passes[1:-1] & (passes[:-2] | passes[2:])) | (deviations > 5)
    # The class after a sure one has few people, but many of the trips.
    is_counted = (is_sure | np.insert(is_sure[:-1], 0, False)) & (people > 0)
    least = 2.0 ** np.arange(SIZE_CLASSES)
    # With too few people to tell, each weighs one trip.
    total = (people * np.sqrt(least * (2 * least - 1)))[is_counted].sum() if is_sure.any() else whole / LENGTH
    return np.maximum(np.rint(values * total / max(whole, 1)), 1)


def _visits(shape: Shape, pieces: Iterable[_Added], budget: Budget, room: Room) -> Counts:
    keys, values = _passing((added.weights(counts_repeats=True) for added in pieces), 1 - TOTAL_SHARE, budget, room)
    people_by_size = np.sum([_people_by_size(added.to(keys)) for added in pieces], 0)
    return Counts(shape, keys, _in_trips(values, values.sum(), people_by_size, budget))


def _all_pairs(ends: Keys, degrees: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Of those in one period and with the same extra values, and their distance, for some origins at a time."""
    stratum = distinct(ends[:, 1:])[1]
    sizes = np.bincount(stratum)
    members = np.argsort(stratum)
    firsts = ragged.offsets_of(sizes)
    for origins in ragged.pieces_of_size(sizes[stratum], PAIRS_AT_ONCE):
        own = stratum[origins]
        origin = np.repeat(origins, sizes[own])
        destination = members[ragged.ranges(firsts[own], sizes[own])]
        yield origin, destination, grid.distance_meters(degrees[origin], degrees[destination])


def _pairs_among(ends: Keys, weights: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, ...]:
    """The likeliest, their attraction, and their distance."""
    step_meters = min(meters[meters > 0].min(initial=np.inf) for *_, meters in _all_pairs(ends, degrees))
    best = np.zeros((5, 0))
    for origin, destination, meters in _all_pairs(ends, degrees):
        steps = meters / step_meters
        attraction = (weights[origin] * weights[destination]) ** GRAVITY_POWER
        best = np.hstack([best, [attraction / (1 + steps) ** 2, origin, destination, attraction, steps]])
        least = best[0, :MOST_PAIRS].min()  # Sorting those that cannot get in would take most of the time.
        best = best[:, best[0] >= least]
        best = best[:, np.argsort(-best[0])[:MOST_PAIRS]]
    _, origin, destination, attraction, steps = best
    distance_class = np.minimum(np.rint(2 * np.log2(1 + steps)), DISTANCE_CLASSES - 1)
    return origin.astype(int), destination.astype(int), attraction, distance_class.astype(int)


def _flows(shape: Shape, pieces: Iterable[_Added], budget: Budget, room: Room) -> Counts:
    of_ends = (added.to_ends().weights(counts_repeats=False) for added in pieces)
    ends, weights = _passing(of_ends, ZONES_SHARE, budget, room)
    if not len(ends):
        return Counts(shape, np.zeros((0, ends.shape[1] + 1), np.int64), np.zeros(0))
    origin, destination, attraction, distance_class = _pairs_among(ends, weights, shape.zones.centers(ends[:, 0]))
    keys = np.column_stack([ends[origin, 0], ends[destination]])
    true_values = np.zeros(len(keys))
    people_by_size = np.zeros(SIZE_CLASSES)
    for by_person in (added.to(keys) for added in pieces):
        true_values += bounded(by_person).sum(0)
        people_by_size += _people_by_size(by_person)
    share = 1 - ZONES_SHARE - TOTAL_SHARE
    values = budget.noisy(true_values, share)

    slopes = np.bincount(distance_class, attraction * values) / (np.bincount(distance_class, attraction**2) + 1)
    expected = np.maximum(attraction * slopes[distance_class], 0) / budget.deviation(share)
    needed = np.select([expected >= least for least in DEVIATIONS_TO_PASS], list(DEVIATIONS_TO_PASS.values()))
    passes = values > needed * budget.deviation(share)
    whole = max(values.sum(), values[passes].sum())
    return Counts(shape, keys[passes], _in_trips(values[passes], whole, people_by_size, budget))


def private(shape: Shape, tallies: Iterable[Tally], epsilon: float, delta: float | None, room: Room) -> Counts:
    """Nobody may be in two tallies."""
    pieces = room.kept(_Added(tally.keys, tally.by_person) for tally in tallies)
    return (_flows if shape.kind == "flows" else _visits)(shape, pieces, _budget(epsilon, delta or DELTA), room)
