"""Protection by dummies: each real trajectory in a set with k others that share its timestamps."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Integer
from scipy import spatial

from tulse_jax.core import ragged
from tulse_jax.core.errors import TooLittleData
from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies import generators
from tulse_jax.privacy.settings import Protection
from tulse_jax.privacy.zones import DECIMALS

CANDIDATES_PER_DUMMY = 4
POINTS_AT_ONCE = 200_000
SIZE_CLASSES_PER_DOUBLING = 2
"""Tracks of like length are generated together, padded to the longest."""
APART_METERS = 50.0
"""A dummy that is never further than this from its real track hides nothing."""
PLACES_PER_MEMBER = 8

DummyScorer = Callable[[Trajectories], np.ndarray]
"""A detector's score of each trajectory, or NaN."""


def _decimals(real: Trajectories) -> np.ndarray:
    """How many each trajectory's coordinates have, up to DECIMALS."""
    degrees = real.degrees.round(DECIMALS)
    inexact = [(degrees.round(decimals) != degrees).any(1) for decimals in range(DECIMALS)]
    return np.sum([np.logical_or.reduceat(each, real.offsets[:-1]) for each in inexact], 0)


def _rounded(degrees: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    scale = 10.0 ** decimals[:, None]
    return np.rint(degrees * scale) / scale


def _dummies_of(real_rows: np.ndarray, k: int) -> np.ndarray:
    return (real_rows[:, None] * (k + 1) + np.arange(1, k + 1)).ravel()


def _generated(
    real: Trajectories, k: int, generator: str, crowd: generators.Crowd, random: np.random.Generator
) -> Trajectories:
    """Each trajectory, then k dummies with its timestamps and its number of decimals."""
    sets = real.take(np.repeat(np.arange(len(real)), k + 1))
    degrees = sets.degrees
    size_class = np.ceil(SIZE_CLASSES_PER_DOUBLING * np.log2(real.lengths))
    for members in (np.flatnonzero(size_class == each) for each in np.unique(size_class)):
        points = real.lengths[members].max()
        tracks_at_once = max(1, POINTS_AT_ONCE // (points * k))
        for rows in (members[piece] for piece in ragged.pieces(len(members), tracks_at_once)):
            lengths = real.lengths[rows]
            step_or_last = np.minimum(np.arange(points), lengths[:, None] - 1)
            padded = real.degrees_at(real.offsets[rows, None] + step_or_last)
            made = generators.generate(generators.named(generator), padded, real.user[rows], k, crowd, random, lengths)
            dummies = _dummies_of(rows, k)
            used = np.arange(points) < sets.lengths[dummies, None]
            degrees[ragged.ranges(sets.offsets[dummies], sets.lengths[dummies])] = made.reshape(-1, points, 2)[used]
    return sets.at(_rounded(degrees, np.repeat(_decimals(real), k + 1)[sets.trajectory_index]))


def _hides_nothing(sets: Trajectories, size: int) -> Bool[np.ndarray, "sets {size}"]:
    """The dummies that never leave their real track, or that repeat an earlier member of their set."""
    firsts = sets.offsets[:-1]
    real_point = ragged.ranges(np.repeat(firsts[::size], size), sets.lengths)
    gap_meters = grid.distance_meters(sets.degrees, sets.degrees_at(real_point))
    stays_close = np.maximum.reduceat(gap_meters, firsts) < APART_METERS

    point_hashes = ragged.mix(real_point, sets.latitude.view(np.int64), sets.longitude.view(np.int64))
    is_repeat = np.ones(len(sets), bool)
    is_repeat[np.unique(np.add.reduceat(point_hashes, firsts), return_index=True)[1]] = False
    return (stays_close | is_repeat).reshape(-1, size) & (np.arange(size) > 0)


def _neighbourhoods(visits: np.ndarray, size: int) -> np.ndarray:
    """Where each starts among some cells in a row. None has a cell with over 1 / size of its visits."""
    firsts = [0]
    total = most = 0
    for cell, count in enumerate(visits.tolist()):
        if total >= size * most and cell - firsts[-1] >= PLACES_PER_MEMBER * size:
            firsts.append(cell)
            total = most = 0
        total += count
        most = max(most, count)
    while len(firsts) > 1 and visits[firsts[-1] :].sum() < size * visits[firsts[-1] :].max():
        firsts.pop()
    return np.array(firsts)


def _with_enough_places(
    still: Trajectories, everybody: Trajectories, size: int, random: np.random.Generator
) -> Trajectories:
    """Where one place has too many of the tracks for them to swap, other tracks fill up the busiest few places."""
    own_cells = generators.cells_of(still.start_degrees)
    most = np.unique(own_cells, return_counts=True)[1].max()
    if len(still) >= size * most:
        return still
    cells = generators.cells_of(everybody.start_degrees)
    distinct, visits = np.unique(cells, return_counts=True)
    if len(distinct) < size:
        raise TooLittleData(
            f"Dummies of a track that stands still need {size} places, and the data has {len(distinct)}."
        )
    busiest = distinct[np.argsort(-visits)[:size]]
    rows = [random.choice(np.flatnonzero(cells == cell), most - (own_cells == cell).sum()) for cell in busiest]
    return Trajectories.join([still, everybody.take(np.concatenate(rows))])


def _swap_partners(pool: Trajectories, k: int, random: np.random.Generator) -> Integer[np.ndarray, "tracks {k}"]:
    """Tracks that start in other cells nearby. Each is a partner exactly k times.

    So a place is as often a dummy's as any other, and neither its rarity nor its digits tell that it is the real one.
    """
    starts = pool.start_degrees
    _, first, cell = np.unique(generators.cells_of(starts), return_index=True, return_inverse=True)
    nearby_order = spatial.KDTree(grid.earth_centered_meters(*starts[first].T).T, leafsize=1).indices
    cell = np.argsort(nearby_order)[cell]
    visits = np.bincount(cell)
    sizes = np.add.reduceat(visits, _neighbourhoods(visits, k + 1))
    order = np.lexsort((random.random(len(cell)), cell))
    # Round each neighbourhood, in steps that are longer than any of its cells.
    size = np.repeat(sizes, sizes)[:, None]
    position = ragged.positions(sizes)[:, None]
    shifted = (position + np.arange(1, k + 1) * size // (k + 1)) % size
    partners = np.empty((len(pool), k), np.int64)
    neighbourhood_start = np.arange(len(pool))[:, None] - position
    partners[order] = order[neighbourhood_start + shifted]
    return partners


def _in_sets(
    real: Trajectories, k: int, generator: str, everybody: Trajectories, random: np.random.Generator
) -> Trajectories:
    """Generators scale by a track's own steps, so tracks that hardly move lend each other their places."""
    sets = _generated(
        real, k, generator, generators.Crowd(everybody.degrees, everybody.lengths, everybody.user), random
    )
    still = np.flatnonzero(_hides_nothing(sets, k + 1).any(1))
    if not len(still):
        return sets
    pool = _with_enough_places(real.take(still), everybody, k + 1, random)
    partner = _swap_partners(pool, k, random)[: len(still)].ravel()
    moved = _dummies_of(still, k)
    lengths = sets.lengths[moved]
    points = ragged.ranges(sets.offsets[moved], lengths)
    shifted = sets.degrees_at(points) + np.repeat(
        pool.start_degrees[partner] - sets.start_degrees[moved], lengths, axis=0
    )
    on_earth = np.stack([np.clip(shifted[:, 0], -90, 90), grid.wrap_degrees(shifted[:, 1])], -1)
    degrees = sets.degrees
    degrees[points] = _rounded(on_earth, np.repeat(_decimals(pool)[partner], lengths))
    return sets.at(degrees)


def candidates(protection: Protection, filter_detector: DummyScorer | None) -> int:
    """How many dummies are made of each trajectory."""
    return int(protection.k or 0) * (CANDIDATES_PER_DUMMY if filter_detector else 1)


def with_dummies(
    real: Trajectories,
    protection: Protection,
    everybody: Trajectories,
    random: np.random.Generator,
    filter_detector: DummyScorer | None = None,
) -> Trajectories:
    """Sets of k + 1 with the real one first. With a detector, more are made and the least suspicious stay."""
    k = int(protection.k or 0)
    generator = str(protection.generator)
    made = candidates(protection, filter_detector)
    sets = _in_sets(real, made, generator, everybody, random)
    if filter_detector is None:
        return sets
    scores = filter_detector(sets).reshape(len(real), made + 1)
    if np.isnan(scores).all():
        raise TooLittleData("--detector can score none of these trajectories: it needs GPS tracks. Leave it out.")
    scores[:, 0] = -np.inf
    chosen = np.argsort(scores, axis=1, kind="stable")[:, : k + 1]  # NaN comes last.
    return sets.take((chosen + np.arange(len(real))[:, None] * (made + 1)).ravel())
