"""What an attacker achieved against each person."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from tulse_jax.privacy.judging.ranker import listing


@dataclasses.dataclass(frozen=True)
class Outcome:
    won: Float[np.ndarray, " people"]
    """The share of the attempts on each person that succeeded. NaN for one who was not tried."""
    control: Float[np.ndarray, " people"]
    """The same, had each attempt been scored against a person drawn at random."""
    method: str
    hiding: Float[np.ndarray, " people"] | float = 0.0
    """How much more of the others would be won without each person, where one can be taken for another."""

    @classmethod
    def over_folds(cls, folds: Sequence[Self]) -> Self:
        """The mean of those in which each person was tried."""

        def mean(values: list) -> np.ndarray:
            return np.ma.masked_invalid(values).mean(0).filled(np.nan)

        methods = listing(fold.method for fold in folds)
        hiding = sum(fold.hiding for fold in folds) / len(folds)
        return cls(mean([fold.won for fold in folds]), mean([fold.control for fold in folds]), methods, hiding)
