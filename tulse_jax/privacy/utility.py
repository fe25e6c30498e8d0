"""What a protection costs, and how well it hides the place where each person is most often."""

import numpy as np
from jaxtyping import Float

from tulse_jax.core import ragged
from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories

MAP_METERS = 250.0
PLACE_METERS = 100.0
LEAST_POINTS = 10
POINTS_PER_PERSON = 3000
SAMPLED_POINTS = 1_000_000
MEAN_SHIFT_STEPS = 20
BLOCK_OVER_SPREAD = 2
BANDWIDTH_OVER_SPREAD = 0.7


def visit_map_change(real: Trajectories, released: Trajectories) -> float:
    """The share of visits that would have to move to turn one map into the other (total variation)."""
    if not len(released.cell):
        return 1.0
    stride = ragged.stride_for(len(real.cell), SAMPLED_POINTS)
    maps = [grid.cell_index(each.latitude[::stride], each.longitude[::stride], MAP_METERS) for each in (real, released)]
    weights = np.repeat([1 / len(maps[0]), -1 / len(maps[1])], list(map(len, maps)))
    cell = np.unique(np.concatenate(maps), return_inverse=True)[1]
    return round(float(np.abs(np.bincount(cell, weights)).sum() / 2), 9)


def mean_meters_moved(real: Trajectories, released: Trajectories) -> float:
    """Of the same points, before and after."""
    if not len(released.cell):
        return 0.0
    some = slice(None, None, ragged.stride_for(len(real.cell), SAMPLED_POINTS))
    before, after = (grid.earth_centered_meters(each.latitude[some], each.longitude[some]) for each in (real, released))
    return float(np.linalg.norm(after - before, axis=0).mean())


def top_places(trips: Trajectories, users: int, spread_meters: float) -> Float[np.ndarray, "{users} 2"]:
    """Where each person's points are densest, by mean shift from their busiest block. NaN for one with no points."""
    user = trips.user_index
    counts = np.bincount(user, minlength=users)
    some = np.flatnonzero(ragged.positions(counts) % (1 + counts[user] // POINTS_PER_PERSON) == 0)
    user = user[some]
    degrees = trips.degrees[some]
    _, block, visits = np.unique(
        ragged.mix(user, grid.cell_index(degrees[:, 0], degrees[:, 1], BLOCK_OVER_SPREAD * spread_meters)),
        return_inverse=True,
        return_counts=True,
    )
    origin = np.full((users, 2), np.nan)
    busiest = ragged.rank_within(user, -visits[block]) == 0
    origin[user[busiest]] = degrees[busiest]
    meters = grid.local_meters(degrees, origin[user])
    center = np.zeros((users, 2))
    for _ in range(MEAN_SHIFT_STEPS):
        weight = np.exp(-np.square(meters - center[user]).sum(1) / (2 * (spread_meters * BANDWIDTH_OVER_SPREAD) ** 2))
        weighted_sum = np.stack([np.bincount(user, weight * axis, users) for axis in meters.T], -1)
        center = weighted_sum / (np.bincount(user, weight, users)[:, None] + np.finfo(float).tiny)
    return grid.at_meters(center, origin)


def top_place_error_meters(true: Float[np.ndarray, "users 2"], found: Float[np.ndarray, "users 2"]) -> float | None:
    """The median over people. None when most of them have no points left to find it from."""
    known = np.isfinite(true[:, 0])
    error = np.nan_to_num(
        np.linalg.norm(grid.local_meters(found[known], true[known]), axis=-1), nan=np.inf, posinf=np.inf
    )
    median = np.quantile(error, 0.5, method="lower") if known.any() else np.inf
    return float(median) if np.isfinite(median) else None
