"""Times are microseconds since 1970 in UTC, as int64."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_US = 24 * HOUR_US
UTC_TIMESTAMP = pa.timestamp("us", "UTC")


def local_us(time_us: np.ndarray, timezone: str) -> np.ndarray:
    """What the clocks of a zone show."""
    if timezone == "UTC":
        return time_us
    return pc.local_timestamp(pa.array(time_us, pa.timestamp("us", timezone))).cast(pa.int64()).to_numpy()


def hour_of_day(time_us: np.ndarray, timezone: str) -> np.ndarray:
    return local_us(time_us, timezone) // HOUR_US % 24


def iso(time_us: int) -> str:
    return f"{np.datetime64(int(time_us) // SECOND_US, 's')}Z"
