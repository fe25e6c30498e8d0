"""The attacker who knows one trip of a person exactly, as from a receipt, and looks for it in the release."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Integer
from scipy import sparse

from tulse_jax.privacy.judging import likeness, ranker
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.likeness import Sketches
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.ranker import Attempts, Lineup
from tulse_jax.privacy.judging.shortlists import singled_out

TRIPS_OF_EACH = 24
TRIPS_IN_ALL = 5000


@dataclasses.dataclass(frozen=True)
class Search:
    """For some trips of each person. A candidate is a group of identical records."""

    person: Integer[np.ndarray, " trips"]
    lineup: Lineup
    is_own_record: Bool[np.ndarray, "trips candidates"]
    owners: sparse.csr_array

    def scores(self, practice: Bool[np.ndarray, " trips"]) -> dict[str, np.ndarray]:
        """By method, after training on some of the trips."""
        return self.lineup.scores(ranker.fit(self.lineup.take(practice), self.is_own_record[practice]))


def search(case: Case) -> Search:
    published = case.published
    wanted = case.some_of_each(case.raw.user, TRIPS_OF_EACH, TRIPS_IN_ALL)
    trips = Sketches.of(case.distortion.expected(case.raw.take(wanted)), case.timezone)
    distinct = np.unique(published.twin_group, return_index=True)[1]
    records = Sketches.of(published.records.take(distinct), case.timezone)

    group_of_trip = np.full(len(case.raw), -1)
    group_of_trip[published.source[published.source >= 0]] = published.twin_group[published.source >= 0]
    own = group_of_trip[wanted]
    lineup = likeness.lineup(
        trips, records, likeness.scales_of(trips, np.flatnonzero(own >= 0), records, own[own >= 0])
    )
    is_own_record = (lineup.candidates == own[:, None]) & (lineup.candidates >= 0)
    return Search(trips.trips.user, lineup, is_own_record, published.owners_by(published.twin_group, case.people))


def attack(found: Search, people: int) -> Outcome:
    def attempts(practice: np.ndarray) -> Attempts:
        return singled_out(found.lineup.candidates, found.scores(practice), found.owners, found.person, people)

    won, control, method = ranker.in_turns(found.person, attempts)
    return Outcome.of_attempts(found.person, won, control, people, method)
