"""Attacks on a release whose times were shifted for each person or trip. The gaps between points survive that.

They slide what is known along the published points, whichever records those stand in.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Integer
from scipy import sparse, spatial

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import acquaintance, membership, ranker, receipt
from tulse_jax.privacy.judging.acquaintance import Visits
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.shortlists import singled_out

METHOD = "the gaps between points"
LEAST_JITTER_SECONDS = 10
MOST_LOOKUPS = 10**9
"""For each attacker. Beyond that, a known point is sought only among the published ones that lie nearest."""
CANDIDATES = 32
NEIGHBOURS_IN_TIME = np.arange(-2, 2)[:, None]
GAP_WEIGHT = 8.0
"""Of a gap that fits, beside the log-likelihoods of places."""
LEAST_METERS = 50.0
FAR_METERS = 10_000.0
TAIL_POWER = 4


class _Knowledge(NamedTuple):
    """Of one question."""

    points: int
    anchors: int
    """So many of the first points are each tried as the start, since the release may lack some."""
    error_seconds: float = 0.0
    """The most by which a gap is off."""
    error_meters: float = 0.0

    @property
    def lookups(self) -> int:
        """For each published point."""
        return sum(self.points - 1 - anchor for anchor in range(self.anchors))


TRIP = _Knowledge(points=5, anchors=3)
PERSON = _Knowledge(points=16, anchors=8)
SIGHTINGS = _Knowledge(acquaintance.VISITS, 1, 2 * acquaintance.KNOWN_SECONDS, 2 * acquaintance.KNOWN_METERS)


def _closeness(offset_meters: np.ndarray, scale_meters: float) -> np.ndarray:
    """A log-likelihood with long tails, from zero for a point that is far away."""
    square_meters = np.square(offset_meters).sum(-1) + max(scale_meters, LEAST_METERS) ** 2
    return TAIL_POWER * np.log(FAR_METERS**2 / square_meters).clip(0)


@dataclasses.dataclass(frozen=True)
class _Timeline:
    """The published points in order of time, with each pseudonym in an era of its own."""

    visits: Visits
    unit: Integer[np.ndarray, " points"]
    owners: sparse.csr_array
    step_seconds: float
    """To which the times are rounded."""
    noise_meters: float

    @classmethod
    def of(cls, case: Case) -> Self:
        published = case.published
        record = published.records.trajectory_index
        meters, seconds = Visits.of(published.records, slice(None))
        step_seconds = max(1.0, float(np.gcd.reduce((seconds - seconds.min()).astype(np.int64))))
        unit = published.pseudonym_or_twin_group
        if published.pseudonym is not None:
            seconds = seconds + unit[record] * 3 * (np.ptp(seconds) + step_seconds)
        order = np.argsort(seconds, kind="stable")
        visits = Visits(meters[order], seconds[order])
        owners = published.owners_by(unit, case.people)
        return cls(visits, unit[record[order]], owners, step_seconds, case.distortion.noise_meters)

    @functools.cached_property
    def _places(self) -> spatial.KDTree:
        return spatial.KDTree(self.visits.meters, balanced_tree=False)

    def _next_points(
        self, starts: np.ndarray, gap_seconds: float, tolerance_seconds: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The starts that have a point about so much later, a few such points of each, and how well their times fit."""
        seconds = self.visits.seconds
        wanted = seconds[starts] + gap_seconds
        after = np.searchsorted(seconds, wanted)
        misses = np.minimum(*(np.abs(seconds.take(index, mode="clip") - wanted) for index in (after - 1, after)))
        hits = np.flatnonzero(misses < tolerance_seconds)
        ends = np.clip(after[hits] + NEIGHBOURS_IN_TIME, 0, len(seconds) - 1)
        in_time = (1 - np.abs(seconds[ends] - wanted[hits]) / tolerance_seconds) * (ends != starts[hits])
        return hits, ends, np.log(in_time, out=np.full(ends.shape, -np.inf), where=in_time > 0)

    def _starts(self, meters: np.ndarray, most: int) -> np.ndarray:
        if most >= len(self.unit):
            return np.arange(len(self.unit))
        return np.sort(self._places.query([meters], most)[1], None)

    def fits(self, known: Visits, knowledge: _Knowledge, most_starts: int) -> Float[np.ndarray, " units"]:
        """Of the best shift in each unit."""
        meters = self.visits.meters
        tolerance_seconds = self.step_seconds + knowledge.error_seconds
        best = np.full(self.owners.shape[0], -np.inf)
        for anchor in range(min(knowledge.anchors, len(known.seconds))):
            starts = self._starts(known.meters[anchor], most_starts)
            offsets = meters[starts] - known.meters[anchor]
            fit = _closeness(offsets, self.noise_meters)
            for later in range(anchor + 1, len(known.seconds)):
                gap_seconds = known.seconds[later] - known.seconds[anchor]
                hits, ends, in_time = self._next_points(starts, gap_seconds, tolerance_seconds)
                moved = meters[ends] - known.meters[later]
                in_place = _closeness(moved, self.noise_meters)
                in_shape = _closeness(moved - offsets[hits], knowledge.error_meters)
                fit[hits] += (GAP_WEIGHT + in_time + in_place + in_shape).max(0, initial=0)
            np.maximum.at(best, self.unit[starts], fit)
        return best

    def questions_within_reach(self, knowledge: _Knowledge) -> int:
        return MOST_LOOKUPS // (knowledge.lookups * len(self.unit))

    def search(self, questions: Sequence[Visits], knowledge: _Knowledge) -> tuple[np.ndarray, np.ndarray]:
        """[questions, candidates]: the units that fit best, and how well."""
        most_starts = max(CANDIDATES, MOST_LOOKUPS // (knowledge.lookups * len(questions)))
        size = min(CANDIDATES, self.owners.shape[0])
        candidates = np.zeros((len(questions), size), int)
        scores = np.zeros(candidates.shape)
        for number, known in enumerate(questions):
            fits = self.fits(known, knowledge, most_starts)
            candidates[number] = np.argpartition(-fits, size - 1)[:size]
            scores[number] = fits[candidates[number]]
        return candidates, scores


def _singled_out(
    case: Case, timeline: _Timeline, questions: Sequence[Visits], person: np.ndarray, knowledge: _Knowledge
) -> Outcome:
    candidates, scores = timeline.search(questions, knowledge)
    return singled_out(candidates, [{METHOD: scores}] * 2, timeline.owners, person, case.people)


def _with_receipt(case: Case, known: Trajectories, timeline: _Timeline) -> Outcome:
    most = min(receipt.TRIPS_IN_ALL, timeline.questions_within_reach(TRIP))
    wanted = case.some_trips_of_each(receipt.TRIPS_OF_EACH, most)
    questions = [Visits.of(known, slice(*known.offsets[trip : trip + 2])) for trip in wanted]
    return _singled_out(case, timeline, questions, known.user[wanted], TRIP)


def _with_sightings(case: Case, known: Trajectories, timeline: _Timeline) -> Outcome:
    random = np.random.default_rng(case.seed)
    most = min(acquaintance.PAIRS_IN_ALL, timeline.questions_within_reach(SIGHTINGS))
    points, person = acquaintance.seen_points(case, most, random)
    questions = [acquaintance.sightings(known, pair, random) for pair in points]
    return _singled_out(case, timeline, questions, person, SIGHTINGS)


def _of_members(case: Case, known: Trajectories, timeline: _Timeline) -> Outcome:
    person = np.flatnonzero(case.is_tested)
    firsts = ragged.offsets_of(np.bincount(known.user_index))
    lengths = np.minimum(np.diff(firsts), PERSON.points)[person]
    questions = [Visits.of(known, first + np.arange(n)) for first, n in zip(firsts[person], lengths, strict=True)]
    candidates, scores = timeline.search(questions, PERSON)
    scores = np.maximum(scores, 0)
    inside, outside = (
        np.stack([(scores * (records > 0)).max(1), np.log(lengths)], 1)
        for records in membership.records_left(candidates, timeline.owners, person, case.people)
    )
    tries = [membership.told_apart(inside, outside, half, {METHOD: 0}) for half in ranker.halves(person)]
    return dataclasses.replace(Outcome.of_tested(case.is_tested, tries), method=METHOD)


class Found(NamedTuple):
    outcomes: dict[str, Outcome]
    """By attacker."""
    is_whole: bool = True
    """Whether a receipt was tried against every published point."""


def attacks(case: Case) -> Found:
    """None where one rule explains the published times."""
    if case.distortion.jitter_seconds < LEAST_JITTER_SECONDS:
        return Found({})
    timeline = _Timeline.of(case)
    known = dataclasses.replace(case.distortion, keeps_only_ends=False).expected(case.raw)
    few = known.spread(TRIP.points)
    outcomes = {"receipt": _with_receipt(case, few, timeline), "membership": _of_members(case, few, timeline)}
    if case.published.pseudonym is not None:
        outcomes["acquaintance"] = _with_sightings(case, known, timeline)
    return Found(outcomes, timeline.questions_within_reach(TRIP) >= case.is_tested.sum())
