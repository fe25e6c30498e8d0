"""A copy is a match that chance cannot explain."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import as_points, coarsened, prepared

from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import simulated_table


@pytest.fixture(scope="module")
def busy_trips():
    """Several trips a day for each person, none of them a copy."""
    return as_points(prepared(simulated_table(CitySettings(40, 300, days=20)), gap_hours=1)[1])


@pytest.fixture(scope="module")
def tracks():
    return as_points(prepared(simulated_table(CitySettings(12, 1500, days=3, sampling="gps")), gap_hours=0.01)[1])


def with_copies(points, user=None):
    """The five longest trajectories again, under other identifiers."""
    counts = points.group_by("trajectory").aggregate([([], "count_all")]).sort_by([("count_all", "descending")])
    copied = points.filter(pc.is_in(points["trajectory"], counts["trajectory"][:5]))
    copied = copied.set_column(1, "trajectory", pc.add(copied["trajectory"], 10**6))
    if user:
        copied = copied.set_column(0, "user", pa.repeat(user, len(copied)))
    return pa.concat_tables([points, copied])


@pytest.mark.parametrize("meters", [500, 10_000])
@pytest.mark.parametrize("unit", ["hour", "day", "month"])
def test_coarse_trips_that_coincide_are_no_copies(busy_trips, unit, meters):
    coarse = coarsened(busy_trips, unit, meters)
    distinct = coarse.group_by(["trajectory", "time", "latitude", "longitude"]).aggregate([])
    assert len(distinct.drop_columns("trajectory").to_pandas().drop_duplicates()) < len(distinct)
    manifest, _ = prepared(coarse)
    assert manifest["copies"]["trajectories"] == manifest["parts"]["spare"]["trajectories"] == 0


def test_people_who_stay_in_one_large_cell_are_no_copies():
    ticks = 1_700_000_000 + np.arange(3000)
    points = {"user": np.repeat(["a", "b"], 3000), "time": np.tile(ticks, 2), "trip_id": np.tile(ticks // 500, 2)}
    assert prepared(pa.table(points | {"lat": [45.0] * 6000, "lon": [9.0] * 6000}))[0]["copies"]["trajectories"] == 0


@pytest.mark.parametrize("user", [None, "copier"])
@pytest.mark.parametrize(("unit", "meters"), [("second", 1), ("second", 200), ("minute", 200)])
def test_copied_trips_are_found_while_times_are_fine(busy_trips, unit, meters, user):
    assert prepared(coarsened(with_copies(busy_trips, user), unit, meters))[0]["copies"]["trajectories"] == 10


def test_copied_tracks_with_dates_alone_are_found_by_their_positions(tracks):
    assert prepared(coarsened(with_copies(tracks, "copier"), "day", 1))[0]["copies"]["trajectories"] == 10


@pytest.mark.parametrize("unit", ["minute", "hour", "day"])
def test_a_coarse_file_that_holds_its_trips_twice_is_found_out(busy_trips, unit):
    again = busy_trips.set_column(1, "trajectory", pc.add(busy_trips["trajectory"], 10**6))
    manifest, _ = prepared(coarsened(pa.concat_tables([busy_trips, again]), unit, 1))
    assert manifest["copies"]["trajectories"] == manifest["trajectories"]


def test_commuters_whose_two_daily_trips_look_alike_are_no_copies():
    trip = np.arange(400)
    points = {"user": trip // 100, "trip_id": trip, "time": 1_700_006_400 + 86_400 * (trip % 100 // 2)}
    assert prepared(pa.table(points | {"lat": [45.0] * 400, "lon": [9.0] * 400}))[0]["copies"]["trajectories"] == 0
