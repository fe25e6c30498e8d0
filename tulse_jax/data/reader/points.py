"""Load, check, clean and sort the points of an input, within a memory limit."""

import contextlib
import errno
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from tulse_jax.core.errors import InputError
from tulse_jax.core.piles import Room
from tulse_jax.data.clock import DAY_US, Timeline, iso
from tulse_jax.data.grid import wrap_degrees
from tulse_jax.data.reader import checks, columns, loading, sources, values, zones
from tulse_jax.data.reader.sorting import sorted_groups
from tulse_jax.data.reader.values import Lack
from tulse_jax.data.settings import ReadSettings

OUTSIDE_BOX = "outside the bounding box"
MALFORMED = "wrong number of fields"
_BAD_TIME = "missing or unreadable time"
_NO_POSITION = "no position"
_UNTIMED = "GPX point without a time"
_REPEATED_HOUR = "in the hour that clocks repeat"
_AT_ZERO = "at (0, 0)"
_EXPECTED = (OUTSIDE_BOX, _NO_POSITION, _UNTIMED, _REPEATED_HOUR, _AT_ZERO)
_GO_ON = "Mend the file, or pass --max_bad_share=1 to read on and drop them."
_TIME_RANGE_US = (-70 * 365 * DAY_US, 130 * 365 * DAY_US)  # 1900 to 2100.

_COUNTS = """
SELECT fault, count(*) AS "rows", min(time_text) AS time_text, count(*) - count(label) AS unlabelled,
    [min(longitude), min(latitude), max(longitude), max(latitude)] AS box, [min(time_us), max(time_us)] AS span,
    avg(latitude) AS latitude,
    -- A plain mean of longitudes on both sides of the antimeridian would lie at Greenwich.
    if(avg(abs(longitude)) > 90, avg(longitude + if(longitude < 0, 360, 0)), avg(longitude)) AS longitude
FROM judged GROUP BY fault ORDER BY fault
"""

_DATABASE_SHARE = 0.27
"""Of the memory limit."""


