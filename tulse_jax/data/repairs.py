"""Where an input's times or identifiers cannot be taken as they stand. `starts` marks each identifier's first point."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import ragged
from tulse_jax.data.clock import DAY_US, HOUR_US, SECOND_US, Timeline
from tulse_jax.data.reader.columns import Layout
from tulse_jax.data.reader.names import means_one_trip

MANY_DAYS_US = 23 * HOUR_US
"""A timetable's trip comes again after a day."""
WEEK_US = 7 * DAY_US
MADE_UP_STEP_US = 60 * SECOND_US


def in_order_of_rows(time_us: np.ndarray, starts: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Without dates, a clock that steps back has reached the next day or week."""
    if timeline is Timeline.ORDER:
        return time_us + ragged.positions(ragged.run_lengths(starts)) * MADE_UP_STEP_US
    turns = np.cumsum(np.diff(time_us, prepend=time_us[:1]) < 0)
    period_us = WEEK_US if timeline is Timeline.WEEKDAYS else DAY_US
    return time_us + (turns - ragged.first_of_run(turns, starts)) * period_us


def stand_for_many_days(time_us: np.ndarray, user: np.ndarray, starts: np.ndarray, layout: Layout) -> np.ndarray:
    """For each identifier. A real trajectory may last a week, but is not its user's only one, nor met by another."""
    first_us = time_us[starts]
    last_us = time_us[np.roll(starts, -1)]
    is_long = (last_us - first_us > MANY_DAYS_US) & (ragged.run_lengths(starts) > 2)
    if means_one_trip(str(layout.doubted_identifier)):
        return is_long
    is_doubtful = last_us - first_us > WEEK_US
    if layout.has_users:
        owner = user[starts]
        order = np.lexsort((first_us, owner))
        overlaps = (np.diff(owner[order]) == 0) & (first_us[order][1:] < last_us[order][:-1])
        is_doubtful[order[1:][overlaps]] = is_doubtful[order[:-1][overlaps]] = True
        is_doubtful |= np.bincount(owner)[owner] == 1
    return is_long & is_doubtful


def piece_names(names: pa.Array, is_first_piece: np.ndarray) -> pa.Array:
    """The pieces of an identifier are numbered, as in 1010/2."""
    pieces = ragged.run_lengths(is_first_piece)
    numbered = pc.binary_join_element_wise(names, pa.array(ragged.positions(pieces) + 1).cast(pa.string()), "/")
    return pc.if_else(np.repeat(pieces > 1, pieces), numbered, names)


def forwards(points: pa.Table, starts: np.ndarray) -> tuple[pa.Table, int]:
    """A trip that ends before it begins must not be turned round."""
    is_end = points["is_end"].to_numpy()
    first = np.flatnonzero(starts)[ragged.run_lengths(starts) == 2]
    first = first[is_end[first] & ~is_end[first + 1]]
    if not len(first):
        return points, 0
    order = np.arange(len(points))
    order[first] += 1
    timing = points["time_us"].take(order)
    order[first + 1] -= 1
    return points.take(order).set_column(points.column_names.index("time_us"), "time_us", timing), len(first)
