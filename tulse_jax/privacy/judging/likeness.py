"""How alike a trip and a record are, aspect by aspect, and which records are worth comparing with a trip."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Integer

from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging.neighbours import Search
from tulse_jax.privacy.judging.ranker import Lineup
from tulse_jax.privacy.judging.shortlists import without_repeats

SKETCH_POINTS = 5
MOST_POINTS = 96
LEAST_SCALES = {
    "start_time": 1.0,
    "end_time": 1.0,
    "duration": 1.0,
    "start_place": 1.0,
    "end_place": 1.0,
    "center": 1.0,
    "shape": 1.0,
    "displacement": 1.0,
    "time_of_day": 1e-4,
    "weekdays": 0.1,
    "log_length": 1e-3,
    "extras": 1e-3,
}
"""In seconds, metres, radians and points. Extra values lie scattered on a circle, where equal ones are near."""
VIEWS = {
    "the nearest record": tuple(LEAST_SCALES),
    "a join on time": ("start_time", "end_time"),
    "a join on place": ("start_place", "end_place", "center"),
    "a join on length and weekdays": ("log_length", "weekdays"),
    "a join on duration and shape": ("log_length", "duration", "shape"),
    "a join on displacement": ("displacement",),
}
SCALE_QUANTILE = 0.7
NEIGHBOURS = 12
NEIGHBOURS_OF_POINT = 2
FAR_SCALES = 4.0

Aspects = dict[str, Float[np.ndarray, "trips _"]]


@dataclasses.dataclass(frozen=True)
class Sketches:
    """Trips, as a few points from end to end and as a vector for each aspect."""

    trips: Trajectories
    meters: Float[np.ndarray, "trips sketch 3"]
    seconds: Float[np.ndarray, "trips sketch"]
    aspects: Aspects

    @classmethod
    def of(cls, trips: Trajectories, timezone: str) -> Sketches:
        steps = np.rint(np.linspace(0, 1, SKETCH_POINTS) * (trips.lengths[:, None] - 1)).astype(np.int64)
        points = trips.offsets[:-1, None] + steps
        meters = np.moveaxis(grid.earth_centered_meters(trips.latitude[points], trips.longitude[points]), 0, -1)
        seconds = trips.time_us[points] / clock.SECOND_US
        some = trips.spread(MOST_POINTS)
        day, of_day_us = np.divmod(clock.local_us(some.time_us, timezone), clock.DAY_US)
        mean_phase = np.add.reduceat(np.exp(2j * np.pi * of_day_us / clock.DAY_US), some.offsets[:-1]) / some.lengths
        scattered = np.exp(1j * (trips.extras_at(points[:, 0]) % 2**32))
        aspects = {
            "start_time": seconds[:, :1],
            "end_time": seconds[:, -1:],
            "duration": seconds[:, -1:] - seconds[:, :1],
            "start_place": meters[:, 0],
            "end_place": meters[:, -1],
            "center": meters.mean(1),
            "shape": np.linalg.norm(meters[:, [SKETCH_POINTS // 2, -1]] - meters[:, :1], axis=-1),
            "displacement": (trips.degrees_at(points[:, -1]) - trips.degrees_at(points[:, 0])) * grid.METERS_PER_DEGREE,
            "time_of_day": np.stack([mean_phase.real, mean_phase.imag], -1),
            "weekdays": np.bincount(some.trajectory_index * 7 + day % 7, minlength=7 * len(some)).reshape(-1, 7) * 1.0,
            "log_length": np.log(trips.lengths)[:, None],
            "extras": np.hstack([scattered.real, scattered.imag]),
        }
        return cls(trips, meters, seconds, aspects)

    def __len__(self) -> int:
        return len(self.trips)

    def vectors(self, aspects: Sequence[str], scales: Mapping[str, float]) -> Float[np.ndarray, "trips _"]:
        return np.hstack([self.aspects[name] / scales[name] for name in aspects])


def scales_of(trips: Sketches, rows: np.ndarray, records: Sketches, own_rows: np.ndarray) -> dict[str, float]:
    """How far some trips typically are from their own records, in each aspect."""
    if not len(rows):
        return dict(LEAST_SCALES)

    def typical_gap(name: str) -> float:
        gaps = np.linalg.norm(trips.aspects[name][rows] - records.aspects[name][own_rows], axis=-1)
        return float(np.quantile(gaps, SCALE_QUANTILE))

    return {name: least + typical_gap(name) for name, least in LEAST_SCALES.items()}


def _events(meters: np.ndarray, seconds: np.ndarray, scales: Mapping[str, float]) -> np.ndarray:
    """Points in space and time. Lost points widen the scales of both ends, so each is the smaller of the two."""
    place_scale = min(scales["start_place"], scales["end_place"])
    time_scale = min(scales["start_time"], scales["end_time"])
    return np.concatenate([meters / place_scale, seconds[..., None] / time_scale], -1)


def candidates_of(
    trips: Sketches, pieces: Iterable[tuple[Sketches, np.ndarray]], scales: Mapping[str, float]
) -> Integer[np.ndarray, "trips candidates"]:
    """From some records and their labels at a time: those nearest to each trip in any view.

    Those that pass through one of its points count too, as they may have lost the others.
    """
    by_view = {view: Search(trips.vectors(view, scales), NEIGHBOURS) for view in VIEWS.values()}
    by_point = Search(np.concatenate(_events(trips.meters, trips.seconds, scales)), NEIGHBOURS_OF_POINT)
    for records, labels in pieces:
        for view, search in by_view.items():
            search.add(records.vectors(view, scales), labels)
        some = records.trips.spread(MOST_POINTS)
        meters = grid.earth_centered_meters(some.latitude, some.longitude).T
        by_point.add(_events(meters, some.time_us / clock.SECOND_US, scales), labels[some.trajectory_index])
    found = [search.found.reshape(len(trips), -1) for search in (*by_view.values(), by_point)]
    return without_repeats(np.hstack(found))


def _contained(trips: Sketches, records: Sketches, candidates: np.ndarray, scales: Mapping[str, float]) -> list:
    """How well each candidate could be a part of the trip: its times, and its places at those times."""
    whole = trips.trips
    stamps = whole.trajectory_index + 1j * (whole.time_us / clock.SECOND_US)  # They sort by trip, and then by time.
    row = np.arange(len(whole))[:, None, None]
    seconds = records.seconds[:, ::2][candidates]
    point = np.clip(np.searchsorted(stamps, row + 1j * seconds), whole.offsets[row], whole.offsets[row + 1] - 1)
    meters = grid.earth_centered_meters(whole.latitude, whole.longitude).T[point]
    gaps = _events(meters - records.meters[:, ::2][candidates], stamps.imag[point] - seconds, scales)
    in_space = np.linalg.norm(gaps[..., :-1], axis=-1)
    in_time = np.abs(gaps[..., -1])
    is_longer = records.trips.lengths[candidates] > whole.lengths[:, None]
    return [np.log1p(in_space).mean(-1), np.log1p(in_time).mean(-1), (in_space + in_time < 1).mean(-1), is_longer]


def lineup(
    trips: Sketches, records: Sketches, candidates: Integer[np.ndarray, "trips candidates"], scales: Mapping[str, float]
) -> Lineup:
    gaps = {
        name: np.linalg.norm(records.aspects[name][candidates] - values[:, None], axis=-1) / scales[name]
        for name, values in trips.aspects.items()
    }
    features = [form for gap in gaps.values() for form in (np.log1p(gap), np.minimum(gap, FAR_SCALES))]
    features += _contained(trips, records, candidates, scales)
    plain = {name: -np.square([gaps[aspect] for aspect in view]).sum(0) for name, view in VIEWS.items()}
    return Lineup(candidates, np.stack(features, -1, dtype=np.float32), plain)
