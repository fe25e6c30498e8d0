"""What holds for every chain of steps, and for the steps that work on whole records."""

import numpy as np
import pandas as pd
import pytest
from helpers import commutes, quadrants
from hypothesis import given, settings
from hypothesis import strategies as st

import tulse_jax
from tulse_jax import InputError
from tulse_jax.data import grid

TRIPS = commutes(40)
STEPS = ["ends", "cells:meters=3000", "times:hours=6", "noise:meters=50", "no_dates", "cap:trips=5"]
STEPS += ["rare_places:meters=2000:min_users=2"]
chains = st.lists(st.sampled_from(STEPS), min_size=1, max_size=4, unique=True)
quickly = settings(max_examples=12)


def released(data, mechanism, **settings):
    points, key = tulse_jax.protect(data, mechanism, **{"seed": 0, "quiet": True} | settings)
    return points.to_pandas().merge(key.to_pandas())


@quickly
@given(chains, st.integers(2, 6), st.sampled_from([None, "purpose"]), st.sampled_from(["points", "trips"]))
def test_each_record_is_shared_by_k_people(before, k, keep, layout):
    chain = [*before, "cells:meters=50000", "times:hours=24", f"min_people:k={k}"]
    found = released(commutes(200), chain, keep=keep, layout=layout)
    values = [name for name in found if not name.startswith(("trajectory", "original", "is_dummy"))]
    records = found.groupby(["original_user", "trajectory"])[values].agg(tuple).reset_index()
    assert ("purpose" in values) == bool(keep)
    assert records.groupby(values).original_user.nunique().min() >= k


@quickly
@given(chains, st.sampled_from([0, 20]))
def test_order_and_direction_survive(chain, minutes):
    is_northward = TRIPS.index % 2 == 0
    trips = TRIPS.assign(
        trip_id=np.where(is_northward, "north", "south") + TRIPS.index.astype(str),
        start_lat=np.where(is_northward, 45, 46),
        end_lat=np.where(is_northward, 46, 45),
        end_time=TRIPS.start_time + pd.Timedelta(minutes=minutes),
    )
    tracks = released(trips, chain).groupby("original_trajectory")
    assert (tracks.size() == 2).all() and tracks.time.is_monotonic_increasing.all()
    went_north = tracks.latitude.last() > tracks.latitude.first()
    assert (went_north == went_north.index.str.contains("north")).all()


@quickly
@given(chains, st.sampled_from([[], ["dummies:k=1"], ["flows:meters=9000:min_people=3"]]), st.integers(0, 99))
def test_no_output_depends_on_the_order_of_rows(before, last, shuffle):
    def output(trips):
        return tulse_jax.protect(trips, before + last, keep="purpose", preset={"seed": 0}, quiet=True)[0]

    assert output(TRIPS.sample(frac=1, random_state=shuffle)) == output(TRIPS)


def test_nor_does_it_for_points(city):
    shuffled = city.take(np.random.default_rng(0).permutation(len(city)))
    first, second = (tulse_jax.protect(each, "cap,noise", seed=0, pseudonyms=True) for each in (city, shuffled))
    assert first == second


def test_cap_keeps_so_many_trips_of_each_person():
    assert set(released(TRIPS, "cap", trips=3).groupby("original_user").trajectory.nunique()) == {3}


def test_no_dates_keeps_the_kind_of_day_and_the_local_hour():
    trips = TRIPS.assign(trip_id=TRIPS.index)
    found = released(trips, "no_dates", timezone="Asia/Tokyo", layout="trips")
    true = trips.start_time[found.original_trajectory.astype(int)].dt.tz_convert("Asia/Tokyo").dt
    shown = found.start_time.dt.tz_convert("Asia/Tokyo").dt
    assert shown.date.nunique() == 2 and not shown.minute.any()
    np.testing.assert_array_equal([shown.hour, shown.day_of_week > 4], [true.hour, true.day_of_week > 4])


def test_many_trimmed_tracks_do_not_point_at_the_home_that_they_leave():
    people, tracks, points = 30, 16, 150
    person, track, step = np.indices((people, tracks, points)).reshape(3, -1)
    offset = 20 * step * np.exp(2j * np.pi * track / tracks)
    home = np.array([45.0, 9.0])
    latitude, longitude = grid.at_meters(np.stack([offset.real, offset.imag], -1), home).T
    data = pd.DataFrame({"user": person, "time": 1.7e9 + 86400 * track + 5 * step, "lat": latitude, "lon": longitude})
    starts = released(data, "trim", meters=600).groupby(["original_user", "trajectory"])[["latitude", "longitude"]]
    assert grid.distance_meters(starts.first().to_numpy(), home).min() > 140
    middles = starts.first().groupby("original_user").mean().to_numpy()
    assert np.median(grid.distance_meters(middles, home)) > 70


def test_polygons_take_the_place_of_cells(tmp_path):
    outside = TRIPS[:1].assign(user="far", end_lat=50.0)
    found = released(pd.concat([TRIPS, outside]), "cells", zones=quadrants(tmp_path / "zones.json"))
    assert set(zip(found.latitude, found.longitude, strict=True)) == {(y, x) for y in (44.5, 45.5) for x in (8.5, 9.5)}
    assert len(found) == 2 * len(TRIPS)


@pytest.mark.parametrize(
    ("mechanism", "settings", "message"),
    [
        ("flows:meters=5000", {}, "needs either min_people or epsilon"),
        ("flows:min_people=3,cells", {}, "must be the last step"),
        ("flows:epsilon=1", {"seed": 1}, "--seed would be ignored"),
        ("flows:epsilon=1:average_below=50", {}, "average_below would be ignored"),
        ("min_people,flows:epsilon=1", {}, "epsilon would not hold"),
        ("min_people,noise", {}, "fewer people would share"),
        ("min_people", {"pseudonyms": True}, "no two people share"),
        ("min_people", {}, "leaves no point"),
        ("cells,noise", {"meters": 9}, "could be for cells or noise"),
        ("cells:hours=1", {}, "not a setting of cells"),
        ("cells", {"keep": "fare"}, "fare"),
        ("none", {"keep": "user"}, "user"),
    ],
)
def test_a_chain_that_would_break_a_promise_is_refused(mechanism, settings, message):
    with pytest.raises(InputError, match=message):
        tulse_jax.protect(TRIPS, mechanism, **settings)


@pytest.mark.parametrize(
    "chain", ["times:hours=24,flows:hours=1", "no_dates,times:hours=168,flows", "no_dates,flows:hours=5"]
)
def test_a_time_is_never_labelled_more_finely_than_it_is_known(chain):
    with pytest.raises(InputError, match="period"):
        tulse_jax.protect(commutes(5), f"{chain}:min_people=2")


def test_the_cost_of_noise_counts_only_the_points_that_get_it(capsys):
    tulse_jax.protect(commutes(5), "cap:trips=3,noise:meters=500")
    assert "0.024 per metre for the person with the most, 6." in capsys.readouterr().out
