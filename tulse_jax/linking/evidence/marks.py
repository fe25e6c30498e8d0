"""What is noted of each point, the same way in a gallery and in a query."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Integer

from tulse_jax.core import ragged
from tulse_jax.data import clock, grid
from tulse_jax.data.clock import DAY_SECONDS
from tulse_jax.data.trajectories import EXTRA, Trajectories

SPOT_METERS = 8.0
BLOCK_METERS = {"street": 400.0, "quarter": 1600.0, "district": 6400.0, "region": 25_600.0}
LANE_METERS = 60.0
HEADINGS = 4
HABIT_BINS = {
    "half_hour": 48,
    "week": 7 * 8,
    "length": 12,
    "pause": 20,
    "stride": 16,
    "speed": 16,
    "weekday": 7,
    "start": 2 * 24 + 1,
    "gait": 7 * 8,
    "beat": 10 + 2,
}
LONGEST_BEAT_SECONDS = 200
HARMONICS = (1, 2, 5)
WEEKDAY_LEVEL = -0.4
"""Against 1 at the weekend, which makes the mean over a week zero."""
WEEKDAY_OF_FIRST_DAY = 3
"""1 January 1970 was a Thursday."""
HALF_HOUR_SECONDS = 1800
PARTS_OF_DAY = 8
BINS_PER_OCTAVE = {"length": 1.3, "pause": 1.3, "stride": 1.3, "speed": 1.8}
STRIDE_UNIT_METERS = 20
SPEED_UNITS_PER_METER_A_SECOND = 8
CURVE_STEPS_PER_DEGREE = 2**15


@dataclasses.dataclass(frozen=True)
class Marks:
    keys: dict[str, np.ndarray]
    """The point's place at each scale, the move that led to it, its lane, and its value in each carried column."""
    habits: dict[str, np.ndarray]
    """Bins that say nothing of the place."""
    curve: Integer[np.ndarray, " points"]
    """Position along a Z-order curve, on which neighbours are mostly near each other."""
    position_m: Float[np.ndarray, "3 points"]
    """From the Earth's centre."""
    seconds: Integer[np.ndarray, " points"]
    week_seconds: Integer[np.ndarray, " points"]
    """Since Monday's local midnight."""
    trajectory: Integer[np.ndarray, " points"]
    is_first: Bool[np.ndarray, " points"]
    is_last: Bool[np.ndarray, " points"]

    def take(self, points: np.ndarray) -> Self:
        def taken(value: dict | np.ndarray) -> dict | np.ndarray:
            # Indexing would give `position_m` strided rows, which each later `take` then copies whole.
            return {k: v[points] for k, v in value.items()} if isinstance(value, dict) else value.take(points, -1)

        return type(self)(**{f.name: taken(getattr(self, f.name)) for f in dataclasses.fields(self)})  # type: ignore[arg-type]

    @property
    def rhythm(self) -> Float[np.ndarray, "points 7"]:
        """Dot products of its pairs of columns compare two times of day, ever more finely."""
        phase = (self.week_seconds * (2 * np.pi / DAY_SECONDS)).astype(np.float32)
        waves = [wave(k * phase) for k in HARMONICS for wave in (np.cos, np.sin)]
        is_weekend = self.week_seconds >= 5 * DAY_SECONDS
        return np.stack([*waves, np.where(is_weekend, 1, WEEKDAY_LEVEL).astype(np.float32)], -1)


def _spread_bits(value: np.ndarray) -> np.ndarray:
    for shift, mask in (
        (16, 0x0000FFFF0000FFFF),
        (8, 0x00FF00FF00FF00FF),
        (4, 0x0F0F0F0F0F0F0F0F),
        (2, 0x3333333333333333),
        (1, 0x5555555555555555),
    ):
        value = (value | value << shift) & mask
    return value


