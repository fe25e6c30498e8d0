"""Independent noise on the points of a dense track mostly cancels in a rolling mean."""

import functools
from typing import NamedTuple

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.gallery import stamp
from tulse_jax.privacy.judging.published import Published

REACHES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
PRACTICE_POINTS = 200_000
POINTS_AT_ONCE = 2_000_000
FIRST_GAIN = 0.9
CLEAR_GAIN = 0.6
"""Of the error, what the narrowest window and the best may leave. Short of that, the mean loses more than it gains."""


class Window(NamedTuple):
    reach: int
    """To either side."""
    unit: str
    """Points or seconds."""
    passes: int
    """Two make the window a triangle."""


def _bounds(tracks: Trajectories, window: Window) -> tuple[np.ndarray, np.ndarray]:
    position = ragged.positions(tracks.lengths) if window.unit == "points" else tracks.time_us // clock.SECOND_US
    stamps = stamp(tracks.trajectory_index, position)
    return np.searchsorted(stamps, stamps - window.reach), np.searchsorted(stamps, stamps + window.reach, "right")


def rolling_mean(tracks: Trajectories, window: Window) -> Trajectories:
    first, end = _bounds(tracks, window)
    origin = np.repeat(tracks.start_degrees, tracks.lengths, 0)
    meters = grid.local_meters(tracks.degrees, origin)
    for _ in range(window.passes):
        sums = np.concatenate([np.zeros((1, 2)), np.cumsum(meters, 0)])
        meters = (sums[end] - sums[first]) / (end - first)[:, None]
    return tracks.at(grid.at_meters(meters, origin))


def _best_window(raw: Trajectories, noisy: Trajectories) -> Window | None:
    """Of the same tracks before and after. Each kind of window grows for as long as that helps."""

    @functools.cache
    def error_meters(window: Window | None) -> float:
        return grid.distance_meters(raw.degrees, (rolling_mean(noisy, window) if window else noisy).degrees).mean()

    def widened(unit: str, passes: int) -> Window:
        best = Window(REACHES[0], unit, passes)
        for window in (Window(reach, unit, passes) for reach in REACHES[1:]):
            if error_meters(window) > error_meters(best):
                break
            best = window
        return best

    if error_meters(Window(REACHES[0], "points", 1)) >= FIRST_GAIN * error_meters(None):
        return None
    best = min((widened(unit, passes) for unit in ("points", "seconds") for passes in (1, 2)), key=error_meters)
    return best if error_meters(best) < CLEAR_GAIN * error_meters(None) else None


def denoised(raw: Trajectories, published: Published) -> Trajectories:
    """The records, smoothed by the window that best recovers a sample of their sources, if any helps."""
    records = published.records
    whole = np.flatnonzero((published.source >= 0) & (records.lengths == raw.lengths[published.source]))
    sample = whole[:: ragged.stride_for(records.lengths[whole].sum(), PRACTICE_POINTS)]
    window = _best_window(raw.take(published.source[sample]), records.take(sample)) if len(sample) else None
    if window is None:
        return records
    pieces = ragged.pieces_of_size(records.lengths, POINTS_AT_ONCE)
    return Trajectories.join([rolling_mean(records.take(rows), window) for rows in pieces])
