"""Linear models on TF-IDF of cells. scikit-learn fits them, and they are kept as plain arrays."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Integer
from scipy import sparse

from tulse_jax.core.errors import TooLittleData
from tulse_jax.core.extras import optional_library
from tulse_jax.core.records import Record
from tulse_jax.data.parts import Shards
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking import encodings
from tulse_jax.linking.classical.tuning import Cells, Discriminant, Logits, Tempered, bags, tuned
from tulse_jax.linking.linker import Context, FittedClassifier, Linker
from tulse_jax.linking.scores import Scores

QUICK_FIT_VALUES = 20_000_000
"""With more trajectories times users than this, only the first choice is tried."""
UNTRAINED_USER_LOGIT = -1e6
SVM_TOLERANCE = 0.1
"""LIBLINEAR's own for the dual: scikit-learn's is a thousand times tighter, and much slower."""
LDA_SHRINKAGE = 0.1

Coefficients = tuple[Float[np.ndarray, "features classes"], Float[np.ndarray, " classes"]]
"""Weights and intercepts."""


def tf_idf(trajectories: Trajectories, cells: Cells, idf: Float[np.ndarray, " cells"]) -> sparse.csr_array:
    counts = bags(trajectories, cells)
    counts.data = (1 + np.log(counts.data)) * idf[counts.indices]
    return optional_library("sklearn.preprocessing").normalize(counts)


@dataclasses.dataclass(frozen=True, eq=False)
class LinearModel(Record, Discriminant):
    users: int
    cells: Cells
    idf: Float[np.ndarray, " cells"]
    classes: Integer[np.ndarray, " classes"]
    """The users that it was trained on."""
    weights: Float[np.ndarray, "cells classes"]
    intercepts: Float[np.ndarray, " classes"]

    def logits(self, queries: Trajectories) -> Logits:
        logits = np.full((len(queries), self.users), UNTRAINED_USER_LOGIT)
        logits[:, self.classes] = tf_idf(queries, self.cells, self.idf) @ self.weights + self.intercepts
        return logits


@dataclasses.dataclass(frozen=True, eq=False)
class FittedLinear(FittedClassifier):
    model: LinearModel
    choice: float
    temperature: float

    def score(self, queries: Trajectories) -> Scores:
        return Tempered(self.model, self.temperature).score(queries)


class LinearLinker(Linker):
    fitted = FittedLinear
    choices: ClassVar[Sequence[float]]

    @abc.abstractmethod
    def coefficients(
        self, features: sparse.csr_array, label: np.ndarray, sample_weight: np.ndarray, choice: float
    ) -> Coefficients: ...

    def fit(self, train: Shards, validation: Shards, context: Context) -> FittedLinear:
        known = train.load()
        cells = np.unique(known.cell)
        encodings.refuse_dense(len(cells), context.users)
        idf = optional_library("sklearn.feature_extraction.text").TfidfTransformer().fit(bags(known, cells)).idf_
        features = tf_idf(known, cells, idf)
        classes, label, counts = np.unique(known.user, return_inverse=True, return_counts=True)
        sample_weight = counts.mean() / counts[label]  # All users weigh the same.

        def learn(choice: float) -> LinearModel:
            weights, intercepts = self.coefficients(features, label, sample_weight, choice)
            return LinearModel(context.users, cells, idf, classes, weights.astype(np.float32), intercepts)

        choices = self.choices if len(known) * context.users < QUICK_FIT_VALUES else self.choices[:1]
        choice, best = tuned(learn, choices, validation.load(), context.users)
        assert isinstance(best.discriminant, LinearModel)
        return FittedLinear(best.discriminant, choice, best.temperature)


def _coefficients_of(model: Any) -> Coefficients:
    """scikit-learn keeps only the second class's for two classes."""
    signs = np.array([-0.5, 0.5] if len(model.classes_) == 2 else [1])
    return model.coef_.T * signs, model.intercept_ * signs


class Svm(LinearLinker):
    """The choice is C."""

    choices = (0.3, 0.1, 1.0)

    def coefficients(
        self, features: sparse.csr_array, label: np.ndarray, sample_weight: np.ndarray, choice: float
    ) -> Coefficients:
        svm = optional_library("sklearn.svm").LinearSVC(C=choice, dual=True, tol=SVM_TOLERANCE, random_state=self.seed)
        return _coefficients_of(svm.fit(features, label, sample_weight))


class Lda(LinearLinker):
    """Regularised, by optimal scoring: a ridge regression, then LDA on its outputs. The choice is the penalty.

    That gives the same discriminants without a dense matrix of cells by cells.
    """

    choices = (1.0, 0.3, 3.0)

    def coefficients(
        self, features: sparse.csr_array, label: np.ndarray, sample_weight: np.ndarray, choice: float
    ) -> Coefficients:
        classes = int(label.max()) + 1
        if len(label) <= classes:
            raise TooLittleData("LDA needs a user with two or more training trajectories. Try --model=naive_bayes.")
        encodings.refuse_dense(len(label), classes)
        ridge = optional_library("sklearn.linear_model").Ridge(choice, solver="sparse_cg")
        ridge.fit(features, np.eye(classes)[label], sample_weight)
        lda = optional_library("sklearn.discriminant_analysis").LinearDiscriminantAnalysis(
            "lsqr", LDA_SHRINKAGE, priors=np.full(classes, 1 / classes)
        )
        weights, intercepts = _coefficients_of(lda.fit(ridge.predict(features), label))
        return ridge.coef_.T @ weights, ridge.intercept_ @ weights + intercepts
