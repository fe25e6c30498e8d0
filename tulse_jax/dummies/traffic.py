"""Where, and in which direction, the training crowd really travels."""

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data import grid
from tulse_jax.dummies import sections
from tulse_jax.dummies.tracks import Tracks

FOLDS = 8
SCALES = ((12.0, 1), (12.0, 8), (40.0, 1), (40.0, 16), (160.0, 1), (160.0, 48), (1000.0, 1), (1000.0, 96))
"""The side of a cell in metres, and the number of headings that it tells apart."""
DISTRICT = SCALES.index((1000.0, 1))
LEAST_DISTRICT_TRACKS = 10


def _keys(degrees: np.ndarray, segments: np.ndarray) -> list[np.ndarray]:
    """For each scale, of the first point of each segment."""
    turns = np.angle(segments) / (2 * np.pi) + 1
    cells = {m: grid.cell_index(degrees[..., :-1, 0], degrees[..., :-1, 1], m) for m in {m for m, _ in SCALES}}
    # Rows and columns of these cells are below 2**24, which leaves room for the heading.
    return [cells[meters] << 7 | np.rint(turns * ways).astype(np.int64) % ways for meters, ways in SCALES]


def count_traffic(tracks: Tracks) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """How many tracks pass each cell, and the same for each fold of users: [keys + 1, folds]."""
    degrees = tracks.windows()
    arrays: dict[str, np.ndarray] = {}
    by_fold = []
    for scale, keys in enumerate(_keys(degrees, sections.segments_of(degrees))):
        keys = np.sort(keys.reshape(len(tracks), -1))
        once = np.diff(keys, prepend=-1) != 0
        known, index = np.unique(keys[once], return_inverse=True)
        fold = np.repeat(tracks.user % FOLDS, once.sum(1))
        counts = np.bincount(index * FOLDS + fold, minlength=(len(known) + 1) * FOLDS).reshape(-1, FOLDS)
        arrays |= {f"traffic_keys_{scale}": known, f"traffic_counts_{scale}": counts.sum(1, np.int32)}
        by_fold.append(counts.astype(np.int32))
    return arrays, by_fold


def traffic_evidence(
    arrays: dict[str, np.ndarray],
    degrees: np.ndarray,
    segments: np.ndarray,
    without: tuple[list[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """[windows, sections, segments, scales]: log counts, all zero in a district that the crowd hardly knows.

    In training, `without` names each window's fold, so that a track never meets its own user's traffic.
    """
    counts = []
    for scale, keys in enumerate(_keys(degrees, segments)):
        index = ragged.find(arrays[f"traffic_keys_{scale}"], keys)
        own = 0 if without is None else without[0][scale][index, without[1][:, None, None] % FOLDS]
        counts.append((arrays[f"traffic_counts_{scale}"][index] - own).astype(np.float32))
    known = counts[DISTRICT] >= LEAST_DISTRICT_TRACKS
    return np.log1p(np.stack(counts, -1)) * known[..., None]
