"""The steps that keep only what enough people share. They count over all pieces, and nobody may be in two."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.core.piles import Piles, Room
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.protecting import mechanisms
from tulse_jax.privacy.settings import Protection
from tulse_jax.privacy.tally import distinct
from tulse_jax.privacy.zones import OUTSIDE, Polygons, Zones


def _shared_keys(pieces: Iterable[tuple[np.ndarray, np.ndarray]], least: int, room: Room) -> Iterator[np.ndarray]:
    """From each piece's keys and whose they are: those of its keys that at least so many people have."""
    by_key = Piles(room)
    count = 0
    for key, user in pieces:
        keys, people = np.unique(distinct(np.column_stack([key, user]))[0][:, 0], return_counts=True)
        counted = pa.table({"key": keys, "people": people, "piece": np.full(len(keys), count)})
        by_key.deal_by_hash(counted, ragged.mix(keys))
        count += 1
    by_piece = Piles(room, count)
    for pile in by_key.drained():
        group = np.unique(pile["key"], return_inverse=True)[1]
        shared = pile.filter(np.bincount(group, pile["people"])[group] >= least)
        by_piece.deal(shared.select(["key"]), shared["piece"].to_numpy())
    return (pile["key"].to_numpy() for pile in by_piece.drained())


def _visits(real: Trajectories, zones: Zones) -> np.ndarray:
    """Distinct rows of a zone, a visitor, and the zone that must be published for that visit to be."""
    zone = zones.of(real.degrees)
    other_zone = zone[mechanisms.other_end(real)]
    is_inside = (zone != OUTSIDE) & (other_zone != OUTSIDE)
    return distinct(np.column_stack([zone, real.user_index, other_zone])[is_inside])[0]


def _busy_zones(pieces: Iterable[Trajectories], zones: Zones, min_users: int, room: Room) -> Iterator[np.ndarray]:
    visits = room.kept(_visits(real, zones) for real in pieces)
    while True:  # A trip that goes whole can leave the zone of its other end with too few visitors.
        before = sum(map(len, visits))
        busy = _shared_keys(((rows[:, 0], rows[:, 1]) for rows in visits), min_users, room)
        visits = room.kept(rows[np.isin(rows[:, ::2], some).all(1)] for rows, some in zip(visits, busy, strict=True))
        if sum(map(len, visits)) == before:
            return (rows[:, 0] for rows in visits)


def shared_by_enough(
    pieces: Iterable[Trajectories], step: Protection, polygons: Polygons | None, room: Room
) -> Iterator[np.ndarray]:
    """For each piece, the zones or the signatures that it may publish."""
    if step.mechanism == "rare_places":
        return _busy_zones(pieces, mechanisms.zones_of(step, polygons), step.min_users or 0, room)
    return _shared_keys(((real.signatures(), real.user) for real in pieces), step.k or 0, room)


def only_shared(real: Trajectories, shared: np.ndarray, step: Protection, polygons: Polygons | None) -> Trajectories:
    """Points go to their zones' centres, since a busy zone holds spots that only one person visits."""
    if step.mechanism == "rare_places":
        return mechanisms.coarser_places(real, mechanisms.zones_of(step, polygons), shared)
    return mechanisms.only_trips(real, np.isin(real.signatures(), shared))
