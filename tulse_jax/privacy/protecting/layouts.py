"""The columns of a release."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tulse_jax.core.errors import InputError
from tulse_jax.data import clock
from tulse_jax.data.reader.columns import plain
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.tally import Counts

ZONE_PREFIXES = {"flows": {"origin": "origin_", "destination": "destination_"}, "visits": {"zone": ""}}
COUNT_COLUMNS = {"flows": "trips", "visits": "visits"}
KINDS_OF_DAY = ("weekday", "weekend")


def _typed(texts: pa.Array) -> pa.Array:
    """As numbers only if that loses nothing, such as the zeros of 007."""
    values = pa.compute.if_else(pa.compute.equal(texts, ""), None, texts)
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            if values.cast(kind).cast(pa.string()).equals(values):
                return values.cast(kind)
    return values


def _with_extras(columns: dict, extras: np.ndarray, extra_values: Mapping[str, pa.Table]) -> pa.Table:
    for name in (name for name in extra_values if plain(name) in map(plain, columns)):
        raise InputError(f"--keep={name} is also the name of a column of the release. Rename it.")
    for codes, (name, values) in zip(extras.T, extra_values.items(), strict=True):
        columns[name] = _typed(values["text"].take(np.searchsorted(values["code"], codes)))
    return pa.table(columns)


def _at(records: Trajectories, points: np.ndarray, prefix: str = "") -> dict:
    return {
        f"{prefix}time": pa.array(records.time_us[points], clock.UTC_TIMESTAMP),
        f"{prefix}latitude": records.latitude[points],
        f"{prefix}longitude": records.longitude[points],
    }


def of_points(records: Trajectories, names: Mapping[str, pa.Array], extra_values: Mapping[str, pa.Table]) -> pa.Table:
    points = np.arange(len(records.cell))
    columns = {name: column.take(records.trajectory_index) for name, column in names.items()}
    return _with_extras(columns | _at(records, points), records.extras_at(points), extra_values)


def of_trips(records: Trajectories, names: Mapping[str, pa.Array], extra_values: Mapping[str, pa.Table]) -> pa.Table:
    starts = records.offsets[:-1]
    columns = dict(names) | _at(records, starts, "start_") | _at(records, records.offsets[1:] - 1, "end_")
    return _with_extras(columns, records.extras_at(starts), extra_values)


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
    return _with_extras(columns, counts.keys[:, shape.zone_columns + 1 :], extra_values)
