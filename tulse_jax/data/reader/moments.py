"""From the columns that say when to a `time`, and a `shift_us` to add to it. What the input lacks is made up."""

import datetime
import functools
import zoneinfo
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core.errors import InputError
from tulse_jax.data.clock import DAY_US, HOUR_US, MADE_UP_MONDAY_US, SECOND_US
from tulse_jax.data.reader.columns import has_end_times
from tulse_jax.data.reader.looks import WEEKDAYS
from tulse_jax.data.reader.names import duration_unit_seconds
from tulse_jax.data.reader.sheet import quickly_cast
from tulse_jax.data.settings import ReadSettings

Columns = Mapping[str, pa.Array]
UNIT_US = {"hour": HOUR_US, "minute": 60 * SECOND_US, "second": SECOND_US}
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))? ?(?P<half>[aApP]\.?[mM]\.?)?"
_ABBREVIATION = r":\d\d(?:[.,]\d+)?(?: ?[AP]M)? (?P<zone>[A-Z]{3,5})(?: \d{4})?\s*$"
_YEARS_OF_ABBREVIATIONS = range(1990, 2040)
_VALUES_TO_SEARCH = 100


def numbers(column: pa.Array) -> np.ndarray:
    """NaN where a value is none."""
    text = pc.utf8_trim_whitespace(pc.replace_substring(column.cast(pa.string()), ",", "."))
    readable = pc.if_else(pc.match_substring_regex(text, r"^-?\d{1,15}(\.\d*)?$"), text, None)
    return readable.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _clock_us(column: pa.Array, pattern: str = rf"^\s*{_CLOCK}\s*$") -> np.ndarray:
    """Since midnight. A timetable's 25:10 is on the next day."""
    encoded = pc.dictionary_encode(column.cast(pa.string()).fill_null(""))
    parts = pc.extract_regex(encoded.dictionary, pattern)
    hour, minute, second = (numbers(pc.struct_field(parts, unit)) for unit in UNIT_US)
    half = np.array(pc.utf8_lower(pc.utf8_slice_codeunits(pc.struct_field(parts, "half"), 0, 1)).fill_null(""))
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    return (((hour * 60 + minute) * 60 + np.nan_to_num(second)) * SECOND_US)[encoded.indices]


