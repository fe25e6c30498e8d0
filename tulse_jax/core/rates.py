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


def hiding_by_name(true: np.ndarray, named: np.ndarray, weight: np.ndarray, people: int) -> np.ndarray:
    """The right names that each person costs the others. A second guess is taken to be as good as a first."""
    is_mistaken = (named != true) & (named >= 0)
    accuracy = (weight * (named == true)).sum() / max(weight.sum(), 1)
    return accuracy * np.bincount(named[is_mistaken], weight[is_mistaken], people)


def clustered_interval(
    hits: np.ndarray, tried: np.ndarray, tail: float = TAIL, hiding: np.ndarray | None = None, ceiling: float = 1.0
) -> list[float]:
    """For the ratio of the sums over clusters: Wilson's, at the effective size of Korn and Graubard.

    Hits may be net of a control, and so negative, or under a `ceiling`.
    An outcome that no cluster shows may still be one in so many.
    `hiding` is the hits that each cluster costs the others, which adds to its influence as in a jackknife.
    """
    clusters = len(hits)
    if clusters < 2:
        return [0.0, 1.0]
    z = -special.stdtrit(clusters - 1, tail)
    ratio = hits.sum() / tried.sum()
    share = np.clip(ratio, 0, 1)
    influence = hits - ratio * tried
    if hiding is not None:
        influence -= hiding - hiding.sum() * tried / tried.sum()
    variance = np.square(influence).sum() / tried.sum() ** 2
    pull = z**2 * min(variance / (share * (1 - share)), 1 / clusters) if 0 < share < 1 else 0
    center = (ratio + pull / 2) / (1 + pull)
    reach = np.sqrt(z**2 * variance + pull**2 / 4) / (1 + pull)
    unseen = 1 - tail ** (1 / clusters)
    low = min(center - reach, share, ceiling - unseen)
    high = max(center + reach, share, unseen)
    return np.clip([low, high], 0, 1).tolist()
