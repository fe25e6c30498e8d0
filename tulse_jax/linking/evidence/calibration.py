"""From the network's logits to probabilities, by three numbers that are fitted on validation data."""

import dataclasses

import numpy as np
from jaxtyping import Float, Integer
from scipy import optimize, special

from tulse_jax.linking.evidence.network import IMPOSSIBLE_LOGIT, MISSED

BOUNDS = {"inverse_temperature": (0.05, 4), "size_weight": (-2, 2), "missed_shift": (-5, 5)}
PRIOR_TRAJECTORIES = 2
"""The pull towards no calibration, which steadies a small validation set."""
LEAST_LOG_PROBABILITY = -30


@dataclasses.dataclass(frozen=True)
class Calibration:
    inverse_temperature: float = 1.0
    size_weight: float = 0.0
    """Of the log of a user's number of known trajectories."""
    missed_shift: float = 0.0
    """Of the log odds that retrieval missed the user."""


@dataclasses.dataclass(frozen=True)
class CandidateLogits:
    users: Integer[np.ndarray, "trajectories candidates"]
    logits: Float[np.ndarray, "trajectories candidates+2"]
    log_size: Float[np.ndarray, "trajectories candidates"]
    is_complete: bool
    """Whether every known user is a candidate."""

    def log_probability(self, calibration: Calibration) -> Float[np.ndarray, "trajectories outcomes"]:
        """Of each candidate, and last of all other users together, given that the user is known."""
        scaled = calibration.inverse_temperature * self.logits[:, :MISSED] + calibration.size_weight * self.log_size
        missed = self.logits[:, MISSED, None] + (IMPOSSIBLE_LOGIT if self.is_complete else calibration.missed_shift)
        return special.log_softmax(np.hstack([special.log_softmax(scaled, 1), missed]), 1)

    def log_likelihood(self, calibration: Calibration, true: np.ndarray, weight: np.ndarray) -> float:
        """The mean, of the right answer."""
        is_true = np.hstack([self.users == true[:, None], np.ones((len(true), 1), bool)])
        chosen = self.log_probability(calibration)[np.arange(len(true)), is_true.argmax(1)]
        return float(np.average(np.maximum(chosen, LEAST_LOG_PROBABILITY), weights=weight))

    def calibrate(self, true: np.ndarray, weight: np.ndarray) -> Calibration:
        neutral = np.array(dataclasses.astuple(Calibration()))

        def negative_log_posterior(values: np.ndarray) -> float:
            penalty = PRIOR_TRAJECTORIES * np.square(values - neutral).sum() / len(true)
            return penalty - self.log_likelihood(Calibration(*values), true, weight)

        return Calibration(*optimize.minimize(negative_log_posterior, neutral, bounds=list(BOUNDS.values())).x.tolist())
