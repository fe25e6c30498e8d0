"""A key for a release that comes without one, by matching its records with the raw trips.

Any record has a nearest trip, even one of a stranger. So a match counts only where it is closer than trips of different
people come to each other, which also estimates how many matches are wrong.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import likeness
from tulse_jax.privacy.judging.distortion import Distortion, paired_points
from tulse_jax.privacy.judging.likeness import LEAST_SCALES, VIEWS, Sketches
from tulse_jax.privacy.judging.neighbours import nearest
from tulse_jax.privacy.usefulness import Purpose

SAMPLE = 3000
STRANGERS_AMONG = 12
LEAST_MATCHES = 10
WRONG_SHARE = 0.05
WRONG_SHARE_OF_SEEDS = 0.4
ROUNDS = 3
GUESSED_METERS = (100.0, 3000.0)
GUESSED_SECONDS = (60.0, 30_000.0, 3e6)
GUESSED_RADIANS = 1.0

Scales = Mapping[str, float]
"""Of the aspects that count."""


class Matches(NamedTuple):
    source: Integer[np.ndarray, " records"]
    """The raw trip, or -1."""
    wrong_share: float

    @property
    def right(self) -> float:
        return np.count_nonzero(self.source >= 0) * (1 - self.wrong_share)


def _guesses() -> Iterator[Scales]:
    yield from ({name: LEAST_SCALES[name] for name in view} for view in VIEWS.values())
    for meters in GUESSED_METERS:
        places = dict.fromkeys(("start_place", "end_place", "center"), meters)
        lengths = {"log_length": 0.3}
        yield from (places | lengths | dict.fromkeys(("start_time", "end_time"), each) for each in GUESSED_SECONDS)
        yield places | {"log_length": 0.03, "weekdays": 1.0, "time_of_day": GUESSED_RADIANS}
        yield from (places | lengths | {"duration": each} for each in (1.0, GUESSED_SECONDS[0]))
    yield {name: LEAST_SCALES[name] for name in ("time_of_day", "duration")}


def _matches(trips: Sketches, records: Sketches, scales: Scales, most_wrong: float) -> Matches:
    among = trips.vectors(list(scales), scales)
    wanted = records.vectors(list(scales), scales)
    source = nearest(among, wanted, 1)[:, 0]
    distance = np.linalg.norm(among[source] - wanted, axis=-1)
    distance[ragged.rank_within(source, distance) > 0] = np.inf  # Many records that fall on one trip are no matches.

    decoys = ragged.evenly(len(trips), SAMPLE)
    near = nearest(among, among[decoys], STRANGERS_AMONG)
    is_stranger = (trips.trips.user[near] != trips.trips.user[decoys, None]) & (near >= 0)
    is_stranger[:, -1] = True  # If all are the person's own, no stranger is nearer than the last.
    stranger = near[np.arange(len(near)), is_stranger.argmax(1)]
    by_chance = np.sort(np.linalg.norm(among[stranger] - among[decoys], axis=-1))

    limits = np.sort(distance[np.isfinite(distance)])
    accepted = np.searchsorted(limits, limits, "right")
    wrong = len(records) * (np.searchsorted(by_chance, limits + 1e-6, "right") + 1) / (len(decoys) + 1)
    is_sure = (wrong <= most_wrong * accepted) & (accepted >= min(LEAST_MATCHES, len(records)))
    if not is_sure.any():
        return Matches(np.full(len(records), -1), 0.0)
    best = np.argmax(np.where(is_sure, accepted - wrong, -1))
    return Matches(np.where(distance <= limits[best], source, -1), float(wrong[best] / accepted[best]))


def recovered(raw: Trajectories, records: Trajectories, purpose: Purpose) -> Matches:
    """First matches by guessed scales teach the protection, which gives better scales, and so on."""
    timezone = purpose.periods.timezone
    sampled = ragged.evenly(len(records), SAMPLE)
    sample = Sketches.of(records.take(sampled), timezone)
    trips = Sketches.of(raw, timezone)
    tries = [(_matches(trips, sample, scales, WRONG_SHARE_OF_SEEDS), scales) for scales in _guesses()]
    seeds, scales = max(tries, key=lambda each: each[0].right)
    for _ in range(ROUNDS if seeds.right else 0):
        rows = np.flatnonzero(seeds.source >= 0)
        source = np.full(len(records), -1)
        source[sampled] = seeds.source
        distortion = Distortion.learned(raw, records, paired_points(raw, records, source), purpose)
        new_trips = Sketches.of(distortion.expected(raw), timezone)
        new_scales = likeness.scales_of(new_trips, seeds.source[rows], sample, rows)
        new_seeds = _matches(new_trips, sample, new_scales, WRONG_SHARE_OF_SEEDS)
        if new_seeds.right < seeds.right:
            break
        trips, seeds, scales = new_trips, new_seeds, new_scales
    return _matches(trips, Sketches.of(records, timezone), scales, WRONG_SHARE)
