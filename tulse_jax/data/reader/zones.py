"""Local times to UTC, without reordering a track when the clocks change."""

import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

from tulse_jax.data.clock import HOUR_US

_QUARTER_US = HOUR_US // 4  # Clocks change on a quarter hour.
_QUARTER = f"floor(time_us / {_QUARTER_US})::BIGINT * {_QUARTER_US}"

# In the hour that clocks repeat, only the order of the rows tells the first pass from the second: a track
# steps back once. One that steps back more often is in no usable order, and gets no time.
_IN_UTC = f"""
CREATE TABLE repeated_hour AS
WITH steps AS (
    SELECT "row", "user", trajectory, quarter // {24 * HOUR_US} AS "day", coalesce(time_us < lag(time_us) OVER (
        PARTITION BY "user", trajectory, "day" ORDER BY "row"), false)::INT AS back
    FROM dated JOIN offsets ON quarter = {_QUARTER} WHERE NOT zoned AND first_us <> second_us)
SELECT "row", sum(back) OVER (PARTITION BY "user", trajectory, "day" ORDER BY "row") AS passed,
    sum(back) OVER (PARTITION BY "user", trajectory, "day") AS steps_back FROM steps;
CREATE VIEW in_utc AS
SELECT dated.* REPLACE (CASE WHEN zoned THEN time_us WHEN steps_back > 1 THEN NULL
        WHEN skipped THEN quarter + first_us WHEN passed = 1 THEN time_us + second_us
        ELSE time_us + first_us END AS time_us), coalesce(steps_back > 1, false) AS undecided
FROM dated LEFT JOIN offsets ON quarter = {_QUARTER} LEFT JOIN repeated_hour USING ("row")
"""


def define_in_utc(database: duckdb.DuckDBPyConnection, timezone: str) -> None:
    """Define the view `in_utc` over the view `dated`."""
    if timezone == "UTC":
        database.execute("CREATE VIEW in_utc AS SELECT *, false AS undecided FROM dated")
        return
    query = f"SELECT DISTINCT {_QUARTER} AS quarter FROM dated WHERE NOT zoned AND time_us IS NOT NULL"
    quarter = database.sql(query).to_arrow_table()["quarter"]

    def shift_us(ambiguous: str, nonexistent: str) -> pa.ChunkedArray:
        utc = pc.assume_timezone(
            quarter.cast(pa.timestamp("us")), timezone, ambiguous=ambiguous, nonexistent=nonexistent
        )
        return pc.subtract(utc.cast(pa.int64()), quarter)

    first_us = shift_us("earliest", "latest")
    offsets = {
        "quarter": quarter,
        "first_us": first_us,
        "second_us": shift_us("latest", "latest"),
        "skipped": pc.not_equal(first_us, shift_us("earliest", "earliest")),
    }
    database.from_arrow(pa.table(offsets)).create("offsets")
    database.execute(_IN_UTC)
