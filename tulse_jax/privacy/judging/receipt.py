"""The attacker who knows one trip of a person exactly, as from a receipt, and looks for it in the release."""

import dataclasses

import numpy as np
from jaxtyping import Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.privacy.judging import likeness, ranker
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.likeness import Sketches
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.shortlists import singled_out

TRIPS_OF_EACH = 24
TRIPS_IN_ALL = 5000
RECORDS_AT_ONCE = 500_000


@dataclasses.dataclass(frozen=True)
class Search:
    """For some trips of each person. A candidate is a group of identical records."""

    person: Integer[np.ndarray, " trips"]
    candidates: Integer[np.ndarray, "trips candidates"]
    owners: sparse.csr_array
    scores_by_half: list[dict[str, np.ndarray]]
    """Of each method, after training on the even people, and on the odd ones."""


def search(case: Case) -> Search:
    published = case.published
    wanted = case.some_trips_of_each(TRIPS_OF_EACH, TRIPS_IN_ALL)
    trips = Sketches.of(case.distortion.expected(case.raw.take(wanted)), case.timezone)
    record_of_group = np.unique(published.twin_group, return_index=True)[1]

    def sketches(groups: np.ndarray) -> Sketches:
        return Sketches.of(published.records.take(record_of_group[groups]), case.timezone)

    group_of_trip = np.full(len(case.raw), -1)
    group_of_trip[published.source[published.source >= 0]] = published.twin_group[published.source >= 0]
    own = group_of_trip[wanted]
    found = np.flatnonzero(own >= 0)
    scales = likeness.scales_of(trips, found, sketches(own[found]), np.arange(len(found)))

    pieces = ragged.pieces(len(record_of_group), RECORDS_AT_ONCE)
    candidates = likeness.candidates_of(trips, ((sketches(groups), groups) for groups in pieces), scales)
    listed = ragged.distinct(candidates[candidates >= 0])
    lineup = likeness.lineup(trips, sketches(listed), np.searchsorted(listed, candidates), scales)
    lineup = dataclasses.replace(lineup, candidates=candidates)
    is_own_record = (lineup.candidates == own[:, None]) & (lineup.candidates >= 0)
    person = trips.trips.user
    scores = [lineup.scores(ranker.fit(lineup.take(half), is_own_record[half])) for half in ranker.halves(person)]
    return Search(person, lineup.candidates, published.owners_by(published.twin_group, case.people), scores)


def attack(found: Search, people: int) -> Outcome:
    return singled_out(found.candidates, found.scores_by_half, found.owners, found.person, people)
