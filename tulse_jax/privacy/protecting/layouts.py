"""The columns of a release."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tulse_jax.data import clock
from tulse_jax.data.load import Whole
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.data.written import time_columns, with_extras
from tulse_jax.privacy.tally import Counts

ZONE_PREFIXES = {"flows": {"origin": "origin_", "destination": "destination_"}, "visits": {"zone": ""}}
COUNT_COLUMNS = {"flows": "trips", "visits": "visits"}
KINDS_OF_DAY = ("weekday", "weekend")


def _at(records: Trajectories, points: np.ndarray, data: Whole, timezone: str, prefix: str = "") -> dict:
    times = time_columns(records.time_us[points], data.timeline, timezone, prefix)
    return times | {f"{prefix}latitude": records.latitude[points], f"{prefix}longitude": records.longitude[points]}


def of_points(records: Trajectories, names: Mapping[str, pa.Array], data: Whole, timezone: str) -> pa.Table:
    points = np.arange(len(records.cell))
    columns = {name: column.take(records.trajectory_index) for name, column in names.items()}
    return with_extras(columns | _at(records, points, data, timezone), records.extras_at(points), data.extra_values)


def of_trips(records: Trajectories, names: Mapping[str, pa.Array], data: Whole, timezone: str) -> pa.Table:
    starts = records.offsets[:-1]
    ends = _at(records, starts, data, timezone, "start_") | _at(
        records, records.offsets[1:] - 1, data, timezone, "end_"
    )
    return with_extras(dict(names) | ends, records.extras_at(starts), data.extra_values)


def of_counts(counts: Counts, extra_values: Mapping[str, pa.Table]) -> pa.Table:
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
    return with_extras(columns, counts.keys[:, shape.zone_columns + 1 :], extra_values)
