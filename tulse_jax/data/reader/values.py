"""SQL that turns a chunk's columns into typed values, and into NULL where it cannot."""

import contextlib
import enum
from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core.errors import InputError
from tulse_jax.data.clock import SECOND_US
from tulse_jax.data.reader import columns, moments, names, positions, time_text
from tulse_jax.data.reader.looks import BLANK
from tulse_jax.data.reader.sheet import quickly_cast
from tulse_jax.data.reader.sources import Chunk
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.splits import Part

_LABELS = {
    Part.TRAIN: ("train", "training"),
    Part.VALIDATION: ("validation", "valid", "val", "dev"),
    Part.TEST: ("test", "testing"),
}
_FULL_WIDTH = "".join(chr(ord(character) + 0xFEE0) for character in "0123456789.-")
_OF_MOMENTS = ("time", "date")


class Lack(enum.IntEnum):
    """What a row is without, for a cause that its text shows."""

    POSITION = 1
    KNOWN_PLACE = 2
    GPX_TIME = 3


MACROS = rf"""
CREATE MACRO tidy(text) AS nullif(CASE WHEN text >= '0' AND text < '~' AND right(text, 1) BETWEEN '0' AND '~'
    THEN text ELSE trim(text, ' ' || chr(9) || chr(10) || chr(13) || chr(160)) END, '');
CREATE MACRO degrees(text) AS coalesce(
    try_cast(text AS DOUBLE),
    try_cast(translate(trim(text, ' "°' || chr(160)), ',' || chr(8722) || '{_FULL_WIDTH}', '.-0123456789.-') AS DOUBLE),
    CASE WHEN regexp_matches(text, '^ *[\d.,]+ ?°? ?[NESW] *$') THEN if(regexp_matches(text, '[SW]'), -1, 1)
        * try_cast(replace(trim(text, ' °NESW'), ',', '.') AS DOUBLE) END,
    if(lower(coalesce(tidy(text), '')) IN ({", ".join(f"'{blank}'" for blank in BLANK)}), NULL, 'inf'::DOUBLE));
-- AIS writes 91 and 181 for no position, and other exports a row of nines.
CREATE MACRO is_blank(latitude, longitude) AS coalesce(isnan(latitude) OR isnan(longitude), true)
    OR (latitude = 91 OR longitude = 181) OR abs(latitude) IN (99, 999, 9999) OR abs(longitude) IN (999, 9999);
"""

TABLE = """
CREATE TABLE raw (
    is_end BOOLEAN, "user" VARCHAR, trajectory VARCHAR, label TINYINT, latitude DOUBLE, longitude DOUBLE, place BIGINT,
    time_us BIGINT,        -- Read day-first where that is a question,
    month_first_us BIGINT, -- and then this is the other reading.
    either_order BOOLEAN, zoned BOOLEAN, digits TINYINT, lack TINYINT, time_text VARCHAR)
"""


def typed(role: str, column: pa.Array) -> pa.Array:
    """As text, unless it is a time, a coordinate or a geometry in a type of its own."""
    kind = column.type
    role = role.removeprefix("end_")
    if pa.types.is_binary(kind) and role in ("geometry", "track"):
        return column
    if pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.array([value and value.hex() for value in column.to_pylist()], pa.string())
    if pa.types.is_duration(kind) and role == "clock":
        return column.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.time64("us")).cast(pa.string())
    if pa.types.is_timestamp(kind) and role in _OF_MOMENTS:
        return column.cast(pa.timestamp("us", kind.tz), safe=False)
    if pa.types.is_floating(kind) and not role.endswith("itude"):
        if role == "time" and kind != pa.float64():
            raise InputError("The times are 32-bit floats, which lose minutes. Export them as 64-bit.")
        column = pc.if_else(pc.is_nan(column), None, column)
        with contextlib.suppress(pa.ArrowInvalid):  # pandas makes floats of whole numbers when one is missing.
            column = column.cast(pa.int64())
    if role.endswith("itude"):
        column = quickly_cast(column, pa.float64())
    return column if role.endswith("itude") and column.type == pa.float64() else column.cast(pa.string())


