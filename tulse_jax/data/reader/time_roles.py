"""Which columns say when: one for the whole moment, or some for the day and some for the time of day.

The day is a `date`; a `year`, `month` and `day`; a `weekday`; or a `day` that is counted. The time of day is a `clock`;
an `hour`, `minute` and `second`; or a `slot`.
"""

import re

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import names
from tulse_jax.data.reader.choice import Choice
from tulse_jax.data.reader.looks import Look

_SHORT_DATE_AND_TIME = r"\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])([0-5]\d){1,2}"
LEAST_VALUES_TO_DOUBT = 10
_SERIAL_DAY = r"[345]\d{4}(\.0+)?"
LAST_WEEKDAY_NUMBER = 7


def _named(choice: Choice, role: str, side: str, is_trip: bool, *wanted: Look | None) -> list[int]:
    if side:
        return choice.matching(names.END.get(role, ()), *wanted)
    own = choice.matching(names.POINT[role], *wanted)
    start = choice.matching(names.START.get(role, ()), *wanted)
    return (start or own) if is_trip else (own or start)


def _loosely_named(choice: Choice, *wanted: Look) -> list[int]:
    named = (number for number in choice.free() if names.speaks_of_time(choice.name(number)))
    return [n for n in named if not names.speaks_of_end(choice.name(n)) and choice.look(n) in wanted]


def _is_weak(choice: Choice, numbers: list[int], is_trip: bool) -> bool:
    """A `t` may be a temperature, `created_at` the time of filing, and a point's `start_time` that of its trip."""
    if not numbers:
        return True
    name = choice.name(numbers[0])
    return names.plain(name) in ("t", "createdat") or (not is_trip and names.speaks_of_start(name))


def _whole_or_clock(choice: Choice, side: str, is_trip: bool) -> None:
    """Find the column that holds the time of day, and say whether it holds the date too."""
    role = f"{side}time"
    own = _named(choice, "time", side, is_trip)
    if not side and role not in choice.roles and _is_weak(choice, own, is_trip):
        others = [n for n in _loosely_named(choice, Look.MOMENT, Look.CLOCK) if n not in own]
        is_filing_time = bool(own) and names.plain(choice.name(own[0])) == "createdat"
        dates = _named(choice, "date", side, is_trip, Look.MOMENT)
        has_start = bool(own) and names.speaks_of_start(choice.name(own[0]))
        others = [n for n in others if not (has_start and choice.look(n) is Look.CLOCK)]
        own = own + others if is_filing_time else (dates * (not has_start) or others or own)
    if choice.look_in(f"{side}date") is Look.MOMENT and role not in choice.roles and not own:
        choice.recast(f"{side}date", role)
    choice.take(role, own or _named(choice, "date", side, is_trip, Look.MOMENT))
    look = choice.look_in(role)
    settings = choice.settings
    if role not in choice.roles:
        return
    if look is Look.CLOCK or settings.formats_clock_alone:
        choice.recast(role, f"{side}clock")
    elif look is Look.NUMBER and settings.step_seconds and "track" not in choice.roles:
        choice.recast(role, f"{side}slot")
    elif look is Look.DAY and role not in choice.flags and f"{side}date" not in choice.roles:
        choice.recast(role, f"{side}date")


def _day(choice: Choice, is_trip: bool) -> None:
    if choice.is_declined("date"):
        return
    parts = [choice.matching(names.POINT[part]) for part in ("year", "month", "day")]
    if not choice.take("date", _named(choice, "date", "", is_trip)):
        if all(parts) and choice.look(parts[2][0]) is Look.NUMBER:
            for part, numbers in zip(("year", "month", "day"), parts, strict=True):
                choice.take(part, numbers, "date")
            return
        is_of_month = bool(parts[1]) and bool(parts[2]) and choice.look(parts[2][0]) is Look.NUMBER
        if is_of_month:
            choice.refuse("The days have a month and no year. Add a year column, or give --date_column= to do without.")
        choice.take("date", _loosely_named(choice, Look.DAY) or parts[2])
    if choice.look_in("date") is Look.WEEKDAY or _numbers_weekdays(choice):
        choice.recast("date", "weekday")
    elif choice.look_in("date") is Look.NUMBER and not choice.settings.time_format:
        if all(re.fullmatch(_SERIAL_DAY, value) for value in choice.values(choice.roles["date"])):
            choice.refuse("The dates look like a spreadsheet's days since 1900. If so, pass --time_format=excel.")
        choice.recast("date", "day")


