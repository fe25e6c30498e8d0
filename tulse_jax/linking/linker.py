"""What every linker is.

linker.fit(train, validation, context) -> Fitted, which is all that is saved
fitted.with_gallery(known)             -> Scorer
scorer.score(queries)                  -> Scores
"""

import abc
import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.core.errors import Diverged, InputError
from tulse_jax.core.records import Record
from tulse_jax.data.clock import Timeline
from tulse_jax.data.parts import Shards
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.scores import Scores
from tulse_jax.linking.threat import ThreatModel
from tulse_jax.training import method

SCORES_AT_ONCE = 4_000_000


@dataclasses.dataclass(frozen=True)
class Context(method.Context):
    """What a linker may know of its data, beside the trajectories."""

    users: int
    """A trajectory's `user` is an index below this."""
    cell_meters: float = 200.0
    timezone: str = "UTC"
    threat: ThreatModel = dataclasses.field(default_factory=ThreatModel)
    longest_query: int = 0
    """In points, where it is known, so that a linker with a limit can refuse before it trains."""
    has_dates: bool = True
    """If not, they are made up, and so are the weekdays and the hours that the input lacks."""


class Scorer(abc.ABC):
    @abc.abstractmethod
    def score(self, queries: Trajectories) -> Scores:
        """Of thinned trajectories, whose `user` is hidden."""

    def scores_per_trajectory(self, users: int) -> int:
        """How many numbers scoring holds for each, which decides how many come at once."""
        return users


class Fitted(Record, abc.ABC):
    takes_gallery: ClassVar[bool] = True
    """Whether it looks trajectories up, and so can link to other users with no retraining."""

    def takes_times(self, given: Timeline, trained_on: Timeline) -> bool:
        """What an input does not say of time is made up, and would mislead a linker that has learned to trust it."""
        return True

    @abc.abstractmethod
    def with_gallery(self, known: Trajectories) -> Scorer:
        """Its scores are of the users of these thinned trajectories."""


class FittedClassifier(Fitted, Scorer):
    """Its weights belong to its training users, so it is its own scorer."""

    takes_gallery: ClassVar[bool] = False

    def with_gallery(self, known: Trajectories) -> Scorer:
        return self


class Linker(method.Method):
    fitted: ClassVar[type[Fitted]]

    @property
    def uses_dates(self) -> bool:
        """Tables mark such a linker, since most see only the hour."""
        return False

    @abc.abstractmethod
    def fit(self, train: Shards, validation: Shards, context: Context) -> Fitted:
        """Learn from `train`, and make any choice on `validation`, which may be empty."""

    def adapt(self, fitted: Any, known: Trajectories, protected: Trajectories, context: Context) -> Fitted | None:
        """For the audit: train further on queries that are the known trajectories under a protection, if it can.

        The two have the same rows, in order of user. A protected one may have no points left.
        """
        return None


def score_in_pieces(scorer: Scorer, queries: Trajectories, users: int) -> Iterator[tuple[np.ndarray, Scores]]:
    """Rows and their scores, so that memory does not grow with trajectories times users."""
    size = max(1, SCORES_AT_ONCE // max(1, scorer.scores_per_trajectory(users)))
    for first in range(0, len(queries), size):
        rows = np.arange(first, min(first + size, len(queries)))
        scores = scorer.score(dataclasses.replace(queries.take(rows), user=np.full(len(rows), -1)))
        if not isinstance(scores, Scores) or len(scores.users) != len(rows) or scores.users.max() >= users:
            raise InputError(f"{type(scorer).__name__}.score must return Scores of {len(rows)} rows and {users} users.")
        if np.isnan(scores.log_probability).any():
            raise Diverged("The model gave scores that are NaN. Train it again, with a lower --learning_rate.")
        yield rows, scores


def score_all(scorer: Scorer, queries: Trajectories, users: int) -> Scores:
    return Scores.join([scores for _, scores in score_in_pieces(scorer, queries, users)])


def score_pooled(scorer: Scorer, queries: Trajectories, users: int) -> Iterator[tuple[np.ndarray, Scores]]:
    """Pseudonyms and their scores. A query's `user` is its pseudonym, and they come in order."""
    piece = np.arange(len(queries)) * scorer.scores_per_trajectory(users) // SCORES_AT_ONCE
    piece = ragged.first_of_run(piece, ragged.changes(queries.user))
    for rows in np.split(np.arange(len(queries)), np.flatnonzero(ragged.changes(piece))[1:]):
        pseudonyms, group = np.unique(queries.user[rows], return_inverse=True)
        yield pseudonyms, score_all(scorer, queries.take(rows), users).pooled(group, users)
