"""SQL that turns a chunk's columns into typed values, and into NULL where it cannot."""

import contextlib
import dataclasses

import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import columns
from tulse_jax.data.reader.chunk import Chunk
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.splits import Part

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_QUICK_TYPES = {
    "latitude": [pa.float64()],
    "longitude": [pa.float64()],
    "time": [pa.timestamp("us"), pa.timestamp("us", "UTC")],
}
_LABELS = {
    Part.TRAIN: ("train", "training"),
    Part.VALIDATION: ("validation", "valid", "val", "dev"),
    Part.TEST: ("test", "testing"),
}


def _formats(*dates: str) -> list[str]:
    return [date + clock for date in dates for clock in _CLOCKS]


_SPELLED = _formats("%Y/%m/%d", *(f"{d} {y}" for d in ("%d %b", "%d %B", "%b %d", "%B %d") for y in ("%y", "%Y")))

# DuckDB's own cast ignores an offset or a PM and takes 01/02/03 for the year 1, so it sees only plain ISO.
MACROS = r"""
CREATE MACRO tidy(text) AS nullif(CASE WHEN text >= '0' AND text < '~' AND right(text, 1) BETWEEN '0' AND '~'
    THEN text ELSE trim(text, ' ' || chr(9) || chr(160)) END, '');
CREATE MACRO degrees(text) AS coalesce(
    try_cast(text AS DOUBLE),
    try_cast(translate(trim(text, ' "°' || chr(160)), ',' || chr(8722), '.-') AS DOUBLE),
    CASE WHEN regexp_matches(text, '^ *[\d.,]+ ?°? ?[NESW] *$') THEN if(regexp_matches(text, '[SW]'), -1, 1)
        * try_cast(replace(trim(text, ' °NESW'), ',', '.') AS DOUBLE) END);
CREATE MACRO from_epoch(n) AS CASE WHEN abs(n) < 1e11 THEN try_cast(n * 1e6 AS BIGINT)
    WHEN abs(n) < 1e14 THEN try_cast(n * 1e3 AS BIGINT) WHEN abs(n) < 1e17 THEN try_cast(n AS BIGINT)
    ELSE try_cast(n / 1e3 AS BIGINT) END;
CREATE MACRO is_plain(text) AS text LIKE '____-__-_____:__:__';
CREATE MACRO is_compact(text) AS strlen(text) IN (12, 14)
    AND regexp_matches(text, '^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d)+$');
CREATE MACRO is_number(text) AS regexp_matches(text, '^-?\d+([.,]\d+|[.,]\d{9,}[eE]\+?\d+)?$');
CREATE MACRO zone_of(text) AS regexp_extract(text,
    '(?i):\d\d(?:[.,]\d+)?(?: ?[ap]m)?( ?(?:z|utc|gmt)? ?(?:[+-]\d\d?(?::?\d\d)?)?)$', 1);
CREATE MACRO offset_us(zone) AS if(contains(zone, '-'), -1, 1) * 60000000::BIGINT * (
    60 * coalesce(try_cast(regexp_extract(zone, '[+-](\d\d?)(?::?\d\d)?$', 1) AS INT), 0)
    + coalesce(try_cast(regexp_extract(zone, '\d:?(\d\d)$', 1) AS INT), 0));
CREATE MACRO respelled(text) AS regexp_replace(regexp_replace(regexp_replace(regexp_replace(regexp_replace(
    text, '(:\d\d),(\d+)$', '\1.\2'), '(\d)T(\d)|,? +', '\1 \2', 'g'),
    '^(\d+)[./-] ?(\d+)[./-] ?(\d+)', '\1/\2/\3'), '^(\d+)[-. ]+(\pL+)[-. ]+', '\1 \2 '), '(?i)(\d)([ap]m)$', '\1 \2');
"""

TABLE = """
CREATE TABLE raw (
    is_end BOOLEAN, "user" VARCHAR, trajectory VARCHAR, label TINYINT, latitude DOUBLE, longitude DOUBLE, place BIGINT,
    time_us BIGINT,        -- Read day-first where that is a question,
    month_first_us BIGINT, -- and then this is the other reading.
    either_order BOOLEAN, zoned BOOLEAN, counted BOOLEAN, excused BOOLEAN, time_text VARCHAR)
"""


