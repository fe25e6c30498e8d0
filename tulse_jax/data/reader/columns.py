"""Which column of a table holds what."""

import re
from collections.abc import Collection, Mapping, Sequence

from tulse_jax.core.errors import InputError
from tulse_jax.data.settings import ReadSettings

_LATITUDE = "lat|latitude"
_LONGITUDE = "lon|lng|long|longitude"
_START = "start|started|pickup|origin|from|departure"
_END = "end|ended|stop|dropoff|destination|to|arrival"


def _trip_time(end: str) -> str:
    return f"(tpep|lpep|trip)?({end})(time|datetime|timestamp|date|at)"


def _trip_position(end: str, axis: str) -> str:
    return f"({end})(station|centroid)?({axis})"


# For each role, patterns over names in lower case without punctuation. A later pattern counts only when
# no earlier one matches, and two matches of one pattern are a question for the user.
_NAMES = {
    "user": (
        "user|userid|uid|username|deviceid|device|personid|participantid|subjectid|pseudonym|individuallocalidentifier",
        "(taxi|cab|vehicle|driver|bike|object|individual)id|medallion|hacklicense|mmsi|taglocalidentifier",
    ),
    "trajectory": ("(trajectory|traj|track|trip|ride)(id|number)?|tid|triplegid",),
    "time": (
        "(utc|gmt|local|checkin|base)?(time|timestamp|datetime)(utc|gmt|ms|s|us)?|utc|ts|trackedat"
        "|epoch|unixtime|createdat|recordedat|timeofday",
        "gps(date)?time",
        _trip_time(_START),
    ),
    "date": ("(utc|gmt|local)?date(utc|gmt)?",),
    "latitude": (f"(location|gps|venue)?({_LATITUDE})(deg|degrees)?", _trip_position(_START, _LATITUDE)),
    "longitude": (f"(location|gps|venue)?({_LONGITUDE})(deg|degrees)?", _trip_position(_START, _LONGITUDE)),
    "geometry": ("geom|geometry",),
    "place": ("(place|poi|venue|location|loc|cell|grid|spot)(id|index)?",),
    "split": ("split",),
    "end_time": (_trip_time(_END),),
    "end_latitude": (_trip_position(_END, _LATITUDE),),
    "end_longitude": (_trip_position(_END, _LONGITUDE),),
}
_TRIP_END = ("end_time", "end_latitude", "end_longitude")
EXTRA = "extra_"
"""The roles of the columns that are carried over are this and a number."""


def plain(name: str) -> str:
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", name.casefold())


def _named_by_flag(role: str, settings: ReadSettings) -> str | None:
    return getattr(settings, f"{role}_column", None)


def called(wanted: str, names: Sequence[str]) -> list[int]:
    exact = [i for i, name in enumerate(names) if wanted and name.strip() == wanted]
    return exact or [i for i, name in enumerate(names) if wanted and name.strip().lower() == wanted.lower()]


def _matches(role: str, names: Sequence[str], settings: ReadSettings) -> list[int]:
    if (wanted := _named_by_flag(role, settings)) is not None:
        return called(wanted, names)
    taken = {_named_by_flag(other, settings) for other in _NAMES}
    free = [(i, plain(name)) for i, name in enumerate(names) if name.strip() not in taken]
    by_pattern = ([i for i, name in free if re.fullmatch(pattern, name)] for pattern in _NAMES[role])
    return next(filter(None, by_pattern), [])


def count_roles(names: Sequence[str], settings: ReadSettings) -> int:
    """How much a line looks like a header."""
    return sum(bool(_matches(role, names, settings)) for role in _NAMES)


def has_coordinates(roles: Collection[str]) -> bool:
    """Or else identifiers of places."""
    return "place" not in roles


def names_trajectories(roles: Collection[str]) -> bool:
    """Whether the input says itself where each trajectory starts."""
    return "trajectory" in roles or "end_time" in roles


def says_utc(name: str) -> bool:
    return re.search("utc|gmt", name.lower()) is not None


def listing(names: Sequence[str]) -> str:
    return f"The columns are: {', '.join(repr(name.strip()[:40]) for name in names[:40])}."


def extras_among(roles: Collection[str]) -> list[str]:
    return [role for role in roles if role.startswith(EXTRA)]


def unused(names: Sequence[str], columns: Mapping[str, str]) -> list[str]:
    used = {name.strip() for name in columns.values()}
    return [name.strip() for name in names if name.strip() and name.strip() not in used]


def _extras(names: Sequence[str], roles: Mapping[str, int], settings: ReadSettings) -> dict[str, int]:
    found = {}
    for number, wanted in enumerate(settings.extra_columns()):
        if len(match := called(wanted, names)) != 1:
            raise InputError(f"--keep={wanted} must name exactly one column. {listing(names)}")
        for role in (role for role, column in roles.items() if column == match[0]):
            raise InputError(f"--keep={wanted} would publish the {role.replace('_', ' ')} unprotected. Leave it out.")
        found[f"{EXTRA}{number}"] = match[0]
    return found


def find_columns(names: Sequence[str], settings: ReadSettings) -> dict[str, int]:
    """Role to column number."""
    found = {role: match for role in _NAMES if (match := _matches(role, names, settings))}
    for role in _NAMES:
        if _named_by_flag(role, settings) and role not in found:
            raise InputError(f"--{role}_column={_named_by_flag(role, settings)} is not a column. {listing(names)}")

    if "time" not in found and "date" in found:
        found["time"] = found.pop("date")
    if "latitude" in found or "longitude" in found:
        needed = ["time", "latitude", "longitude"]
        unused = ["geometry", "place"]
    elif "geometry" in found:
        needed = ["time"]
        unused = ["place"]
    else:
        needed = ["time"] if "place" in found else ["time", "latitude"]
        unused = []
    if "end_latitude" in found or "end_longitude" in found:
        needed += _TRIP_END
    else:
        unused += _TRIP_END
    found = {role: match for role, match in found.items() if role not in unused}

    for role in needed:
        if role not in found:
            raise InputError(
                f"Found no {role.replace('_', ' ')} column; name it with --{role}_column. {listing(names)}"
            )
    for role, match in found.items():
        if len(match) > 1:
            choices = " and ".join(repr(names[i].strip()) for i in match)
            raise InputError(f"{choices} could each be the {role}. Choose with --{role}_column.")
    roles = {role: match[0] for role, match in found.items()}
    return roles | _extras(names, roles, settings)
