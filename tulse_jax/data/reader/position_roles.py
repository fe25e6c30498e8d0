"""Which columns say where: coordinates, a geometry, or else places. A trip's second position has roles in `end_`."""

import re
from collections.abc import Mapping

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import names
from tulse_jax.data.reader.choice import Choice
from tulse_jax.data.reader.looks import Look

AXES = ("latitude", "longitude")
ENDS = ("end_latitude", "end_longitude", "end_geometry", "end_place")
SHARED_PLACES = 0.5
"""Of the values in each of two columns, for the second to be suspected of holding destinations."""
LEAST_SHARED_PLACES = 4
GRID_INDEX = r"\d{1,4}"


def _has(choice: Choice, *roles: str) -> bool:
    return any(role in choice.roles for role in roles)


def _coordinates(choice: Choice, table: Mapping[str, names.Tiers], side: str = "", tiers: slice = slice(None)) -> bool:
    for axis in AXES:
        choice.take(side + axis, choice.matching(table[axis][tiers]))
    return _has(choice, *(side + axis for axis in AXES))


def _geometry(choice: Choice, table: Mapping[str, names.Tiers], side: str = "") -> bool:
    found = choice.matching(table["geometry"], Look.POINT, Look.PAIR, Look.TRACK)
    return choice.take(f"{side}geometry", found or choice.matching(table["geometry"][:1], None))


def _loosely_named_axes(choice: Choice) -> bool:
    """Such as `stop_lat` and `stop_lon`, or X and Y. Small whole numbers in those are the cells of a grid."""
    if not all(choice.matching(names.POINT[axis], Look.NUMBER, None) for axis in AXES):
        y, x = (choice.matching(names.POINT[letter]) for letter in "yx")
        if not (x and y) or any(map(choice.is_declined, AXES)):
            return False
        is_grid = all(re.fullmatch(GRID_INDEX, value) for number in x + y for value in choice.values(number))
        for role, numbers in zip(("grid_row", "grid_column") if is_grid else AXES, (y, x), strict=True):
            choice.take(role, numbers, "place" if is_grid else role)
        return True
    return _coordinates(choice, names.POINT)


def _place(choice: Choice) -> bool:
    start, end = (choice.matching(table["place"]) for table in (names.START, names.END))
    own = choice.matching(names.POINT["place"])
    return choice.take("place", start if start and (end or not own) else own)


def _track(choice: Choice) -> bool:
    """A track in one cell holds more than the columns for its two ends."""
    has_points = choice.matching(names.POINT["latitude"][:1])
    return not has_points and choice.take("geometry", choice.matching(names.POINT["geometry"], Look.TRACK))


def _first_position(choice: Choice) -> None:
    """The first of these that the sheet has."""
    if _has(choice, *AXES):
        _coordinates(choice, names.POINT, tiers=slice(1))
        _coordinates(choice, names.START)
    elif choice.settings.places:
        _place(choice)
        choice.require("place")
    elif not (
        _has(choice, "geometry")
        or _track(choice)
        or _coordinates(choice, names.POINT, tiers=slice(1))
        or _coordinates(choice, names.START)
        or _geometry(choice, names.POINT)
        or _geometry(choice, names.START)
        or _has(choice, "place")
        or _loosely_named_axes(choice)
        or _place(choice)
    ):
        choice.refuse("Found no latitude column; name it with --latitude_column, --geometry_column or --place_column.")
    if _has(choice, *AXES):
        _coordinates(choice, names.POINT)  # One of the two may have an unusual name.
        for axis, letters in zip(AXES, ("ns", "ew"), strict=True):
            choice.require(axis)
            signs = choice.matching(names.POINT[f"{axis}_sign"])[:1]
            choice.take(f"{axis}_sign", [n for n in signs if set(choice.values(n)) <= set(letters)])


