"""The nearest vectors, among all at once or a piece at a time."""

from typing import Any

import numpy as np
from jaxtyping import Float, Integer
from scipy import spatial

from tulse_jax.core import ragged

FEW_QUESTIONS_RATIO = 20
QUICK_TO_BUILD: dict[str, Any] = {"leafsize": 128, "compact_nodes": False}
"""With few questions, building the tree takes longer than searching it."""


def _without_crowds(vectors: np.ndarray, count: int) -> np.ndarray:
    """The first so many rows with each value. A tree cannot split equal vectors, and would search them one by one."""
    key = np.einsum("ij,j", vectors, np.random.default_rng(0).normal(size=vectors.shape[1]))
    ordered = np.sort(key)
    crowded = ragged.distinct(ordered[count:][ordered[count:] == ordered[:-count]])
    rows = np.flatnonzero(ragged.find(crowded, key) < len(crowded))
    is_kept = np.ones(len(key), bool)
    is_kept[rows] = ragged.rank_within(key[rows], rows) < count
    return np.flatnonzero(is_kept)


def nearest(
    among: Float[np.ndarray, "items columns"],
    wanted: Float[np.ndarray, "questions columns"],
    count: int,
    reach: float = np.inf,
) -> Integer[np.ndarray, "questions {count}"]:
    """The rows nearest to each wanted vector, nearest first, and -1 where too few are within reach."""
    rows = _without_crowds(among, count)
    shape = QUICK_TO_BUILD if len(rows) > FEW_QUESTIONS_RATIO * len(wanted) else {}
    tree = spatial.KDTree(among.take(rows, 0), balanced_tree=False, **shape)
    found = tree.query(wanted, count, eps=0.2, distance_upper_bound=reach, workers=-1)[1].reshape(len(wanted), count)
    return ragged.take_or(rows, found, missing=-1)


class Search:
    """Of each piece, it keeps only the vectors that are among the nearest so far."""

    def __init__(self, wanted: Float[np.ndarray, "questions columns"], count: int) -> None:
        self._wanted = wanted
        self._vectors = wanted[:0]
        self._labels = np.zeros(0, int)
        self.found = np.full((len(wanted), count), -1)
        """The labels of the nearest."""

    def add(self, vectors: Float[np.ndarray, "items columns"], labels: Integer[np.ndarray, " items"]) -> None:
        vectors = np.concatenate([self._vectors, vectors])
        labels = np.concatenate([self._labels, labels])
        rows = nearest(vectors, self._wanted, self.found.shape[1])
        self.found = ragged.take_or(labels, rows, missing=-1)
        kept = ragged.distinct(rows[rows >= 0])
        self._vectors = vectors[kept]
        self._labels = labels[kept]
