"""Measures that linkers and detectors share."""

from collections.abc import Sequence

import numpy as np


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
