"""Which column of a sheet holds what, and what follows from that for the whole input."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Self

from tulse_jax.core.errors import InputError
from tulse_jax.data.clock import Timeline
from tulse_jax.data.reader import names, position_roles, time_roles
from tulse_jax.data.reader.choice import Choice, called, column_flag, flags_of, listing, spoken
from tulse_jax.data.reader.looks import Look
from tulse_jax.data.reader.sheet import Sheet
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.trajectories import EXTRA

SUSPECT = "suspect_"
"""With a number, the role of a column that may hold the user, where none is named."""
MOST_SUSPECTS = 12
PLACES = ("place", "place_code", "grid_row")
ENDS = ("end_latitude", "end_geometry", "end_place", "end_station")
END_TIMES = ("end_time", "end_date", "end_clock", "end_slot", "end_hour", "duration")
_FIRST_ROLES = ("user", "trajectory", "time", "date", "clock", "latitude", "longitude", "geometry", "place", "split")
_ROLE_ORDER = (*_FIRST_ROLES, "end_time", "end_latitude", "end_longitude")


def _has(roles: Collection[str], *wanted: str) -> bool:
    return any(role in roles for role in wanted)


def timeline_of(roles: Collection[str]) -> Timeline:
    if _has(roles, "time", "date", "year"):
        return Timeline.DATES
    if "weekday" in roles:
        return Timeline.WEEKDAYS
    if _has(roles, "day", "slot"):
        return Timeline.DAYS
    return Timeline.CLOCK if _has(roles, "clock", "hour") else Timeline.ORDER


def has_coordinates(roles: Collection[str]) -> bool:
    """Or else identifiers of places."""
    return not _has(roles, *PLACES)


def has_ends(roles: Collection[str]) -> bool:
    """Whether each row holds the two ends of a trip."""
    return _has(roles, *ENDS)


def has_end_times(roles: Collection[str]) -> bool:
    return _has(roles, *END_TIMES)


def names_trajectories(roles: Collection[str]) -> bool:
    """Whether the input says itself where each trajectory starts."""
    return has_ends(roles) or _has(roles, "trajectory", "track", "row")


def doubts_trajectories(columns: Mapping[str, str], settings: ReadSettings) -> bool:
    """Whether the identifiers may be a timetable's or a tracker's, and stand for many days."""
    if "trajectory" not in columns or settings.trajectory_column or _has(columns, "split", "track"):
        return False
    return timeline_of(columns).is_linear and not names.means_trajectory(columns["trajectory"])


@dataclasses.dataclass(frozen=True)
class Layout:
    """What cutting needs to know of an input."""

    has_coordinates: bool = True
    timeline: Timeline = Timeline.DATES
    doubted_identifier: str | None = None
    """The name of a trajectory column that `doubts_trajectories`."""
    has_users: bool = True

    @classmethod
    def of(cls, columns: Mapping[str, str], settings: ReadSettings) -> Self:
        doubted = columns["trajectory"] if doubts_trajectories(columns, settings) else None
        return cls(has_coordinates(columns), timeline_of(columns), doubted, "user" in columns)


def count_known(header: Sequence[str], settings: ReadSettings) -> int:
    """How much a line looks like a header."""
    flagged = {name.lower() for name in flags_of(settings).values() if name}
    return sum(names.is_known(name) or name.strip().lower() in flagged for name in set(header))


def extras_among(roles: Collection[str]) -> list[str]:
    return [role for role in roles if role.startswith(EXTRA)]


def unused(header: Sequence[str], columns: Mapping[str, str]) -> list[str]:
    used = {name.strip() for name in columns.values()}
    return [name.strip() for name in header if name.strip() and name.strip() not in used]


def _extras(choice: Choice) -> dict[str, int]:
    found = {}
    for number, wanted in enumerate(choice.settings.extra_columns()):
        if len(match := called(wanted, choice.sheet.names)) != 1:
            need = f"The input needs exactly one column {wanted}, as --keep={wanted} was given here or in training."
            raise InputError(f"{need} {listing(choice.sheet.names)}")
        for role in (role for role, column in choice.roles.items() if column == match[0]):
            raise InputError(f"--keep={wanted} would carry the {spoken(role)} over unprotected. Leave it out.")
        found[f"{EXTRA}{number}"] = match[0]
    return found


def _is_heading(choice: Choice, number: int) -> bool:
    """What aircraft call their track."""
    has_speed = choice.matching(["groundspeed|gs|velocity|icao24"])
    is_fractional = any(re.fullmatch(r"\d+\.\d*[1-9]\d*", value) for value in choice.values(number))
    return names.plain(choice.name(number)) == "track" and (bool(has_speed) or is_fractional)


def _refuse_restarting(choice: Choice, role: str) -> None:
    """As persons do within households, and a network's cells within its areas."""
    if role not in choice.roles or role in choice.flags:
        return
    own = choice.roles[role]
    for scope in choice.matching(names.SCOPES[role]):
        pairs = set(zip(choice.sheet.head(scope), choice.sheet.head(own), strict=True))
        if len(pairs) > len({value for _, value in pairs}):
            both = column_flag(role, f"{choice.name(scope)},{choice.name(own)}")
            raise InputError(
                f"{choice.name(own)!r} repeats for different values of {choice.name(scope)!r}. "
                f"Pass {both} if it takes both to name a {role}, or else {choice.flag_for(role, own)}."
            )


