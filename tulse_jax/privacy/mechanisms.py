"""The protections. `launch.protect` writes what these return, and the audit attacks it."""

import dataclasses

import numpy as np

from tulse_jax.core.errors import InputError
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.settings import Protection

DECIMALS = 6


def _moved(real: Trajectories, latitude: np.ndarray, longitude: np.ndarray) -> Trajectories:
    return dataclasses.replace(real, latitude=latitude.round(DECIMALS), longitude=longitude.round(DECIMALS))


def coarser_cells(real: Trajectories, meters: float) -> Trajectories:
    return _moved(real, *grid.cell_center(grid.cell_index(real.latitude, real.longitude, meters), meters))


def coarser_times(real: Trajectories, hours: float, timezone: str = "UTC") -> Trajectories:
    step_us = round(hours * clock.HOUR_US)
    return dataclasses.replace(real, time_us=clock.rounded_down_us(real.time_us, step_us, timezone))


def planar_laplace(real: Trajectories, meters: float, random: np.random.Generator) -> Trajectories:
    """Geo-indistinguishability with epsilon = 2 / meters: a uniform direction, and a radius from Gamma(2)."""
    offset = random.gamma(2, meters / 2, len(real.cell)) * np.exp(2j * np.pi * random.random(len(real.cell)))
    return _moved(real, *grid.displaced(real.latitude, real.longitude, offset.real, offset.imag))


def at_common_places(real: Trajectories, meters: float, min_users: int) -> np.ndarray:
    """A mask of the points to publish. Each of their cells has `min_users` visitors among these points alone."""
    places, place = np.unique(grid.cell_index(real.latitude, real.longitude, meters), return_inverse=True)
    users = real.user_count
    visits, visit = np.unique(place * users + real.user_index, return_inverse=True)
    origins = real.offsets[:-1][real.lengths == 2]
    published = np.ones(len(place), bool)
    while True:
        is_made = np.bincount(visit[published], minlength=len(visits)) > 0
        visitors = np.bincount(visits[is_made] // users, minlength=len(places))
        is_rare = published & (visitors[place] < min_users)
        if not is_rare.any():
            return published
        published &= ~is_rare
        # A trip of two ends goes whole, which can leave its other end's cell with too few visitors.
        published[origins] = published[origins + 1] = published[origins] & published[origins + 1]


def without_rare_places(real: Trajectories, meters: float, min_users: int) -> Trajectories:
    """At the cells' centres, since a busy cell holds spots that only one person visits. A trajectory may be emptied."""
    return coarser_cells(real.only_points(at_common_places(real, meters, min_users)), meters)


def protect(
    real: Trajectories, protection: Protection, random: np.random.Generator, timezone: str = "UTC"
) -> Trajectories:
    """The same trajectories in the same order. Dummies, which add to them, are made by `with_dummies`."""
    match protection.mechanism:
        case "none":
            return real
        case "cells":
            return coarser_cells(real, protection.meters)
        case "times":
            return coarser_times(real, protection.hours, timezone)
        case "noise":
            return planar_laplace(real, protection.meters, random)
        case "rare_places":
            return without_rare_places(real, protection.meters, protection.min_users)
    raise InputError(f"{protection.mechanism!r} is not one of none, cells, times, noise and rare_places.")
