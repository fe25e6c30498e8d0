"""Signs that a file would be misread as a whole. Each is refused with its cause."""

import re
from typing import TYPE_CHECKING

from tulse_jax.core.errors import InputError
from tulse_jax.data.clock import DAY_US
from tulse_jax.data.settings import ReadSettings

if TYPE_CHECKING:
    import duckdb

_SURVEY = f"""
SELECT count(*) AS "rows",
    count(*) FILTER (abs(latitude) > 90 AND abs(latitude) <= 180 AND abs(longitude) <= 90) AS swapped,
    count(*) FILTER (abs(latitude) > 360 OR abs(longitude) > 360) AS projected,
    count(*) FILTER (counted AND time_us IS NOT NULL) AS counted,
    count(*) FILTER (counted AND time_us BETWEEN 0 AND {365 * DAY_US}) AS in_1970,
    count(*) FILTER (either_order AND time_us IS NULL AND month_first_us IS NOT NULL) AS month_first,
    count(*) FILTER (either_order AND time_us IS NOT NULL AND month_first_us IS NULL) AS day_first,
    min(CASE WHEN "user" LIKE '%E+%' THEN "user" WHEN trajectory LIKE '%E+%' THEN trajectory END) AS rounded,
    min(time_text) FILTER (time_us <> month_first_us) AS ambiguous
FROM raw
"""


def survey(database: "duckdb.DuckDBPyConnection", columns: dict[str, str], settings: ReadSettings) -> bool:
    """Refuse what is wrong throughout, naming every such fault. Returns whether dates are month-first."""
    [found] = database.sql(_SURVEY).to_arrow_table().to_pylist()
    faults = []
    if not found["rows"]:
        faults.append("The input has no rows of data.")
    if found["swapped"] > max(1, 0.001 * found["rows"]) or found["swapped"] > found["rows"] / 2:
        faults.append(
            f"The latitude column {columns.get('latitude')!r} runs past 90, so the axes look swapped: "
            f"pass --latitude_column={columns.get('longitude')} --longitude_column={columns.get('latitude')}."
        )
    if found["projected"] > found["rows"] / 2:
        faults.append("The coordinates look like projected metres or scaled integers: convert them to degrees.")
    if found["counted"] and found["in_1970"] == found["counted"]:
        faults.append(
            f"The numbers in {columns['time']!r} all fall in 1970, so they are not epoch times: "
            "name another column with --time_column, or give their --time_format."
        )
    if re.fullmatch(r"\d([.,]\d+)?E\+\d\d", found["rounded"] or ""):
        faults.append(f"A spreadsheet has rounded identifiers to such as {found['rounded']}: export them as text.")
    mend = "pass --date_order=day_first or --date_order=month_first."
    if settings.date_order is None and found["month_first"] and found["day_first"]:
        faults.append(f"Some dates can only be day-first and others only month-first: mend them, or {mend}")
    elif settings.date_order is None and found["ambiguous"] and not (found["month_first"] or found["day_first"]):
        faults.append(f"Dates such as {found['ambiguous']!r} could be day-first or month-first: {mend}")
    if faults:
        raise InputError(" ".join(faults))
    return settings.date_order == "month_first" if settings.date_order else found["month_first"] > 0
