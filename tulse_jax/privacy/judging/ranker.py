"""The trained method of every attacker, a conditional logit, and the choice between it and the plain ones."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Bool, Float, Integer
from scipy import special

from tulse_jax.core import ragged

TRAINED = "trained"
LEAST_EXAMPLES = 10
MOST_CANDIDATES = 60_000
"""Over all the examples of one fit."""
RIDGE = 1.0
NEWTON_STEPS = 25
HALVINGS = 12
TOLERANCE = 1e-3
"""Of the log-likelihood of one example."""

Attempts = dict[str, tuple[np.ndarray, np.ndarray]]
"""By method: each question's success, and its control."""


@dataclasses.dataclass(frozen=True)
class Lineup:
    """Some candidates for each question, and what speaks for each."""

    candidates: Integer[np.ndarray, "questions candidates"]
    """-1 for an empty place."""
    features: Float[np.ndarray, "questions candidates features"]
    plain: Mapping[str, Float[np.ndarray, "questions candidates"]]
    """The scores of each plain method."""

    def __len__(self) -> int:
        return len(self.candidates)

    def take(self, rows: np.ndarray) -> Lineup:
        plain = {name: scores[rows] for name, scores in self.plain.items()}
        return Lineup(self.candidates[rows], self.features[rows], plain)

    @classmethod
    def join(cls, parts: list[Lineup]) -> Lineup:
        return cls(
            np.concatenate([part.candidates for part in parts]),
            np.concatenate([part.features for part in parts]),
            {name: np.concatenate([part.plain[name] for part in parts]) for name in parts[0].plain},
        )

    def scores(self, weights: Float[np.ndarray, " features"] | None) -> dict[str, np.ndarray]:
        """By each method, the trained one first if there is one."""
        by_method = ({} if weights is None else {TRAINED: self.features @ weights}) | dict(self.plain)
        return {name: np.where(self.candidates >= 0, scores, -np.inf) for name, scores in by_method.items()}


def _newton(features: np.ndarray, is_listed: np.ndarray, target: np.ndarray, ridge: float) -> np.ndarray:
    flat = features.reshape(-1, features.shape[-1])

    def log_probability(weights: np.ndarray) -> np.ndarray:
        return special.log_softmax(np.where(is_listed, features @ weights, -np.inf), 1)

    def loss(weights: np.ndarray) -> float:
        return ridge * (weights @ weights) / 2 - target[is_listed] @ log_probability(weights)[is_listed]

    weights = np.zeros(flat.shape[1], np.float32)
    last_loss = loss(weights)
    for _ in range(NEWTON_STEPS):
        probability = np.exp(log_probability(weights))
        gradient = (probability - target).ravel() @ flat + ridge * weights
        centred = features - probability[:, None] @ features
        weighted = (centred * np.sqrt(probability)[..., None]).reshape(flat.shape)
        step = np.linalg.solve(weighted.T @ weighted + ridge * np.eye(len(weights)), gradient).astype(np.float32)
        tries = (weights - step / 2**halvings for halvings in range(HALVINGS))
        weights = next((each for each in tries if loss(each) < last_loss), weights)
        gain = last_loss - loss(weights)
        last_loss -= gain
        if gain < TOLERANCE * len(features):
            break
    return weights


def fit(
    lineup: Lineup, is_right: Bool[np.ndarray, "questions candidates"], ridge: float = RIDGE
) -> Float[np.ndarray, " features"] | None:
    """Weights under which the right candidates are likeliest. None where too few questions have one."""
    answerable = np.flatnonzero(is_right.any(1))
    if len(answerable) < LEAST_EXAMPLES:
        return None
    rows = answerable[:: ragged.stride_for(is_right[answerable].size, MOST_CANDIDATES)]
    is_listed = lineup.candidates[rows] >= 0
    features = lineup.features[rows].astype(np.float32)
    centred = (features - features.mean(1, keepdims=True, where=is_listed[..., None])) * is_listed[..., None]
    deviation = centred[is_listed].std(0)
    scale = np.divide(1, deviation, np.zeros_like(deviation), where=deviation > TOLERANCE)
    target = (is_right[rows] / is_right[rows].sum(1, keepdims=True)).astype(np.float32)
    return _newton(centred * scale, is_listed, target, ridge) * scale


def halves(person: Integer[np.ndarray, " questions"]) -> list[Bool[np.ndarray, " questions"]]:
    """The attacker practises on one half of the people, is tested on the other, and then they swap."""
    return [person % 2 == 0, person % 2 == 1]


def best_method(success: Mapping[str, np.ndarray]) -> str:
    """The first, unless another did better in practice by more than its standard error."""
    first = next(iter(success))

    def sure_gain(name: str) -> float:
        gain = success[name].astype(float) - success[first]
        return gain.mean() - gain.std() / np.sqrt(len(gain)) if len(gain) else 0

    return max(success, key=sure_gain)


def listing(methods: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(methods))


def in_turns(
    person: Integer[np.ndarray, " questions"], attempts: Iterable[Attempts]
) -> tuple[Float[np.ndarray, " questions"], Float[np.ndarray, " questions"], str]:
    """Each question's success and control, by the method that did best on the other half of the people, and its name.

    `attempts` has the answers to all the questions, after training on each half.
    """
    won = np.zeros(len(person))
    control = np.zeros(len(person))
    chosen = []
    for practice, tried in zip(halves(person), attempts, strict=True):
        chosen.append(best_method({name: (hit - chance)[practice] for name, (hit, chance) in tried.items()}))
        won[~practice], control[~practice] = (each[~practice] for each in tried[chosen[-1]])
    return won, control, listing(chosen)