def _numbers_weekdays(choice: Choice) -> bool:
    """Counted days are taken for weekdays where that loses nothing: within trajectories that are named."""
    if choice.look_in("date") is not Look.NUMBER:
        return False
    number = choice.roles["date"]
    is_in_week = all(value.isdigit() and int(value) <= LAST_WEEKDAY_NUMBER for value in choice.values(number))
    name = names.plain(choice.name(number))
    return name != "dayindex" and ("w" in name or (is_in_week and "trajectory" in choice.roles))


def _hours(choice: Choice, side: str, is_trip: bool) -> None:
    for part in ("hour", "minute", "second"):
        if not choice.take(side + part, _named(choice, part, side, is_trip, Look.NUMBER), f"{side}time"):
            return


def _refuse_numbers(choice: Choice, role: str) -> None:
    """Those that are no epoch times, or may not be."""
    name = choice.name(choice.roles[role])
    values = set(choice.values(choice.roles[role]))
    if choice.settings.time_format:
        return
    if len(values) >= LEAST_VALUES_TO_DOUBT and all(re.fullmatch(_SHORT_DATE_AND_TIME, value) for value in values):
        spelled = "%y%m%d%H%M%S"[: len(min(values))]
        if not all(value.startswith(("199", "20")) for value in values):
            raise InputError(
                f"Numbers such as {min(values)} in {name!r} may spell a date and time, or count from 1970. "
                f"Pass --time_format={spelled} or --time_format=%s."
            )


def _refuse_overlooked(choice: Choice) -> None:
    """Before doing without dates, or without minutes."""
    suspects = {}
    if not {"clock", "slot", "minute"} & choice.roles.keys():
        unread = _loosely_named(choice, Look.NUMBER, Look.OTHER) * ("hour" not in choice.roles)
        of_days = [n for n in unread if {"day", "date"} & set(names.words(choice.name(n)))]
        suspects["time"] = choice.free(Look.MOMENT, Look.CLOCK) + [n for n in unread if n not in of_days]
    if not {"date", "year"} & choice.roles.keys() and not choice.is_declined("date"):
        suspects["date"] = choice.free(Look.MOMENT, Look.DAY)
    for role, numbers in suspects.items():
        for number in (number for number in numbers if not names.is_identifier(choice.name(number))):
            flag = "time" if choice.look(number) is Look.MOMENT else role
            choice.refuse(
                f"Found no {role} column, but {choice.name(number)!r} may be one. "
                f"Pass {choice.flag_for(flag, number)}, or --{role}_column= to do without."
            )


def _refuse_abbreviated_zone(choice: Choice) -> None:
    for role in {"time", "clock"} & choice.roles.keys():
        name = choice.name(choice.roles[role])
        if (zone := names.zone_abbreviation(name)) and choice.settings.timezone == "UTC":
            raise InputError(f"The times in {name!r} seem to be in {zone}. Give their --timezone, such as Asia/Tokyo.")


def _first_moment(choice: Choice, is_trip: bool) -> None:
    _whole_or_clock(choice, "", is_trip)
    roles = choice.roles
    if "time" in roles:
        _refuse_numbers(choice, "time")
        roles.pop("date", None)
        return
    if not choice.is_declined("time") or "date" in roles or _named(choice, "date", "", is_trip):
        _day(choice, is_trip)
    if not ({"clock", "slot"} & roles.keys() or choice.is_declined("time")):
        _hours(choice, "", is_trip)
    if not choice.is_declined("time"):
        _refuse_overlooked(choice)


def _second_moment(choice: Choice, is_trip: bool) -> None:
    roles = choice.roles
    durations = [n for n in range(len(choice.sheet.names)) if names.duration_unit_seconds(choice.name(n))]
    if roles.get("end_time") in durations:
        choice.recast("end_time", "duration")
        return
    _whole_or_clock(choice, "end_", is_trip)
    if "end_time" in roles:
        roles.pop("end_date", None)
    elif not choice.is_declined("end_time"):
        choice.take("end_date", _named(choice, "date", "end_", is_trip))
        if not {"end_clock", "end_slot"} & roles.keys():
            _hours(choice, "end_", is_trip)
        if not {"end_date", "end_clock", "end_slot", "end_hour"} & roles.keys() and not choice.settings.step_seconds:
            choice.take("duration", durations[:1])


def choose(choice: Choice, is_trip: bool, is_track: bool) -> None:
    if is_trip or is_track:
        _second_moment(choice, is_trip)
    _first_moment(choice, is_trip or is_track)
    _refuse_abbreviated_zone(choice)
    if {"time", "clock"} & choice.roles.keys():
        choice.take("half_of_day", choice.matching(names.POINT["half_of_day"])[:1])
