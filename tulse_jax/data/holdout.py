"""Which trips the attacker knows, and which it must link."""

import dataclasses

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.load import Whole
from tulse_jax.data.splits import HELD_OUT_SHARE
from tulse_jax.data.trajectories import Trajectories


@dataclasses.dataclass(frozen=True)
class Holdout:
    known: np.ndarray
    """A mask over the trajectories, as is the next."""
    tested: np.ndarray

    @classmethod
    def of(cls, trips: Trajectories, known: np.ndarray, held_out: np.ndarray) -> "Holdout":
        """A trip whose owner the attacker does not know at all cannot be assessed."""
        return cls(known, held_out & np.isin(trips.user, trips.user[known]))

    def is_usable(self, trips: Trajectories) -> bool:
        """The attacker needs two people to choose between, and somebody's two trips to practise on."""
        counts = np.bincount(trips.user[self.known])
        return bool(self.tested.any() and np.count_nonzero(counts) > 1 and counts.max() > 1)


def rotating(data: Whole, folds: int, seed: int) -> list[Holdout]:
    """Each person's trips are dealt round the folds, and copies of one track share theirs."""
    trips = data.trajectories
    fold = (ragged.rank_within(trips.user, ragged.mix(seed, trips.start_us)) + trips.user) % folds
    of_group = np.zeros(data.copy_group.max(initial=0) + 1, np.int64)
    of_group[data.copy_group] = fold[data.copies]
    fold[data.copies] = of_group[data.copy_group]
    return [Holdout.of(trips, fold != number, fold == number) for number in range(folds)]


def past_only(trips: Trajectories) -> tuple[Holdout, int]:
    """And the time of the cut."""
    cut_us = int(np.quantile(trips.start_us, 1 - HELD_OUT_SHARE, method="higher"))
    return Holdout.of(trips, trips.end_us < cut_us, trips.start_us >= cut_us), cut_us
