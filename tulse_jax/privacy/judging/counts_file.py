"""Somebody's table of flows or visits, and the zones and periods under which the raw data gives it."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data import clock
from tulse_jax.data.load import Whole
from tulse_jax.data.reader.names import plain
from tulse_jax.privacy.judging import extras
from tulse_jax.privacy.periods import Periods
from tulse_jax.privacy.protecting.layouts import KINDS_OF_DAY
from tulse_jax.privacy.tally import Counts, Shape
from tulse_jax.privacy.usefulness import Purpose, Weights
from tulse_jax.privacy.zones import (
    OUTSIDE,
    Cells,
    Nearest,
    Polygons,
    Zones,
    cells_centred_at,
    graticules_through,
    rounded_as,
)

_FROM = "(origin|start|from|pickup|o)"
_TO = "(destination|dest|end|to|dropoff|d)"
_NAMES = {
    "count": "(n|num|numberof|total)?(trips|visits|rides|people|users|visitors)|(trip|visit|ride)?counts?|flow|n",
    "latitude": f"{_FROM}?(lat|latitude)",
    "longitude": f"{_FROM}?(lon|lng|long|longitude)",
    "end_latitude": f"{_TO}(lat|latitude)",
    "end_longitude": f"{_TO}(lon|lng|long|longitude)",
    "zone": f"zone|{_FROM}(zone|id)?",
    "end_zone": f"{_TO}(zone|id)?",
    "period": "period|periodstart|date|time|datetime|month|week",
    "period_hours": "periodhours",
    "day": "day",
    "hour": "hour",
    "record": "user|userid|trajectory|tripid|rideid|tid|endtime",
}
REACH_OVER_SPACING = 0.75
LEAST_AGREEMENT = 0.5
SAMPLED_POINTS = 2_000_000


def roles_of(names: Sequence[str], raw_extras: Sequence[str], is_date: Callable[[str], bool]) -> dict[str, str]:
    """Role to name, or nothing if these are not the columns of counts. A `month` of the raw data's own is no period."""
    if "period_hours" not in names:
        timing = "|".join(_NAMES[role] for role in ("period", "day", "hour"))
        names = [name for name in names if not (name in raw_extras and re.fullmatch(timing, plain(name)))]
    found = {
        role: name for role, pattern in _NAMES.items() for name in names[::-1] if re.fullmatch(pattern, plain(name))
    }
    if "day" in found and not found.keys() & {"period", "hour"} and is_date(found["day"]):
        found["period"] = found.pop("day")
    return found if "count" in found and "record" not in found else {}


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    try:
        return pc.replace_substring(table[name].cast(pa.string()), ",", ".").cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid as error:
        raise InputError(f"The release's {name!r} must hold numbers alone ({error}). Leave hidden rows out.") from error


