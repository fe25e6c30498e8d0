"""The columns of a release. Those that are carried over hold codes, until all the published ones are known."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tulse_jax.data import clock
from tulse_jax.data.clock import Timeline
from tulse_jax.data.trajectories import EXTRA, Trajectories, extra_columns
from tulse_jax.data.written import time_columns, with_extras
from tulse_jax.privacy.tally import Counts

ZONE_PREFIXES = {"flows": {"origin": "origin_", "destination": "destination_"}, "visits": {"zone": ""}}
COUNT_COLUMNS = {"flows": "trips", "visits": "visits"}
KINDS_OF_DAY = ("weekday", "weekend")


def _at(records: Trajectories, points: np.ndarray, timeline: Timeline, timezone: str, prefix: str = "") -> dict:
    times = time_columns(records.time_us[points], timeline, timezone, prefix)
    return times | {f"{prefix}latitude": records.latitude[points], f"{prefix}longitude": records.longitude[points]}


def of_points(records: Trajectories, names: Mapping[str, pa.Array], timeline: Timeline, timezone: str) -> pa.Table:
    points = np.arange(len(records.cell))
    columns = {name: column.take(records.trajectory_index) for name, column in names.items()}
    return pa.table(columns | _at(records, points, timeline, timezone) | extra_columns(records.extras_at(points)))


def of_trips(records: Trajectories, names: Mapping[str, pa.Array], timeline: Timeline, timezone: str) -> pa.Table:
    starts = records.offsets[:-1]
    ends = _at(records, starts, timeline, timezone, "start_") | _at(
        records, records.offsets[1:] - 1, timeline, timezone, "end_"
    )
    return pa.table(dict(names) | ends | extra_columns(records.extras_at(starts)))


def of_counts(counts: Counts) -> pa.Table:
    shape = counts.shape
    prefixes = ZONE_PREFIXES[shape.kind]
    columns = {name: pa.array(shape.zones.names(counts.keys[:, n]), pa.string()) for n, name in enumerate(prefixes)}
    for number, prefix in enumerate(prefixes.values()):
        columns[f"{prefix}latitude"], columns[f"{prefix}longitude"] = shape.zones.centers(counts.keys[:, number]).T
    periods = shape.periods
    start_us = counts.keys[:, shape.zone_columns]
    if periods.hours and periods.is_dated:
        columns["period"] = pa.array(start_us, clock.UTC_TIMESTAMP)
    elif periods.hours:
        is_weekend, hour = periods.kind_and_hour(start_us)
        columns |= {"day": pa.array(KINDS_OF_DAY).take(is_weekend.astype(int)), "hour": hour}
    if periods.hours:
        columns["period_hours"] = np.full(len(start_us), periods.hours)
    columns[COUNT_COLUMNS[shape.kind]] = counts.values.astype(np.int64)
    return pa.table(columns | extra_columns(counts.keys[:, shape.zone_columns + 1 :]))


class KeptColumns:
    """Only published values decide a column's type, which would otherwise tell of the others."""

    def __init__(self, extra_values: Mapping[str, pa.Table]) -> None:
        self._values = extra_values
        self._is_published = [np.zeros(len(values), bool) for values in extra_values.values()]
        self._coded = [f"{EXTRA}{number}" for number in range(len(extra_values))]

    def noted(self, table: pa.Table) -> pa.Table:
        for name, values, is_published in zip(self._coded, self._values.values(), self._is_published, strict=True):
            is_published[np.searchsorted(values["code"], table[name])] = True
        return table

    def spelled(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Once all have been noted."""
        pairs = zip(self._values.items(), self._is_published, strict=True)
        published = {name: values.filter(is_published) for (name, values), is_published in pairs}
        for table in tables:
            columns = {name: table[name] for name in table.column_names if name not in self._coded}
            codes = np.array([table[name] for name in self._coded]).T
            yield with_extras(columns, codes, published)
