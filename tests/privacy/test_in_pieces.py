"""A release that is made a piece at a time is the one that is made all at once, and does not show its pieces."""

import errno
import signal
import stat
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import commutes, flags, pieces_of, quadrants
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.sparse import csgraph

import tulse_jax
from launch import protect
from tulse_jax import InputError
from tulse_jax.core import tables
from tulse_jax.dummies.settings import GENERATORS
from tulse_jax.privacy.protecting import private_counts, release

TRIPS = commutes(60)
TRACKS = tulse_jax.simulate(users=12, points_per_user=150, sampling="gps").to_pandas()
TRACKS["purpose"] = TRACKS.index // 100 % 2
STEPS = ["none", "ends", "cells:meters=3000", "times:hours=6", "noise:meters=50", "no_dates", "cap:trips=5"]
STEPS += ["trim:meters=100", "rare_places:meters=2000:min_users=3"]
LAST_STEPS = ["none", "cells:meters=9000,no_dates,ends,min_people:k=2", "visits:meters=3000:hours=12:min_people=2"]
LAST_STEPS += ["flows:meters=5000:min_people=2:average_below=4"]


def outcome(data, mechanism, capsys, **named):
    """All that a user gets to see, but for a median that is taken from a sample."""
    try:
        result = tulse_jax.protect(data, mechanism, preset={"seed": 0} | named)
    except InputError as error:
        result = str(error)
    return result, capsys.readouterr().out.partition("Applied")[2]


def released(data, mechanism, **named):
    points, key = tulse_jax.protect(data, mechanism, seed=0, quiet=True, **named)
    return points.to_pandas().merge(key.to_pandas())


@pytest.mark.parametrize("data", [TRIPS, TRACKS], ids=["trips", "tracks"])
def test_a_tiny_memory_limit_gives_the_same_release_key_and_statement(data, capsys):
    @settings(max_examples=15)
    @given(
        st.lists(st.sampled_from(STEPS), max_size=3, unique=True),
        st.sampled_from(LAST_STEPS),
        st.sampled_from([{}, {"keep": "purpose"}, {"layout": "trips"}, {"pseudonyms": True}]),
        st.integers(60, 700),
    )
    @example(["trim:meters=100", "cap:trips=5", "noise:meters=50"], "none", {"pseudonyms": True}, 60)
    @example(["rare_places:meters=9000:min_users=2"], "none", {"keep": "purpose"}, 60)
    def holds(before, last, named, points):
        expected = outcome(data, [*before, last], capsys, **named)
        with pieces_of(points):
            assert outcome(data, [*before, last], capsys, **named) == expected

    holds()


@pytest.mark.parametrize("mechanism", ["rare_places:min_users=30", "flows:min_people=10"])
def test_so_it_does_with_polygons(mechanism, tmp_path):
    trips = commutes(120, spread_degrees=0.6)
    zones = quadrants(tmp_path / "zones.json")
    expected = tulse_jax.protect(trips, mechanism, zones=zones, preset={"seed": 0})
    with pieces_of(200):
        assert tulse_jax.protect(trips, mechanism, zones=zones, preset={"seed": 0}) == expected


