"""A simulated city: homes, workplaces, shared popular places, exploration and return, a daily rhythm."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.data import grid
from tulse_jax.data.clock import DAY_US, HOUR_US, SECOND_US, UTC_TIMESTAMP
from tulse_jax.data.settings import CitySettings

CENTER_DEGREES = (45.0, -30.0)  # In the open Atlantic: no real address can be mistaken for one of ours.
FIRST_DAY = 19_723  # Monday 1 January 2024.
USERS_PER_DISTRICT = 60
PLACES_PER_DISTRICT = 400
DISTRICT_METERS = 4000.0
BLOCK_METERS = 150.0
HOME_SHARE = 0.1
WORK_SHARE = 0.2
NEW_OUTING_SHARE = 0.4
OUTING_HOURS = (8.5, 12.5, 18.5)
MEAN_DELAY_HOURS = 1.2
MIDDAY_HOUR = 13
HALF_WORKING_DAY_HOURS = 4.5
EXPLORATION_EXPONENT = -0.2
DISTRICTS_STRAYED = 0.45
"""The deviation of a place's district from its visitor's own."""
GPS_SECONDS = 5
LONGEST_WALK_METERS = 1200
WALKING_METERS_PER_SECOND = 1.4
DRIVING_METERS_PER_SECOND = 8.0
SPEED_DEVIATION = 0.15
POINTS_AT_STOP = 8
POINTS_BETWEEN_TRIPS = 12
JAM_POINTS = 5
"""Speed swings by half, in a wave with this many points to the radian."""
JITTER_METERS = 0.7
BIAS_METERS = 4
POINTS_PER_TRIP = 70
BATCH_POINTS = 500_000
SCHEMA = pa.schema({"user": pa.string(), "time": UTC_TIMESTAMP, "latitude": pa.float64(), "longitude": pa.float64()})

_HOME = 0
_WORK = 1


class _City:
    """Districts on a square lattice, so that the crowd is equally dense at any size."""

    def __init__(self, settings: CitySettings) -> None:
        random = np.random.default_rng([settings.city_seed, 0])
        self.side = max(1, round((settings.users / USERS_PER_DISTRICT) ** 0.5))
        district = np.repeat(np.arange(self.side**2), PLACES_PER_DISTRICT)
        centers_m = (np.stack(np.divmod(district, self.side), 1) - (self.side - 1) / 2) * DISTRICT_METERS
        self.places_m = centers_m + random.normal(0, DISTRICT_METERS / 4, centers_m.shape)

    def place_near(self, district: np.ndarray, skew: float, random: np.random.Generator) -> np.ndarray:
        """Mostly in the same district. The higher the skew, the more often a popular place."""
        moves = np.rint(random.normal(0, DISTRICTS_STRAYED, (2, len(district)))).astype(int)
        row, column = np.clip(np.stack(np.divmod(district, self.side)) + moves, 0, self.side - 1)
        rank = (PLACES_PER_DISTRICT * random.random(len(district)) ** skew).astype(int)
        return (row * self.side + column) * PLACES_PER_DISTRICT + rank

    def visits(self, users: int, count: int, days: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Times and positions, one row for each user."""
        user, number = np.divmod(np.arange(users * count), count)
        district = random.integers(self.side**2, size=users)
        outing = np.cumsum((number == 0) | (random.random(len(user)) < NEW_OUTING_SHARE)) - 1
        outings = outing[-1] + 1
        day = np.sort(random.integers(days, size=(users, count)), axis=1).ravel()
        day = ragged.first_of_run(day, ragged.changes(outing))
        hour = random.choice(OUTING_HOURS, outings)[outing] + random.normal(0, 1, users)[user]
        hour += random.normal(0, 1, outings)[outing] + random.exponential(MEAN_DELAY_HOURS, len(user))

        # Exploration and return (Song et al. 2010): new places grow rarer, and a return copies an earlier
        # visit, often a recent one, which favours the places already favoured.
        explores = random.random(len(user)) < (number + 1.0) ** EXPLORATION_EXPONENT
        back = np.ceil(number * random.random(len(user)) ** 2).astype(int)
        source = np.arange(len(user)) - np.where(explores, 0, back)
        while (source != source[source]).any():
            source = source[source]
        place = self.place_near(district[user], 3, random)[source]
        anchors = np.stack([self.place_near(district, skew, random) for skew in (1, 2)])
        from_midday = abs(hour - MIDDAY_HOUR)
        at_work = (day % 7 < 5) & (from_midday < HALF_WORKING_DAY_HOURS) & (random.random(len(user)) < WORK_SHARE)
        at_home = (from_midday > HALF_WORKING_DAY_HOURS) & (random.random(len(user)) < HOME_SHARE * 2)
        place = np.select([at_home, at_work], [anchors[_HOME, user], anchors[_WORK, user]], place)

        time_us = ((FIRST_DAY + day) * DAY_US + hour * HOUR_US).astype(np.int64) // SECOND_US * SECOND_US
        order = np.lexsort((time_us, user))
        return time_us[order].reshape(users, count), self.places_m[place[order]].reshape(users, count, 2)


