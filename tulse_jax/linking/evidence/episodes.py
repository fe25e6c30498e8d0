"""Rehearsals of the attack inside the training set.

An episode hides some trajectories and builds a gallery from the rest, so that a trajectory does not meet its own
points, and training runs the very code that testing does.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.packs import PACK_POINTS
from tulse_jax.linking.evidence.statistics import View

WITHHELD_SHARE = 0.08
HIDDEN_PER_USER = 10
OVERHEARD_SHARE = 0.7
HORIZON_PER_USER = 12
MOST_REPEATS = 4
"""Asked about more often, the trajectories of a small data set are learned by heart."""
INDEXED_POINTS = 8_000_000
"""The galleries of all episodes should hold about this many together."""

Masks = tuple[np.ndarray, np.ndarray]
"""The trajectories that stay in the gallery, and those that are asked about."""


@dataclasses.dataclass(frozen=True)
class Episode:
    known: np.ndarray
    """A mask over the points: those in the gallery."""
    withheld: np.ndarray
    """Another: those that a query leaves out, because the gallery has them."""
    queries: np.ndarray
    view: View


def _interleaved(known: Trajectories, reach: float, random: np.random.Generator) -> Masks:
    """A few trajectories of each user, so that users weigh about the same."""
    quota = np.minimum(HIDDEN_PER_USER * reach, np.bincount(known.user) / 6)[known.user]
    hidden = ragged.rank_within(known.user, random.random(len(known))) + random.random(len(known)) < quota
    return ~hidden, hidden


def _at_random(known: Trajectories, reach: float, random: np.random.Generator) -> Masks:
    hidden = random.random(len(known)) < 1 / 7
    return ~hidden, hidden


def _each_users_future(known: Trajectories, reach: float, random: np.random.Generator) -> Masks:
    counts = np.bincount(known.user)
    cut = np.minimum(np.ceil(counts * random.uniform(0.4, 0.95, len(counts))), np.maximum(counts - 1, 1))[known.user]
    number = ragged.rank_within(known.user, known.start_us)
    return number < cut, (number >= cut) & (number < cut + HORIZON_PER_USER * reach)


def _everyones_future(known: Trajectories, reach: float, random: np.random.Generator) -> Masks:
    share = random.uniform(0.4, 0.95)
    now, horizon = np.quantile(known.start_us, [share, min(1, 1.3 * share)])
    later = (known.start_us > now) & (known.start_us <= horizon)
    quota = HIDDEN_PER_USER * reach * (known.user.max() + 1)
    return known.start_us <= now, later & (random.random(len(known)) * later.sum() < quota)


def _overheard(known: Trajectories, reach: float, random: np.random.Generator) -> Masks:
    """Some queries stay in the gallery. Otherwise the network learns that whoever is known to be there just
    then cannot be the owner, which is true of a split, and false of an attacker with a second source."""
    stays, hidden = _interleaved(known, reach, random)
    return stays | (random.random(len(known)) < OVERHEARD_SHARE), hidden


def _kinds(split: str, dates: bool) -> list[tuple]:
    """Mostly the split's own situation, and some of each that the model may be pointed at later."""
    if split == "chronological":
        return [(_each_users_future, View.RECENT if dates else View.BLIND)]
    among = _interleaved if split in ("balanced", "none") else _at_random
    same_period, next_year, undated = ((among, View.DATED), (_everyones_future, View.LATER), (among, View.BLIND))
    # The gallery covers the date but has lost sight of the owner: without this, silence would rule them out.
    lost_sight = (_each_users_future, View.DATED)
    overheard = (_overheard, View.DATED)
    if not dates:
        return [(_everyones_future, View.BLIND), undated] if split == "temporal" else [undated]
    if split == "temporal":
        return [
            next_year,
            same_period,
            next_year,
            undated,
            next_year,
            overheard,
            *[next_year] * 2,
            lost_sight,
            next_year,
        ]
    return [
        same_period,
        next_year,
        same_period,
        undated,
        same_period,
        overheard,
        *[same_period] * 2,
        lost_sight,
        *[same_period] * 4,
    ]


def episodes(
    known: Trajectories, split: str, dates: bool, points: int, random: np.random.Generator
) -> Iterator[Episode]:
    """As many as it takes to ask about so many points, and 100 at most."""
    kinds, asked = _kinds(split, dates), 0
    sizes, users = np.minimum(known.lengths, PACK_POINTS), known.user.max() + 1
    points = min(points, MOST_REPEATS * sizes.sum())
    # Each episode builds a gallery, so where a few users have very many trajectories, each one hides more of them.
    reach = max(1, points / (HIDDEN_PER_USER * users * sizes.mean()) * len(known.cell) / INDEXED_POINTS)
    # A large gallery is slow to build and has queries to spare, so one of each kind then does for all.
    if large := len(known.cell) > 20 * points:
        shares = {kind: kinds.count(kind) / len(kinds) for kind in kinds}
        kinds = list(shares)
    for number in range(len(kinds) if large else 100):
        kind = hide, view = kinds[number % len(kinds)]
        stays, hidden = hide(known, reach, random)
        stays &= (random.random(users) > WITHHELD_SHARE)[known.user]
        queries = random.permutation(np.flatnonzero(hidden))
        queries = queries[np.cumsum(sizes[queries]) <= points * (shares[kind] if large else 1 / max(len(kinds), 4))]
        if len(queries) and stays.any():
            # Of a query that stays, the gallery has mostly some of the points, and the query has the others.
            parted = (stays & hidden & (known.lengths > 1) & (random.random(len(known)) < 0.8))[known.trajectory_index]
            withheld = parted & ((ragged.positions(known.lengths) + known.trajectory_index) % 2 == 0)
            yield Episode(stays[known.trajectory_index] & (withheld | ~parted), withheld, queries, view)
            asked += sizes[queries].sum()
        if asked >= points:
            return