def test_without_users_neither_the_limit_nor_the_order_of_rows_matters():
    trips = TRIPS.drop(columns="user")
    expected, _ = tulse_jax.protect(trips, "noise", seed=0)
    with pieces_of(100):
        found, key = tulse_jax.protect(trips.sample(frac=1, random_state=0), "noise", seed=0)
    assert found == expected
    assert len(set(key["original_trajectory"].to_pylist())) == len(trips)


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_the_files_are_the_same_to_the_byte(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(release, "ROWS_AT_ONCE", 250)
    TRIPS.to_parquet(tmp_path / "in.parquet")
    files = {name: tmp_path / f"{name}{ending}" for name in ("first", "first_key", "second", "second_key")}
    common = {"mechanism": "cap,noise", "seed": 0, "keep": "purpose", "pseudonyms": True}
    assert tulse_jax.protect(TRIPS, output=files["first"], key=files["first_key"], **common) == (None, None)
    with pieces_of(100):
        protect.main(flags(input=tmp_path / "in.parquet", output=files["second"], key=files["second_key"], **common))
    assert files["first"].read_bytes() == files["second"].read_bytes()
    assert files["first_key"].read_bytes() == files["second_key"].read_bytes()
    assert {stat.S_IMODE(path.stat().st_mode) for path in files.values()} == {0o600}
    assert {path.name for path in tmp_path.iterdir()} == {"in.parquet", *(path.name for path in files.values())}


def test_a_rare_place_takes_others_with_it_from_piece_to_piece():
    """Each stop of a line has two visitors, until the trip at its end goes."""
    stops = 45 + np.arange(31) / 10
    line = commutes(30, 1).assign(start_lat=stops[:-1], end_lat=stops[1:], start_lon=20.0, end_lon=20.0)
    pair = line[:2].assign(user=["a", "z"], start_lat=10.0, end_lat=11.0)
    with pieces_of(10):
        assert set(released(pd.concat([line, pair]), "rare_places", min_users=2).original_user) == {"a", "z"}


def test_neither_order_nor_identifiers_follow_the_pieces():
    with pieces_of(100):
        found = released(TRIPS, "none", pseudonyms=True, layout="trips")
    person = found.original_user.rank()
    for clue in (found.index, found.trajectory.rank()):
        assert stats.spearmanr(clue, person).pvalue > 0.001
    assert stats.spearmanr(person[1:], person[:-1]).pvalue > 0.001
    assert found.trajectory.is_unique
    assert len(found.drop_duplicates(["user", "original_user"])) == found.user.nunique() == 60


@pytest.mark.parametrize("generator", GENERATORS)
def test_each_track_gets_its_dummies_and_its_line_in_the_key(generator):
    with pieces_of(200):
        found = released(TRIPS.assign(trip_id=TRIPS.index), "dummies", k=2, generator=generator, pseudonyms=True)
    sets = found.groupby("original_trajectory")
    assert set(sets.trajectory.nunique()) == {3} and set(sets.time.nunique()) == {2}
    assert set(found.groupby("original_user").user.nunique()) == {3} and found.user.nunique() == 180
    real = found[~found.is_dummy].groupby("original_trajectory").first().rename(index=int).sort_index()
    assert real.latitude.tolist() == TRIPS.start_lat.tolist()
    assert real.original_user.tolist() == TRIPS.user.tolist()


def test_the_places_that_dummies_borrow_do_not_show_who_shared_a_piece():
    check_ins = commutes(60, 10).rename(columns={"start_time": "time"})[["user", "time"]]
    places = np.random.default_rng(0).normal([45, 9], 0.1, (600, 2)).round(5)
    with pieces_of(50):
        found = released(check_ins.assign(trip_id=range(600), lat=places[:, 0], lon=places[:, 1]), "dummies")
    spots = found.groupby(["latitude", "longitude"])
    assert (spots.is_dummy.mean() == 4 / 5).all()
    visits = sparse.csr_array((np.ones(len(found)), (pd.factorize(found.original_user)[0], spots.ngroup())))
    assert csgraph.connected_components(visits @ visits.T)[0] == 1


def test_a_sample_that_is_too_small_for_dummies_names_the_limit():
    still = commutes(20, 1).assign(end_lat=lambda trips: trips.start_lat, end_lon=lambda trips: trips.start_lon)
    with pieces_of(6), pytest.raises(InputError, match=r"need 5 places.*--memory_limit_mb"):
        released(still, "dummies")


@pytest.mark.parametrize("step", ["flows:meters=5000", "visits:meters=5000", "no_dates,flows:meters=9000:hours=24"])
def test_the_noise_of_epsilon_is_added_once_to_the_same_sums(step, monkeypatch):
    """With the noise taken away, the table is the same, and so is all that would have had noise."""
    seen = []

    def noisy(budget, values, share, length=1):
        seen.extend((share, value) for value in values.tolist())
        return values.astype(float)

    def over_threshold(budget, values, share):
        rows = np.flatnonzero(noisy(budget, values, share) > 5000)
        return rows, values[rows].astype(float)

    monkeypatch.setattr(private_counts.Budget, "noisy", noisy)
    monkeypatch.setattr(private_counts.Budget, "over_threshold", over_threshold)
    trips = commutes(400, 6)
    expected = tulse_jax.protect(trips, f"{step}:epsilon=4", keep="purpose")
    seen_at_once = sorted(seen)
    seen.clear()
    monkeypatch.setattr(private_counts, "PAIRS_AT_ONCE", 20)
    with pieces_of(500):
        assert tulse_jax.protect(trips, f"{step}:epsilon=4", keep="purpose") == expected
    assert sorted(seen) == seen_at_once


def test_the_likeliest_pairs_are_found_a_few_origins_at_a_time(monkeypatch):
    random = np.random.default_rng(0)
    ends = np.column_stack([np.arange(60), np.arange(60) % 2])
    zones = (ends, random.uniform(1, 9, 60), random.normal([45, 9], 0.1, (60, 2)))
    _, _, attraction, _ = private_counts._pairs_among(*zones)
    monkeypatch.setattr(private_counts, "PAIRS_AT_ONCE", 70)
    monkeypatch.setattr(private_counts, "MOST_PAIRS", 200)
    np.testing.assert_array_equal(private_counts._pairs_among(*zones)[2], attraction[:200])


def test_the_type_of_a_kept_column_goes_by_all_its_published_values_and_no_others(monkeypatch):
    monkeypatch.setattr(release, "ROWS_AT_ONCE", 100)
    trips = TRIPS.assign(fare=["free"] + ["3"] * (len(TRIPS) - 1))
    with pieces_of(100):
        assert set(released(trips, "none", keep="fare").fare) == {"free", "3"}
        flows, _ = tulse_jax.protect(trips, "flows:meters=9000:min_people=2", keep="fare")
    assert set(flows["fare"].to_pylist()) == {3}


@pytest.mark.parametrize("mechanism", ["noise", "rare_places", "dummies", "visits:meters=200:hours=1:min_people=2"])
def test_memory_does_not_grow_with_the_input(mechanism, tmp_path, monkeypatch):
    """NumPy's share of it, which is traced exactly."""
    monkeypatch.setattr(release, "ROWS_AT_ONCE", 5000)

    def peak_bytes(users):
        pq.write_table(tulse_jax.simulate(users=users, points_per_user=250, days=5), tmp_path / "in.parquet")
        tracemalloc.start()
        with pieces_of(5000):
            tulse_jax.protect(tmp_path / "in.parquet", mechanism, output=tmp_path / "out.parquet")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(60)  # Imports count too.
    assert peak_bytes(480) < 1.5 * peak_bytes(60)


def test_a_full_disk_leaves_no_file(tmp_path, monkeypatch):
    def write_some(file, given_tables, ending):
        file.write(str(next(iter(given_tables))).encode())
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(tables, "write_to", write_some)
    with pieces_of(100), pytest.raises(OSError, match="No space"):
        tulse_jax.protect(TRIPS, "noise", output=tmp_path / "out.csv", key=tmp_path / "key.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_nor_does_a_request_to_stop(tmp_path, monkeypatch, number, request):
    TRIPS.to_csv(tmp_path / "in.csv", index=False)
    before = signal.signal(number, signal.SIG_DFL)  # Under nohup it is ignored.
    request.addfinalizer(lambda: signal.signal(number, before))
    monkeypatch.setattr(tables, "write_to", lambda *_: signal.raise_signal(number))
    with pytest.raises(SystemExit):
        tulse_jax.protect(tmp_path / "in.csv", "noise", output=tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("mechanism", "files", "message"),
    [
        ("none", {"key": "key.csv"}, "goes with output"),
        ("none", {"output": "in.csv"}, "would overwrite"),
        ("none", {"output": "out.csv", "key": "out.csv"}, "key would be lost"),
        ("flows:min_people=2", {"output": "out.csv", "key": "key.csv"}, "counts have no records"),
    ],
)
def test_python_guards_its_files_as_the_command_does(mechanism, files, message, tmp_path):
    TRIPS.to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match=message):
        tulse_jax.protect(tmp_path / "in.csv", mechanism, **{role: tmp_path / name for role, name in files.items()})


def test_two_chains_under_one_seed_share_no_identifier_and_no_noise():
    def errors(meters):
        points, key = (each.to_pandas() for each in tulse_jax.protect(TRIPS, "noise", meters=meters, seed=1))
        return set(key["trajectory"]), points.groupby("trajectory")["latitude"].first()[key["trajectory"]].to_numpy()

    (first_names, first), (second_names, second), (_, true) = map(errors, (3000, 6000, 1))
    assert not first_names & second_names
    assert abs(np.corrcoef(first - true, second - true)[0, 1]) < 0.3
