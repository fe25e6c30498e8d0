"""The known trajectories as a sparse index. Nothing large here grows as users times places."""

import numpy as np
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data.clock import DAY_SECONDS
from tulse_jax.linking.evidence.marks import HABIT_BINS, Marks

TIMED_LEVELS = ("cell", "quarter")
CYCLE_SECONDS = {"day": DAY_SECONDS, "week": 7 * DAY_SECONDS}
POSTINGS_PER_KEY = 96
POSTING_SHARE_SCALE = 60
POSTING_DAYS_WEIGHT = 0.3
LEAST_POSTING_WEIGHT = 0.05
HABIT_PRIOR_POINTS = 20
COVERING_DAYS = 30
SHORTEST_BREAK_QUANTILE = 0.002
TRAJECTORIES_PER_ENTRY = 32
COMPANY_SECONDS = 900
TIME_BITS = 34  # 1900 to 2100 in seconds, and as much again either way.


def _with_zero_row(values: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """With a last row of zeros, where a failed lookup lands."""
    return np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)]).astype(dtype)


def stamp(group: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Sorts by group and then by time."""
    return (group.astype(np.int64) << TIME_BITS) + seconds + 2 ** (TIME_BITS - 1)


class Level:
    """Visits to the places of one scale. An entry is a place and a user who has been there."""

    def __init__(
        self, key: np.ndarray, user: np.ndarray, marks: Marks, points_of_user: np.ndarray, timed: bool
    ) -> None:
        self.users = len(points_of_user)
        self.places, place = np.unique(key, return_inverse=True)
        # The points come in order of user and time, which the place's number then only has to lead.
        order = np.sort(place << 32 | np.arange(len(key))) & 0xFFFFFFFF
        pair = (place * self.users + user)[order]
        seconds = marks.seconds[order]
        starts = ragged.changes(pair)
        first = np.flatnonzero(starts)
        entry = np.cumsum(starts) - 1
        self.pairs = pair[first]
        self._entry_of = ragged.finder(self.pairs, (len(self.places) + 1) * self.users)
        entry_place, entry_user = np.divmod(self.pairs, self.users)
        visits = ragged.run_lengths(starts)
        days = np.bincount(entry[starts | ragged.changes(seconds // DAY_SECONDS)])
        rate = visits / points_of_user[entry_user]
        summed_rate = np.bincount(entry_place, rate)
        self.entries = _with_zero_row(np.stack([visits, np.log1p(days), np.sqrt(rate / summed_rate[entry_place])], 1))
        """Of each entry: visits, log days, and the root of the user's share. In one row, one lookup fetches all."""
        active_users = np.count_nonzero(points_of_user)
        self.crowd = _with_zero_row(np.stack([summed_rate / active_users, np.bincount(entry_place)], 1))
        """Of each place: the mean user's rate of visits, and the number of visitors."""
        if timed:
            self.stamps = stamp(entry, seconds)
            self.cycles = [
                np.sort(stamp(entry, marks.week_seconds[order] % period)) for period in CYCLE_SECONDS.values()
            ]
            self.rhythm = _with_zero_row(
                np.add.reduceat(marks.rhythm[order], first) / (visits[:, None] + 1), np.float16
            )

    def find(self, key: np.ndarray, user: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place of each key [points], and its entry with each user [points, candidates]."""
        place = ragged.find(self.places, key)
        return place, self._entry_of(place[:, None] * self.users + user)

    def postings(self) -> sparse.csr_array:
        """[places + 1, users]: how strongly each place points to its most telling visitors."""
        place, user = np.divmod(self.pairs, self.users)
        _, log_days, root_share = self.entries[:-1].T
        weight = (
            np.log1p(root_share**2 * POSTING_SHARE_SCALE) * (1 + POSTING_DAYS_WEIGHT * log_days) + LEAST_POSTING_WEIGHT
        )
        crowded = np.flatnonzero(self.crowd[place, 1] > POSTINGS_PER_KEY)
        listed = np.ones(len(place), bool)
        listed[crowded] = ragged.rank_within(place[crowded], -weight[crowded]) < POSTINGS_PER_KEY
        return sparse.csr_array((weight[listed], (place[listed], user[listed])), (len(self.places) + 1, self.users))


class Company:
    """Who was at each cell when, and who is often at one together with whom."""

    def __init__(self, place: np.ndarray, user: np.ndarray, marks: Marks, users: int) -> None:
        self._users = users
        self.visits = {}
        """Sorted stamps of cell and time, and whose they are."""
        for name, seconds in {"date": marks.seconds, "week": marks.week_seconds}.items():
            stamps = stamp(place, seconds)
            order = np.argsort(stamps, kind="stable")
            self.visits[name] = stamps[order], user[order].astype(np.int32)
        stamps, visitor = self.visits["date"]
        met = np.flatnonzero((np.diff(stamps) < COMPANY_SECONDS) & (np.diff(visitor) != 0))
        pairs, meetings = np.unique(self._pair(visitor[met], visitor[met + 1]), return_counts=True)
        self._find = ragged.finder(pairs, users**2)
        self._meetings = _with_zero_row(meetings)

    def _pair(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.minimum(one, other).astype(np.int64) * self._users + np.maximum(one, other)

    def meetings(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return self._meetings[self._find(self._pair(one, other))]


class Routes:
    """Which cells each known trajectory has."""

    def __init__(self, entry: np.ndarray, trajectory: np.ndarray, entries: int) -> None:
        count = int(trajectory.max()) + 1
        entry, trajectory = np.divmod(ragged.distinct(entry.astype(np.int64) * count + trajectory), count)
        self.cells = np.bincount(trajectory)
        # A user's home is in nearly all of theirs, so only the latest are looked up.
        is_listed = np.cumsum(np.bincount(entry))[entry] - np.arange(len(entry)) <= TRAJECTORIES_PER_ENTRY
        ones = np.ones(np.count_nonzero(is_listed), np.float32)
        self.of_entry = sparse.csr_array((ones, (entry[is_listed], trajectory[is_listed])), (entries, count))


class Gallery:
    def __init__(self, marks: Marks, user: np.ndarray, users: int) -> None:
        """The points must be in order of user and then of time."""
        self.users = users
        self.marks = marks
        self.points = np.bincount(user, minlength=users)
        self.trajectories = np.bincount(user[marks.is_first], minlength=users)
        self.offsets = ragged.offsets_of(self.points)
        self.stamps = stamp(user, marks.seconds)
        self.levels = {
            name: Level(key, user, marks, self.points, name in TIMED_LEVELS) for name, key in marks.keys.items()
        }
        cells = self.levels["cell"]
        place, entry = cells.find(marks.keys["cell"], user[:, None])
        self.company = Company(place, user, marks, users)
        self.routes = Routes(entry[:, 0], marks.trajectory, len(cells.entries))
        breaks = np.diff(marks.seconds)[(np.diff(marks.trajectory) != 0) & (np.diff(user) == 0)]
        self.shortest_break_seconds = np.quantile(breaks, SHORTEST_BREAK_QUANTILE) if len(breaks) else 0
        """Between the points of two trajectories of a user, leaving out a few oddities."""
        self.novelty = np.bincount(cells.pairs % users, minlength=users) / (self.points + 1)
        self.habits = {name: self._habit(user, marks.habits[name], name) for name in HABIT_BINS}
        self.days = np.unique(marks.seconds // DAY_SECONDS)
        self.last_seconds = marks.seconds.take(self.offsets[1:] - 1, mode="clip")
        self.end_seconds = marks.seconds.max()

        self.curve, along = np.unique(marks.curve, return_inverse=True)
        self.spots, first, visits = np.unique(
            user * (len(self.curve) + 1) + along, return_index=True, return_counts=True
        )
        self.spot_position_m = marks.position_m.take(first, 1)
        self.spot_visits = visits.astype(np.float32)
        self.spot_offsets = np.searchsorted(self.spots, np.arange(users + 1) * (len(self.curve) + 1))

    def _habit(self, user: np.ndarray, bins: np.ndarray, name: str) -> np.ndarray:
        """[users, bins]: the log of a user's share over the crowd's, drawn towards zero for a user with few points."""
        width = HABIT_BINS[name]
        counts = np.bincount(user * width + bins, minlength=self.users * width).reshape(-1, width).astype(np.float32)
        if name == "half_hour":
            counts[:] = (np.roll(counts, 1, 1) + 2 * counts + np.roll(counts, -1, 1)) / 4
        crowd = (counts.sum(0) + 1) / (counts.sum() + width)
        return np.log((counts / crowd + HABIT_PRIOR_POINTS) / (counts.sum(1, keepdims=True) + HABIT_PRIOR_POINTS))

    def covers(self, seconds: np.ndarray) -> np.ndarray:
        """Whether the gallery has points not long before and not long after."""
        day = seconds // DAY_SECONDS
        has_before = np.searchsorted(self.days, day - COVERING_DAYS) < np.searchsorted(self.days, day + 1)
        has_after = np.searchsorted(self.days, day) < np.searchsorted(self.days, day + COVERING_DAYS)
        return has_before & has_after & (seconds <= self.end_seconds)
