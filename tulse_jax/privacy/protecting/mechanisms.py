"""The steps that change or drop points. Each returns the same trajectories in the same order, some emptied.

Each needs all of a person's trajectories, and nobody else's. Each draws a fixed amount for every point or trajectory in
turn, so that it makes no difference how many people come at a time.
"""

import dataclasses

import numpy as np
from scipy import sparse, spatial
from scipy.sparse import csgraph

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy import periods
from tulse_jax.privacy.settings import COUNTS, Protection
from tulse_jax.privacy.zones import DECIMALS, OUTSIDE, Cells, Polygons, Positions, Zones

CELL_METERS = 500.0
SAME_PLACE_METERS = 250.0
"""A person's ends that are nearer to each other than this are trimmed alike."""


def zones_of(step: Protection, polygons: Polygons | None) -> Zones:
    if step.meters is not None:
        return Cells(step.meters)
    return polygons or (Positions() if step.mechanism in COUNTS else Cells(CELL_METERS))


def other_end(real: Trajectories) -> np.ndarray:
    """For each point of a trip of two ends, the other. For any other point, itself."""
    origins = real.offsets[:-1][real.lengths == 2]
    other = np.arange(len(real.cell))
    other[origins] += 1
    other[origins + 1] -= 1
    return other


def coarser_places(real: Trajectories, zones: Zones, only: np.ndarray | None = None) -> Trajectories:
    """Points outside the zones are dropped, or those outside `only` some of them."""
    zone = zones.of(real.degrees)
    published = zone != OUTSIDE if only is None else np.isin(zone, only)
    published &= published[other_end(real)]  # A trip of two ends goes whole.
    return (real if published.all() else real.only_points(published)).at(zones.centers(zone[published]))


def coarser_times(real: Trajectories, hours: float, timezone: str = "UTC") -> Trajectories:
    return dataclasses.replace(real, time_us=periods.Periods(hours, timezone=timezone).of(real.time_us))


def without_dates(real: Trajectories, timezone: str) -> Trajectories:
    start_us = np.repeat(real.start_us, real.lengths)
    return dataclasses.replace(real, time_us=periods.undated_us(real.time_us, start_us, timezone))


def planar_laplace(real: Trajectories, meters: float, random: np.random.Generator) -> Trajectories:
    """Geo-indistinguishability with epsilon = 2 / meters: a uniform direction, and a radius from Gamma(2)."""
    first, second, angle = random.random((len(real.cell), 3)).T
    offset = -meters / 2 * np.log((1 - first) * (1 - second)) * np.exp(2j * np.pi * angle)
    latitude, longitude = grid.displaced(real.latitude, real.longitude, offset.real, offset.imag)
    return dataclasses.replace(real, latitude=latitude.round(DECIMALS), longitude=longitude.round(DECIMALS))


def _own_places(degrees: np.ndarray, user: np.ndarray) -> np.ndarray:
    """0, 1, ... for the groups of one person's points that lie together. A grid alone would split some homes."""
    spot_keys = ragged.mix(user, Cells(SAME_PLACE_METERS / 4).of(degrees))
    _, first, spot = np.unique(spot_keys, return_index=True, return_inverse=True)
    meters = np.column_stack([*grid.earth_centered_meters(*degrees[first].T), 2 * SAME_PLACE_METERS * user[first]])
    near = spatial.KDTree(meters).query_pairs(SAME_PLACE_METERS, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(near)), near.T), (len(first),) * 2)
    return csgraph.connected_components(links, directed=False)[1][spot]


def trimmed(real: Trajectories, meters: float, random: np.random.Generator) -> Trajectories:
    """From where a track first leaves a circle round its start to where it last enters one round its end.

    Each is drawn once for a person and a place, so that many tracks do not average it out. It is off centre, or else
    the cut ends would point at the place.
    """
    ends = real.degrees_at(np.column_stack([real.offsets[:-1], real.offsets[1:] - 1]).ravel())
    _, first_end, place = np.unique(_own_places(ends, np.repeat(real.user, 2)), return_index=True, return_inverse=True)
    size, shift, angle = random.random((len(ends), 3))[first_end[place]].T
    offset = meters / 2 * np.sqrt(shift) * np.exp(2j * np.pi * angle)
    centers = grid.at_meters(np.stack([offset.real, offset.imag], -1), ends).reshape(-1, 2, 2).swapaxes(0, 1)
    radii_meters = (meters * (0.75 + size / 2)).reshape(-1, 2).T

    trip = real.trajectory_index
    point = np.arange(len(trip))
    from_start, from_end = (
        grid.distance_meters(real.degrees, center[trip]) > radius[trip]
        for center, radius in zip(centers, radii_meters, strict=True)
    )
    first = np.minimum.reduceat(np.where(from_start, point, len(point)), real.offsets[:-1])
    last = np.maximum.reduceat(np.where(from_end, point, -1), real.offsets[:-1])
    return real.only_points((first[trip] <= point) & (point <= last[trip]))


def only_trips(real: Trajectories, mask: np.ndarray) -> Trajectories:
    return real.only_points(np.repeat(mask, real.lengths))


def protect(
    real: Trajectories,
    step: Protection,
    random: np.random.Generator,
    timezone: str = "UTC",
    polygons: Polygons | None = None,
) -> Trajectories:
    """None of `real` is empty. The steps that look at other people are in `crowds` and `dummy_sets`."""
    match step:
        case Protection("none"):
            return real
        case Protection("cells"):
            return coarser_places(real, zones_of(step, polygons))
        case Protection("times", hours=float(hours)):
            return coarser_times(real, hours, timezone)
        case Protection("noise", meters=float(meters)):
            return planar_laplace(real, meters, random)
        case Protection("ends"):
            return real.spread(2)
        case Protection("trim", meters=float(meters)):
            return trimmed(real, meters, random)
        case Protection("no_dates"):
            return without_dates(real, timezone)
        case Protection("cap", trips=int(trips)):
            return only_trips(real, ragged.rank_within(real.user, random.random(len(real))) < trips)
    raise InputError(f"{step.mechanism!r} is not one of the steps that take one person at a time.")
