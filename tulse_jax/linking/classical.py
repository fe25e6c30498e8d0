"""Linkers with no network. Each has one setting, which is chosen on the validation set."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from etils import epath
from scipy import optimize, sparse

from tulse_jax.core import ragged
from tulse_jax.core.extras import baseline_library
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking import ranking
from tulse_jax.linking.linker import SCORES_AT_ONCE, Linker
from tulse_jax.linking.neural import encodings
from tulse_jax.linking.scores import Scores

QUICK_FIT_VALUES = 20_000_000
"""With more trajectories times users than this, a fitted model tries only its first choice."""


def cell_counts(trajectories: Trajectories, cells: np.ndarray, row: np.ndarray, rows: int) -> sparse.csr_array:
    """[rows, cells], where each trajectory adds to its `row`. Other cells are left out."""
    column = ragged.find(cells, trajectories.cell).astype(np.int32)
    known = column < len(cells)
    entries = row.astype(np.int32)[trajectories.trajectory_index[known]], column[known]
    return sparse.csr_array((np.ones(known.sum()), entries), (rows, len(cells)))


def bags(trajectories: Trajectories, cells: np.ndarray) -> sparse.csr_array:
    return cell_counts(trajectories, cells, np.arange(len(trajectories)), len(trajectories))


class ClassicalLinker(Linker):
    choices: ClassVar[Sequence[float]] = (0.0,)

    @abc.abstractmethod
    def learn(self, known: Trajectories) -> None:
        """With the setting in `arrays["choice"]`."""

    @abc.abstractmethod
    def logits(self, queries: Trajectories) -> np.ndarray:
        """[trajectories, users], on any scale."""

    def use_gallery(self, gallery: Trajectories, users: int) -> None:
        self.users = users
        self.learn(gallery)

    def score(self, queries: Trajectories) -> Scores:
        return Scores.of_all_users(self.logits(queries) * self.arrays["sharpness"])

    def fit(self, checkpoints: epath.Path) -> None:
        train, validation = self.dataset.load(["train"]), self.dataset.load(["validation"])
        validation = validation.take(np.arange(0, len(validation), 1 + len(validation) * self.users // SCORES_AT_ONCE))
        patient = len(validation) and (self.has_gallery or len(train) * self.users < QUICK_FIT_VALUES)
        trials = []
        for choice in self.choices if patient else self.choices[:1]:
            self.arrays = {"choice": np.array(choice), "sharpness": np.array(1.0)}
            self.learn(train)
            if not len(validation):
                return
            logits = self.logits(validation)
            trials.append(
                ((ranking.true_rank(Scores.of_all_users(logits), validation.user) == 1).mean(), self.arrays, logits)
            )
        _, self.arrays, logits = max(trials, key=lambda trial: trial[0])

        def surprise(log_sharpness: float) -> float:
            scores = Scores.of_all_users(logits * np.exp(log_sharpness))
            return -scores.log_probability[np.arange(len(validation)), validation.user].mean()

        self.arrays["sharpness"] = np.exp(optimize.minimize_scalar(surprise, bounds=(-6, 6), options={"xatol": 0.02}).x)


class NaiveBayes(ClassicalLinker):
    """Multinomial over cells, with equal priors. The setting is the smoothing, as visits for each user."""

    has_gallery = True
    choices = (30.0, 3.0, 10.0, 100.0, 300.0)

    def learn(self, known: Trajectories) -> None:
        self._cells = np.unique(known.cell)
        visits = cell_counts(known, self._cells, known.user, self.users)
        self._gain = (visits * (len(self._cells) / self.arrays["choice"])).log1p().T.tocsr()
        self._cost = np.log(visits.sum(1) + self.arrays["choice"])
        self._cost[visits.sum(1) == 0] = self._cost.max()

    def logits(self, queries: Trajectories) -> np.ndarray:
        counts = bags(queries, self._cells)
        return (counts @ self._gain).toarray() - counts.sum(1)[:, None] * self._cost


class AverageAccessFeature(ClassicalLinker):
    """TULSE, section 6.1."""

    has_gallery = True

    def learn(self, known: Trajectories) -> None:
        self._cells = np.unique(known.cell)
        encodings.refuse_dense(len(self._cells), self.users)
        self._table = encodings.access_feature(cell_counts(known, self._cells, known.user, self.users).T.toarray())

    def logits(self, queries: Trajectories) -> np.ndarray:
        return bags(queries, self._cells) @ self._table / queries.lengths[:, None]


class Lcss(ClassicalLinker):
    """Users by their longest common subsequence of cells. A tie goes to whoever reaches it more often."""

    has_gallery = True

    def _sequences(self, trajectories: Trajectories) -> list[list[int]]:
        return [
            part.tolist() for part in np.split(ragged.find(self._cells, trajectories.cell), trajectories.offsets[1:-1])
        ]

    def learn(self, known: Trajectories) -> None:
        self._library, self._cells = baseline_library("rapidfuzz"), np.unique(known.cell)
        known = known.take(np.argsort(known.user, kind="stable"))
        self._known, self._user = self._sequences(known), known.user

    def scores_per_trajectory(self) -> int:
        return len(self._known) // 8

    def logits(self, queries: Trajectories) -> np.ndarray:
        scorer, starts = self._library.distance.LCSseq.similarity, ragged.changes(self._user)
        common = self._library.process.cdist(
            self._sequences(queries), self._known, scorer=scorer, dtype=np.int16, workers=-1
        )
        firsts, counts = np.flatnonzero(starts), ragged.run_lengths(starts)
        best = np.maximum.reduceat(common, firsts, 1)
        reached = np.add.reduceat(common == np.repeat(best, counts, 1), firsts, 1, np.int32)
        logits = np.zeros((len(queries), self.users))
        logits[:, self._user[firsts]] = (best + (reached / (counts + 1)) ** 0.25) * (best > 0)
        return logits


class TfIdfLinker(ClassicalLinker):
    """A linear model on TF-IDF of cells, kept as plain arrays."""

    @abc.abstractmethod
    def linear_model(
        self, features: sparse.csr_array, label: np.ndarray, balance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights [cells, classes] and intercepts. `balance` makes all users weigh the same."""

    def _features(self, trajectories: Trajectories) -> sparse.csr_array:
        counts = bags(trajectories, self.arrays["cells"])
        counts.data = (1 + np.log(counts.data)) * self.arrays["idf"][counts.indices]
        return baseline_library("sklearn.preprocessing").normalize(counts)

    def learn(self, known: Trajectories) -> None:
        self.arrays["cells"] = cells = np.unique(known.cell)
        encodings.refuse_dense(len(cells), self.users)
        self.arrays["idf"] = (
            baseline_library("sklearn.feature_extraction.text").TfidfTransformer().fit(bags(known, cells)).idf_
        )
        users, label, counts = np.unique(known.user, return_inverse=True, return_counts=True)
        weights, intercepts = self.linear_model(self._features(known), label, counts.mean() / counts[label])
        self.arrays |= {"classes": users, "weights": weights.astype(np.float32), "intercepts": intercepts}

    def logits(self, queries: Trajectories) -> np.ndarray:
        logits = np.full((len(queries), self.users), -1e6)
        logits[:, self.arrays["classes"]] = self._features(queries) @ self.arrays["weights"] + self.arrays["intercepts"]
        return logits


