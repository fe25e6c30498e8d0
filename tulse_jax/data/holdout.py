"""The audit's splits, made in memory: which trips the attacker knows, and which it must link."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from tulse_jax.core import ragged
from tulse_jax.data import clock
from tulse_jax.data.load import Whole
from tulse_jax.data.splits import Part, Split, start_of_last_share_us
from tulse_jax.data.trajectories import Trajectories

REHEARSALS = 3


@dataclasses.dataclass(frozen=True)
class Holdout:
    known: Bool[np.ndarray, " trajectories"]
    tested: Bool[np.ndarray, " trajectories"]
    """A trip whose user the attacker does not know at all cannot be assessed, and is in neither."""

    def take(self, rows: np.ndarray) -> Holdout:
        return Holdout(self.known[rows], self.tested[rows])

    def is_usable(self, trips: Trajectories) -> bool:
        """The attacker needs two people to choose between, and somebody's two trips to practise on."""
        counts = np.bincount(trips.user[self.known])
        return bool(self.tested.any() and np.count_nonzero(counts) > 1 and counts.max() > 1)


def cross_validation(data: Whole, folds: int, seed: int) -> list[Holdout]:
    """Each person's trips are dealt round the folds, and copies of one track share theirs."""
    trips = data.trajectories
    shuffled_rank = ragged.rank_within(trips.user, ragged.mix(seed, trips.start_us))
    fold = (shuffled_rank + trips.user) % folds  # Each person starts at another fold, which keeps the folds even.
    fold_of_group = np.zeros(data.copy_group.max(initial=0) + 1, np.int64)
    fold_of_group[data.copy_group] = fold[data.copies]
    fold[data.copies] = fold_of_group[data.copy_group]

    def holding_out(number: int) -> Holdout:
        known = fold != number
        return Holdout(known, ~known & np.isin(trips.user, trips.user[known]))

    return [holding_out(number) for number in range(folds)]


def _among(known: np.ndarray, hidden: np.ndarray, user: np.ndarray) -> Holdout:
    return Holdout(known & ~hidden, known & hidden & np.isin(user, user[known & ~hidden]))


def rehearsals(data: Whole, known: np.ndarray, seed: int) -> list[Holdout]:
    """Holdouts within the known trips, for the attacker to practise on."""
    return [_among(known, ~fold.known, data.trajectories.user) for fold in cross_validation(data, REHEARSALS, seed + 1)]


def rehearsals_of_past(trips: Trajectories, known: np.ndarray) -> list[Holdout]:
    """The same for an attacker who knows the past: earlier and earlier dates."""
    holdouts = []
    for _ in range(REHEARSALS):
        if not known.any():
            break
        inner, _ = past_only(trips.take(known))
        rows = np.flatnonzero(known)
        known = np.isin(np.arange(len(trips)), rows[inner.known])
        holdouts.append(Holdout(known, np.isin(np.arange(len(trips)), rows[inner.tested])))
    return holdouts


def past_only(trips: Trajectories) -> tuple[Holdout, int]:
    """The temporal split with no validation part, and the time of its cut."""
    cut_us = start_of_last_share_us(*np.unique(trips.start_us // clock.HOUR_US, return_counts=True))
    split = Split("temporal", validation_from_us=cut_us, test_from_us=cut_us)
    part = split.by_date(trips.user, trips.start_us, trips.end_us)
    return Holdout(part == Part.TRAIN, part == Part.TEST), cut_us
