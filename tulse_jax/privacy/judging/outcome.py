"""What an attacker achieved against each person."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from tulse_jax.privacy.judging.ranker import Attempts, in_turns, listing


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
    def of_tested(cls, is_tested: Bool[np.ndarray, " people"], tries: Iterable[Attempts]) -> Self:
        """From one attempt on each tested person, by each method, after training on each half of them."""
        won, control = np.full((2, len(is_tested)), np.nan)
        won[is_tested], control[is_tested], method = in_turns(np.flatnonzero(is_tested), tries)
        return cls(won, control, method)

    def or_else(self, other: Self) -> Self:
        """For each half of the people, the one of the two that did better on the other half."""
        is_tried = ~np.isnan(self.won + other.won)
        both = {each.method: (each.won[is_tried], each.control[is_tried]) for each in (self, other)}
        better = self.of_tested(is_tried, [both, both])
        return dataclasses.replace(better, hiding=(other if better.method == other.method else self).hiding)

    def among(self, is_tested: Bool[np.ndarray, " people"]) -> Self:
        return dataclasses.replace(self, won=np.where(is_tested, self.won, np.nan))

    @classmethod
    def over_folds(cls, folds: Sequence[Self]) -> Self:
        """The mean of those in which each person was tried."""

        def mean(values: list) -> np.ndarray:
            return np.ma.masked_invalid(values).mean(0).filled(np.nan)

        methods = listing(fold.method for fold in folds)
        hiding = sum(fold.hiding for fold in folds) / len(folds)
        return cls(mean([fold.won for fold in folds]), mean([fold.control for fold in folds]), methods, hiding)
