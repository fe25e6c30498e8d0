"""The attacker who saw a person twice, and knows each place to 200 m and each time to 30 minutes."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.retrieval import best_columns
from tulse_jax.privacy.judging import ranker
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.likeness import MOST_POINTS
from tulse_jax.privacy.judging.neighbours import Search
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.ranker import Lineup
from tulse_jax.privacy.judging.shortlists import records_owned, singled_out

KNOWN_METERS = 200.0
KNOWN_SECONDS = 1800.0
VISITS = 2
PAIRS_OF_EACH = 8
PAIRS_IN_ALL = 3000
NEIGHBOURS = 64
CANDIDATES = 32
POINTS_AT_ONCE = 1_000_000
CYCLES_SECONDS = (None, 7 * clock.DAY_SECONDS, clock.DAY_SECONDS)
"""A release may keep the date, or only the time of the week, or only that of the day."""
QUANTILES = np.array([0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.995])
TAIL_SHARE = 1e-3
FLOORS = (1e-4, 1e-2)


class Visits(NamedTuple):
    meters: Float[np.ndarray, "visits 3"]
    seconds: Float[np.ndarray, " visits"]

    @classmethod
    def of(cls, trips: Trajectories, points: np.ndarray | slice) -> Visits:
        meters = grid.earth_centered_meters(trips.latitude[points], trips.longitude[points]).T
        return cls(meters, trips.time_us[points] / clock.SECOND_US)


def sightings(raw: Trajectories, points: np.ndarray, random: np.random.Generator) -> Visits:
    offset = KNOWN_METERS * np.sqrt(random.random(len(points))) * np.exp(2j * np.pi * random.random(len(points)))
    degrees = grid.displaced(raw.latitude[points], raw.longitude[points], offset.real, offset.imag)
    seconds = raw.time_us[points] / clock.SECOND_US + random.uniform(-KNOWN_SECONDS, KNOWN_SECONDS, len(points))
    return Visits(grid.earth_centered_meters(*degrees).T, seconds)


def _wrapped(seconds: np.ndarray, cycle: float | None) -> np.ndarray:
    return seconds if cycle is None else (seconds + cycle / 2) % cycle - cycle / 2


def _density(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of a histogram with these edges at QUANTILES, over its mean, and with thin tails."""
    span = np.ptp(edges) + 1
    heights = np.diff(QUANTILES) / np.maximum(np.diff(edges), span * TAIL_SHARE)
    return np.pad(heights * span, 1, constant_values=TAIL_SHARE)[np.searchsorted(edges, values, "right")]


