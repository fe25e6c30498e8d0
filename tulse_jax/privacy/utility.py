"""What a protection costs."""

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories

MAP_METERS = 250.0
SAMPLED_POINTS = 1_000_000


def visit_map_change(real: Trajectories, released: Trajectories) -> float:
    """The share of visits that would have to move to turn one map into the other (total variation)."""
    if not len(released.cell):
        return 1.0
    stride = ragged.stride_for(len(real.cell), SAMPLED_POINTS)
    maps = [grid.cell_index(each.latitude[::stride], each.longitude[::stride], MAP_METERS) for each in (real, released)]
    weights = np.repeat([1 / len(maps[0]), -1 / len(maps[1])], list(map(len, maps)))
    cell = np.unique(np.concatenate(maps), return_inverse=True)[1]
    return round(float(np.abs(np.bincount(cell, weights)).sum() / 2), 9)