def _coefficients(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """scikit-learn keeps only the second class's for two classes."""
    signs = np.array([-0.5, 0.5] if len(model.classes_) == 2 else [1])
    return model.coef_.T * signs, model.intercept_ * signs


class Svm(TfIdfLinker):
    """The setting is C."""

    choices = (0.3, 0.1, 1.0)

    def linear_model(
        self, features: sparse.csr_array, label: np.ndarray, balance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # LIBLINEAR's own tolerance for the dual: scikit-learn's is a thousand times tighter, and much slower.
        model = baseline_library("sklearn.svm").LinearSVC(
            C=float(self.arrays["choice"]), dual=True, tol=0.1, random_state=self.training.seed
        )
        return _coefficients(model.fit(features, label, balance))


class Lda(TfIdfLinker):
    """Regularised, by optimal scoring: a ridge regression, then LDA on its outputs. The setting is the penalty.

    That gives the same discriminants without a dense matrix of cells by cells.
    """

    choices = (1.0, 0.3, 3.0)

    def linear_model(
        self, features: sparse.csr_array, label: np.ndarray, balance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        classes = label.max() + 1
        encodings.refuse_dense(len(label), classes)
        ridge = baseline_library("sklearn.linear_model").Ridge(float(self.arrays["choice"]), solver="sparse_cg")
        ridge.fit(features, np.eye(classes)[label], balance)
        lda = baseline_library("sklearn.discriminant_analysis").LinearDiscriminantAnalysis(
            "lsqr", 0.1, np.full(classes, 1 / classes)
        )
        weights, intercepts = _coefficients(lda.fit(ridge.predict(features), label))
        return ridge.coef_.T @ weights, ridge.intercept_ @ weights + intercepts
