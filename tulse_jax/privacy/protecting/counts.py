"""The last step of a chain that ends in flows or visits."""

import numpy as np

from tulse_jax.core.errors import TooLittleData
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.periods import Periods
from tulse_jax.privacy.protecting import mechanisms
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.records import Surroundings
from tulse_jax.privacy.tally import Counts, Shape, Tally


def shape_of(chain: Chain, around: Surroundings) -> Shape:
    last = chain.steps[-1]
    periods = Periods(last.hours, "no_dates" not in chain.names, around.timezone)
    return Shape(str(last.mechanism), mechanisms.zones_of(last, around.polygons), periods)


def _shared(tally: Tally, min_people: int, average_below: int) -> Counts:
    """One frequent traveller shows in a small count, so those may give way to their mean, which keeps the total."""
    is_shared = tally.people >= min_people
    values = tally.totals[is_shared]
    is_small = tally.people[is_shared] < average_below
    if is_small.any():
        values[is_small] = np.rint(values[is_small].mean())
    return Counts(tally.shape, tally.keys[is_shared], values)


def counted(records: Trajectories, chain: Chain, around: Surroundings) -> Counts:
    """In the order of their keys."""
    last = chain.steps[-1]
    tally = Tally.of(records, shape_of(chain, around))
    if last.epsilon:
        from tulse_jax.privacy.protecting.private_counts import private  # Nothing else needs OpenDP.

        counts = private(tally, last.epsilon, last.delta)
    else:
        counts = _shared(tally, last.min_people or 0, last.average_below or 0)
    if not len(counts.values):
        raise TooLittleData(
            f"{last.mechanism} leaves no row to publish: too few people share one. Take larger zones, as with "
            "meters=10000, longer periods, or fewer --keep columns. A flow needs a trip of two points or more."
        )
    order = np.lexsort(counts.keys.T[::-1])
    return Counts(counts.shape, counts.keys[order], counts.values[order])
