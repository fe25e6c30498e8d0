"""SQL that reads a time as people write it."""

import enum

import pyarrow as pa

from tulse_jax.data.clock import DAY_US, SECOND_US
from tulse_jax.data.settings import ReadSettings

ADDED = ("time_us", "month_first_us", "either_order", "zoned", "digits", "time_text")
EXCEL_DAYS_BEFORE_1970 = 25_569
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


class Digits(enum.IntEnum):
    """How a time that is one number was read."""

    EPOCH = 1
    CALENDAR = 2


def _formats(*dates: str) -> list[str]:
    return [date + clock for date in dates for clock in _CLOCKS]


_SPELLED = _formats("%Y/%m/%d", *(f"{d} {y}" for d in ("%d %b", "%d %B", "%b %d", "%B %d") for y in ("%y", "%Y")))

# DuckDB's own cast ignores an offset or a PM and takes 01/02/03 for the year 1, so it sees only plain ISO.
MACROS = r"""
CREATE MACRO from_epoch(n) AS CASE WHEN abs(n) < 1e11 THEN try_cast(n * 1e6 AS BIGINT)
    WHEN abs(n) < 1e14 THEN try_cast(n * 1e3 AS BIGINT) WHEN abs(n) < 1e17 THEN try_cast(n AS BIGINT)
    ELSE try_cast(n / 1e3 AS BIGINT) END;
CREATE MACRO is_plain(text) AS text LIKE '____-__-_____:__:__';
-- Ten digits from 199 on would count seconds only after 2032.
CREATE MACRO is_compact(text) AS CASE WHEN strlen(text) = 10 AND text < '199' THEN false
    ELSE strlen(text) IN (8, 10, 12, 14)
    AND regexp_matches(text, '^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d)*)?$') END;
CREATE MACRO is_number(text) AS regexp_matches(text, '^-?\d+([.,]\d+|[.,]\d{9,}[eE]\+?\d+)?$');
CREATE MACRO zone_of(text) AS regexp_extract(text,
    '(?i)(?::\d\d(?:[.,]\d+)?(?: ?[ap]m)?|^\d{4}-\d\d-\d\d)( ?(?:z|utc|gmt)? ?(?:[+-]\d\d?(?::?\d\d)?)?)$', 1);
CREATE MACRO offset_us(zone) AS if(contains(zone, '-'), -1, 1) * 60000000::BIGINT * (
    60 * coalesce(try_cast(regexp_extract(zone, '[+-](\d\d?)(?::?\d\d)?$', 1) AS INT), 0)
    + coalesce(try_cast(regexp_extract(zone, '\d:?(\d\d)$', 1) AS INT), 0));
CREATE MACRO respelled(text) AS regexp_replace(regexp_replace(regexp_replace(regexp_replace(regexp_replace(
    text, '(:\d\d),(\d+)$', '\1.\2'), '(\d)T(\d)|,? +', '\1 \2', 'g'),
    '^(\d+)[./-] ?(\d+)[./-] ?(\d+)', '\1/\2/\3'), '^(\d+)[-. ]+(\pL+)[-. ]+', '\1 \2 '), '(?i)(\d)([ap]m)$', '\1 \2');
"""
_EPOCH = "from_epoch(try_cast(replace(t, ',', '.') AS DOUBLE))"
_STEPS = (
    r"""CASE WHEN is_plain(t) THEN 'plain' WHEN t LIKE '____-__-_____:__:__Z' THEN 'zulu'
        WHEN is_compact(t) THEN 'compact' WHEN is_number(t) THEN 'epoch'
        WHEN regexp_matches(t, '^\w{3} \w{3} .* [+-]\d{4} \d{4}$') THEN 'foursquare'
        ELSE 'other' END AS form""",
    "CASE WHEN form = 'other' THEN zone_of(t) ELSE '' END AS zone",
    """CASE WHEN form = 'other' THEN respelled(left(t, length(t) - length(zone))) END AS body,
        CASE WHEN zone <> '' THEN offset_us(zone) ELSE 0 END AS zone_us""",
    r"coalesce(regexp_matches(body, '^\d\d?/\d\d?/'), false) AS is_either",
)
_RECOGNISED = {
    "time_us": rf"""CASE WHEN form IN ('plain', 'zulu') THEN epoch_us(try_cast(t AS TIMESTAMP))
        WHEN form = 'epoch' THEN {_EPOCH}
        WHEN form = 'compact' THEN epoch_us(try_strptime(rpad(t, 14, '0'), '%Y%m%d%H%M%S'))
        WHEN form = 'foursquare' THEN epoch_us(try_strptime(t, '%a %b %d %H:%M:%S %z %Y'))
        WHEN is_either THEN epoch_us(try_strptime(body, {_formats("%d/%m/%y", "%d/%m/%Y")}))
        WHEN regexp_matches(body, '^\d{{4}}/[\d/]+( [\d:.]+)?$') THEN epoch_us(try_cast(body AS TIMESTAMP))
        WHEN regexp_matches(body, '^(\d{{4}}/|\d{{8}} |\d\d? \pL+ \d|\pL+ \d\d? \d)')  -- Trying every format is slow.
        THEN epoch_us(try_strptime(body, {[*_SPELLED, "%Y%m%d %H%M%S", "%Y%m%d %H%M%SZ"]})) END - zone_us""",
    "month_first_us": f"""CASE WHEN is_either
        THEN epoch_us(try_strptime(body, {_formats("%m/%d/%y", "%m/%d/%Y")})) - zone_us END""",
    "either_order": "is_either",
    "zoned": "form IN ('zulu', 'epoch', 'foursquare') OR zone <> '' OR t LIKE '%Z'",
    "digits": f"CASE form WHEN 'epoch' THEN {Digits.EPOCH:d} WHEN 'compact' THEN {Digits.CALENDAR:d} END",
}
_DEFAULTS = {"month_first_us": "NULL::BIGINT", "either_order": "false", "zoned": "false", "digits": "NULL"}


