"""Columns of an output, which say no more than the input did and are read back the same."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core.errors import InputError
from tulse_jax.data import clock
from tulse_jax.data.clock import DAY_US, MADE_UP_MONDAY_US, Timeline
from tulse_jax.data.reader.looks import WEEKDAYS
from tulse_jax.data.reader.names import plain


def time_columns(time_us: np.ndarray, timeline: Timeline, timezone: str, prefix: str = "") -> dict[str, pa.Array]:
    if timeline is Timeline.DATES:
        return {f"{prefix}time": pa.array(time_us, clock.UTC_TIMESTAMP)}
    if timeline is Timeline.ORDER:
        return {}
    day, of_day_us = np.divmod(clock.local_us(time_us, timezone) - MADE_UP_MONDAY_US, DAY_US)
    shown = pa.array(of_day_us, pa.time64("us")).cast(pa.string())
    of_day = {f"{prefix}time": pc.replace_substring(shown, ".000000", "")}
    if timeline is Timeline.CLOCK or prefix == "end_":  # An end that seems to come earlier is on the next day.
        return of_day
    return (
        {"day_index": pa.array(day)} if timeline is Timeline.DAYS else {"weekday": pa.array(WEEKDAYS).take(day % 7)}
    ) | of_day


def _typed(texts: pa.Array) -> pa.Array:
    """As numbers only if that loses nothing, such as the zeros of 007."""
    values = pc.if_else(pc.equal(texts, ""), None, texts)
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            if values.cast(kind).cast(pa.string()).equals(values):
                return values.cast(kind)
    return values


def with_extras(columns: dict, extras: np.ndarray, extra_values: Mapping[str, pa.Table]) -> pa.Table:
    """A column's type goes by all its values, so that it is the same in every piece of an output."""
    for name in (name for name in extra_values if plain(name) in map(plain, columns)):
        raise InputError(f"--keep={name} is also the name of a column of the output. Rename it.")
    for codes, (name, values) in zip(extras.T, extra_values.items(), strict=True):
        columns[name] = _typed(values["text"]).take(np.searchsorted(values["code"], codes))
    return pa.table(columns)
