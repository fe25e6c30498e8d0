"""Linkers that only look trajectories up in a gallery."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.core.extras import optional_library
from tulse_jax.data.parts import Shards
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking import encodings
from tulse_jax.linking.classical.tuning import Discriminant, Logits, Tempered, bags, cell_counts, tuned
from tulse_jax.linking.linker import Context, Fitted, Linker, Scorer

TIE_BREAK_EXPONENT = 0.25
LENGTHS_PER_SCORE = 8
"""A length takes a quarter of a score's memory, and scoring keeps several copies of each score."""


@dataclasses.dataclass(frozen=True, eq=False)
class FittedLookup(Fitted):
    linker: LookupLinker
    choice: float
    temperature: float

    def with_gallery(self, known: Trajectories) -> Scorer:
        return Tempered(self.linker.index(known, self.choice), self.temperature)


class LookupLinker(Linker):
    fitted = FittedLookup
    choices: ClassVar[Sequence[float]] = (0.0,)

    @abc.abstractmethod
    def index(self, known: Trajectories, choice: float) -> Discriminant: ...

    def fit(self, train: Shards, validation: Shards, context: Context) -> FittedLookup:
        known = train.load()
        choice, best = tuned(lambda choice: self.index(known, choice), self.choices, validation.load(), context.users)
        return FittedLookup(self, choice, best.temperature)


class _Multinomial(Discriminant):
    def __init__(self, known: Trajectories, smoothing_visits: float) -> None:
        self._cells = np.unique(known.cell)
        visits = cell_counts(known, self._cells, known.user, known.user_count)
        # Beside a cell that the user never visited, which keeps it sparse.
        self._log_count_ratio = (visits * (len(self._cells) / smoothing_visits)).log1p().T.tocsr()
        self._log_total = np.log(visits.sum(1) + smoothing_visits)
        self._log_total[visits.sum(1) == 0] = self._log_total.max()

    def logits(self, queries: Trajectories) -> Logits:
        counts = bags(queries, self._cells)
        return (counts @ self._log_count_ratio).toarray() - counts.sum(1)[:, None] * self._log_total


class NaiveBayes(LookupLinker):
    """Multinomial over cells, with equal priors. The choice is the smoothing, as visits for each user."""

    choices = (30.0, 3.0, 10.0, 100.0, 300.0)

    def index(self, known: Trajectories, choice: float) -> Discriminant:
        return _Multinomial(known, choice)


class _MeanAccessFeature(Discriminant):
    def __init__(self, known: Trajectories) -> None:
        self._cells = np.unique(known.cell)
        encodings.refuse_dense(len(self._cells), known.user_count)
        visits = cell_counts(known, self._cells, known.user, known.user_count)
        self._table = encodings.access_feature(visits.T.tocsr()).spelled_out()[:-1]

    def logits(self, queries: Trajectories) -> Logits:
        return bags(queries, self._cells) @ self._table / queries.lengths[:, None]


class AverageAccessFeature(LookupLinker):
    """TULSE, section 6.1."""

    def index(self, known: Trajectories, choice: float) -> Discriminant:
        return _MeanAccessFeature(known)


class _CommonSubsequences(Discriminant):
    def __init__(self, known: Trajectories) -> None:
        self._library = optional_library("rapidfuzz")
        self._cells = np.unique(known.cell)
        self._known = known.take(np.argsort(known.user, kind="stable"))
        self._known_sequences = self._sequences(self._known)

    def _sequences(self, trajectories: Trajectories) -> list[list[int]]:
        cells = ragged.find(self._cells, trajectories.cell)
        return [part.tolist() for part in np.split(cells, trajectories.offsets[1:-1])]

    def scores_per_trajectory(self, users: int) -> int:
        return max(users, len(self._known) // LENGTHS_PER_SCORE)

    def logits(self, queries: Trajectories) -> Logits:
        similarity = self._library.distance.LCSseq.similarity
        common = self._library.process.cdist(
            self._sequences(queries), self._known_sequences, scorer=similarity, dtype=np.int16, workers=-1
        )
        new_user = ragged.changes(self._known.user)
        firsts = np.flatnonzero(new_user)
        counts = ragged.run_lengths(new_user)
        longest = np.maximum.reduceat(common, firsts, 1)
        reached = np.add.reduceat(common == np.repeat(longest, counts, 1), firsts, 1, np.int32)
        tie_break = (reached / (counts + 1)) ** TIE_BREAK_EXPONENT
        logits = np.zeros((len(queries), self._known.user_count))
        logits[:, self._known.user[firsts]] = np.where(longest > 0, longest + tie_break, 0)
        return logits


class Lcss(LookupLinker):
    """Users by their longest common subsequence of cells. A tie goes to whoever reaches it more often."""

    def index(self, known: Trajectories, choice: float) -> Discriminant:
        return _CommonSubsequences(known)
