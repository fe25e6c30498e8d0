"""The last step of a chain that ends in flows or visits."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from tulse_jax.core import sums
from tulse_jax.core.errors import TooLittleData
from tulse_jax.core.piles import Room
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.periods import Periods
from tulse_jax.privacy.protecting import mechanisms
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.records import Surroundings
from tulse_jax.privacy.tally import Counts, Shape, Tally
lazy from tulse_jax.privacy.protecting.private_counts import private  # Nothing else needs OpenDP.


def shape_of(chain: Chain, around: Surroundings) -> Shape:
    last = chain.steps[-1]
    periods = Periods(last.hours, "no_dates" not in chain.names, around.timezone)
    return Shape(str(last.mechanism), mechanisms.zones_of(last, around.polygons), periods)


def _tally(records: Trajectories, shape: Shape) -> Tally:
    """Of a piece's own people alone."""
    return Tally.of(dataclasses.replace(records, user=records.user - records.user.min()), shape)


def _shared(tallies: Iterable[Tally], min_people: int, average_below: int, room: Room) -> Iterator[np.ndarray]:
    """One frequent traveller shows in a small count, so those may give way to their mean, which keeps the total."""
    added = ((tally.keys, np.column_stack([tally.people, tally.totals])) for tally in tallies)
    shared = room.store()
    small_rows = 0
    small_total = 0
    for keys, values in sums.summed(added, room):
        is_shared = values[:, 0] >= min_people
        people, totals = values[is_shared].T
        is_small = people < average_below
        shared.append((keys[is_shared], totals, is_small))
        small_rows += is_small.sum()
        small_total += totals[is_small].sum()
    mean = round(small_total / max(small_rows, 1))
    return (np.column_stack([keys, np.where(is_small, mean, totals)]) for keys, totals, is_small in shared)


def counted_in_pieces(
    pieces: Iterable[Trajectories], chain: Chain, around: Surroundings, room: Room
) -> Iterator[Counts]:
    """In the order of their keys. Nobody may be in two pieces."""
    last = chain.steps[-1]
    shape = shape_of(chain, around)
    tallies = (_tally(records, shape) for records in pieces)
    published: Iterable[np.ndarray]
    if last.epsilon:
        _, keys, values = private(shape, tallies, last.epsilon, last.delta, room)
        published = [np.column_stack([keys, values.astype(np.int64)])]
    else:
        published = _shared(tallies, last.min_people or 0, last.average_below or 0, room)
    rows = None
    for rows in sums.in_order(published, room):
        yield Counts(shape, rows[:, :-1], rows[:, -1].astype(float))
    if rows is None:
        needed = " At epsilon=1 a zone needs some 40 people, and more at a lower one." if last.epsilon else ""
        raise TooLittleData(
            f"{last.mechanism} leaves no row to publish: too few people share one.{needed} Take larger zones, as "
            "with meters=10000, longer periods, or fewer --keep columns. A flow needs a trip of two points or more."
        )


def counted(records: Trajectories, chain: Chain, around: Surroundings) -> Counts:
    [counts] = counted_in_pieces([records], chain, around, Room())
    return counts
