"""Where, and in which direction, the training crowd really travels."""

import dataclasses

import numpy as np
from jaxtyping import Float, Integer

from tulse_jax.core import ragged
from tulse_jax.core.records import Record
from tulse_jax.data import grid
from tulse_jax.dummies import sections
from tulse_jax.dummies.detector import Windows
from tulse_jax.dummies.tracks import Tracks

FOLDS = 8
SCALES = ((12.0, 1), (12.0, 8), (40.0, 1), (40.0, 16), (160.0, 1), (160.0, 48), (1000.0, 1), (1000.0, 96))
"""The side of a cell in metres, and the number of headings that it tells apart."""
DISTRICT = SCALES.index((1000.0, 1))
LEAST_DISTRICT_TRACKS = 10
HEADING_BITS = 7

Evidence = Float[np.ndarray, "windows 5 7 scales"]
"""Log counts for each segment, all zero in a district that the crowd hardly knows."""


def _keys(degrees: np.ndarray, segments: np.ndarray) -> list[np.ndarray]:
    """For each scale, of the first point of each segment."""
    turns = np.angle(segments) / (2 * np.pi) + 1
    cells = {m: grid.cell_index(degrees[..., :-1, 0], degrees[..., :-1, 1], m) for m in {m for m, _ in SCALES}}
    # Rows and columns of these cells are below 2**24, which leaves room for the heading.
    return [cells[meters] << HEADING_BITS | np.rint(turns * ways).astype(np.int64) % ways for meters, ways in SCALES]


def _evidence(counts_by_scale: list[np.ndarray]) -> Evidence:
    counts = np.stack(counts_by_scale, -1, dtype=np.float32)
    return np.log1p(counts) * (counts[..., DISTRICT, None] >= LEAST_DISTRICT_TRACKS)


@dataclasses.dataclass(frozen=True, eq=False)
class Traffic(Record):
    """How many tracks pass each cell, at each scale. The counts end with a zero, for any other cell."""

    keys: list[np.ndarray]
    counts: list[np.ndarray]

    def find(self, windows: Windows) -> list[np.ndarray]:
        return list(map(ragged.find, self.keys, _keys(windows.points, windows.segments), strict=False))

    def evidence(self, windows: Windows) -> Evidence:
        return _evidence([counts[index] for counts, index in zip(self.counts, self.find(windows), strict=True)])


@dataclasses.dataclass(frozen=True)
class TrafficByFold:
    """For training, in which a track must never meet its own user's traffic."""

    total: Traffic
    counts: list[Integer[np.ndarray, "_ folds"]]

    @classmethod
    def count(cls, tracks: Tracks) -> TrafficByFold:
        points = tracks.windows()
        all_keys = []
        all_counts = []
        for keys in _keys(points, sections.segments_of(points)):
            keys = np.sort(keys.reshape(len(tracks), -1))
            is_new = np.diff(keys, prepend=-1) != 0  # A track counts once in each cell.
            known, index = np.unique(keys[is_new], return_inverse=True)
            fold = np.repeat(tracks.user % FOLDS, is_new.sum(1))
            counts = np.bincount(index * FOLDS + fold, minlength=(len(known) + 1) * FOLDS)
            all_keys.append(known)
            all_counts.append(counts.reshape(-1, FOLDS).astype(np.int32))
        return cls(Traffic(all_keys, [counts.sum(1, np.int32) for counts in all_counts]), all_counts)

    def evidence_without(self, windows: Windows, user: Integer[np.ndarray, " windows"]) -> Evidence:
        """Less the fold of each window's user."""
        fold = user[:, None, None] % FOLDS
        scales = zip(self.total.counts, self.counts, self.total.find(windows), strict=True)
        return _evidence([total[index] - by_fold[index, fold] for total, by_fold, index in scales])
