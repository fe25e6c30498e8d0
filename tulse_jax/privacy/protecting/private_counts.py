"""Counts with differential privacy for a whole person. OpenDP draws all noise, and finds its scale and threshold.

A threshold must hide a row that only one person has, so it takes some 25 people's weight to pass. Pairs of zones rarely
have that. So the threshold chooses zones, and all pairs among those are then counted, empty ones too, which needs none.
The constants were fixed on other cities than those whose results we publish.
"""

import dataclasses
import functools
import math

import numpy as np
import opendp.prelude as dp
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data import grid
from tulse_jax.privacy.settings import DELTA
from tulse_jax.privacy.tally import Counts, Tally, distinct, rows_among

LENGTH = 1000
"""Each person's counts are scaled to this Euclidean length, and rounded down."""
ROWS_OF_PERSON = 50
ZONES_SHARE = 0.47
TOTAL_SHARE = 0.06
"""Of the budget. Pairs get what is left."""
SIZE_CLASSES = 14
"""People are counted by their number of trips, in doublings."""
MOST_PAIRS = 30_000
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


def _in_trips(values: np.ndarray, whole: float, by_person: sparse.csr_array, budget: Budget) -> np.ndarray:
    """Scaled so that the whole is about the true total, which a noisy histogram of people by their trips gives."""
    trips = by_person.sum(1)
    size_class = np.minimum(np.log2(trips[trips > 0]).astype(int), SIZE_CLASSES - 1)
    people = budget.noisy(np.bincount(size_class, minlength=SIZE_CLASSES), TOTAL_SHARE, length=1)
    is_sure = people > 3 * budget.deviation(TOTAL_SHARE, length=1)
    least = 2.0 ** np.arange(SIZE_CLASSES)
    # With too few people to tell, each weighs one trip.
    total = (people * np.sqrt(least * (2 * least - 1)))[is_sure].sum() if is_sure.any() else whole / LENGTH
    return np.maximum(np.rint(values * total / max(whole, 1)), 1)


def _visits(tally: Tally, budget: Budget) -> Counts:
    rows, values = budget.over_threshold(bounded(tally.by_person).sum(0), 1 - TOTAL_SHARE)
    return Counts(tally.shape, tally.keys[rows], _in_trips(values, values.sum(), tally.by_person[:, rows], budget))


def _busy_zones(tally: Tally, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """Keys of one zone, with the period and the extra values, and their noisy weights."""
    ends, end = distinct(np.concatenate([np.delete(tally.keys, other, 1) for other in (1, 0)]))
    flow = np.tile(np.arange(len(tally.keys)), 2)
    by_person = tally.by_person @ sparse.csr_array((np.ones(len(end)), (flow, end)), (len(tally.keys), len(ends)))
    rows, weights = budget.over_threshold(bounded(by_person, counts_repeats=False).sum(0), ZONES_SHARE)
    return ends[rows], weights


def _pairs_among(ends: np.ndarray, weights: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of those in one period and with the same extra values, the likeliest, their attraction, and their distance."""
    stratum = distinct(ends[:, 1:])[1]
    sizes = np.bincount(stratum)
    origin = np.repeat(np.arange(len(ends)), sizes[stratum])
    destination = np.argsort(stratum)[ragged.ranges(ragged.offsets_of(sizes)[stratum], sizes[stratum])]
    meters = grid.distance_meters(degrees[origin], degrees[destination])
    steps = meters / meters[meters > 0].min(initial=np.inf)
    attraction = (weights[origin] * weights[destination]) ** GRAVITY_POWER
    likeliest = np.argsort(-attraction / (1 + steps) ** 2)[:MOST_PAIRS]
    distance_class = np.minimum(np.rint(2 * np.log2(1 + steps)), DISTANCE_CLASSES - 1).astype(int)
    return origin[likeliest], destination[likeliest], attraction[likeliest], distance_class[likeliest]


def _flows(tally: Tally, budget: Budget) -> Counts:
    ends, weights = _busy_zones(tally, budget)
    if not len(ends):
        return Counts(tally.shape, tally.keys[:0], np.zeros(0))
    origin, destination, attraction, distance_class = _pairs_among(ends, weights, tally.shape.zones.centers(ends[:, 0]))
    keys = np.column_stack([ends[origin, 0], ends[destination]])
    with_empty_row = sparse.hstack([tally.by_person, sparse.csr_array((tally.by_person.shape[0], 1))], "csr")
    by_person = with_empty_row[:, rows_among(tally.keys, keys)]
    share = 1 - ZONES_SHARE - TOTAL_SHARE
    values = budget.noisy(bounded(by_person).sum(0), share)

    slopes = np.bincount(distance_class, attraction * values) / (np.bincount(distance_class, attraction**2) + 1)
    expected = np.maximum(attraction * slopes[distance_class], 0) / budget.deviation(share)
    needed = np.select([expected >= least for least in DEVIATIONS_TO_PASS], list(DEVIATIONS_TO_PASS.values()))
    passes = values > needed * budget.deviation(share)
    whole = max(values.sum(), values[passes].sum())
    return Counts(tally.shape, keys[passes], _in_trips(values[passes], whole, by_person, budget))


def private(tally: Tally, epsilon: float, delta: float | None) -> Counts:
    return (_flows if tally.shape.kind == "flows" else _visits)(tally, _budget(epsilon, delta or DELTA))