def _trips(
    time_us: np.ndarray, position_m: np.ndarray, points: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One user's first GPS points on the way between visits, along a grid of streets."""
    corners_m = np.rint(position_m / BLOCK_METERS) * BLOCK_METERS
    origin_m = corners_m[:-1]
    route_m = np.diff(corners_m, axis=0)
    distance_m = np.abs(route_m).sum(1)
    speed = np.where(distance_m < LONGEST_WALK_METERS, WALKING_METERS_PER_SECOND, DRIVING_METERS_PER_SECOND)
    step_m = GPS_SECONDS * speed * random.lognormal(0, SPEED_DEVIATION, len(route_m))
    lengths = (distance_m / step_m).astype(int) + POINTS_AT_STOP
    lengths[-1] += points  # The receiver stays on at the last stop if the trips fall short.
    lengths = np.clip(points - ragged.offsets_of(lengths)[:-1], 0, lengths)
    trip = np.repeat(np.arange(len(lengths)), lengths)
    tick = ragged.positions(lengths)
    phase = random.uniform(0, 2 * np.pi, len(lengths))[trip]
    along_m = step_m[trip] * (tick + JAM_POINTS / 2 * (np.sin(tick / JAM_POINTS + phase) - np.sin(phase)))
    first_leg = np.eye(2)[random.integers(2, size=len(lengths))][trip]
    legs_m = np.abs(route_m)[trip]
    before_m = (legs_m * first_leg).sum(1, keepdims=True) * (1 - first_leg)
    moved_m = np.sign(route_m)[trip] * np.clip(along_m[:, None] - before_m, 0, legs_m)
    # A trip waits for the one before it to end.
    elapsed_us = ragged.offsets_of(lengths + POINTS_BETWEEN_TRIPS)[:-1] * GPS_SECONDS * SECOND_US
    leaves_us = np.maximum.accumulate(time_us[1:] - elapsed_us) + elapsed_us
    noise_m = random.normal(0, JITTER_METERS, moved_m.shape) + random.normal(0, BIAS_METERS, route_m.shape)[trip]
    return leaves_us[trip] + tick * GPS_SECONDS * SECOND_US, origin_m[trip] + moved_m + noise_m


def simulate(settings: CitySettings, population: int = 0) -> Iterator[pa.Table]:
    """Exactly `users * points_per_user` rows, a batch of users at a time. Each population shares the places."""
    city = _City(settings)
    points = settings.points_per_user
    batch_users = max(1, BATCH_POINTS // points)
    for first in range(0, settings.users, batch_users):
        random = np.random.default_rng([settings.city_seed, 1 + population, first])
        users = min(batch_users, settings.users - first)
        if settings.sampling == "gps":
            visits = city.visits(users, points // POINTS_PER_TRIP + 2, settings.days, random)
            tracks = [_trips(*of_user, points, random) for of_user in zip(*visits, strict=True)]
            time_us, position_m = (np.stack(column) for column in zip(*tracks, strict=True))
        else:
            time_us, position_m = city.visits(users, points, settings.days, random)
        latitude, longitude = grid.displaced(*CENTER_DEGREES, *position_m.reshape(-1, 2).T)
        names = pa.array([f"simulated-{first + number:06d}" for number in range(users)])
        user = names.take(np.repeat(np.arange(users), points))
        yield pa.table([user, time_us.ravel(), latitude.round(6), longitude.round(6)], schema=SCHEMA)


def simulated_table(settings: CitySettings) -> pa.Table:
    return pa.concat_tables(simulate(settings))
