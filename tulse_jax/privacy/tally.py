"""Who adds how much to each row of a table of flows or visits."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc
from jaxtyping import Float, Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.periods import Periods
from tulse_jax.privacy.zones import OUTSIDE, Zones

Keys = Integer[np.ndarray, "rows columns"]
"""For each row: its zone or its two zones, the start of its period, and its extra values."""


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows, in the order of their hashes, and which of them each one is."""
    hashed = pc.dictionary_encode(ragged.mix(*keys.T))  # Most rows repeat, so this is quicker than sorting them all.
    row = np.argsort(np.argsort(hashed.dictionary.to_numpy()))[hashed.indices.to_numpy()]
    example = np.empty(len(hashed.dictionary), int)
    example[row] = np.arange(len(row))
    return keys[example], row


def rows_among(among: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`among` comes from `distinct`. One that is not there gets its length."""
    return ragged.find(ragged.mix(*among.T), ragged.mix(*wanted.T))


@dataclasses.dataclass(frozen=True)
class Shape:
    """What a table counts."""

    kind: str
    """A flow runs from a trip's first point to its last. A visit is each entry into a zone, or stay into a period."""
    zones: Zones
    periods: Periods

    @property
    def zone_columns(self) -> int:
        return 2 if self.kind == "flows" else 1

    def events(self, trips: Trajectories) -> tuple[np.ndarray, np.ndarray]:
        """The keys of all that is to be counted, outside the zones too, and the trip of each."""
        if self.kind == "flows":
            trip = np.flatnonzero(trips.lengths > 1)
            points = trips.offsets[trip]
            ends = [self.zones.of(trips.degrees_at(each)) for each in (points, trips.offsets[trip + 1] - 1)]
            return np.column_stack([*ends, self.periods.of(trips.time_us[points]), trips.extras_at(points)]), trip
        extras = trips.extras_at(np.arange(len(trips.cell)))
        keys = np.column_stack([self.zones.of(trips.degrees), self.periods.of(trips.time_us), extras])
        is_new = ragged.changes(trips.trajectory_index, *keys.T)
        return keys[is_new], trips.trajectory_index[is_new]


class Counts(NamedTuple):
    """A table as it is published."""

    shape: Shape
    keys: Keys
    values: Float[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Tally:
    shape: Shape
    keys: Keys
    by_person: sparse.csr_array
    """[people, rows]"""
    events: int
    """Those outside the zones too."""

    @classmethod
    def of(cls, trips: Trajectories, shape: Shape) -> Self:
        keys, trip = shape.events(trips)
        is_inside = (keys[:, : shape.zone_columns] != OUTSIDE).all(1)
        rows, row = distinct(keys[is_inside])
        by_person = sparse.csr_array(
            (np.ones(len(row)), (trips.user[trip[is_inside]], row)), (trips.user_count, len(rows))
        )
        return cls(shape, rows, by_person, len(keys))

    @property
    def people(self) -> Integer[np.ndarray, " rows"]:
        return np.bincount(self.by_person.indices, minlength=len(self.keys))

    @property
    def totals(self) -> Float[np.ndarray, " rows"]:
        return self.by_person.sum(0)
