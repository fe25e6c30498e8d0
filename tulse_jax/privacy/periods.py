"""Ways to divide time."""

import dataclasses

import numpy as np

from tulse_jax.data import clock

WEEKDAY_US = clock.MADE_UP_MONDAY_US
"""What local clocks show as a weekday with no date begins: a Monday."""
WEEKEND_US = WEEKDAY_US + 5 * clock.DAY_US


def _kind_of_day_us(local_us: np.ndarray) -> np.ndarray:
    return np.where((local_us - WEEKDAY_US) // clock.DAY_US % 7 < 5, WEEKDAY_US, WEEKEND_US)


@dataclasses.dataclass(frozen=True)
class Periods:
    hours: float | None = None
    """Unset, the whole time is one."""
    is_dated: bool = True
    """Or else they are the times of a weekday, and of a weekend."""
    timezone: str = "UTC"

    def of(self, time_us: np.ndarray) -> np.ndarray:
        """The time at which each one's period starts."""
        if self.hours is None or not len(time_us):
            return np.zeros_like(time_us)
        step_us = round(self.hours * clock.HOUR_US)
        if self.is_dated:
            return clock.rounded_down_us(time_us, step_us, self.timezone)
        local_us = clock.local_us(time_us, self.timezone)
        return self._from_local(_kind_of_day_us(local_us) + local_us % clock.DAY_US // step_us * step_us)

    def _from_local(self, local_us: np.ndarray) -> np.ndarray:
        [shown_us] = clock.local_us(np.array([WEEKDAY_US]), self.timezone)
        return local_us - (shown_us - WEEKDAY_US)

    def start_of(self, is_weekend: np.ndarray, hour: np.ndarray) -> np.ndarray:
        """Of those with no date. `kind_and_hour` undoes it."""
        return self._from_local(
            np.where(is_weekend, WEEKEND_US, WEEKDAY_US) + np.rint(hour * clock.HOUR_US).astype(int)
        )

    def kind_and_hour(self, start_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        local_us = clock.local_us(start_us, self.timezone)
        return local_us >= WEEKEND_US, local_us % clock.DAY_US / clock.HOUR_US


def undated_us(time_us: np.ndarray, start_us: np.ndarray, timezone: str) -> np.ndarray:
    """To the hour, on the date that stands for the kind of day on which each one's trip starts."""
    hours = Periods(1, timezone=timezone)
    return Periods(1, False, timezone).of(start_us) + hours.of(time_us) - hours.of(start_us)
