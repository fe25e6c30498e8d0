"""The protections. `launch.protect` writes what these return, and the audit attacks it."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tulse_jax.data import grid, ragged
from tulse_jax.data.clock import HOUR_US
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies import generators
from tulse_jax.privacy.settings import Protection

DECIMALS = 6
CANDIDATES_PER_DUMMY = 4
POINTS_AT_ONCE = 200_000

Suspicion = Callable[[Trajectories], np.ndarray]
"""A detector's score of each trajectory, or NaN."""


def _moved(real: Trajectories, latitude: np.ndarray, longitude: np.ndarray) -> Trajectories:
    return dataclasses.replace(real, latitude=latitude.round(DECIMALS), longitude=longitude.round(DECIMALS))


def coarser_cells(real: Trajectories, meters: float) -> Trajectories:
    return _moved(real, *grid.cell_center(grid.cell_index(real.latitude, real.longitude, meters), meters))


def coarser_times(real: Trajectories, hours: float) -> Trajectories:
    step_us = round(hours * HOUR_US)
    return dataclasses.replace(real, time_us=real.time_us // step_us * step_us)


def planar_laplace(real: Trajectories, meters: float, random: np.random.Generator) -> Trajectories:
    """Geo-indistinguishability with epsilon = 2 / meters: a uniform direction, and a radius from Gamma(2)."""
    offset = random.gamma(2, meters / 2, len(real.cell)) * np.exp(2j * np.pi * random.random(len(real.cell)))
    return _moved(real, *grid.displaced(real.latitude, real.longitude, offset.real, offset.imag))


def without_rare_places(real: Trajectories, meters: float, min_users: int) -> Trajectories:
    """A trajectory may be left with no points."""
    _, place = np.unique(grid.cell_index(real.latitude, real.longitude, meters), return_inverse=True)
    users = real.user.max() + 1
    visitors = np.bincount(np.unique(place * users + real.user[real.owner]) // users)
    return real.only_points(visitors[place] >= min_users)


def protect(real: Trajectories, protection: Protection, random: np.random.Generator) -> Trajectories:
    """The same trajectories in the same order. Dummies, which add to them, are made by `with_dummies`."""
    match protection.mechanism:
        case "cells":
            return coarser_cells(real, protection.meters)
        case "times":
            return coarser_times(real, protection.hours)
        case "noise":
            return planar_laplace(real, protection.meters, random)
        case "rare_places":
            return without_rare_places(real, protection.meters, protection.min_users)
    return real


def _decimals(real: Trajectories) -> np.ndarray:
    """How many each trajectory's coordinates have, up to DECIMALS."""
    degrees = real.degrees.round(DECIMALS)
    inexact = [(degrees.round(decimals) != degrees).any(1) for decimals in range(DECIMALS)]
    return np.sum([np.logical_or.reduceat(each, real.offsets[:-1]) for each in inexact], 0)


def _in_sets(
    real: Trajectories, k: int, generator: str, crowd: generators.Crowd, random: np.random.Generator
) -> Trajectories:
    """Each trajectory, then k dummies with its timestamps and its number of decimals."""
    sets = real.take(np.repeat(np.arange(len(real)), k + 1))
    degrees, own = sets.degrees.copy(), real.degrees
    size_class = np.ceil(2 * np.log2(real.lengths))
    for members in (np.flatnonzero(size_class == each) for each in np.unique(size_class)):
        points = real.lengths[members].max()
        for rows in np.array_split(members, min(len(members), -(-len(members) * points * k // POINTS_AT_ONCE))):
            lengths = real.lengths[rows]
            padded = own[real.offsets[rows, None] + np.minimum(np.arange(points), lengths[:, None] - 1)]
            made = generators.generate(
                generators.BY_NAME[generator], padded, real.user[rows], k, crowd, random, lengths
            )
            dummies = (rows[:, None] * (k + 1) + np.arange(1, k + 1)).ravel()
            used = np.arange(points) < sets.lengths[dummies, None]
            degrees[ragged.ranges(sets.offsets[dummies], sets.lengths[dummies])] = made.reshape(-1, points, 2)[used]
    scale = 10.0 ** np.repeat(_decimals(real), k + 1)[sets.owner, None]
    latitude, longitude = (np.rint(degrees * scale) / scale).T
    return dataclasses.replace(sets, latitude=latitude, longitude=longitude)


def with_dummies(
    real: Trajectories,
    protection: Protection,
    everybody: Trajectories,
    random: np.random.Generator,
    suspicion: Suspicion | None = None,
) -> Trajectories:
    """Sets of k + 1 with the real one first. With a detector, more are made and the least suspicious stay."""
    k, crowd = protection.k, generators.Crowd(everybody.degrees, everybody.lengths, everybody.user)
    if suspicion is None:
        return _in_sets(real, k, protection.generator, crowd, random)
    made = k * CANDIDATES_PER_DUMMY
    sets = _in_sets(real, made, protection.generator, crowd, random)
    scores = suspicion(sets).reshape(len(real), made + 1)
    scores[:, 0] = -np.inf
    chosen = np.argsort(scores, axis=1, kind="stable")[:, : k + 1]  # NaN comes last.
    return sets.take((chosen + np.arange(len(real))[:, None] * (made + 1)).ravel())
