"""The paper's evaluation of a detector, on dummies made with the fixed benchmark settings."""

from typing import Any

import numpy as np

from tulse_jax.core.errors import InputError
from tulse_jax.core.rates import auroc
from tulse_jax.dummies import disclosure, generators
from tulse_jax.dummies.detector import Verdicts
from tulse_jax.dummies.sections import TRACK_SECTIONS
from tulse_jax.dummies.tracks import Tracks

TRACK_FALSE_ALARMS = 0.01
QUANTILES = 10_000
CONFIDENCE, RESAMPLINGS, GROUPS = 0.95, 400, 1000
PRIVACY_DUMMIES, PRIVACY_TRACKS = 4, 2000
ROC_RATES = np.union1d(np.geomspace(1e-3, 1, 40).round(4), [0.01, 0.06, 0.125])


def benchmark_dummies(name: str, real: Tracks, crowd: generators.Crowd, k: int = 1) -> np.ndarray:
    """[tracks, k, points, 2], the same for every detector and seed."""
    random = np.random.default_rng(list(name.encode()))
    return generators.generate(generators.BY_NAME[name], real.degrees, real.user, k, crowd, random)


def as_received(name: str, real: Tracks, crowd: generators.Crowd) -> np.ndarray:
    """Windows of dummies, after the writing and resampling that a real track has been through."""
    return real.windows(real.rewritten(benchmark_dummies(name, real, crowd)[:, 0]))


def scored(scores: np.ndarray) -> np.ndarray:
    return scores[np.isfinite(scores)]


def _limits(scores: np.ndarray, user: np.ndarray) -> np.ndarray:
    """Thresholds for false-alarm rates from 1 down to 0, each met by CONFIDENCE of the resamplings of users.

    Receivers differ so much that the plain quantile of some users is often exceeded by others.
    """
    user = np.unique(np.broadcast_to(user[:, None], scores.shape)[np.isfinite(scores)], return_inverse=True)[1] % GROUPS
    shares, users = np.linspace(0, 1, QUANTILES + 1), user.max() + 1
    levels = np.quantile(scored(scores), shares, method="higher")
    counts = np.bincount(user * len(levels) + np.searchsorted(levels, scored(scores)), minlength=users * len(levels))
    draws = np.random.default_rng(0).multinomial(users, np.full(users, 1 / users), RESAMPLINGS)
    passed = draws @ counts.reshape(users, -1).cumsum(1, float)
    return levels[np.searchsorted(np.quantile(passed / passed[:, -1:], 1 - CONFIDENCE, axis=0), shares)]


def real_quantiles(real: Verdicts, user: np.ndarray) -> np.ndarray:
    """[6, QUANTILES + 1]: from real validation scores, for single sections and for the first 1 to 5 together."""
    if not np.isfinite(real.leading[:, -1]).any():
        raise InputError("No validation track moves throughout, so no threshold can be set. Give more GPS data.")
    return np.stack([_limits(scores, user) for scores in (real.section, *np.hsplit(real.leading, TRACK_SECTIONS))])


def thresholds(quantiles: np.ndarray, false_alarm_rate: float) -> np.ndarray:
    """A score above these is flagged."""
    return quantiles[:, int(np.ceil(round((1 - false_alarm_rate) * QUANTILES, 6)))]


def flagged_share(scores: np.ndarray, threshold: float) -> float | None:
    return float((scored(scores) > threshold).mean()) if np.isfinite(scores).any() else None


def confusion(real: np.ndarray, dummy: np.ndarray, threshold: float) -> dict[str, float]:
    """As in the paper, a positive is a real section."""
    true_positive, false_positive = (int((scored(each) <= threshold).sum()) for each in (real, dummy))
    false_negative, true_negative = len(scored(real)) - true_positive, len(scored(dummy)) - false_positive
    precision, recall = (true_positive / max(1, true_positive + false_positive), true_positive / len(scored(real)))
    return {
        "true_positive": true_positive,
        "false_positive": false_positive,
        "false_negative": false_negative,
        "true_negative": true_negative,
        "accuracy": (true_positive + true_negative) / (len(scored(real)) + len(scored(dummy))),
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / max(precision + recall, 1e-300),
        "detection_rate": true_negative / max(1, len(scored(dummy))),
        "false_alarm_rate": 1 - recall,
    }


def flagged(found: Verdicts, section_threshold: float, track_thresholds: np.ndarray) -> dict[str, Any]:
    return {
        "sections": flagged_share(found.section, section_threshold),
        "by_sections": [flagged_share(found.leading[:, n], track_thresholds[n]) for n in range(TRACK_SECTIONS)],
        "not_scored": float(np.isnan(found.section).mean()),
    }


def separation(real: Verdicts, dummy: Verdicts) -> dict[str, Any]:
    """What does not depend on a threshold."""
    result: dict[str, Any] = {}
    for name, of_real, of_dummy in (
        ("sections", real.section, dummy.section),
        ("tracks", real.leading[:, -1], dummy.leading[:, -1]),
    ):
        if np.isfinite(of_real).any() and np.isfinite(of_dummy).any():
            result[f"auc_{name}"] = auroc(scored(of_dummy), scored(of_real))
            result[f"roc_{name}"] = [flagged_share(of_dummy, t) for t in np.quantile(scored(of_real), 1 - ROC_RATES)]
    return result


def privacy(name: str, real: Tracks, crowd: generators.Crowd) -> dict[str, float]:
    some = real.take(slice(None, None, -(-len(real) // PRIVACY_TRACKS)))
    return disclosure.measures(
        np.concatenate([some.degrees[:, None], benchmark_dummies(name, some, crowd, PRIVACY_DUMMIES)], 1)
    )
