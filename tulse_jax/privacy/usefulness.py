"""What a release is good for, measured as planners measure it, at the zones and periods that matter to its holder.

What is coarser than those is spread evenly over them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, stats

from tulse_jax.core import ragged
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.periods import Periods
from tulse_jax.privacy.results import Usefulness
from tulse_jax.privacy.tally import Counts, distinct, rows_among
from tulse_jax.privacy.zones import OUTSIDE, Zones

MAP_METERS = 250.0
SAMPLED_POINTS = 1_000_000
POINTS_PER_TRIP = 96
BUSIEST_ZONES = 20
LENGTH_EDGES_METERS = 250 * 2.0 ** np.arange(12)
MAPPED_FLOWS = 300
LEAST_MAPPED_TRIPS = 10


class Purpose(NamedTuple):
    zones: Zones
    periods: Periods


class Weights(NamedTuple):
    """Of rows that are some zones and then a time."""

    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def summed(cls, keys: np.ndarray, values: np.ndarray | None = None) -> Self:
        rows, row = distinct(keys)
        return cls(rows, np.bincount(row, values, len(rows)).astype(float))

    @classmethod
    def of_each(cls, keys: np.ndarray) -> Self:
        """For exact times, which hardly repeat."""
        return cls(keys, np.ones(len(keys)))

    def by(self, *columns: int) -> Self:
        return self.summed(self.keys[:, columns], self.values)

    def at(self, keys: np.ndarray) -> np.ndarray:
        return ragged.take_or(self.values, rows_among(self.keys, keys), missing=0)

    def spread(self, column: int, samples_of: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Each value of a column gives way to its [values, samples], which share its weight."""
        if not len(self.values):
            return self
        before, row = np.unique(self.keys[:, column], return_inverse=True)
        samples = samples_of(before)
        after, sample = np.unique(samples.ravel(), return_inverse=True)
        shares = np.full(samples.size, 1 / samples.shape[1])
        moves = sparse.csr_array((shares, (np.arange(samples.size) // samples.shape[1], sample)))[row].tocoo()
        keys = self.keys[moves.row]
        keys[:, column] = after[moves.col]
        return self.summed(keys, self.values[moves.row] * moves.data)

    def overlap(self, other: Self) -> float:
        """The sum over rows of the smaller of the two shares."""
        if not self.values.sum() or not other.values.sum():
            return 0.0
        shares = self.values / self.values.sum(), other.at(self.keys) / other.values.sum()
        return round(float(np.minimum(*shares).sum()), 9)


@dataclasses.dataclass(frozen=True)
class Movement:
    """What any release says, in its own zones."""

    zones: Zones
    periods: Periods | None
    """None for exact times."""
    flows: Weights
    visits: Weights

    @classmethod
    def of_records(cls, records: Trajectories, zones: Zones | None, periods: Periods | None, purpose: Purpose) -> Self:
        """Exact places go straight into the holder's zones."""
        zones = zones or purpose.zones
        some = dataclasses.replace(records.spread(POINTS_PER_TRIP), extras=None)
        zone = zones.of(some.degrees)
        moves = some.lengths > 1
        starts = some.offsets[:-1][moves]
        flows = np.column_stack([zone[starts], zone[some.offsets[1:][moves] - 1], some.time_us[starts]])
        visits = np.column_stack([zone, some.time_us])[ragged.changes(some.trajectory_index, zone)]
        inside = (each[(each[:, :-1] != OUTSIDE).all(1)] for each in (flows, visits))
        return cls(zones, periods, *(Weights.summed(each) if periods else Weights.of_each(each) for each in inside))

    @classmethod
    def of_counts(cls, counts: Counts) -> Self:
        shape = counts.shape
        rows = Weights.summed(counts.keys[:, : shape.zone_columns + 1], counts.values)
        if shape.kind == "visits":
            return cls(shape.zones, shape.periods, Weights(np.zeros((0, 3), int), np.zeros(0)), rows)
        arrives = rows.keys[:, 0] != rows.keys[:, 1]
        ends = np.concatenate([rows.keys[:, [0, 2]], rows.keys[arrives, 1:]])
        return cls(shape.zones, shape.periods, rows, Weights.summed(ends, np.append(rows.values, rows.values[arrives])))

    def busiest_flows(self) -> list[list[float]]:
        pairs = self.flows.by(0, 1)
        rows = np.argsort(-pairs.values, kind="stable")[:MAPPED_FLOWS]
        rows = rows[pairs.values[rows] >= LEAST_MAPPED_TRIPS]
        return np.column_stack([*map(self.zones.centers, pairs.keys[rows].T), pairs.values[rows]]).tolist()


class _Maps(NamedTuple):
    """In the holder's zones and periods."""

    flows: Weights
    places: Weights
    hours: Weights
    lengths: Weights


@dataclasses.dataclass(frozen=True)
class Planner:
    raw: Trajectories
    purpose: Purpose

    @functools.cached_property
    def _true(self) -> _Maps:
        return self._maps(Movement.of_records(self.raw, None, None, self.purpose))

    def _moments_us(self, periods: Periods, start_us: np.ndarray) -> np.ndarray:
        """[starts, moments]: each hour of each period."""
        if periods.hours is None:
            return np.arange(self.raw.time_us.min(), self.raw.time_us.max() + 1, clock.HOUR_US)[None]
        return start_us[:, None] + clock.HOUR_US * np.arange(max(1, round(periods.hours)))

    def _maps(self, movement: Movement) -> _Maps:
        zones, periods = self.purpose

        def own_zones(zone: np.ndarray) -> np.ndarray:
            samples: np.ndarray = movement.zones.samples(zone)
            return zones.of(samples.reshape(-1, 2)).reshape(samples.shape[:2])

        def in_time(weights: Weights, period_of: Callable[[np.ndarray], np.ndarray]) -> Weights:
            if (published := movement.periods) is None:
                keys = np.column_stack([weights.keys[:, :-1], period_of(weights.keys[:, -1])])
                return Weights.summed(keys, weights.values)

            def own_periods(start_us: np.ndarray) -> np.ndarray:
                moments_us = self._moments_us(published, start_us)
                own = period_of(moments_us.ravel()).reshape(moments_us.shape)
                return np.broadcast_to(own, (len(start_us), np.size(own, 1)))

            return weights.spread(-1, own_periods)

        flows = in_time(movement.flows, periods.of).spread(0, own_zones).spread(1, own_zones)
        pairs = flows.by(0, 1)
        meters = grid.distance_meters(*map(zones.centers, pairs.keys.T))
        visits = movement.visits
        times = visits.by(1) if movement.periods else Weights(visits.keys[:, 1:], visits.values)
        return _Maps(
            flows,
            places=in_time(visits, periods.of).spread(0, own_zones),
            hours=in_time(times, functools.partial(clock.hour_of_day, timezone=periods.timezone)),
            lengths=Weights.summed(np.searchsorted(LENGTH_EDGES_METERS, meters)[:, None], pairs.values),
        )

    def _busiest_order(self, places: Weights) -> float:
        """Kendall's tau over the busiest true zones, from zero."""
        true = self._true.places.by(0)
        busiest = np.argsort(-true.values)[:BUSIEST_ZONES]
        # Rounded, since the shares of one larger zone or period add up to ties.
        visits, published = (each.at(true.keys[busiest]).round(6) for each in (true, places.by(0)))
        if len(np.unique(visits)) < 2 or len(np.unique(published)) < 2:
            return float(len(busiest) == 1 and published.all())
        return max(0.0, round(float(stats.kendalltau(visits, published).statistic), 9))

    def usefulness(self, movement: Movement, trips_kept: float) -> Usefulness:
        """The score is how well it maps flows and places, times the mean of the rest."""
        true = self._true
        maps = self._maps(movement)
        flows, places, hours, lengths = (each.overlap(other) for each, other in zip(true, maps, strict=True))
        order = self._busiest_order(maps.places)
        has_flows = len(true.flows.values) > 0
        score = np.mean([places] + [flows] * has_flows) * np.mean([hours, order, trips_kept] + [lengths] * has_flows)
        return Usefulness(
            score=float(score),
            flows=flows if has_flows else None,
            places=places,
            hours=hours,
            lengths=lengths if has_flows else None,
            busiest_order=order,
            trips_kept=float(trips_kept),
        )


def visit_map_change(real: Trajectories, released: Trajectories) -> float:
    """The share of visits that would have to move to turn one map into the other (total variation)."""
    if not len(released.cell):
        return 1.0
    stride = ragged.stride_for(len(real.cell), SAMPLED_POINTS)
    maps = [grid.cell_index(each.latitude[::stride], each.longitude[::stride], MAP_METERS) for each in (real, released)]
    weights = np.repeat([1 / len(maps[0]), -1 / len(maps[1])], list(map(len, maps)))
    cell = np.unique(np.concatenate(maps), return_inverse=True)[1]
    return round(float(np.abs(np.bincount(cell, weights)).sum() / 2), 9)