@dataclasses.dataclass(frozen=True)
class _Errors:
    """How a sighting differs from its published point."""

    offset_meters: Float[np.ndarray, " 3"]
    area_edges: np.ndarray
    cycle: float | None
    shift_seconds: float
    lag_edges: np.ndarray

    @classmethod
    def learned(cls, seen: Visits, published: Visits) -> _Errors:
        lags = published.seconds - seen.seconds
        unrelated = np.roll(published.seconds, len(lags) // 2) - seen.seconds

        def spread(values: np.ndarray) -> float:
            return np.median(np.abs(values - np.median(values))) + KNOWN_SECONDS

        cycle = min(CYCLES_SECONDS, key=lambda each: spread(_wrapped(lags, each)) / spread(_wrapped(unrelated, each)))
        shift = float(np.median(_wrapped(lags, cycle)))
        offset = np.median(published.meters - seen.meters, 0)
        areas = np.square(published.meters - seen.meters - offset).sum(1)
        lag_edges = np.quantile(_wrapped(lags - shift, cycle), QUANTILES + (1 - QUANTILES[-1]) / 2)
        return cls(offset, np.append(0, np.quantile(areas, QUANTILES[1:])), cycle, shift, lag_edges)

    def expected(self, seen: Visits) -> Visits:
        return Visits(seen.meters + self.offset_meters, seen.seconds + self.shift_seconds)

    def vectors(self, visits: Visits) -> np.ndarray:
        """In which the error is about one, in space as in time."""
        time = visits.seconds[:, None]
        if self.cycle:
            radius = self.cycle / (2 * np.pi)
            time = radius * np.hstack([np.cos(time / radius), np.sin(time / radius)])
        return np.hstack(
            [
                visits.meters / max(KNOWN_METERS, np.sqrt(self.area_edges[-2])),
                time / max(KNOWN_SECONDS, *np.abs(self.lag_edges[1:-1])),
            ]
        )

    def likelihood(self, seen: Visits, near: Visits) -> np.ndarray:
        """[visits, events], from so many events for each visit in turn."""
        areas = np.square(near.meters.reshape(len(seen.meters), -1, 3) - seen.meters[:, None]).sum(-1)
        lags = _wrapped(near.seconds.reshape(areas.shape) - seen.seconds[:, None], self.cycle)
        return _density(areas, self.area_edges) * _density(lags, self.lag_edges)


def _nearest_events(records: Trajectories, event: np.ndarray, seen: Visits, errors: _Errors) -> np.ndarray:
    """[visits, NEIGHBOURS]: a point of each. Points with one time and place are one event."""
    search = Search(errors.vectors(seen), NEIGHBOURS)
    pieces = math.ceil(len(event) / POINTS_AT_ONCE)
    piece = (event % pieces).astype(np.int16)
    for number in range(pieces):
        points = np.flatnonzero(piece == number)
        points = points[np.unique(event[points], return_index=True)[1]]
        search.add(errors.vectors(Visits.of(records, points)), points)
    return search.found


def _units_by_event(event: np.ndarray, unit: np.ndarray, points: np.ndarray) -> sparse.csr_array:
    """[events, units]: who has each, by the points that are given."""
    events, row = np.unique(event[points], return_inverse=True)
    shape = len(events), unit.max() + 1
    return sparse.csr_array((np.ones(len(row), bool), (row, unit[points])), shape).astype(np.float32)


def _lineup(seen: Visits, errors: _Errors, records: Trajectories, unit: np.ndarray) -> Lineup:
    records = records.spread(MOST_POINTS)
    unit = np.repeat(unit, records.lengths)
    event = ragged.mix(records.time_us, records.latitude.view(np.int64), records.longitude.view(np.int64))
    seen = errors.expected(seen)
    points = _nearest_events(records, event, seen, errors)
    likelihood = (errors.likelihood(seen, Visits.of(records, points.ravel())) * (points >= 0)).astype(np.float32)
    events = ragged.distinct(event[points].ravel())
    near = np.searchsorted(events, event[points])
    has = _units_by_event(event, unit, ragged.find(events, event) < len(events))
    visit = np.repeat(np.arange(len(near)), NEIGHBOURS)
    by_unit = sparse.csr_array((likelihood.ravel(), (visit, near.ravel())), (len(near), has.shape[0])) @ has
    shares = sparse.diags_array(1 / np.maximum(by_unit.sum(1), TAIL_SHARE)) @ by_unit
    by_visit = [shares[number::VISITS] for number in range(VISITS)]
    evidence: sparse.csr_array = sum((each / FLOORS[0]).log1p() for each in by_visit)
    candidates = best_columns(evidence.astype(np.float32), CANDIDATES)

    question = np.repeat(np.arange(len(candidates)), CANDIDATES)
    share = np.stack([each[question, candidates.ravel()].reshape(candidates.shape) for each in by_visit])
    joint = [np.log1p(share / floor).sum(0) for floor in FLOORS]
    log_points = np.log(_units_by_event(event, unit, np.isin(unit, candidates)).sum(0).clip(1)[candidates])
    features = [*joint, np.log1p(share.max(0) / FLOORS[0]), share.sum(0), (share > FLOORS[0]).sum(0), log_points]
    return Lineup(candidates, np.stack(features, -1, dtype=np.float32), {"the nearest points": joint[0]})


def seen_points(case: Case, most: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """[questions, VISITS]: points of one person, from a trip of theirs and from any other. Also whose they are."""
    raw = case.raw
    first = case.some_trips_of_each(PAIRS_OF_EACH, most)
    counts = np.bincount(raw.user)[raw.user[first]]
    own_first = np.searchsorted(raw.user, raw.user[first])
    second = own_first + (first - own_first + random.integers(1, np.maximum(counts, 2))) % counts
    trips = np.stack([first, second], 1)
    return raw.offsets[trips] + random.integers(raw.lengths[trips]), raw.user[first]


def attack(case: Case) -> Outcome:
    published = case.published
    random = np.random.default_rng(case.seed)
    errors = _Errors.learned(
        sightings(case.raw, case.pairs.raw, random), Visits.of(published.records, case.pairs.published)
    )
    points, person = seen_points(case, PAIRS_IN_ALL, random)
    unit = published.pseudonym_or_twin_group
    owners = published.owners_by(unit, case.people)
    lineup = _lineup(sightings(case.raw, points.ravel(), random), errors, published.records, unit)

    is_right = records_owned(lineup.candidates, owners, person) > 0
    scores = [lineup.scores(ranker.fit(lineup.take(half), is_right[half])) for half in ranker.halves(person)]
    return singled_out(lineup.candidates, scores, owners, person, case.people)
