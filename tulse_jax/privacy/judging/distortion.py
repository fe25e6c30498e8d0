"""What a protection does to places and times, as learned from trips in both forms.

It has a handful of parameters and remembers no trip, so learning it is the same as being told the protection.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from tulse_jax.core import ragged
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.gallery import stamp
from tulse_jax.privacy.periods import Periods, undated_us
from tulse_jax.privacy.usefulness import Purpose
from tulse_jax.privacy.zones import OUTSIDE, Nearest, Zones, cells_centred_at, graticules_through, rounded_as

SAMPLED_POINTS = 20_000
SAME_METERS = 1.0
MEAN_OVER_MEDIAN = 1.19
"""Of the distance that planar Laplace noise moves a point."""
MOST_ZONES = 200_000
POINTS_PER_ZONE = 1.2
"""With fewer on average, the published positions are no zones."""
CLEAR_GAIN = 0.5
"""A rule of rounding must leave at most this share of the error that a plain shift leaves."""
LEAST_PERIOD_SECONDS = 5

Rule = Callable[[np.ndarray], np.ndarray]
TimeRule = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From each point's time, and that of its trip's start."""


class Pairs(NamedTuple):
    """The same points before and after."""

    raw: Integer[np.ndarray, " pairs"]
    published: Integer[np.ndarray, " pairs"]


def _by_order(raw: Trajectories, trip: np.ndarray, progress: np.ndarray) -> np.ndarray:
    return raw.offsets[trip] + np.rint(progress * (raw.lengths[trip] - 1)).astype(np.int64)


