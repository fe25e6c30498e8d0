"""The attacker who knows a person's trips and a sample of other people, and asks whether the person is in the release.

Each person is their own control: the same question is put to the release without their records. A larger release fits
anybody better, so as a member they face it without the records of one other person, who has about as many.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from tulse_jax.privacy.judging import ranker
from tulse_jax.privacy.judging.ranker import Attempts, Lineup
from tulse_jax.privacy.judging.receipt import Search
from tulse_jax.privacy.judging.shortlists import records_owned

SAMPLES = 5
"""The attacker's sample is one in so many of the other people."""


def _threshold(inside: np.ndarray, outside: np.ndarray) -> float:
    """The one that makes true less false positives greatest, halfway to the next score."""
    values = np.unique(np.concatenate([inside, outside]))
    if len(values) < 2:
        return np.inf
    cuts = (values[:-1] + values[1:]) / 2
    advantage = np.searchsorted(np.sort(outside), cuts) - np.searchsorted(np.sort(inside), cuts)
    best = np.flatnonzero(advantage == advantage.max())
    return cuts[best[len(best) // 2]]


def _in_sample(found: Search) -> np.ndarray:
    """How many of each candidate's records the attacker's sample holds. It never holds the target."""
    everyone = np.arange(found.owners.shape[1])
    sample_of = sparse.csr_array((np.ones(len(everyone)), (everyone, everyone % SAMPLES)), (len(everyone), SAMPLES))
    groups, group = np.unique(found.candidates, return_inverse=True)
    return (found.owners[groups] @ sample_of).toarray()[group, (found.person[:, None] + 1) % SAMPLES]


def _evidence(found: Search, fit: np.ndarray, records: np.ndarray, people: int) -> Float[np.ndarray, "{people} 5"]:
    """From how well the best record fits each trip, and how many there are like it beside what the sample suggests."""
    worst = np.where(np.isfinite(fit), fit, np.inf).min(1)
    fit = np.where(records > 0, fit, -np.inf)
    best = np.arange(len(fit)), fit.argmax(1)
    best_fit = np.maximum(fit[best], worst)
    sampled = _in_sample(found)[best]
    surplus = np.log((np.maximum(records[best] - sampled, 0) + 1) / (sampled * (SAMPLES - 1) + 1))
    trips = np.bincount(found.person, minlength=people)
    highest = np.full(people, best_fit.min())
    np.maximum.at(highest, found.person, best_fit)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(found.person, values, people) / np.maximum(trips, 1)

    return np.stack([mean(best_fit), highest, mean(surplus), mean(np.log1p(records[best])), np.log1p(trips)], -1)


def told_apart(
    inside: Float[np.ndarray, "people features"],
    outside: Float[np.ndarray, "people features"],
    practice: Bool[np.ndarray, " people"],
    plain: dict[str, int],
) -> Attempts:
    """By method: who is called a member when they are one, and when they are not. `plain` names single features."""
    both = np.concatenate([inside, outside])
    with_intercept = np.column_stack([both - both.mean(0), np.ones(len(both))])
    features = np.stack([with_intercept, np.zeros_like(with_intercept)], 1)  # A member, or else not.
    lineup = Lineup(np.zeros((len(both), 2), int), features, {name: features[..., n] for name, n in plain.items()})
    is_right = np.repeat(np.eye(2, dtype=bool), len(inside), 0)
    rows = np.tile(practice, 2)
    called = {}
    for name, scores in lineup.scores(ranker.fit(lineup.take(rows), is_right[rows])).items():
        if_inside, if_outside = scores[:, 0].reshape(2, -1)
        threshold = _threshold(if_inside[practice], if_outside[practice])
        called[name] = 1.0 * (if_inside > threshold), 1.0 * (if_outside > threshold)
    return called


def _stand_ins(records: np.ndarray) -> np.ndarray:
    """For each person, the one who comes before them by their number of records. The first has the second."""
    order = np.argsort(records, kind="stable")
    rank: np.ndarray = np.argsort(order)
    return order[np.minimum(np.abs(rank - 1), len(order) - 1)]


def records_left(candidates: np.ndarray, owners: sparse.csr_array, target: np.ndarray, people: int) -> list[np.ndarray]:
    """Of each candidate: in the release that the target faces as a member, and in the one without them."""
    records = owners.sum(1)[candidates]
    stand_in = _stand_ins(owners.sum(0)[:people])
    return [records - records_owned(candidates, owners, gone) for gone in (stand_in[target], target)]


def attempts_by_half(found: Search, is_tested: Bool[np.ndarray, " people"]) -> list[Attempts]:
    people = len(is_tested)
    left = records_left(found.candidates, found.owners, found.person, people)

    def attempts(practice: np.ndarray, scores: dict[str, np.ndarray]) -> Attempts:
        fit = next(iter(scores.values()))
        inside, outside = (_evidence(found, fit, counts, people)[is_tested] for counts in left)
        return told_apart(inside, outside, practice, {"the mean fit": 0, "the best fit": 1, "counting": 2})

    return list(map(attempts, ranker.halves(np.flatnonzero(is_tested)), found.scores_by_half, strict=True))
