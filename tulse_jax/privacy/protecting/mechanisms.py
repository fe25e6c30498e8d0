"""The steps that change or drop points. Each returns the same trajectories in the same order, some emptied."""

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


def _with_both_ends(real: Trajectories, published: np.ndarray) -> np.ndarray:
    """A trip of two ends goes whole."""
    origins = real.offsets[:-1][real.lengths == 2]
    whole = published.copy()
    whole[origins] = whole[origins + 1] = published[origins] & published[origins + 1]
    return whole


def _at_centers(real: Trajectories, zones: Zones, zone: np.ndarray, published: np.ndarray) -> Trajectories:
    return (real if published.all() else real.only_points(published)).at(zones.centers(zone[published]))


def coarser_places(real: Trajectories, zones: Zones) -> Trajectories:
    zone = zones.of(real.degrees)
    return _at_centers(real, zones, zone, _with_both_ends(real, zone != OUTSIDE))


def coarser_times(real: Trajectories, hours: float, timezone: str = "UTC") -> Trajectories:
    return dataclasses.replace(real, time_us=periods.Periods(hours, timezone=timezone).of(real.time_us))


def without_dates(real: Trajectories, timezone: str) -> Trajectories:
    start_us = np.repeat(real.start_us, real.lengths)
    return dataclasses.replace(real, time_us=periods.undated_us(real.time_us, start_us, timezone))


def planar_laplace(real: Trajectories, meters: float, random: np.random.Generator) -> Trajectories:
    """Geo-indistinguishability with epsilon = 2 / meters: a uniform direction, and a radius from Gamma(2)."""
    offset = random.gamma(2, meters / 2, len(real.cell)) * np.exp(2j * np.pi * random.random(len(real.cell)))
    latitude, longitude = grid.displaced(real.latitude, real.longitude, offset.real, offset.imag)
    return dataclasses.replace(real, latitude=latitude.round(DECIMALS), longitude=longitude.round(DECIMALS))


def people_sharing(key: np.ndarray, user: np.ndarray) -> np.ndarray:
    """For each item, how many people have one with its key."""
    group = np.unique(key, return_inverse=True)[1]
    return np.diff(sparse.csr_array((np.ones(len(key), bool), (group, user))).indptr)[group]


def without_rare_places(real: Trajectories, zones: Zones, min_users: int) -> Trajectories:
    """At the zones' centres, since a busy one holds spots that only one person visits."""
    zone = zones.of(real.degrees)
    places, place = np.unique(zone, return_inverse=True)
    users = real.user_count
    visits, visit = np.unique(place * users + real.user_index, return_inverse=True)
    published = zone != OUTSIDE
    while True:  # A trip that goes whole can leave the zone of its other end with too few visitors.
        published = _with_both_ends(real, published)
        is_made = np.bincount(visit[published], minlength=len(visits)) > 0
        visitors = np.bincount(visits[is_made] // users, minlength=len(places))
        is_rare = published & (visitors[place] < min_users)
        if not is_rare.any():
            return _at_centers(real, zones, zone, published)
        published &= ~is_rare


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
    ends = real.degrees_at(np.concatenate([real.offsets[:-1], real.offsets[1:] - 1]))
    place = _own_places(ends, np.tile(real.user, 2))
    size, shift, angle = random.random((3, place.max() + 1))[:, place]
    offset = meters / 2 * np.sqrt(shift) * np.exp(2j * np.pi * angle)
    centers = grid.at_meters(np.stack([offset.real, offset.imag], -1), ends).reshape(2, -1, 2)
    radii_meters = (meters * (0.75 + size / 2)).reshape(2, -1)

    trip = real.trajectory_index
    point = np.arange(len(trip))
    from_start, from_end = (
        grid.distance_meters(real.degrees, center[trip]) > radius[trip]
        for center, radius in zip(centers, radii_meters, strict=True)
    )
    first = np.minimum.reduceat(np.where(from_start, point, len(point)), real.offsets[:-1])
    last = np.maximum.reduceat(np.where(from_end, point, -1), real.offsets[:-1])
    return real.only_points((first[trip] <= point) & (point <= last[trip]))


def _only_trips(real: Trajectories, mask: np.ndarray) -> Trajectories:
    return real.only_points(np.repeat(mask, real.lengths))


def protect(
    real: Trajectories,
    step: Protection,
    random: np.random.Generator,
    timezone: str = "UTC",
    polygons: Polygons | None = None,
) -> Trajectories:
    """None of `real` is empty. Dummies, which add to them, are made by `with_dummies`."""
    match step:
        case Protection("none"):
            return real
        case Protection("cells"):
            return coarser_places(real, zones_of(step, polygons))
        case Protection("times", hours=float(hours)):
            return coarser_times(real, hours, timezone)
        case Protection("noise", meters=float(meters)):
            return planar_laplace(real, meters, random)
        case Protection("rare_places", min_users=int(min_users)):
            return without_rare_places(real, zones_of(step, polygons), min_users)
        case Protection("ends"):
            return real.spread(2)
        case Protection("trim", meters=float(meters)):
            return trimmed(real, meters, random)
        case Protection("no_dates"):
            return without_dates(real, timezone)
        case Protection("cap", trips=int(trips)):
            return _only_trips(real, ragged.rank_within(real.user, random.random(len(real))) < trips)
        case Protection("min_people", k=int(k)):
            return _only_trips(real, people_sharing(real.signatures(), real.user) >= k)
    raise InputError(f"{step.mechanism!r} is not one of the steps that change or drop points.")
