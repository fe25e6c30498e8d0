"""Times are microseconds since 1970 in UTC, as int64."""

import enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_SECONDS = 86_400
DAY_US = 24 * HOUR_US
UTC_TIMESTAMP = pa.timestamp("us", "UTC")
MADE_UP_MONDAY_US = 11_323 * DAY_US
"""1 January 2001. Times that have no date are counted from it."""


class Timeline(enum.Enum):
    """How much an input says of when."""

    DATES = "dates"
    DAYS = "counted days"
    WEEKDAYS = "weekdays"
    CLOCK = "times of day"
    ORDER = "the order of the rows"

    @property
    def is_linear(self) -> bool:
        """Whether any two trajectories can be put in order."""
        return self in (Timeline.DATES, Timeline.DAYS)


def local_us(time_us: np.ndarray, timezone: str) -> np.ndarray:
    """What the clocks of a zone show."""
    if timezone == "UTC":
        return time_us
    return pc.local_timestamp(pa.array(time_us, pa.timestamp("us", timezone))).cast(pa.int64()).to_numpy()


def hour_of_day(time_us: np.ndarray, timezone: str) -> np.ndarray:
    return local_us(time_us, timezone) // HOUR_US % 24


def iso(time_us: int) -> str:
    return f"{np.datetime64(int(time_us) // SECOND_US, 's')}Z"


def month(time_us: int) -> str:
    return str(np.datetime64(int(time_us), "us").astype("datetime64[M]"))


def rounded_down_us(time_us: np.ndarray, step_us: int, timezone: str) -> np.ndarray:
    """When the zone's clocks last showed a whole number of steps. No two times change places."""
    steps = np.unique(local_us(time_us, timezone) // step_us)
    shown = pa.array(np.union1d(steps, steps + 1) * step_us, pa.timestamp("us"))
    first_us, second_us = (
        pc.assume_timezone(shown, timezone, ambiguous=which, nonexistent="latest").cast(pa.int64()).to_numpy()
        for which in ("earliest", "latest")
    )
    # Clocks that go back show a time twice. The second counts only if a whole step lies between the two.
    starts_us = np.union1d(first_us, second_us[second_us - first_us >= step_us])
    return starts_us[np.searchsorted(starts_us, time_us, "right") - 1]
