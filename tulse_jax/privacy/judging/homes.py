"""Where a group of points is most often, which we call its home."""

import dataclasses
import functools
from typing import Self

import numpy as np
from jaxtyping import Float, Integer

from tulse_jax.core import ragged
from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories

PLACE_METERS = 100.0
POINTS_PER_GROUP = 1500
MEAN_SHIFT_STEPS = 20
BLOCK_OVER_SPREAD = 2
BANDWIDTH_OVER_SPREAD = 0.7
REACH_OVER_SPREAD = 6
TINY = 1e-30


@dataclasses.dataclass(frozen=True)
class Cloud:
    """The points of some groups, in order of group. Those of a large one are a sample."""

    points: Integer[np.ndarray, " points"]
    group: Integer[np.ndarray, " points"]
    """0, 1, ..."""
    degrees: Float[np.ndarray, "points 2"]

    @classmethod
    def of(cls, trips: Trajectories, group: Integer[np.ndarray, " trips"]) -> Self:
        order = np.lexsort((trips.start_us, group))
        sizes = np.bincount(group, trips.lengths).astype(np.int64)
        sample, counts = ragged.spread(ragged.offsets_of(sizes)[:-1], sizes, POINTS_PER_GROUP)
        points = ragged.ranges_at(trips.offsets[order], trips.lengths[order], sample)[1]
        return cls(points, np.repeat(np.arange(len(counts)), counts), trips.degrees_at(points))

    @functools.cached_property
    def _firsts(self) -> Integer[np.ndarray, " groups"]:
        return np.flatnonzero(ragged.changes(self.group))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Within each group, over the last axis."""
        return np.add.reduceat(values, self._firsts, -1)

    def busiest_blocks(self, meters: float, count: int) -> Float[np.ndarray, "{count} groups 2"]:
        """A point in each. A group with too few has its busiest again."""
        latitude, longitude = self.degrees.T
        block = ragged.mix(self.group, grid.cell_index(latitude, longitude, meters))
        _, first, visits = np.unique(block, return_index=True, return_counts=True)
        rank = ragged.rank_within(self.group[first], -visits)
        chosen = np.tile(np.sort(first[rank == 0]), (count, 1))
        chosen[rank[rank < count], self.group[first[rank < count]]] = first[rank < count]
        return self.degrees[chosen]

    def offsets_from(self, origin: Float[np.ndarray, "... groups 2"]) -> np.ndarray:
        """East and north in metres, as complex numbers."""
        return (grid.local_meters(self.degrees, origin[..., self.group, :]) @ [1, 1j]).astype(np.complex64)


def degrees_at(offset: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Undoes `Cloud.offsets_from`."""
    return grid.at_meters(np.stack([offset.real, offset.imag], -1), origin)


def densest(
    cloud: Cloud, spread_meters: float = PLACE_METERS, start: Float[np.ndarray, "groups 2"] | None = None
) -> Float[np.ndarray, "groups 2"]:
    """By mean shift, from the busiest block unless told otherwise."""
    origin = cloud.busiest_blocks(BLOCK_OVER_SPREAD * spread_meters, 1)[0] if start is None else start
    offset = cloud.offsets_from(origin)
    is_near = np.abs(offset) < REACH_OVER_SPREAD * spread_meters
    near = Cloud(cloud.points[is_near], cloud.group[is_near], cloud.degrees[is_near])
    offset = offset[is_near]
    center = np.zeros(len(origin), np.complex64)
    for _ in range(MEAN_SHIFT_STEPS):
        weight = np.exp(-np.square(np.abs(offset - center[near.group]) / (spread_meters * BANDWIDTH_OVER_SPREAD)) / 2)
        center = near.sum(weight * offset) / (near.sum(weight) + TINY)
    return degrees_at(center, origin)
