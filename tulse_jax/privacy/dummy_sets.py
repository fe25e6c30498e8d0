"""Protection by dummies: each real trajectory in a set with k others that share its timestamps."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from scipy import spatial

from tulse_jax.core import ragged
from tulse_jax.core.errors import TooLittleData
from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies import generators
from tulse_jax.privacy.mechanisms import DECIMALS
from tulse_jax.privacy.settings import Protection

CANDIDATES_PER_DUMMY = 4
POINTS_AT_ONCE = 200_000
APART_METERS = 50.0
"""A dummy that is never further than this from its real track hides nothing."""
PLACES_PER_MEMBER = 8

Suspicion = Callable[[Trajectories], np.ndarray]
"""A detector's score of each trajectory, or NaN."""


def _decimals(real: Trajectories) -> np.ndarray:
    """How many each trajectory's coordinates have, up to DECIMALS."""
    degrees = real.degrees.round(DECIMALS)
    inexact = [(degrees.round(decimals) != degrees).any(1) for decimals in range(DECIMALS)]
    return np.sum([np.logical_or.reduceat(each, real.offsets[:-1]) for each in inexact], 0)


def _with_degrees(trajectories: Trajectories, degrees: np.ndarray) -> Trajectories:
    return dataclasses.replace(trajectories, latitude=degrees[:, 0], longitude=degrees[:, 1])


def _dummies_of(real_rows: np.ndarray, k: int) -> np.ndarray:
    return (real_rows[:, None] * (k + 1) + np.arange(1, k + 1)).ravel()


def _generated(
    real: Trajectories, k: int, generator: str, crowd: generators.Crowd, random: np.random.Generator
) -> Trajectories:
    """Each trajectory, then k dummies with its timestamps and its number of decimals."""
    sets = real.take(np.repeat(np.arange(len(real)), k + 1))
    degrees = sets.degrees.copy()
    size_class = np.ceil(2 * np.log2(real.lengths))
    for members in (np.flatnonzero(size_class == each) for each in np.unique(size_class)):
        points = real.lengths[members].max()
        pieces = min(len(members), math.ceil(len(members) * points * k / POINTS_AT_ONCE))
        for rows in np.array_split(members, pieces):
            lengths = real.lengths[rows]
            padded = real.degrees[real.offsets[rows, None] + np.minimum(np.arange(points), lengths[:, None] - 1)]
            made = generators.generate(
                generators.BY_NAME[generator], padded, real.user[rows], k, crowd, random, lengths
            )
            dummies = _dummies_of(rows, k)
            used = np.arange(points) < sets.lengths[dummies, None]
            degrees[ragged.ranges(sets.offsets[dummies], sets.lengths[dummies])] = made.reshape(-1, points, 2)[used]
    scale = 10.0 ** np.repeat(_decimals(real), k + 1)[sets.trajectory_index, None]
    return _with_degrees(sets, np.rint(degrees * scale) / scale)


def _hides_nothing(sets: Trajectories, size: int) -> np.ndarray:
    """[sets, size]: the dummies that never leave their real track, or that repeat an earlier member of their set."""
    firsts = sets.offsets[:-1]
    real_point = ragged.ranges(np.repeat(firsts[::size], size), sets.lengths)
    gap_meters = np.linalg.norm(grid.local_meters(sets.degrees, sets.degrees[real_point]), axis=-1)
    stays_close = np.maximum.reduceat(gap_meters, firsts) < APART_METERS

    point_hashes = ragged.mix(real_point, sets.latitude.view(np.int64), sets.longitude.view(np.int64))
    is_repeat = np.ones(len(sets), bool)
    is_repeat[np.unique(np.add.reduceat(point_hashes, firsts), return_index=True)[1]] = False
    return (stays_close | is_repeat).reshape(-1, size) & (np.arange(size) > 0)


def _other_places(start: np.ndarray, k: int, crowd: generators.Crowd, random: np.random.Generator) -> np.ndarray:
    """[tracks, k, 2]: distinct places where other tracks start, in the same neighbourhood and as often as those do.

    Neighbourhoods are fixed beforehand. Drawn around each real place, they would have it in their middle.
    """
    starts = crowd.degrees[ragged.offsets_of(crowd.lengths)[:-1]]
    starts = starts[random.permutation(len(starts))]
    cells, first, visits = np.unique(generators.cells_of(starts), return_index=True, return_counts=True)
    if len(cells) <= k:
        raise TooLittleData(f"Dummies of a track that stands still need {k + 1} places, and the data has {len(cells)}.")
    places = starts[first].round(DECIMALS)
    nearby_order = spatial.KDTree(grid.earth_centered_meters(*places.T).T, leafsize=1).indices
    own = np.searchsorted(cells, generators.cells_of(start))
    width = min(len(cells), PLACES_PER_MEMBER * (k + 1))
    neighbourhood = np.minimum(np.argsort(nearby_order)[own] // width * width, len(cells) - width)
    chosen = []
    for rows in np.array_split(np.arange(len(own)), math.ceil(len(own) * width / POINTS_AT_ONCE)):
        candidates = nearby_order[neighbourhood[rows, None] + np.arange(width)]
        # Gumbel's trick draws without replacement.
        merit = np.log(visits[candidates]) + random.gumbel(size=candidates.shape)
        merit[candidates == own[rows, None]] = -np.inf
        chosen.append(np.take_along_axis(candidates, np.argsort(-merit)[:, :k], 1))
    return places[np.concatenate(chosen)]


def _in_sets(
    real: Trajectories, k: int, generator: str, crowd: generators.Crowd, random: np.random.Generator
) -> Trajectories:
    """Generators scale by a track's own steps, so the dummies of one that hardly moves are carried elsewhere."""
    sets = _generated(real, k, generator, crowd, random)
    needy = np.flatnonzero(_hides_nothing(sets, k + 1).any(1))
    if not len(needy):
        return sets
    places = _other_places(real.degrees[real.offsets[needy]], k, crowd, random).reshape(-1, 2)
    moved = _dummies_of(needy, k)
    points = ragged.ranges(sets.offsets[moved], sets.lengths[moved])
    degrees = sets.degrees.copy()
    degrees[points] += np.repeat(places - degrees[sets.offsets[moved]], sets.lengths[moved], axis=0)
    degrees[points, 1] = grid.wrap_degrees(degrees[points, 1])
    degrees[points] = np.clip(degrees[points], [-90, -180], [90, 180]).round(DECIMALS)
    return _with_degrees(sets, degrees)


def with_dummies(
    real: Trajectories,
    protection: Protection,
    everybody: Trajectories,
    random: np.random.Generator,
    suspicion: Suspicion | None = None,
) -> Trajectories:
    """Sets of k + 1 with the real one first. With a detector, more are made and the least suspicious stay."""
    k = protection.k
    crowd = generators.Crowd(everybody.degrees, everybody.lengths, everybody.user)
    if suspicion is None:
        return _in_sets(real, k, protection.generator, crowd, random)
    made = k * CANDIDATES_PER_DUMMY
    sets = _in_sets(real, made, protection.generator, crowd, random)
    scores = suspicion(sets).reshape(len(real), made + 1)
    if np.isnan(scores).all():
        raise TooLittleData("--detector can score none of these trajectories: it needs GPS tracks. Leave it out.")
    scores[:, 0] = -np.inf
    chosen = np.argsort(scores, axis=1, kind="stable")[:, : k + 1]  # NaN comes last.
    return sets.take((chosen + np.arange(len(real))[:, None] * (made + 1)).ravel())
