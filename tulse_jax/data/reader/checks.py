"""Signs that an input would be misread as a whole. Each is refused with its cause."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

lazy import duckdb

from tulse_jax.core.errors import InputError
from tulse_jax.data.clock import DAY_US, HOUR_US
from tulse_jax.data.reader import names
from tulse_jax.data.reader.choice import column_flag
from tulse_jax.data.reader.time_text import Digits
from tulse_jax.data.settings import ReadSettings

STRAY_SHARE = 0.001
LEAST_SPLIT = 1.2
"""How many times as many trajectories there must be, when a column is taken for the user, for it to be suspected."""
LEAST_SHORTENING = 5
LONG_TRIP_US = 2 * HOUR_US

_SURVEY = f"""
SELECT count(*) AS "rows", count(*) FILTER (lack IS NULL) AS placed,
    count(*) FILTER (is_swapped) AS swapped,
    min(latitude) FILTER (is_swapped) < max(latitude) FILTER (is_swapped) AS swapped_vary,
    count(*) FILTER (abs(longitude) > 90 AND abs(longitude) <= 180 AND abs(latitude) <= 90) AS unswappable,
    count(*) FILTER (lack IS NULL AND isfinite(latitude + longitude) AND greatest(abs(latitude), abs(longitude)) > 360)
        AS projected,
    count(time_us) FILTER (digits = {Digits.EPOCH:d}) AS epochs,
    count(time_us) FILTER (digits = {Digits.CALENDAR:d}) AS spelled,
    count(*) FILTER (digits = {Digits.EPOCH:d} AND time_us BETWEEN 0 AND {3650 * DAY_US}) AS in_1970s,
    count(*) FILTER (digits = {Digits.EPOCH:d} AND time_us BETWEEN 3e10 AND 6e10 AND time_us % 1000000 > 0) AS serials,
    count(*) FILTER (either_order AND time_us IS NULL AND month_first_us IS NOT NULL) AS month_first,
    count(*) FILTER (either_order AND time_us IS NOT NULL AND month_first_us IS NULL) AS day_first,
    min(CASE WHEN "user" LIKE '%E+%' THEN "user" WHEN trajectory LIKE '%E+%' THEN trajectory END) AS rounded,
    min(time_text) FILTER (time_us <> month_first_us) AS ambiguous
FROM (SELECT *, lack IS NULL AND abs(latitude) > 90 AND abs(latitude) <= 180 AND abs(longitude) <= 90 AS is_swapped
    FROM raw)
"""
_PIECES = """
SELECT count(*), count(DISTINCT value), sum(points), avg(span_us)
FROM (SELECT {0} AS value, count(*) AS points, max(time_us) - min(time_us) AS span_us
    FROM raw GROUP BY trajectory, label, value)
"""


def _of_positions(found: Mapping[str, Any], columns: Mapping[str, str], settings: ReadSettings) -> Iterator[str]:
    """A few latitudes past 90 are a sign only if they vary, as a mark for no position does not."""
    is_confirmed = bool(settings.latitude_column or settings.axis_order)
    has_some = found["swapped"] > max(1, STRAY_SHARE * found["placed"], found["unswappable"]) and found["swapped_vary"]
    if found["swapped"] > found["placed"] / 2 or (has_some and not is_confirmed):
        if "latitude" in columns:
            mend = " ".join(
                column_flag(side + axis, columns[side + other])
                for side in ("", "end_")
                for axis, other in (("latitude", "longitude"), ("longitude", "latitude"))
                if side + other in columns
            )
            confirmation = column_flag("latitude", columns["latitude"])
        else:
            mend = f"--axis_order={'longitude' if settings.axis_order == 'latitude_first' else 'latitude'}_first"
            confirmation = "--axis_order=longitude_first"
        doubt = f" If only those rows are wrong, pass {confirmation}." * (found["swapped"] <= found["placed"] / 2)
        cause = f"{found['swapped']:,} latitudes run past 90, so the axes look swapped"
        yield f"{cause} in --places." if "station" in columns else f"{cause}: pass {mend}.{doubt}"
    if found["projected"] > found["placed"] / 2:
        yield "The coordinates look like projected metres or scaled integers: convert them to degrees."


def _of_times(found: Mapping[str, Any], columns: Mapping[str, str], settings: ReadSettings) -> Iterator[str]:
    name = columns.get("time") or columns.get("date")
    if found["serials"] > found["rows"] / 2:
        yield f"The numbers in {name!r} look like a spreadsheet's days since 1900. If so, pass --time_format=excel."
    elif found["in_1970s"] == found["epochs"] > found["rows"] / 2:
        yield (
            f"The numbers in {name!r} all fall in 1970 or soon after, so they are not epoch times. If they count from "
            "the start of the day or of the data, give their unit, as in --step_seconds=1. If they spell a time, give "
            "its --time_format, such as %H%M%S. Or name another column with --time_column."
        )
    elif found["epochs"] > found["in_1970s"] and found["spelled"]:
        yield f"Only some of {name!r} spell dates. Pass --time_format=%s if they are epoch times, or mend them."
    mend = "pass --date_order=day_first or --date_order=month_first."
    if settings.date_order is None and found["month_first"] and found["day_first"]:
        yield f"Some dates can only be day-first and others only month-first: mend them, or {mend}"
    elif settings.date_order is None and found["ambiguous"] and not (found["month_first"] or found["day_first"]):
        yield f"Dates such as {found['ambiguous']!r} could be day-first or month-first: {mend}"


def survey(database: duckdb.DuckDBPyConnection, columns: Mapping[str, str], settings: ReadSettings) -> bool:
    """Refuse what is wrong throughout, naming every such fault. Returns whether dates are month-first."""
    [found] = database.sql(_SURVEY).to_arrow_table().to_pylist()
    faults = [*_of_positions(found, columns, settings), *_of_times(found, columns, settings)]
    if re.fullmatch(r"\d([.,]\d+)?E\+\d\d", found["rounded"] or ""):
        faults.append(f"A spreadsheet has rounded identifiers to such as {found['rounded']}: export them as text.")
    if faults:
        raise InputError(" ".join(faults))
    return settings.date_order == "month_first" if settings.date_order else found["month_first"] > 0


def refuse_overlooked_user(database: duckdb.DuckDBPyConnection, suspects: Mapping[str, str]) -> None:
    """Where trip numbers restart for each value of some column, they would merge the trips of several people."""
    if not suspects:
        return
    [(trajectories, _, points, span_us)] = database.execute(_PIECES.format("0::INT")).fetchall()
    likely = {}
    for role, name in suspects.items():
        [(pieces, values, _, piece_span_us)] = database.execute(_PIECES.format(role)).fetchall()
        restarts = pieces >= LEAST_SPLIT * max(trajectories, values) and points >= 2 * pieces
        shortens = (span_us or 0) > max(LONG_TRIP_US, LEAST_SHORTENING * (piece_span_us or 0))
        if restarts and (shortens or names.is_identifier(name)):
            likely[name] = (not names.is_identifier(name), piece_span_us, values)
    if likely:
        name = min(likely, key=likely.__getitem__)
        raise InputError(
            f"The trajectories' identifiers repeat for different values of {name!r}, which may be the user. "
            f"Pass {column_flag('user', name)}, or --user_column= if the input has no users."
        )