def _shares_places(choice: Choice, number: int) -> bool:
    starts, others = choice.values(choice.roles["place"]), choice.values(number)
    shared = len(set(starts) & set(others))
    if all(value.isdigit() and len(value) < 3 for value in others):  # Ratings and categories are such numbers too.
        return False
    return starts != others and shared >= max(
        LEAST_SHARED_PLACES, SHARED_PLACES * max(len(set(starts)), len(set(others)))
    )


def _refuse_lost_destinations(choice: Choice, role: str) -> None:
    is_start = names.speaks_of_start(choice.name(choice.roles[role]))
    is_end_asked = _has(choice, "end_time", "end_date")
    named = [n for n in choice.free(Look.NUMBER, Look.OTHER, Look.POINT) if names.speaks_of_end(choice.name(n))]
    suspects = [n for n in named if not names.speaks_of_time(choice.name(n))] if is_start else []
    if role == "place" and not suspects:
        others = (n for n in choice.free() if not names.is_known(choice.name(n)))
        suspects = [number for number in others if _shares_places(choice, number)]
    if suspects or is_end_asked:
        cause = f"{choice.name(suspects[0])!r} may be where each trip ends" if suspects else "Trips have an end time"
        choice.refuse(f"{cause}. Name the destination with --end_{role}_column, or give --end_{role}_column= for none.")


def _may_be_trips(choice: Choice, role: str) -> bool:
    """Points may have a destination too, as a ship's do."""
    name = choice.name(choice.roles[role])
    is_start = names.speaks_of_start(name) or name.endswith("1")
    return is_start or role in choice.flags or bool(choice.matching(names.END["time"]))


def _second_position(choice: Choice, role: str) -> None:
    if role == "place":
        found = choice.take(
            "end_place", choice.matching(names.END["place"][: None if _may_be_trips(choice, role) else 2])
        )
    elif role == "geometry":
        found = _geometry(choice, names.END, "end_")
    elif found := _coordinates(choice, names.END, "end_", slice(None if _may_be_trips(choice, role) else 1)):
        for axis in AXES:
            choice.require(f"end_{axis}")
    if not found:
        _refuse_lost_destinations(choice, role)


def _is_our_export_of_places(choice: Choice) -> bool:
    """Its cells are hashed already, and its coordinates are blank."""
    cell, kept, latitude = (choice.matching([name]) for name in ("cell", "kept", "latitude"))
    if "place" in choice.roles:
        cell = [choice.roles["place"]] * (choice.name(choice.roles["place"]) == "cell")
    is_blank = not latitude or choice.look(latitude[0]) is None
    return bool(cell and kept) and is_blank and choice.take("place", cell)


def _is_order_unknown(choice: Choice) -> bool:
    """WKT and GeoJSON put the longitude first, and people the latitude."""
    number = choice.roles["geometry"]
    said = names.axis_order(choice.name(number))
    is_list = any(value.startswith("[") for value in choice.values(number))
    is_pair = choice.look(number) is Look.PAIR and "lat" not in names.plain(choice.name(number))
    return not choice.settings.axis_order and (is_pair or (is_list and not said))


def choose(choice: Choice) -> None:
    if _is_our_export_of_places(choice):
        choice.recast("place", "place_code")
        return
    _first_position(choice)
    role = next((role for role in ("latitude", "geometry", "place") if role in choice.roles), None)
    if role != "place":
        choice.roles.pop("place", None)
    if role == "geometry" and _is_order_unknown(choice):
        raise InputError(
            f"Either number of {choice.values(choice.roles[role])[0]!r} could be the latitude. "
            "Pass --axis_order=latitude_first or --axis_order=longitude_first."
        )
    if role == "geometry" and choice.look_in(role) is Look.TRACK:
        choice.recast("geometry", "track")
    elif role and not any(map(choice.is_declined, ENDS)):
        _second_position(choice, role)
    for end in ENDS:
        if _has(choice, end) and not _has(choice, end.removeprefix("end_")):
            raise InputError(f"--{end}_column needs a start of the same kind: see --{end.removeprefix('end_')}_column.")
    for side in ("", "end_"):
        if choice.settings.places and _has(choice, f"{side}place"):
            choice.recast(f"{side}place", f"{side}station")