def _column(role: str, column: pa.ChunkedArray, textual_time: bool) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if role == "geometry":
        return column.cast(pa.binary())
    if pa.types.is_timestamp(column.type) and "time" in role:
        return column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False)
    if pa.types.is_timestamp(column.type) and role == "date":
        column = column.cast(pa.date32())
    if pa.types.is_floating(column.type) and not role.endswith("itude"):
        if "time" in role and column.type != pa.float64():
            raise InputError("The times are 32-bit floats, which lose minutes. Export them as 64-bit.")
        column = pc.if_else(pc.is_nan(column), None, column)
        with contextlib.suppress(pa.ArrowInvalid):  # pandas makes floats of whole numbers when one is missing.
            column = column.cast(pa.int64())
    # Arrow reads clean values several times faster than the SQL below, which gets the rest.
    for kind in _QUICK_TYPES.get(role.removeprefix("end_"), ()):
        if role.endswith("itude") or (pa.types.is_string(column.type) and not textual_time):
            with contextlib.suppress(pa.ArrowInvalid):
                column[:1].cast(kind)  # Failing on a whole column is slow.
                return column.cast(kind)
    return column.cast(pa.string())


def normalised(chunk: Chunk, settings: ReadSettings) -> Chunk:
    """With only the types that the SQL below expects."""
    table = chunk.table
    textual_time = "date" in chunk.columns or bool(settings.time_format)
    try:
        typed = {role: _column(role, table[role], textual_time) for role in table.column_names}
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"A column holds neither text, numbers nor times: {error}") from error
    return dataclasses.replace(chunk, table=pa.table(typed))


def _time(kind: pa.DataType, text: str, is_utc: bool, settings: ReadSettings) -> tuple[list[str], str]:
    """Columns to derive one after another, and then the time's columns of `raw`."""
    if pa.types.is_timestamp(kind):
        return [], f"epoch_us({text}), NULL, false, {is_utc or kind.tz is not None}, false"
    if settings.time_format:
        zoned = is_utc or "%z" in settings.time_format.lower()
        return ([], f"epoch_us(try_strptime(tidy({text}), getvariable('time_format'))), NULL, false, {zoned}, false")
    steps = [
        f"tidy({text}) AS t",
        """CASE WHEN is_plain(t) THEN 'plain' WHEN t LIKE '____-__-_____:__:__Z' THEN 'zulu'
            WHEN is_compact(t) THEN 'compact' WHEN is_number(t) THEN 'epoch'
            WHEN regexp_matches(t, '^\\w{3} \\w{3} .* [+-]\\d{4} \\d{4}$') THEN 'foursquare'
            ELSE 'other' END AS form""",
        "CASE WHEN form = 'other' THEN zone_of(t) ELSE '' END AS zone",
        """CASE WHEN form = 'other' THEN respelled(left(t, length(t) - length(zone))) END AS body,
            CASE WHEN zone <> '' THEN offset_us(zone) ELSE 0 END AS shift_us""",
        "coalesce(regexp_matches(body, '^\\d\\d?/\\d\\d?/'), false) AS either_order",
    ]
    return (
        steps,
        f"""
        CASE WHEN form IN ('plain', 'zulu') THEN epoch_us(try_cast(t AS TIMESTAMP))
            WHEN form = 'epoch' THEN from_epoch(try_cast(replace(t, ',', '.') AS DOUBLE))
            WHEN form = 'compact' THEN epoch_us(try_strptime(rpad(t, 14, '0'), '%Y%m%d%H%M%S'))
            WHEN form = 'foursquare' THEN epoch_us(try_strptime(t, '%a %b %d %H:%M:%S %z %Y'))
            WHEN either_order THEN epoch_us(try_strptime(body, {_formats("%d/%m/%y", "%d/%m/%Y")}))
            WHEN regexp_matches(body, '^\\d{{4}}/[\\d/]+( [\\d:.]+)?$') THEN epoch_us(try_cast(body AS TIMESTAMP))
            ELSE epoch_us(try_strptime(body, {[*_SPELLED, "%Y%m%d %H%M%S", "%Y%m%d %H%M%SZ"]})) END - shift_us,
        CASE WHEN either_order
            THEN epoch_us(try_strptime(body, {_formats("%m/%d/%y", "%m/%d/%Y")})) - shift_us END,
        either_order, {is_utc} OR form IN ('zulu', 'epoch', 'foursquare') OR zone <> '' OR t LIKE '%Z',
        form = 'epoch'""",
    )


