"""From the network's logits to probabilities, by three numbers that are fitted on validation data."""

import dataclasses

import numpy as np
from scipy import optimize, special

from tulse_jax.linking.evidence.network import MISSED

NEUTRAL = np.array([1.0, 0.0, 0.0])
"""Sharpness, the weight of a user's log size, and a shift of the odds that retrieval missed the owner."""


@dataclasses.dataclass(frozen=True)
class Opinion:
    users: np.ndarray
    logits: np.ndarray
    log_size: np.ndarray
    """Of each candidate's known trajectories."""
    complete: bool
    """Whether every known user is a candidate."""

    def log_probability(self, calibration: np.ndarray) -> np.ndarray:
        """Of each candidate, and last of all other users together, given that the owner is known."""
        sharpness, size_weight, missed_shift = calibration
        candidates = special.log_softmax(sharpness * self.logits[:, :MISSED] + size_weight * self.log_size, 1)
        missed = self.logits[:, MISSED, None] + (-1e30 if self.complete else missed_shift)
        return special.log_softmax(np.hstack([candidates, missed]), 1)

    def likelihood(self, calibration: np.ndarray, true: np.ndarray, importance: np.ndarray) -> float:
        """The mean log probability of the right answer."""
        is_true = np.hstack([self.users == true[:, None], np.ones((len(true), 1), bool)])
        chosen = self.log_probability(calibration)[np.arange(len(true)), is_true.argmax(1)]
        return float(np.average(np.maximum(chosen, -30), weights=importance))

    def calibrate(self, true: np.ndarray, importance: np.ndarray) -> np.ndarray:
        def cost(values: np.ndarray) -> float:
            pull = 2 * np.square(values - NEUTRAL).sum() / len(true)  # Steadies a small validation set.
            return pull - self.likelihood(values, true, importance)

        return optimize.minimize(cost, NEUTRAL, bounds=[(0.05, 4), (-2, 2), (-5, 5)]).x
