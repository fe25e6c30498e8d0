"""Putting names to groups of records: the plain methods, the trained one, and the choice among them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Integer
from scipy import sparse, special

from tulse_jax.core import ragged
from tulse_jax.linking.evidence.retrieval import best_columns
from tulse_jax.privacy.judging import ranker, suspects
from tulse_jax.privacy.judging.clues import KERNEL, LINKER, Clue
from tulse_jax.privacy.judging.ranker import TRAINED, Lineup

CANDIDATES_OF_TRIP = 10
CANDIDATES_OF_PSEUDONYM = 24
ONE_NAME_EACH = "trained, one name each"
BALANCING_STEPS = 30
RIDGE_OF_PSEUDONYMS = 10.0
"""Practice has hardly more pseudonyms than there are features."""


@dataclasses.dataclass(frozen=True)
class Round:
    """One holdout: the records to be named, and the clues from the trips that are known."""

    rows: Integer[np.ndarray, " records"]
    """In the release."""
    owner: Integer[np.ndarray, " records"]
    known_trips: Integer[np.ndarray, " people"]
    clues: Mapping[str, Clue]


class Grouping(NamedTuple):
    unit: Integer[np.ndarray, " published"]
    """Of each record of the release."""
    is_pseudonym: bool = False
    is_one_for_each_person: bool = False


@dataclasses.dataclass(frozen=True)
class Naming:
    """Of the records of a round."""

    round: Round
    group: Integer[np.ndarray, " records"]
    named: Integer[np.ndarray, " groups"]
    """-1 where the best score is tied."""
    confidence: Float[np.ndarray, " groups"]
    ranking: Integer[np.ndarray, "groups candidates"]
    """The likeliest first."""

    @property
    def main_owner(self) -> Integer[np.ndarray, " groups"]:
        return _main_owner(self.group, self.round.owner)

    def rivals(self) -> Integer[np.ndarray, " people"]:
        """Those who stand between a group and its right name."""
        place_of_owner = (self.ranking == self.main_owner[:, None]).argmax(1)
        return np.unique(self.ranking[np.arange(self.ranking.shape[1]) < place_of_owner[:, None]])


def _main_owner(group: np.ndarray, owner: np.ndarray) -> np.ndarray:
    counts = sparse.csr_array((np.ones(len(group), np.float32), (group, owner)))
    return best_columns(counts, 1)[:, 0]


def _one_name_each(candidates: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The scores, given that no two groups are one person: Sinkhorn's balancing lowers a name that many would take.

    Each group then gets its likeliest name. In rehearsals that is right more often than the likeliest whole matching.
    """
    name = candidates + 1
    log_discount = np.zeros(name.max() + 1)
    for _ in range(BALANCING_STEPS):
        claims = np.bincount(name.ravel(), special.softmax(scores + log_discount[name], 1).ravel())
        log_discount = np.minimum(0, log_discount - np.log(claims + np.finfo(float).tiny))
    return scores + log_discount[name]


@dataclasses.dataclass(frozen=True)
class _Questions:
    round: Round
    group: Integer[np.ndarray, " records"]
    lineup: Lineup
    grouping: Grouping

    @classmethod
    def of(cls, round: Round, unit: Integer[np.ndarray, " records"], grouping: Grouping) -> Self:
        group = np.unique(unit, return_inverse=True)[1]
        size = CANDIDATES_OF_PSEUDONYM if grouping.is_pseudonym else CANDIDATES_OF_TRIP
        lineup = suspects.lineup(round.clues, group, round.known_trips, size, damps=grouping.is_pseudonym)
        return cls(round, group, lineup, grouping)

    @property
    def owner(self) -> Integer[np.ndarray, " groups"]:
        return _main_owner(self.group, self.round.owner)

    def halved(self) -> Self:
        """With each group cut in two. The release's order is a hash, so the halves are random."""
        rows = self.round.rows
        half = 2 * ragged.rank_within(self.group, rows) // np.bincount(self.group)[self.group]
        return self.of(self.round, 2 * self.group + half, self.grouping)

    def namings(self, weights: np.ndarray | None) -> dict[str, Naming]:
        """By method."""
        candidates = self.lineup.candidates
        by_method = self.lineup.scores(weights)
        if TRAINED in by_method and self.grouping.is_one_for_each_person:
            by_method = {ONE_NAME_EACH: _one_name_each(candidates, by_method[TRAINED])} | by_method
        namings = {}
        for method, scores in by_method.items():
            best_first = np.argsort(-scores)
            ranking = np.take_along_axis(candidates, best_first, 1)
            best, second = np.take_along_axis(scores, best_first[:, :2], 1).T
            named = np.where(best > second, ranking[:, 0], -1)
            margin = np.subtract(best, second, np.full_like(best, np.inf), where=np.isfinite(second))
            namings[method] = Naming(self.round, self.group, named, margin, ranking)
        return namings


def _fitted(rehearsals: list[_Questions], is_pseudonym: bool) -> np.ndarray | None:
    """The trained method's weights. Pseudonyms are few, so it practises on their halves too."""
    examples = rehearsals + [each.halved() for each in rehearsals if is_pseudonym]
    lineup = Lineup.join([each.lineup for each in examples])
    owner = np.concatenate([each.owner for each in examples])
    return ranker.fit(
        lineup, lineup.candidates == owner[:, None], RIDGE_OF_PSEUDONYMS if is_pseudonym else ranker.RIDGE
    )


class Named(NamedTuple):
    method: str
    test: Naming
    practice: list[Naming]


def named(test: Round, practice: Sequence[Round], grouping: Grouping, is_noisy: bool) -> Named:
    """By the method that did best in practice. With no practice, by the one that suits the protection."""

    def questions(round: Round) -> _Questions:
        return _Questions.of(round, grouping.unit[round.rows], grouping)

    method = KERNEL if is_noisy else LINKER
    weights = None
    tried = []
    if practice:
        rehearsals = [questions(each) for each in practice]
        owner = np.concatenate([each.owner for each in rehearsals])
        weights = _fitted(rehearsals, grouping.is_pseudonym)
        tried = [each.namings(weights) for each in rehearsals]
        method = ranker.best_method(
            {way: np.concatenate([each[way].named for each in tried]) == owner for way in tried[0]}
        )
    return Named(method, questions(test).namings(weights)[method], [each[method] for each in tried])