def _identifiers(choice: Choice) -> None:
    users = choice.matching(names.POINT["user"])
    if [names.plain(choice.name(number)) for number in users] == ["device"]:  # It may hold a make, such as iPhone.
        users += [number for number in choice.matching(names.POINT["user"][2:3]) if number not in users]
    choice.take("user", users)
    trajectories = choice.matching(names.POINT["trajectory"], *(set(Look) - {Look.TRACK}))
    choice.take("trajectory", [number for number in trajectories if not _is_heading(choice, number)])
    choice.take("split", choice.matching(names.POINT["split"]))
    if "trajectory" in choice.roles and names.plain(choice.name(choice.roles["trajectory"])) == "tid":
        choice.take("user", choice.matching(["label"]))  # As benchmarks for classifying trajectories have it.


def _refuse_unusable(choice: Choice) -> None:
    roles = choice.roles
    settings = choice.settings
    if timeline_of(roles) is Timeline.ORDER and not names_trajectories(roles):
        choice.refuse("Found no time column; name it with --time_column. With no times, it needs --trajectory_column.")
    is_timed = timeline_of(roles) is not Timeline.ORDER
    if "track" in roles and is_timed and not (settings.step_seconds or has_end_times(roles)):
        choice.refuse("Each row holds a track. Give the --step_seconds between its points, or an --end_time_column.")
    if has_ends(roles) and is_timed and not has_end_times(roles) and not choice.is_declined("end_time"):
        choice.refuse("Found no end time column; name it with --end_time_column, or give --end_time_column= for none.")
    ignored = {
        "step_seconds": not _has(roles, "slot") and not ("track" in roles and is_timed),
        "axis_order": not _has(roles, "geometry", "track"),
        "places": "station" not in roles,
    }
    for name in (name for name, is_ignored in ignored.items() if is_ignored and getattr(settings, name)):
        choice.refuse(f"--{name} would be ignored, since no column is of the kind that it is for. Leave it out.")


def find_roles(sheet: Sheet, settings: ReadSettings) -> tuple[dict[str, int], dict[str, int]]:
    """Role to column number, and the same for the columns that may hold a user whom no name reveals."""
    choice = Choice(sheet, settings)
    _identifiers(choice)
    position_roles.choose(choice)
    time_roles.choose(choice, has_ends(choice.roles), "track" in choice.roles)
    _refuse_unusable(choice)
    for role in names.SCOPES:
        _refuse_restarting(choice, role)
    choice.roles |= _extras(choice)
    suspects = []
    if "user" not in choice.roles and "trajectory" in choice.roles and not choice.is_declined("user"):
        unknown = [n for n in choice.free(Look.NUMBER, Look.OTHER, Look.MOMENT) if not names.is_known(choice.name(n))]
        suspects = sorted(unknown, key=lambda n: not names.is_identifier(choice.name(n)))[:MOST_SUSPECTS]
    ordered = {role: choice.roles[role] for role in _ROLE_ORDER if role in choice.roles} | choice.roles
    return ordered, {f"{SUSPECT}{index}": number for index, number in enumerate(suspects)}