def _by_time(raw: Trajectories, trip: np.ndarray, time_us: np.ndarray) -> np.ndarray:
    stamps = stamp(raw.trajectory_index, raw.time_us // clock.SECOND_US)
    after = np.searchsorted(stamps, stamp(trip, time_us // clock.SECOND_US))
    return np.clip(after, raw.offsets[trip], raw.offsets[trip + 1] - 1)


def paired_points(raw: Trajectories, records: Trajectories, source: Integer[np.ndarray, " records"]) -> Pairs:
    """A sample. Where a record has lost points, they are paired by order or by time, whichever fits better."""
    real = np.flatnonzero(source >= 0)
    sample = ragged.evenly(records.lengths[real].sum(), SAMPLED_POINTS)
    row, points = ragged.ranges_at(records.offsets[real], records.lengths[real], sample)
    record = real[row]
    trip = source[record]
    lengths = records.lengths[record]
    by_order = _by_order(raw, trip, (points - records.offsets[record]) / np.maximum(lengths - 1, 1))
    is_whole = lengths == raw.lengths[trip]
    if is_whole.all():
        return Pairs(by_order, points)
    by_time = np.where(is_whole, by_order, _by_time(raw, trip, records.time_us[points]))
    after = records.degrees_at(points)
    best = min(by_time, by_order, key=lambda each: np.log1p(grid.distance_meters(raw.degrees_at(each), after)).sum())
    return Pairs(best, points)


def _unchanged(values: np.ndarray) -> np.ndarray:
    return values


def _moved_by(offset_meters: np.ndarray) -> Rule:
    if np.linalg.norm(offset_meters) < SAME_METERS:
        return _unchanged
    return lambda degrees: grid.at_meters(offset_meters, degrees)


def _linear_map(before: np.ndarray, after: np.ndarray) -> Rule:
    """The whole map turned, mirrored or stretched."""
    center = before.mean(0)
    matrix = np.linalg.lstsq(before - center, after - after.mean(0))[0]
    return lambda degrees: np.clip((degrees - center) @ matrix + after.mean(0), [-90, -180], [90, 180])


def _to_center(zones: Zones) -> Rule:
    def rule(degrees: np.ndarray) -> np.ndarray:
        zone = zones.of(degrees)
        return np.where(zone[:, None] == OUTSIDE, degrees, zones.centers(zone))

    return rule


def _zone_rules(records: Trajectories, moved: Rule, likely: Zones) -> Iterator[tuple[Rule, Zones]]:
    """The centre of a cell or of one of the holder's zones, or the nearest published position."""
    some = slice(None, None, ragged.stride_for(len(records.cell), MOST_ZONES * 10))
    distinct = ragged.distinct(records.latitude[some] + 1j * records.longitude[some])
    if len(distinct) > min(MOST_ZONES, len(records.cell[some]) / POINTS_PER_ZONE):
        return
    positions = np.stack([distinct.real, distinct.imag], -1)
    yield from ((_to_center(zones), zones) for zones in (cells_centred_at(positions), likely) if zones)
    yield from ((_to_center(zones), zones) for zones in (rounded_as(positions), *graticules_through(positions)))
    nearest = Nearest(positions)
    yield lambda degrees: _to_center(nearest)(moved(degrees)), nearest


def _same_time(time_us: np.ndarray, start_us: np.ndarray) -> np.ndarray:
    return time_us


def _period_rules(records: Trajectories, timezone: str) -> Iterator[tuple[TimeRule, Periods]]:
    """The hour with no date, or the published time just before, just after, or nearest."""
    times_us = ragged.distinct(records.time_us)
    if np.gcd.reduce(np.diff(times_us)) in range(1, LEAST_PERIOD_SECONDS * clock.SECOND_US):
        return
    yield functools.partial(undated_us, timezone=timezone), Periods(1, False, timezone)
    periods = Periods(np.diff(times_us).min() / clock.HOUR_US if len(times_us) > 1 else None, timezone=timezone)
    midpoints_us = times_us[:-1] + np.diff(times_us) // 2
    yield lambda time_us, _: times_us.take(np.searchsorted(times_us, time_us, "right") - 1, mode="clip"), periods
    yield lambda time_us, _: times_us.take(np.searchsorted(times_us, time_us), mode="clip"), periods
    yield lambda time_us, _: times_us[np.searchsorted(midpoints_us, time_us, "right")], periods


def roundings(records: Trajectories, purpose: Purpose) -> tuple[list[Rule], list[TimeRule]]:
    """Those of places and of times that may have given these records, with none at all first."""
    places = (rule for rule, _ in _zone_rules(records, _unchanged, purpose.zones))
    times = (rule for rule, _ in _period_rules(records, purpose.periods.timezone))
    return [_unchanged, *places], [_same_time, *times]


def _best_rule(shift: Callable, rules: Iterator[tuple], errors: Callable, exact: float) -> tuple[Any, Any]:
    """And what it rounds to, if it does."""
    error_of_shift = errors(shift).mean()
    if error_of_shift < exact:
        return shift, None
    best = min(rules, key=lambda rounding: errors(rounding[0]).mean(), default=(shift, None))
    return best if errors(best[0]).mean() < CLEAR_GAIN * error_of_shift else (shift, None)


@dataclasses.dataclass(frozen=True)
class Distortion:
    place_rule: Rule = _unchanged
    time_rule: TimeRule = _same_time
    zones: Zones | None = None
    periods: Periods | None = None
    keeps_only_ends: bool = False
    noise_meters: float = 0.0
    """The mean distance that the rule for places leaves unexplained, judged by the median."""
    jitter_seconds: float = 0.0
    """The median that the rule for times leaves."""
    moved_meters: float = 0.0
    shifted_seconds: float = 0.0
    """This and the last are means, before any rule."""

    @classmethod
    def learned(cls, raw: Trajectories, records: Trajectories, pairs: Pairs, purpose: Purpose) -> Distortion:
        before = raw.degrees_at(pairs.raw)
        after = records.degrees_at(pairs.published)
        before_us = raw.time_us[pairs.raw]
        start_us = raw.start_us[np.searchsorted(raw.offsets, pairs.raw, "right") - 1]
        after_us = records.time_us[pairs.published]

        def error_meters(rule: Rule) -> Float[np.ndarray, " pairs"]:
            return grid.distance_meters(rule(before), after)

        def error_seconds(rule: TimeRule) -> Float[np.ndarray, " pairs"]:
            return np.abs(rule(before_us, start_us) - after_us) / clock.SECOND_US

        moved = _moved_by(np.median(grid.local_meters(after, before), 0))
        linear = _linear_map(before, after)
        # Zones are no such map, though where one of them holds most points it would fit.
        has_spread = len(np.unique(after[:, 0])) > len(np.unique(before[:, 0])) / 2
        if has_spread and error_meters(linear).mean() + SAME_METERS < CLEAR_GAIN * error_meters(moved).mean():
            moved = linear
        shift_us = int(np.median(after_us - before_us))
        place_rule, zones = _best_rule(moved, _zone_rules(records, moved, purpose.zones), error_meters, SAME_METERS)
        time_rules = _period_rules(records, purpose.periods.timezone)
        time_rule, periods = _best_rule(lambda time_us, _: time_us + shift_us, time_rules, error_seconds, exact=1)
        return cls(
            place_rule,
            time_rule,
            zones,
            periods,
            keeps_only_ends=bool(records.lengths.max() <= 2),
            noise_meters=MEAN_OVER_MEDIAN * float(np.median(error_meters(place_rule))),
            jitter_seconds=float(np.median(error_seconds(time_rule))),
            moved_meters=float(error_meters(_unchanged).mean()),
            shifted_seconds=float(error_seconds(_same_time).mean()),
        )

    def expected(self, trips: Trajectories) -> Trajectories:
        """As they would be published, less any noise."""
        trips = trips.spread(2) if self.keeps_only_ends else trips
        time_us = self.time_rule(trips.time_us, np.repeat(trips.start_us, trips.lengths))
        timed = dataclasses.replace(trips, time_us=time_us)
        return timed if self.place_rule is _unchanged else timed.at(self.place_rule(trips.degrees))
