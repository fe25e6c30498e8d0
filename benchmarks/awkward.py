"""Simulated inputs of shapes that nothing was tuned to."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import CENTER_DEGREES, simulated_table


def _moved(city: pa.Table, latitude: np.ndarray, longitude: np.ndarray) -> pa.Table:
    return city.select(["user", "time"]).append_column("latitude", [latitude]).append_column("longitude", [longitude])


def crowd(points: int) -> pa.Table:
    """Many users with few points."""
    return simulated_table(CitySettings(users=points // 32, points_per_user=32))


def tracks(points: int) -> pa.Table:
    """Ten users whose GPS never stops: each has eight tracks, however long."""
    city = simulated_table(CitySettings(users=10, points_per_user=points // 10, sampling="gps"))
    tick = np.arange(len(city)) % (points // 10)
    seconds = 1_700_000_000 + 5 * tick + 86_400 * (tick * 80 // points)
    return city.set_column(1, "time", [seconds])


def world(points: int) -> pa.Table:
    """Points all over the Earth, each in a cell of its own."""
    city = simulated_table(CitySettings(users=100, points_per_user=points // 100))
    random = np.random.default_rng(0)
    latitude = np.degrees(np.arcsin(random.uniform(-1, 1, len(city))))
    return _moved(city, latitude.round(6), random.uniform(-180, 180, len(city)).round(6))


def hub(points: int) -> pa.Table:
    """Half of everybody's points are at one place."""
    city = simulated_table(CitySettings(users=points // 320, points_per_user=320))
    there = np.random.default_rng(0).random(len(city)) < 0.5
    latitude, longitude = (city[name].to_numpy() for name in ("latitude", "longitude"))
    return _moved(city, np.where(there, CENTER_DEGREES[0], latitude), np.where(there, CENTER_DEGREES[1], longitude))


INPUTS: dict[str, Callable[[int], pa.Table]] = {each.__name__: each for each in (crowd, tracks, world, hub)}