def code_of(text: str) -> str:
    """A number for a text, which depends on no other row."""
    return f"(md5_number_lower({text}) >> 1)::BIGINT"


def select_points(chunk: Chunk, settings: ReadSettings, end: str = "", first_number: int | None = None) -> str:
    """A query over the view `chunk`. With `end="end_"` it takes the second point of each trip.

    A trip with no identifier is named by its content, or by counting the rows from `first_number`.
    """
    schema = chunk.table.schema
    roles = set(chunk.table.column_names)

    def text(role: str) -> str:
        return f'tidy("{role}")' if role in roles else "''"

    def coordinate(role: str, word: int) -> str:
        if "geometry" in roles:
            point = "try(st_astext(st_geomfromwkb(geometry)))"
            wkt = f"coalesce({point}, try(decode(geometry)))"
            return rf"try_cast(regexp_extract({wkt}, '^POINT[ Z]*\((\S+) ([^ )]+)', {word}) AS DOUBLE)"
        if role not in roles:
            return "NULL"
        return f"{end}{role}" if pa.types.is_floating(schema.field(end + role).type) else f"degrees({end}{role})"

    trajectory = text("trajectory")
    if "end_time" in roles and "trajectory" not in roles:
        trip = ", ".join(f"{e}{role}" for e in ("", "end_") for role in ("time", "latitude", "longitude"))
        trajectory = f"left(md5(concat_ws(' ', {trip})), 16)"
        if first_number is not None:
            trajectory = f"({first_number} + row_number() OVER ())::VARCHAR"
    labels = " ".join(f"WHEN lower({text('split')}) IN {words} THEN {part:d}" for part, words in _LABELS.items())
    label = f"CASE {labels} END" if "split" in roles else "0"
    place = code_of(text("place")) if "place" in roles else "0"

    when = f'"{end}time"'
    typed = pa.types.is_timestamp(schema.field(end + "time").type)
    if "date" in roles and not typed:  # Some files repeat the date inside the time.
        when = rf"if(regexp_matches({when}, '^ *\d\d?:'), tidy(date) || ' ' || tidy({when}), {when})"
    is_utc = columns.says_utc(chunk.columns[end + "time"])
    steps, time = _time(schema.field(end + "time").type, when, is_utc, settings)
    filled = " OR ".join(f'tidy("{role}"::VARCHAR) IS NOT NULL' for role in sorted(roles - {"split"}))
    timed = f"{when} IS NOT NULL" if typed else f"{when} >= '0'"
    source = f"SELECT * FROM chunk WHERE CASE WHEN {timed} THEN true ELSE {filled} END"  # Blank rows are no rows.
    for step in steps:
        source = f"SELECT *, {step} FROM ({source})"
    excused = f"{when} IS NULL" if chunk.untimed_is_normal else "false"
    extras = columns.extras_among(chunk.table.column_names)
    extra_values = "".join(f", coalesce({text(role)}, '') AS {role}" for role in extras)
    parsed = f"""SELECT {text("user")}, {trajectory}, {label}, {coordinate("latitude", 2)},
        {coordinate("longitude", 1)}, {place}, {time}, {excused}, {when}{extra_values} FROM ({source})"""
    # The text is kept only for an error message, where one may be needed.
    return f"""SELECT {bool(end)}, * REPLACE (CASE WHEN t IS NULL OR e THEN x::VARCHAR END AS x)
        FROM ({parsed}) AS _(u, j, l, y, z, p, t, m, e, zoned, c, excused, x)"""
