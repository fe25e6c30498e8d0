"""Positions that were rounded when they were recorded. Noise that is added later can be rounded away again."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

LEAST_LINES = 10
LEAST_STEP_DEGREES = 5e-4
TOLERANCE = 0.02
"""Of a step."""


def _step_degrees(lines: np.ndarray) -> float | None:
    gaps = np.diff(lines)
    if len(lines) < LEAST_LINES or gaps.min() < LEAST_STEP_DEGREES:
        return None
    step = gaps.sum() / np.rint(gaps / gaps.min()).sum()
    steps = (lines - lines[0]) / step
    return step if np.abs(steps - np.rint(steps)).max() < TOLERANCE else None


class Lattice(NamedTuple):
    """It says how precise the source is, and nothing of where anybody was."""

    corner_degrees: Float[np.ndarray, " 2"]
    step_degrees: Float[np.ndarray, " 2"]

    @classmethod
    def of(cls, degrees: Float[np.ndarray, "points 2"]) -> Self | None:
        steps = [_step_degrees(np.unique(axis)) for axis in degrees.T]
        return cls(degrees.min(0), np.array(steps)) if all(steps) else None

    def nearest(self, degrees: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 2"]:
        return self.corner_degrees + self.step_degrees * np.rint((degrees - self.corner_degrees) / self.step_degrees)
