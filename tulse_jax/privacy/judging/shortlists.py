"""Singling out: narrowing a release to best-fitting records that include the person's, and belong to few people."""

import numpy as np
from jaxtyping import Float, Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.privacy.judging.published import CROWD
from tulse_jax.privacy.judging.ranker import TRAINED, Attempts

MARGINS = {"": 5.0, ", best fit only": 0.0, ", up to nine people": np.inf}
"""How far below the best a trained method's log-likelihood may be. A plain method lists its best fits alone."""


def _shortlisted(
    candidates: np.ndarray, scores: np.ndarray, owners: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The question, the person and the lag behind the best score of all who fit better than the tenth person does."""
    question, place = np.nonzero(np.isfinite(scores))
    unit = candidates[question, place]
    counts = np.minimum(np.diff(owners.indptr), CROWD)[unit]
    person = owners.indices[ragged.ranges(owners.indptr[unit], counts)]
    lag = np.repeat(scores.max(1, initial=-np.inf)[question] - scores[question, place], counts)
    question = np.repeat(question, counts)

    order = np.lexsort((lag, question))
    best_of_person = np.sort(np.unique((question * owners.shape[1] + person)[order], return_index=True)[1])
    question, person, lag = (each[order[best_of_person]] for each in (question, person, lag))
    is_tenth = ragged.positions(np.bincount(question)) == CROWD - 1
    tenth_lag = np.full(len(scores), np.inf)
    tenth_lag[question[is_tenth]] = lag[is_tenth]
    is_listed = lag < tenth_lag[question]
    return question[is_listed], person[is_listed], lag[is_listed]


def singled_out(
    candidates: Integer[np.ndarray, "questions candidates"],
    scores_by_method: dict[str, Float[np.ndarray, "questions candidates"]],
    owners: sparse.csr_array,
    target: Integer[np.ndarray, " questions"],
    people: int,
) -> Attempts:
    """By method: whether each shortlist holds its target, and the chance that it holds a person drawn at random."""
    results = {}
    for method, scores in scores_by_method.items():
        question, person, lag = _shortlisted(candidates, scores, owners)
        for variant, margin in (MARGINS if method == TRAINED else {"": 0.0}).items():
            is_near = (lag <= margin) & (person < people)
            holds_target = np.bincount(question, is_near & (person == target[question]), len(target))
            results[method + variant] = holds_target, np.bincount(question, is_near, len(target)) / people
    return results


def records_owned(
    candidates: Integer[np.ndarray, "questions candidates"], owners: sparse.csr_array, target: np.ndarray
) -> Integer[np.ndarray, "questions candidates"]:
    """How many of each candidate's records are the target's."""
    counts = owners[candidates.ravel(), np.repeat(target, candidates.shape[1])].reshape(candidates.shape)
    return np.where(candidates >= 0, counts, 0)


def without_repeats(
    candidates: Integer[np.ndarray, "questions candidates"],
) -> Integer[np.ndarray, "questions candidates"]:
    """Sorted, with -1 in place of each repeat."""
    ordered = np.sort(candidates, 1)
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = -1
    return ordered