def _by_format(time_format: str) -> dict[str, str]:
    if time_format == "%s":
        return {"time_us": _EPOCH, "zoned": "true"}
    if time_format == "excel":
        days = f"try_cast(replace(t, ',', '.') AS DOUBLE) - {EXCEL_DAYS_BEFORE_1970}"
        return {"time_us": f"try_cast(({days}) * {DAY_US // 1000} AS BIGINT) * 1000"}
    literal = "'{}'".format(time_format.replace("'", "''"))
    time_us = f"epoch_us(try_strptime(t, {literal.replace('%Z', '%z')}))"
    if "%Z" in time_format:  # Abbreviations have become offsets, and a name such as Europe/London is beyond doubt.
        time_us = rf"if(regexp_matches(t, '\pL/\pL'), epoch_us(try_strptime(t, {literal})), {time_us})"
    return {"time_us": time_us, "zoned": str("%z" in time_format.lower())}


def parsed(
    source: str, column: str, kind: pa.DataType, shift_us: str, offset_minutes: int | None, settings: ReadSettings
) -> str:
    """A query that adds `ADDED` to another. The offset is of times that have none, where the column's name gives it."""
    steps: tuple[str, ...] = (f'tidy("{column}"::VARCHAR) AS t',)
    if pa.types.is_timestamp(kind):
        found = _DEFAULTS | {"time_us": f'epoch_us("{column}")', "zoned": str(kind.tz is not None)}
    elif settings.time_format and not settings.formats_clock_alone:
        found = _DEFAULTS | _by_format(settings.time_format)
    else:
        found = dict(_RECOGNISED)
        steps += _STEPS
    if offset_minutes is not None:
        shift_us += f" - if({found['zoned']}, 0, {offset_minutes * 60 * SECOND_US})"
        found["zoned"] = "true"
    found |= {name: f"{found[name]} + {shift_us}" for name in ("time_us", "month_first_us")}
    for step in steps:
        source = f"SELECT *, {step} FROM ({source})"
    source = f"SELECT *, {', '.join(f'{sql} AS {name}' for name, sql in found.items())} FROM ({source})"
    # The text is kept only for an error message, where one may be needed.
    text = "NULL::VARCHAR" if pa.types.is_timestamp(kind) else "CASE WHEN time_us IS NULL OR either_order THEN t END"
    temporary = "t, form, zone, body, zone_us, is_either" if len(steps) > 1 else "t"
    return f"SELECT * EXCLUDE ({temporary}), {text} AS time_text FROM ({source})"
