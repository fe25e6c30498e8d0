"""What every linker is."""

import abc
import dataclasses
import importlib
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from etils import epath

from tulse_jax.core import ragged
from tulse_jax.core.errors import Diverged, InputError
from tulse_jax.data.shards import Dataset
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.scores import Scores
from tulse_jax.linking.settings import LINKERS, LinkerSettings
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import TrainSettings

Arrays = dict[str, np.ndarray]
SCORES_AT_ONCE = 4_000_000


@dataclasses.dataclass
class Linker(abc.ABC):
    """`fit` fills `arrays`, which is all that is saved. `score` may use nothing else but the gallery."""

    dataset: Dataset
    settings: LinkerSettings
    training: TrainSettings
    arrays: Arrays = dataclasses.field(default_factory=dict)

    has_gallery: ClassVar[bool] = False
    """Whether it looks trajectories up, and so can take other known users with no retraining."""

    def __post_init__(self) -> None:
        self.users = len(self.dataset.users)

    @property
    def uses_dates(self) -> bool:
        return False

    @abc.abstractmethod
    def fit(self, checkpoints: epath.Path) -> Progress | None:
        """Learn from the training part, and choose on the validation part. A network returns its history."""

    def use_gallery(self, gallery: Trajectories, users: int) -> None:
        """Take these thinned trajectories as the known ones."""
        raise NotImplementedError

    @abc.abstractmethod
    def score(self, queries: Trajectories) -> Scores:
        """Of thinned trajectories, without reading their `user`."""

    def scores_per_trajectory(self) -> int:
        return self.users

    def score_in_pieces(self, queries: Trajectories) -> Iterator[tuple[np.ndarray, Scores]]:
        """Rows and their scores, so that memory does not grow with trajectories times users."""
        size = max(1, SCORES_AT_ONCE // self.scores_per_trajectory())
        for first in range(0, len(queries), size):
            rows = np.arange(first, min(first + size, len(queries)))
            piece = queries.take(rows)
            scores = self.score(dataclasses.replace(piece, user=np.full(len(rows), -1)))
            if np.isnan(scores.log_probability).any():
                raise Diverged("The model gave scores that are NaN. Train it again, with a lower --learning_rate.")
            yield rows, scores

    def score_pooled(self, queries: Trajectories) -> Iterator[tuple[np.ndarray, Scores]]:
        """Pseudonyms and their scores. A query's `user` is its pseudonym, and they come in order."""
        piece = (np.arange(len(queries)) * self.scores_per_trajectory()) // SCORES_AT_ONCE
        piece = ragged.first_of_run(piece, ragged.changes(queries.user))
        for rows in np.split(np.arange(len(queries)), np.flatnonzero(ragged.changes(piece))[1:]):
            pseudonyms, group = np.unique(queries.user[rows], return_inverse=True)
            scores = Scores.join([scores for _, scores in self.score_in_pieces(queries.take(rows))])
            yield pseudonyms, scores.pooled(group, self.users)


def linker_class(name: str) -> type[Linker]:
    if name not in LINKERS:
        raise InputError(f"--model={name} is not one of {', '.join(LINKERS)}.")
    module, _, attribute = LINKERS[name].partition(":")
    return getattr(importlib.import_module(module, __package__), attribute)
