"""Which trajectories train, validate and test."""

import dataclasses
import enum

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.clock import HOUR_US

VALIDATION_PER_USER = 4
HELD_OUT_SHARE = 0.2
TRAJECTORIES_PER_VALIDATION = 5
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Part(enum.IntEnum):
    """Of two copies of one track, the one in the higher part stays."""

    UNSERVED = -1  # Its user has too little data for the split.
    SPARE = 0  # Stored, but on neither side: it would leak.
    TRAIN = 1
    VALIDATION = 2
    TEST = 3


@dataclasses.dataclass(frozen=True)
class Split:
    method: str
    seed: int = 0
    test_per_user: int = 0
    validation_from_us: int = 0
    test_from_us: int = 0
    validation_given: bool = False

    def assign(self, user: np.ndarray, start_us: np.ndarray, end_us: np.ndarray, label: np.ndarray) -> np.ndarray:
        """The part of each trajectory. It needs all of a user's trajectories, and nobody else's."""
        if self.method == "temporal":
            return self.by_date(user, start_us, end_us)
        if self.method == "by_user":
            # Steps of the golden ratio give each part its share, however few the users.
            draw = (user * GOLDEN_RATIO + ragged.mix(self.seed) / 2**63) % 1
            parts = [Part.TEST, Part.VALIDATION]
            return np.select([draw < HELD_OUT_SHARE, draw < 2 * HELD_OUT_SHARE], parts, Part.TRAIN).astype(np.int8)
        age = ragged.rank_within(user, -start_us)
        # The draw ignores names and places, so that renaming or protecting data keeps its split.
        order = age if self.method == "chronological" else ragged.mix(self.seed, start_us, age)
        part: np.ndarray
        if self.method == "given":
            part = label.astype(np.int8)
        elif self.method == "none":
            part = np.full(len(user), Part.TRAIN)
        else:
            part = np.where(ragged.rank_within(user, order) < self.test_per_user, Part.TEST, Part.TRAIN)
        training = np.flatnonzero(part == Part.TRAIN)
        known = np.bincount(user[training], minlength=user.max(initial=0) + 1)
        if not self.validation_given:
            quota = np.minimum(VALIDATION_PER_USER, known // TRAJECTORIES_PER_VALIDATION)[user[training]]
            part[training[ragged.rank_within(user[training], order[training]) < quota]] = Part.VALIDATION
        if self.method != "given":
            part[known[user] == 0] = Part.UNSERVED
        return part.astype(np.int8)

    def by_date(self, user: np.ndarray, start_us: np.ndarray, end_us: np.ndarray) -> np.ndarray:
        part = np.select(
            [start_us >= self.test_from_us, end_us >= self.test_from_us, start_us >= self.validation_from_us],
            [Part.TEST, Part.SPARE, Part.VALIDATION],
            Part.TRAIN,
        ).astype(np.int8)
        part[(part == Part.VALIDATION) & ~np.isin(user, user[part == Part.TRAIN])] = Part.TRAIN
        part[~np.isin(user, user[part == Part.TRAIN])] = Part.UNSERVED
        return part


def start_of_last_share_us(hours: np.ndarray, starts: np.ndarray, before_us: float = np.inf) -> int:
    """The whole hour from which the last HELD_OUT_SHARE of the trajectories start, given the starts in each hour."""
    earlier = np.cumsum(starts * (hours * HOUR_US < before_us))
    last = np.searchsorted(earlier, (1 - HELD_OUT_SHARE) * earlier[-1])
    return int(min((hours[last] + 1) * HOUR_US, before_us))


def keep_one_copy(part: np.ndarray, copies: np.ndarray, group: np.ndarray) -> None:
    """For a detector, whose map of the crowd would otherwise meet a user's own track under another name."""
    part[copies[ragged.rank_within(group, -part[copies]) > 0]] = Part.SPARE


def train_on_copies(part: np.ndarray, copies: np.ndarray, group: np.ndarray) -> None:
    """With no test set, nothing need be set aside."""
    part[copies] = Part.TRAIN


def keep_copies_on_one_side(part: np.ndarray, copies: np.ndarray, group: np.ndarray) -> None:
    """Set aside each copy whose group has a member in a higher part."""
    highest = np.zeros(group.max(initial=0) + 1, np.int8)
    np.maximum.at(highest, group, part[copies])
    part[copies[(part[copies] < highest[group]) & (part[copies] != Part.UNSERVED)]] = Part.SPARE