def _formatted_clock_us(column: pa.Array, time_format: str) -> np.ndarray:
    def parsed_us(text: str) -> float:
        try:  # A column of numbers has lost the zero of 0830.
            clock = datetime.datetime.strptime(text.zfill(len(time_format) * text.isdigit()), time_format)
        except ValueError:
            return np.nan
        return (clock - clock.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds() * SECOND_US

    encoded = pc.dictionary_encode(column.cast(pa.string()).fill_null(""))
    return np.array([parsed_us(text.strip()) for text in encoded.dictionary.to_pylist()])[encoded.indices]


def _time_of_day_us(columns: Columns, side: str, settings: ReadSettings) -> np.ndarray | None:
    if f"{side}slot" in columns:
        return numbers(columns[f"{side}slot"]) * settings.step_seconds * SECOND_US
    if f"{side}clock" in columns:
        clock = columns[f"{side}clock"]
        return (
            _formatted_clock_us(clock, str(settings.time_format)) if settings.formats_clock_alone else _clock_us(clock)
        )
    parts = [numbers(columns[side + unit]) * size for unit, size in UNIT_US.items() if side + unit in columns]
    return np.sum(parts, 0) if parts else None


def _microseconds(values: np.ndarray) -> pa.Array:
    is_unknown = ~(np.abs(values) < 2.0**62)
    return pa.array(np.rint(np.where(is_unknown, 0, values)).astype(np.int64), mask=is_unknown)


def _day(columns: Columns, rows: int) -> pa.Array:
    if "date" in columns:
        return columns["date"]
    if "year" in columns:
        parts = (pc.utf8_trim_whitespace(columns[part].cast(pa.string())) for part in ("year", "month", "day"))
        return pc.binary_join_element_wise(*(pc.utf8_lpad(part, 2, "0") for part in parts), "-")
    days = np.zeros(rows)
    if "weekday" in columns:
        start = pc.utf8_slice_codeunits(
            pc.utf8_lower(pc.utf8_trim_whitespace(columns["weekday"].cast(pa.string()))), 0, 3
        )
        named = pc.index_in(start, pa.array([day[:3].lower() for day in WEEKDAYS])).to_numpy(zero_copy_only=False)
        days = np.fmax(named, numbers(columns["weekday"]))
    elif "day" in columns:
        days = numbers(columns["day"])
    return _microseconds(MADE_UP_MONDAY_US + days * DAY_US).cast(pa.timestamp("us"))


def _at_time_of_day(day: pa.Array, of_day_us: np.ndarray, settings: ReadSettings) -> tuple[pa.Array, np.ndarray]:
    """A date that has a zone lends it to the time of day."""
    if not pa.types.is_timestamp(day.type):
        own_us = np.nan_to_num(_clock_us(day, rf"[T ]{_CLOCK}"))
    else:
        shown = pc.local_timestamp(day)
        own_us = shown.cast(pa.int64()).fill_null(0).to_numpy() % DAY_US
        if own_us.any() and day.type.tz == "UTC" and settings.timezone != "UTC":  # Local midnights, converted.
            return _at_time_of_day(day.cast(pa.timestamp("us", settings.timezone)), of_day_us, settings)
    if ((own_us != 0) & (np.abs(own_us - of_day_us) >= HOUR_US)).any():
        raise InputError(
            "The dates hold times of day of their own, which differ from the times beside them. "
            "Name the right column with --time_column, or give the dates' --timezone."
        )
    shift_us = of_day_us - own_us
    if not getattr(day.type, "tz", None):
        return day, shift_us
    local = pc.add(shown, _microseconds(shift_us).cast(pa.duration("us")))
    return pc.assume_timezone(local, day.type.tz, ambiguous="earliest", nonexistent="latest"), np.zeros(len(day))


def _with_zoned_clock(day: pa.Array, clock: pa.Array) -> pa.Array:
    """A clock such as 08:00+09 is read together with its date, as one text."""
    if pa.types.is_timestamp(day.type):
        day = pc.strftime(pc.local_timestamp(day), "%Y-%m-%d")
    return pc.binary_join_element_wise(*(pc.utf8_trim_whitespace(text) for text in (day, clock)), " ")


def _is_more_than_a_clock(clock: pa.Array | None, settings: ReadSettings) -> bool:
    if clock is None or not pa.types.is_string(clock.type):
        return False
    if settings.time_format:
        return not settings.formats_clock_alone and "%H" in settings.time_format.replace("%I", "%H").replace("%-", "%")
    return bool(pc.any(pc.match_substring_regex(clock[:_VALUES_TO_SEARCH], r":\d\d.*([+-]\d|Z|[A-Z]{3})")).as_py())


@functools.cache
def _abbreviations(timezone: str) -> dict[str, str]:
    """Those that a zone uses, each with its offset, or with none if that has changed over the years."""
    zone = zoneinfo.ZoneInfo(timezone)
    moments = [datetime.datetime(year, month, 15, tzinfo=zone) for year in _YEARS_OF_ABBREVIATIONS for month in (1, 7)]
    pairs = {(f"{moment:%Z}", f"{moment:%z}") for moment in moments}
    is_steady = {name: sum(name == other for other, _ in pairs) == 1 for name, _ in pairs}
    return {name: offset * is_steady[name] for name, offset in pairs} | {"UTC": "+0000", "GMT": "+0000"}


def _without_abbreviations(time: pa.Array, settings: ReadSettings) -> pa.Array:
    """BST is Britain's and Bangladesh's, and CST is Chicago's and China's. Only --timezone can tell."""
    if not pa.types.is_string(time.type):
        return time
    expects_some = "%Z" in (settings.time_format or "")
    if not expects_some and (
        settings.time_format or not pc.any(pc.match_substring_regex(time[:_VALUES_TO_SEARCH], _ABBREVIATION)).as_py()
    ):
        return time
    known = _abbreviations(settings.timezone)
    pattern = r"(?:^|[\s\d(])(?P<zone>[A-Z]{2,4}T|UTC|MSK|MSD|WIB|WITA)(?:[\s)]|$)" if expects_some else _ABBREVIATION
    for name in pc.unique(pc.struct_field(pc.extract_regex(time, pattern), "zone").drop_null()).to_pylist():
        if name not in known:
            raise InputError(
                f"Times name the zone {name}, which can mean several. Give the --timezone that it stands for, such as "
                "Europe/London for BST, or else export offsets such as +01:00."
            )
        time = pc.replace_substring_regex(time, rf"(^|[\s\d(]){name}\b", rf"\1{known[name]}")
    return time


def _moment(day: pa.Array, columns: Columns, side: str, settings: ReadSettings) -> tuple[pa.Array, np.ndarray]:
    if not (pa.types.is_timestamp(day.type) or settings.time_format):
        day = quickly_cast(day, pa.timestamp("us"))
    if _is_more_than_a_clock(columns.get(f"{side}clock"), settings):
        return _without_abbreviations(_with_zoned_clock(day, columns[f"{side}clock"]), settings), np.zeros(len(day))
    of_day_us = _time_of_day_us(columns, side, settings)
    return (day, np.zeros(len(day))) if of_day_us is None else _at_time_of_day(day, of_day_us, settings)


def _duration_us(columns: Columns, named: Mapping[str, str], settings: ReadSettings) -> np.ndarray:
    """Of trips whose end has no date. One that seems to end earlier than it starts runs over midnight."""
    if "duration" in columns:
        return numbers(columns["duration"]) * (duration_unit_seconds(named["duration"]) or 1) * SECOND_US

    def shown_us(side: str) -> np.ndarray:
        time = columns.get(f"{side}time")
        if time is not None and pa.types.is_timestamp(time.type):
            return pc.local_timestamp(time).cast(pa.int64()).to_numpy(zero_copy_only=False) % DAY_US
        if time is not None or _is_more_than_a_clock(columns.get(f"{side}clock"), settings):
            return _clock_us(columns[f"{side}clock"] if time is None else time, _CLOCK)
        of_day_us = _time_of_day_us(columns, side, settings)
        return np.zeros(1) if of_day_us is None else of_day_us

    duration_us = shown_us("end_") - shown_us("")
    return np.where(duration_us < 0, duration_us % DAY_US, duration_us)


def moments_of(columns: Columns, named: Mapping[str, str], rows: int, settings: ReadSettings) -> dict[str, pa.Array]:
    """Of the start, and in `end_` of the end."""
    if "time" in columns:
        found = {"time": _without_abbreviations(columns["time"], settings)}
        shift_us = np.zeros(1)
    else:
        time, shift_us = _moment(_day(columns, rows), columns, "", settings)
        found = {"time": time, "shift_us": _microseconds(shift_us)}
    if "end_time" in columns:
        found["end_time"] = _without_abbreviations(columns["end_time"], settings)
    elif "end_date" in columns:
        time, shift_us = _moment(columns["end_date"], columns, "end_", settings)
        found |= {"end_time": time, "end_shift_us": _microseconds(shift_us)}
    elif has_end_times(columns):
        duration_us = _duration_us(columns, named, settings)
        found |= {"end_time": found["time"], "end_shift_us": _microseconds(shift_us + duration_us)}
    return found