@contextlib.contextmanager
def spilling_database(scratch: Path, memory_limit_mb: int) -> Iterator[duckdb.DuckDBPyConnection]:
    config: dict = {
        "memory_limit": f"{memory_limit_mb * _DATABASE_SHARE:.0f}MB",
        "threads": max(1, min(pa.cpu_count(), memory_limit_mb // 500)),  # Each thread needs room of its own.
        "temp_directory": str(scratch / "spill"),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    try:
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield database
    except duckdb.OutOfMemoryException as error:
        raise InputError(f"Out of room with --memory_limit_mb={memory_limit_mb}: raise it, or free disk.") from error
    except duckdb.IOException as error:
        raise OSError(errno.EIO, str(error).splitlines()[0]) from error


class Points:
    """The clean points of an input. Rows read = rows kept + rows dropped."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        scratch: Path,
        source: sources.Source,
        settings: ReadSettings,
        box_degrees: tuple[float, float, float, float] | None = None,
        needs_user: bool = True,
        keeps_duplicates: bool = False,
    ) -> None:
        self._database = database
        self._settings = settings
        self.keeps_duplicates = keeps_duplicates
        self._loaded = loading.load(database, source, settings, needs_user, keeps_duplicates)
        self.columns = self._loaded.columns
        self.unused_columns = list(self._loaded.unused_columns)
        self.left_out = self._loaded.left_out
        self.dropped = Counter({MALFORMED: self._loaded.malformed_rows})
        self._is_our_export = {"cell", "kept"} <= {*self.unused_columns, *self.columns.values()}
        self.keeps_duplicates |= self._is_our_export  # Its points were cleaned and put in order before.
        self.layout = columns.Layout.of(self.columns, settings)
        self.has_coordinates = self.layout.has_coordinates
        if box_degrees and not self.has_coordinates:
            raise InputError("The input has places, not coordinates, so it needs an empty --bounding_box=.")
        month_first = checks.survey(database, self.columns, settings)
        time = f"if(either_order AND {month_first}, month_first_us, time_us)"
        sane = f"CASE WHEN {time} BETWEEN {_TIME_RANGE_US[0]} AND {_TIME_RANGE_US[1]} THEN nullif({time}, 0) END"
        database.execute(f'CREATE VIEW dated AS SELECT rowid AS "row", * REPLACE ({sane} AS time_us) FROM raw')
        zones.define_in_utc(database, settings.timezone)
        self._judge(box_degrees)
        checks.refuse_overlooked_user(database, self._loaded.suspects)
        # Beside the scratch folder, which is then free to go while files with no name are still open.
        self.room = Room.within(settings.memory_limit_mb, self._kept["rows"], scratch.parent)

    @property
    def has_trajectories(self) -> bool:
        return columns.names_trajectories(self.columns)

    def _judge(self, box_degrees: tuple[float, float, float, float] | None) -> None:
        faults = {
            _NO_POSITION: f"lack = {Lack.POSITION:d}",
            "place not in --places": f"lack = {Lack.KNOWN_PLACE:d}",
            _UNTIMED: f"lack = {Lack.GPX_TIME:d}",
            _REPEATED_HOUR: "undecided",
            "missing identifier": '"user" IS NULL OR trajectory IS NULL',
            _BAD_TIME: "time_us IS NULL",
        }
        if self.has_coordinates:
            faults |= {
                "unreadable coordinate": "isinf(latitude) OR isinf(longitude)",
                "coordinate out of range": "abs(latitude) > 90 OR abs(longitude) > 180",
                _AT_ZERO: "latitude = 0 AND longitude = 0",
            }
        if box_degrees:
            west, south, east, north = (f"{degrees!r}::DOUBLE" for degrees in box_degrees)
            across = "OR" if box_degrees[0] > box_degrees[2] else "AND"
            faults[OUTSIDE_BOX] = (
                f"NOT (latitude BETWEEN {south} AND {north} AND (longitude >= {west} {across} longitude <= {east}))"
            )
        cases = " ".join(f"WHEN {test} THEN {number}" for number, test in enumerate(faults.values(), 1))
        self._database.execute(f"CREATE VIEW judged AS SELECT *, CASE {cases} ELSE 0 END AS fault FROM in_utc")
        counts = self._database.sql(_COUNTS).to_arrow_table().to_pylist()
        by_reason = {("kept", *faults)[row["fault"]]: row for row in counts}
        kept = by_reason.pop("kept", {"rows": 0})
        self.dropped = +self.dropped + Counter({reason: row["rows"] for reason, row in by_reason.items()})
        self.rows_read = self.dropped.total() + kept["rows"]
        self._refuse_many_bad_rows({reason: row["time_text"] for reason, row in by_reason.items()})
        if not kept["rows"] and OUTSIDE_BOX in by_reason:
            around = np.add(by_reason[OUTSIDE_BOX]["box"], [-0.01, -0.01, 0.01, 0.01])
            box = ",".join(f"{degrees:.2f}" for degrees in around)
            raise InputError(f"No point lies in the bounding box. The data lies in --bounding_box={box}.")
        if not kept["rows"]:
            raise InputError(f"No row is usable: {dict(self.dropped)}." if self.dropped else sources.EMPTY)
        if self._loaded.has_given_up:
            raise InputError(f"Hardly any of the first rows is usable: {dict(self.dropped)}. {_GO_ON}")
        self._kept = kept
        self.unlabelled_rows: int = kept["unlabelled"]

    def describe(self) -> dict[str, Any]:
        """What was understood, as the manifest holds it."""
        kept = self._kept
        return {
            "columns": self.columns,
            "time_span": [iso(time_us) for time_us in kept["span"]] if self.layout.timeline is Timeline.DATES else None,
            "bounding_box": kept["box"] if self.has_coordinates else None,
            "center": [round(kept["latitude"], 2), round(float(wrap_degrees(kept["longitude"])), 2)]
            if self.has_coordinates
            else None,
            "rows_read": self.rows_read,
            "dropped": dict(self.dropped),
        }

    def _refuse_many_bad_rows(self, examples: dict[str, str | None]) -> None:
        bad = Counter({reason: rows for reason, rows in self.dropped.items() if reason not in _EXPECTED})
        if bad.total() <= self._settings.max_bad_share * self.rows_read:
            return
        [(reason, _)] = bad.most_common(1)
        example = examples.get(reason) if "unreadable" in reason else None
        hint = f", such as {example[:60]!r}{' (see --time_format)' * (reason == _BAD_TIME)}" if example else ""
        cause = f"{bad.total():,} of {'the first ' * self._loaded.has_given_up}{self.rows_read:,} rows are bad"
        if bad.total() == self.rows_read and not self._loaded.has_given_up:
            raise InputError(f"{cause}, most often: {reason}{hint}.")
        share = 1 if self._loaded.has_given_up else math.ceil(100 * bad.total() / self.rows_read + 1e-6) / 100
        raise InputError(
            f"{cause}, most often: {reason}{hint}. Mend them, or drop them with --max_bad_share={min(share, 1)}."
        )

    def emptied(self, by_trajectory: bool = True) -> pa.Table:
        """The user, and the trajectory if asked, of those that have no clean point left."""
        keys = '"user", trajectory' if by_trajectory else '"user"'
        return self._database.sql(
            f"""SELECT {keys} FROM judged WHERE "user" IS NOT NULL AND trajectory IS NOT NULL
            GROUP BY ALL HAVING min(fault) > 0 ORDER BY ALL"""
        ).to_arrow_table()

    def extra_values(self) -> dict[str, pa.Table]:
        """By the column's own name: each distinct `text` and its `code`, in the order of those."""
        query = "SELECT DISTINCT {code} AS code, {role} AS text FROM raw ORDER BY code"
        return {
            self.columns[role]: self._database.sql(query.format(code=values.code_of(role), role=role)).to_arrow_table()
            for role in columns.extras_among(self.columns)
        }

    def partitions(self, by_label: bool = False, ties_in_file_order: bool = False) -> Iterator[pa.Table]:
        """Whole users at a time, in order of time. Dated points with one time go by position, unless told otherwise."""
        # Trajectory identifiers may restart in each part of a split.
        by_label = "split" in self.columns and (by_label or self.has_trajectories)
        # Adding zero turns -0.0 into 0.0, whose bits then compare equal.
        position = "latitude + 0 AS latitude, longitude + 0 AS longitude" if self.has_coordinates else "place"
        has_ends = columns.has_ends(self.columns)
        is_one_row_a_trip = has_ends and "trajectory" not in self.columns
        is_linear = self.layout.timeline.is_linear
        keeps_order = (
            ties_in_file_order
            or self._is_our_export
            or self.layout.timeline is not Timeline.DATES
            or "track" in self.columns
        )
        keys = {
            '"user"': "user" in self.columns,
            "coalesce(label, 0) AS label": by_label,
            "trajectory": self.has_trajectories,
            "time_us": is_linear,
            "is_end": has_ends,
            '"row"': keeps_order and not is_one_row_a_trip,
        }
        extras = [f"{values.code_of(role)} AS {role}" for role in columns.extras_among(self.columns)]
        varying = [key for key, present in keys.items() if present] + ["time_us"] * (not is_linear)
        key = "user" if "user" in self.columns else "trajectory"
        limit_mb = self._settings.memory_limit_mb
        return map(
            _with_absent_columns, sorted_groups(self._database, [*varying, position, *extras], key, self.room, limit_mb)
        )


def _with_absent_columns(table: pa.Table) -> pa.Table:
    """Columns that the input lacks are left out of the sort, which they would only slow."""
    fillers = {"user": "", "trajectory": "", "label": np.int8(0), "place": 0, "latitude": np.nan, "longitude": np.nan}
    for name, filler in (fillers | {"is_end": False}).items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(filler, len(table)))
    return table