def _time(column: pa.Array, settings: ReadSettings) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us", column.type.tz and "UTC"))
    return column if settings.time_format else quickly_cast(column, pa.timestamp("us"), pa.timestamp("us", "UTC"))


def _without_blank_rows(given: dict[str, pa.Array], from_path: Collection[str]) -> dict[str, pa.Array]:
    """Most rows are cleared by the first column that is looked at."""
    is_blank = None
    for role in sorted(given.keys() - from_path, key=lambda role: pa.types.is_string(given[role].type)):
        column = given[role]
        is_text = pa.types.is_string(column.type)
        lacks = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if is_text else column.is_null()
        is_blank = lacks if is_blank is None else pc.and_(is_blank, lacks)
        if not is_blank.true_count:
            return given
    return {role: column.filter(pc.invert(is_blank)) for role, column in given.items()}


def _joined(given: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Values that lie in two columns."""

    def join(first: str, second: str, separator: str) -> pa.Array:
        texts = (pc.utf8_trim_whitespace(given[role].cast(pa.string())) for role in (first, second))
        return pc.binary_join_element_wise(*(pc.if_else(pc.equal(each, ""), None, each) for each in texts), separator)

    joined = {
        role: join(f"{role}_scope", role, "/") for role in names.SCOPES if {role, f"{role}_scope"} <= given.keys()
    }
    for axis in (axis for axis in ("latitude", "longitude") if f"{axis}_sign" in given):
        joined[axis] = pc.utf8_upper(pc.utf8_ltrim(join(axis, f"{axis}_sign", ""), "-"))
    for role in (role for role in ("time", "clock") if {role, "half_of_day"} <= given.keys()):
        joined[role] = join(role, "half_of_day", " ")
    if given.keys() & {"end_place", "station"}:  # pandas writes 10.0 in a column that has a blank, and 10 in another.
        ends = given.keys() & {"place", "end_place", "station", "end_station"}
        joined |= {role: pc.replace_substring_regex(given[role], r"^(\d+)\.0$", r"\1") for role in ends}
    return given | joined


def points_table(chunk: Chunk, settings: ReadSettings, places: positions.Places | None) -> pa.Table:
    """With only the columns and the types that the SQL below expects."""
    try:
        given = {role: typed(role, chunk.table[role].combine_chunks()) for role in chunk.table.column_names}
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"A column holds neither text, numbers nor times: {error}") from error
    given = _without_blank_rows(given, {"split"} | ({"user"} if settings.user_from else set()))
    given = _joined(given)
    rows = len(next(iter(given.values())))
    when = moments.moments_of(given, chunk.columns, rows, settings)
    when |= {role: _time(when[role], settings) for role in ("time", "end_time") if role in when}
    others = ("user", "trajectory", "split", *chunk.suspects, *columns.extras_among(given))
    kept = {role: given[role] for role in others if role in given}
    return pa.table(kept | when | positions.positions_of(given, chunk.columns, settings, places))


def code_of(text: str) -> str:
    """A number for a text, which depends on no other row."""
    return f"(md5_number_lower({text}) >> 1)::BIGINT"


def _trip_name(roles: Collection[str], first_number: int | None) -> str:
    if first_number is not None:
        return f"({first_number} + row_number() OVER ())::VARCHAR"
    parts = (side + role for side in ("", "end_") for role in ("time", "shift_us", "latitude", "longitude", "place"))
    return f"left(md5(concat_ws(' ', {', '.join(f'{part}::VARCHAR' for part in parts if part in roles)})), 16)"


def _with_times(source: str, schema: pa.Schema, side: str, named: Mapping[str, str], settings: ReadSettings) -> str:
    """With the columns that `time_text.parsed` adds, for one end of each row."""
    side = side if f"{side}time" in schema.names else ""
    said = (names.utc_offset_minutes(named.get(side + role, "")) for role in ("time", "clock", "hour", "date"))
    offset_minutes = next((minutes for minutes in said if minutes is not None), None)
    shift_us = f"{side}shift_us" if f"{side}shift_us" in schema.names else "0"
    return time_text.parsed(source, f"{side}time", schema.field(f"{side}time").type, shift_us, offset_minutes, settings)


def _along_tracks(source: str, schema: pa.Schema, named: Mapping[str, str], settings: ReadSettings) -> str:
    """A row for each point, at even steps from the start."""
    steps = dict.fromkeys(("time_us", "month_first_us"), f"{(settings.step_seconds or 0) * SECOND_US}")
    if "end_time" in schema.names and not settings.step_seconds:
        ends = _with_times(source, schema, "end_", named, settings)
        source = f"SELECT *, time_us AS end_time_us, month_first_us AS end_month_first_us FROM ({ends})"
        source = f"SELECT * EXCLUDE ({', '.join(time_text.ADDED)}) FROM ({source})"
        steps = {
            name: f"greatest(end_{name} - {name}, 0 * end_{name}) / greatest(len(latitude) - 1, 1)" for name in steps
        }
    nth = "unnest(range(len(latitude)))"
    times = ", ".join(f"{name} + round({nth} * {step})::BIGINT AS {name}" for name, step in steps.items())
    axes = "unnest(latitude) AS latitude, unnest(longitude) AS longitude"
    return f"SELECT * REPLACE ({times}, {axes}) FROM ({_with_times(source, schema, '', named, settings)})"


def select_points(chunk: Chunk, settings: ReadSettings, side: str = "", first_number: int | None = None) -> str:
    """A query over the view `chunk`, which `points_table` has made. With `side="end_"` it takes each trip's end.

    A trip with no identifier is named by its content, or by counting the rows from `first_number`.
    """
    schema = chunk.table.schema
    roles = set(schema.names)

    def text(role: str) -> str:
        return f'tidy("{role}")' if role in roles else "''"

    def coordinate(axis: str) -> str:
        if axis not in roles:
            return "NULL::DOUBLE"
        return f"degrees({side}{axis})" if pa.types.is_string(schema.field(side + axis).type) else side + axis

    is_unnamed = columns.names_trajectories(chunk.columns) and "trajectory" not in roles
    source = f"SELECT *, {_trip_name(roles, first_number) if is_unnamed else text('trajectory')} AS name FROM chunk"
    if "track" in chunk.columns:
        source = _along_tracks(source, schema, chunk.columns, settings)
    else:
        source = _with_times(source, schema, side, chunk.columns, settings)
    place = code_of(text(f"{side}place")) if "place" in roles else "0"
    if "place_code" in roles:
        place = "try_cast(place_code AS BIGINT)"
    source = f"SELECT *, {coordinate('latitude')} AS y, {coordinate('longitude')} AS x, {place} AS code FROM ({source})"

    lacks = {
        Lack.KNOWN_PLACE: f"{side}is_unplaced" if "is_unplaced" in roles else "false",
        Lack.POSITION: "is_blank(y, x)" if "latitude" in roles else "code IS NULL",
        Lack.GPX_TIME: '"time" IS NULL' if chunk.kind == "gpx" else "false",
    }
    lack = " ".join(f"WHEN {test} THEN {each:d}" for each, test in lacks.items())
    labels = " ".join(f"WHEN lower({text('split')}) IN {words} THEN {part:d}" for part, words in _LABELS.items())
    label = f"CASE {labels} END" if "split" in roles else "0"
    selected = {"is_end": bool(side), "user": text("user"), "trajectory": "name", "label": label}
    selected |= {"latitude": "y", "longitude": "x", "place": "code", "lack": f"CASE {lack} END"}
    selected |= {name: name for name in time_text.ADDED}
    if "latitude" in roles and "track" not in chunk.columns:  # For the message about an unreadable one.
        unreadable = f"WHEN isinf(y) THEN {side}latitude::VARCHAR WHEN isinf(x) THEN {side}longitude::VARCHAR"
        selected["time_text"] = f"CASE WHEN time_us IS NULL THEN time_text {unreadable} ELSE time_text END"
    selected |= {role: f"coalesce({text(role)}, '')" for role in columns.extras_among(chunk.columns)}
    selected |= {role: f"hash({role})" for role in chunk.suspects}
    return f"""SELECT {", ".join(f'{sql} AS "{name}"' for name, sql in selected.items())} FROM ({source})"""