def _log_bin(value: np.ndarray, habit: str) -> np.ndarray:
    return np.minimum(np.log2(1 + value) * BINS_PER_OCTAVE[habit], HABIT_BINS[habit] - 1).astype(np.int8)


def _lane(latitude: np.ndarray, longitude: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """A small block, and the direction in which it was entered."""
    north, east = (np.diff(degrees, prepend=degrees[:1]) for degrees in (latitude, longitude))
    heading = np.rint(np.arctan2(north, east) * HEADINGS / (2 * np.pi)).astype(np.int64) % HEADINGS
    has_moved = ~is_first & ((north != 0) | (east != 0))
    return ragged.mix(grid.cell_index(latitude, longitude, LANE_METERS), np.where(has_moved, heading, -1))


def _beat(pause_seconds: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """The last digit of a short pause. It tells a receiver that records every 5 s from one that does every 2 s."""
    return np.select([is_first, pause_seconds > LONGEST_BEAT_SECONDS], [10, 11], pause_seconds % 10)


def marks_of(trajectories: Trajectories, timezone: str) -> Marks:
    cell = trajectories.cell
    is_first = ragged.changes(trajectories.trajectory_index)
    is_last = np.roll(is_first, -1)
    keys = {"cell": cell, "move": ragged.mix(cell, np.where(is_first, -1, np.roll(cell, 1)))}
    latitude = np.nan_to_num(trajectories.latitude)
    longitude = np.nan_to_num(trajectories.longitude)
    for name, meters in {"spot": SPOT_METERS, **BLOCK_METERS}.items():
        keys[name] = grid.cell_index(latitude, longitude, meters) if trajectories.has_coordinates else cell
    keys["lane"] = _lane(latitude, longitude, is_first) if trajectories.has_coordinates else cell
    for number in range(trajectories.extra_count):
        keys[f"{EXTRA}{number}"] = np.asarray(trajectories.extras)[:, number]
    north, east = (((degrees + 180) * CURVE_STEPS_PER_DEGREE).astype(np.int64) for degrees in (latitude, longitude))
    position_m = grid.earth_centered_meters(latitude, longitude).astype(np.float32)

    seconds = trajectories.time_us // clock.SECOND_US
    local = clock.local_us(trajectories.time_us, timezone) // clock.SECOND_US
    weekday = (local // DAY_SECONDS + WEEKDAY_OF_FIRST_DAY) % 7
    of_day = local % DAY_SECONDS
    pause = np.where(is_first, 0, np.diff(seconds, prepend=seconds[:1]))
    stride_m = np.where(is_first, 0, np.linalg.norm(np.diff(position_m, prepend=position_m[:, :1]), axis=0))
    habits = {
        "half_hour": of_day // HALF_HOUR_SECONDS,
        "week": weekday * PARTS_OF_DAY + of_day * PARTS_OF_DAY // DAY_SECONDS,
        "length": _log_bin(trajectories.lengths - 1, "length")[trajectories.trajectory_index],
        "pause": _log_bin(pause, "pause"),
        "stride": _log_bin(stride_m / STRIDE_UNIT_METERS, "stride"),
        "speed": _log_bin(SPEED_UNITS_PER_METER_A_SECOND * stride_m / np.maximum(pause, 1), "speed"),
        "weekday": weekday,
        "start": np.where(is_first, 2 * (24 * of_day // DAY_SECONDS) + is_last, HABIT_BINS["start"] - 1),
        "beat": _beat(pause, is_first),
    }
    habits["gait"] = habits["pause"] // 3 * 8 + habits["stride"] // 2  # Pause and stride together, more coarsely.
    curve = _spread_bits(north) << 1 | _spread_bits(east)
    return Marks(
        keys,
        {name: bins.astype(np.int8) for name, bins in habits.items()},
        curve,
        position_m,
        seconds,
        (weekday * DAY_SECONDS + of_day).astype(np.int32),
        trajectories.trajectory_index.astype(np.int32),
        is_first,
        is_last,
    )
