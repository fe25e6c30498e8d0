"""Measures that linkers, detectors and the audit share."""

from collections.abc import Sequence

import numpy as np
from scipy import special

TAIL = 0.025


def auroc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive scores above a negative, with ties counting half."""
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / 2 / len(negatives))


def mean_and_deviation(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """Over runs. None where no run has the value, and no deviation where they all agree."""
    known = [value for value in values if value is not None]
    mean = float(np.mean(known)) if known else None
    return mean, float(np.std(known, ddof=1)) if len(set(known)) > 1 else None


def clustered_interval(hits: np.ndarray, tried: np.ndarray, tail: float = TAIL) -> list[float]:
    """For the ratio of the sums over independent clusters: Wilson's, at the effective size of Korn and Graubard.

    Hits may be net of a control, and so negative. An outcome that no cluster shows may still be one in so many.
    """
    clusters = len(hits)
    if clusters < 2:
        return [0.0, 1.0]
    z = -special.stdtrit(clusters - 1, tail)
    ratio = hits.sum() / tried.sum()
    share = np.clip(ratio, 0, 1)
    variance = np.square(hits - ratio * tried).sum() / tried.sum() ** 2
    center = ratio
    reach = z * np.sqrt(variance)
    if 0 < variance * clusters <= share * (1 - share) * (1 + 1e-9):
        pull = z**2 * variance / (share * (1 - share))
        center = (share + pull / 2) / (1 + pull)
        reach = np.sqrt(z**2 * variance + pull**2 / 4) / (1 + pull)
    unseen = 1 - tail ** (1 / clusters)
    return [float(np.clip(center - reach, 0, 1 - unseen)), float(np.clip(center + reach, unseen, 1))]