def _times_us(column: pa.ChunkedArray, timezone: str) -> np.ndarray:
    text = column.cast(pa.string())
    try:
        if re.search(r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$", text[0].as_py()):
            return text.cast(pa.timestamp("ns", "UTC")).cast(pa.int64()).to_numpy() // 1000
        local = pc.assume_timezone(text.cast(pa.timestamp("us")), timezone, ambiguous="earliest", nonexistent="latest")
    except pa.ArrowInvalid as error:
        raise InputError(f"The release's periods must be times such as 2024-01-31 08:00 ({error}).") from error
    return local.cast(pa.int64()).to_numpy()


@dataclasses.dataclass(frozen=True)
class CountsFile:
    table: pa.Table
    roles: Mapping[str, str]

    def __post_init__(self) -> None:
        if not len(self.table):
            raise InputError("The release has no rows.")

    @property
    def _ends(self) -> tuple[str, ...]:
        return ("", "end_") if self.roles.keys() & {"end_latitude", "end_zone"} else ("",)

    def _degrees(self, zones: Zones) -> list[np.ndarray]:
        """Of each end. A table with no coordinates names the holder's polygons."""
        axes = [[end + axis for axis in ("latitude", "longitude")] for end in self._ends]
        if self.roles.keys() >= set(itertools.chain(*axes)):
            return [np.stack([_numbers(self.table, self.roles[axis]) for axis in each], -1) for each in axes]
        if not isinstance(zones, Polygons) or "zone" not in self.roles:
            raise InputError("The release has counts and no coordinates. Add its zones' centres, or give --zones.")
        names = (self.table[self.roles[f"{end}zone"]].cast(pa.string()) for end in self._ends)
        rows = [pc.index_in(each, pa.array(zones.labels)) for each in names]
        if any(each.null_count for each in rows):
            raise InputError(
                f"The release names zones that --zones lacks. Those have names such as {zones.labels[0]!r}."
            )
        return [zones.centers(each.to_numpy()) for each in rows]

    def _periods(self, timezone: str) -> tuple[Periods, np.ndarray]:
        roles = self.roles
        periods = Periods(None, "period" in roles, timezone)
        if "period" in roles:
            start_us = _times_us(self.table[roles["period"]], timezone)
        elif {"day", "hour"} <= roles.keys() and set(self.table[roles["day"]].to_pylist()) <= set(KINDS_OF_DAY):
            is_weekend = pc.equal(self.table[roles["day"]], KINDS_OF_DAY[1]).to_numpy()
            start_us = periods.start_of(is_weekend, _numbers(self.table, roles["hour"]))
        else:
            return periods, np.zeros(len(self.table), int)
        if "period_hours" in roles:
            return dataclasses.replace(periods, hours=_numbers(self.table, roles["period_hours"])[0]), start_us
        gaps_us = np.diff(np.unique(clock.local_us(start_us, timezone)))
        periods = dataclasses.replace(periods, hours=gaps_us.min() / clock.HOUR_US if len(gaps_us) else None)
        if (periods.of(start_us) != start_us).any():  # Such as months, which are then judged added up.
            return Periods(), np.zeros(len(self.table), int)
        return periods, start_us

    def _codes(self, data: Whole) -> list[np.ndarray]:
        return [extras.codes_of(self.table[name], known) for name, known in data.extra_values.items()]

    def unjudged_columns(self, data: Whole, timezone: str) -> list[str]:
        is_timed = self._periods(timezone)[0].hours is not None
        judged = {name for role, name in self.roles.items() if is_timed or role not in ("period", "day", "hour")}
        judged |= data.extra_values.keys() - extras.recoded(data.extra_values, self._codes(data))
        return [name for name in self.table.column_names if name not in judged]

    def repeated_rows(self, data: Whole, purpose: Purpose) -> int:
        """Those that equal another in all that is judged, and so tell more than their sum does."""
        _, start_us = self._periods(purpose.periods.timezone)
        degrees = (each.view(np.int64) for each in self._degrees(purpose.zones))
        return len(self.table) - len(np.unique(np.column_stack([*degrees, start_us, *self._codes(data)]), axis=0))

    def _guesses(self, degrees: np.ndarray, likely: Zones) -> Iterator[Zones]:
        positions = np.unique(degrees, axis=0)
        if cells := cells_centred_at(positions, [likely.meters] if isinstance(likely, Cells) else []):
            yield cells
            return
        yield likely
        yield from graticules_through(positions)
        yield rounded_as(positions)
        yield Nearest(positions)
        yield Nearest(positions, REACH_OVER_SPACING * Nearest(positions).spacing_meters())

    def counts(self, data: Whole, purpose: Purpose) -> tuple[Counts | None, float]:
        """Under the zones that explain it best, if any does, and its overlap with the raw data's own counts there."""
        degrees = self._degrees(purpose.zones)
        periods, start_us = self._periods(purpose.periods.timezone)
        values = _numbers(self.table, self.roles["count"])
        if not np.isfinite([values.sum(), np.sum(degrees)]).all():
            raise InputError("The release has rows with no count or no position. Leave hidden rows out.")
        codes = self._codes(data)
        raw = data.trajectories
        some = raw.take(np.arange(0, len(raw), ragged.stride_for(len(raw.cell), SAMPLED_POINTS)))

        def under(zones: Zones) -> tuple[Counts, float]:
            shape = Shape("flows" if len(degrees) == 2 else "visits", zones, periods)
            keys = np.column_stack([*map(zones.of, degrees), start_us, *codes])
            is_counted = (keys[:, : len(degrees)] != OUTSIDE).all(1) & (values > 0)
            published = Weights.summed(keys[is_counted], values[is_counted])
            true = Weights(published.keys, Weights.summed(shape.events(some)[0]).at(published.keys))
            # Zones that are too large merge rows, and so agree too easily.
            distinct_share = len(published.keys) / len(np.unique(np.column_stack([*degrees, start_us, *codes]), axis=0))
            return Counts(shape, *published), published.overlap(true) * distinct_share

        best, agreement = max(
            map(under, self._guesses(np.concatenate(degrees), purpose.zones)), key=lambda each: each[1]
        )
        return best if agreement >= LEAST_AGREEMENT else None, agreement
