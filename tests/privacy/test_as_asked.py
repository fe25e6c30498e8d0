"""A release is what was asked for, and says what it is."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import flags, prepared
from hypothesis import given
from hypothesis import strategies as st

import tulse_jax
from launch import protect
from tulse_jax import InputError
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.settings import GENERATORS
from tulse_jax.privacy.protecting import mechanisms
from tulse_jax.privacy.settings import Protection

START = pd.Timestamp("2024-03-05 08:10", tz="UTC")


def released(data, mechanism, **settings):
    points, key = tulse_jax.protect(data, mechanism, **{"seed": 0} | settings)
    return points.to_pandas().merge(key.to_pandas())


def trips(*rows, minutes=20):
    """From users, start latitudes and end latitudes."""
    table = pd.DataFrame(rows, columns=["user", "start_lat", "end_lat"]).assign(start_lon=9.0, end_lon=9.0)
    start = START + pd.to_timedelta(table.index, "D")
    return table.assign(start_time=start, end_time=start + pd.Timedelta(minutes=minutes))


@pytest.mark.parametrize("minutes", [0, 20])
@pytest.mark.parametrize(("mechanism", "strength"), [("times", {"hours": 1}), ("cells", {}), ("noise", {"meters": 9})])
def test_a_trip_keeps_its_direction_and_both_ends(mechanism, strength, minutes):
    found = released(
        trips(("south", 46, 45), ("north", 45, 46), ("back", 45, 45), minutes=minutes), mechanism, **strength
    )
    directions = found.groupby("original_user").latitude.agg(lambda ends: ends.round().tolist())
    assert directions.to_dict() == {"south": [46, 45], "north": [45, 46], "back": [45, 45]}


def test_order_survives_protecting_a_release_again():
    first, _ = tulse_jax.protect(trips(("a", 46, 45)), "times", hours=1)
    assert released(first, "cells").latitude.round().tolist() == [46, 45]


def test_shards_keep_the_direction_of_a_trip_within_one_tick():
    found = prepared(trips(*[(user, 46, 45) for user in "aaabbb"], minutes=0))[1]
    assert found["latitude"].to_pylist() == [[46, 45]] * 6


@pytest.mark.parametrize(("zone", "hours", "shown"), [("Asia/Tokyo", 24, "00:00"), ("Asia/Kolkata", 1, "13:00")])
def test_times_are_rounded_in_the_zone(zone, hours, shown):
    times = released(trips(("a", 45, 46), minutes=5), "times", hours=hours, timezone=zone).time
    assert set(times.dt.tz_convert(zone).dt.strftime("%d %H:%M")) == {f"05 {shown}"}


@given(
    st.sampled_from(["America/New_York", "America/Havana", "America/Sao_Paulo", "Australia/Lord_Howe", "UTC"]),
    st.sampled_from([0.25, 1, 1.5, 2, 24, 720]),
)
def test_rounding_keeps_order_and_strength_when_clocks_change(zone, hours):
    time_us = np.arange("2017-01-01", "2018-01-01", 7, "datetime64[m]").astype("datetime64[us]").astype(np.int64)
    step_us = round(hours * clock.HOUR_US)
    rounded_us = clock.rounded_down_us(time_us, step_us, zone)
    assert (np.diff(rounded_us) >= 0).all()
    assert (rounded_us <= time_us).all() and (time_us - rounded_us < step_us + clock.HOUR_US).all()
    assert np.diff(np.unique(rounded_us)).min() >= step_us - clock.HOUR_US
    assert (clock.local_us(np.unique(rounded_us), zone) % step_us != 0).sum() <= 1  # A time that clocks skipped.
    np.testing.assert_array_equal(clock.rounded_down_us(time_us[::97], step_us, zone), rounded_us[::97])


@pytest.mark.parametrize("min_users", [2, 3])
def test_every_published_spot_has_enough_visitors(city, min_users):
    found = released(city, "rare_places", meters=500, min_users=min_users)
    assert 0 < len(found) < len(city)
    assert found.groupby(["latitude", "longitude"]).original_user.nunique().min() >= min_users


def test_a_trip_with_a_rare_end_goes_whole_and_then_counts_for_no_place():
    common = [("a", 45, 46), ("b", 45, 46)]
    found = released(trips(*common, ("c", 47, 48), ("d", 45, 47)), "rare_places", min_users=2)
    assert found.groupby("original_user").size().to_dict() == {"a": 2, "b": 2}


def test_an_empty_release_is_refused(city):
    with pytest.raises(InputError, match="leaves no point"):
        tulse_jax.protect(city, "rare_places", min_users=13)


@pytest.mark.parametrize("generator", GENERATORS)
def test_no_two_members_of_a_set_are_the_same_track(city, generator):
    found = released(city, "dummies", generator=generator)
    tracks = found.groupby(["original_user", "original_trajectory", "trajectory"])[["latitude", "longitude"]].agg(tuple)
    assert (tracks.latitude.map(len) == 1).any()
    assert not tracks.reset_index().drop(columns="trajectory").duplicated().any()


def test_the_real_check_in_is_not_the_middle_of_its_set(city):
    found = released(city, "dummies")
    single = found.groupby(["original_user", "original_trajectory"]).filter(lambda rows: len(rows) == 5)
    single = single.sort_values(["original_user", "original_trajectory"], kind="stable")
    place = (single.latitude + 0.7j * single.longitude).to_numpy().reshape(-1, 5)
    middle = np.abs(place[:, :, None] - place[:, None]).sum(2).argmin(1)
    is_real = ~single.is_dummy.to_numpy().reshape(-1, 5)
    assert is_real[np.arange(len(middle)), middle].mean() == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize("k", [1, 4])
def test_neither_rarity_nor_digits_give_a_real_check_in_away(city, k):
    points = city.to_pandas().assign(trip_id=range(len(city)))
    points[["latitude", "longitude"]] += np.random.default_rng(0).normal(0, 5e-5, (len(points), 2))
    points.loc[:200] = points.loc[:200].round({"latitude": 4, "longitude": 4})
    spots = released(points, "dummies", k=k).groupby(["latitude", "longitude"]).is_dummy
    assert (spots.mean() == k / (k + 1)).all()


def test_where_most_tracks_stand_at_one_place_others_lend_theirs():
    rows = [("a", 45, 45)] * 20 + [("b", 45.1 + n / 10, 46) for n in range(4)]
    found = released(trips(*rows), "dummies")
    assert (found[found.original_user == "a"].groupby("original_trajectory").latitude.nunique() == 5).all()
    with pytest.raises(InputError, match="need 5 places"):
        released(trips(*rows[:-1]), "dummies")


@pytest.mark.parametrize("name", [None, "dummies"])
def test_a_name_that_is_no_mechanism_returns_no_data(name):
    with pytest.raises(InputError, match="is not one of"):
        mechanisms.protect(Trajectories.join([]), Protection(name), np.random.default_rng(0))


def test_under_noise_no_true_position_decides_what_is_published():
    """One point moves 0.9 m: out of its cell and of the box, and off the point that it repeated."""
    [center], _ = grid.cell_center(grid.cell_index(np.array([45.0]), np.array([9.0]), 200), 200)
    edge = center + 100 / grid.METERS_PER_DEGREE

    def published(shift):
        latitude = np.array([0, 0, 0, shift, 0, 0, -9000, -9000]) / grid.METERS_PER_DEGREE + edge - 4e-6
        time = 1_700_000_000 + 3600 * np.array([0, 2, 4, 4, 6, 8, 9, 10])
        data = pa.table({"user": ["a"] * 8, "time": time, "lat": latitude, "lon": [9.0] * 8})
        return released(data, "noise", bounding_box=f"8,44,10,{edge}")

    near, moved = published(0), published(0.9)
    assert near[["trajectory", "time"]].equals(moved[["trajectory", "time"]])
    assert near.trajectory.nunique() == 1 and 2 < len(near) < 8
    assert near.latitude.max() <= edge


def test_under_noise_two_trips_are_two_whether_or_not_they_are_alike():
    twins = pd.concat([trips(("a", 45, 46))] * 2)
    assert released(twins, "noise").groupby("trajectory").size().tolist() == [2, 2]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"mechanism": "noise", "meters": 200},
            ["200 m", "epsilon = 0.01 ", "n points cost", "0.9 per", "exact: times"],
        ),
        ({"mechanism": "times", "hours": 2, "timezone": "Asia/Tokyo"}, ["2 h, in Asia/Tokyo", "exact: positions"]),
        ({"mechanism": "rare_places", "min_users": 2}, ["fewer than 2", "500 m", "Removed", "exact: times"]),
        ({"mechanism": "none", "pseudonyms": True}, ["exact: positions and times", "one person's"]),
    ],
)
def test_protect_ends_by_saying_what_it_did(city, settings, words, tmp_path, capsys):
    pa.parquet.write_table(city, tmp_path / "in.parquet")
    protect.main(flags(input=tmp_path / "in.parquet", output=tmp_path / "out.csv", **settings))
    ending = capsys.readouterr().out.partition("Wrote")[2]
    assert [word for word in words if word not in ending] == []
