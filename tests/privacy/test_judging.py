"""The judge on files that any tool might have made."""

import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import commutes
from scipy import spatial

import tulse_jax
from benchmarks import against_plain
from tulse_jax import InputError
from tulse_jax.core import rates
from tulse_jax.data import grid
from tulse_jax.privacy import trials
from tulse_jax.privacy.judging import shifts
from tulse_jax.privacy.settings import Protection

PEOPLE = 30
QUICK = {"folds": 2, "attacker": "naive_bayes", "quiet": True}


@pytest.fixture(scope="module")
def town():
    return tulse_jax.simulate(users=PEOPLE, points_per_user=80, days=120)


def protected(raw, mechanism="none", **settings):
    return [each.to_pandas() for each in tulse_jax.protect(raw, mechanism, seed=0, quiet=True, **settings)]


@pytest.fixture
def judged(tmp_path_factory):
    def findings(raw, release, key=None, **settings):
        workdir = tmp_path_factory.mktemp("judged")
        found = tulse_jax.audit(raw, workdir, release=release, key=key, **QUICK | settings)["release"]
        return found | {"users": pd.read_csv(workdir / "user_risk.csv"), "page": (workdir / "report.html").read_text()}

    return findings


def only_trials(monkeypatch, *names):
    monkeypatch.setattr(trials, "PROTECTIONS", {name: trials.PROTECTIONS[name] for name in names})
    monkeypatch.setattr(trials, "DUMMIES", {})


def test_no_plain_method_beats_the_audit_on_check_ins(monkeypatch):
    only_trials(monkeypatch, "Cells of 2,000 m", "Times to the day", "Noise of 500 m", "Places with 10+ visitors only")
    table = against_plain.compared(tulse_jax.simulate(), folds=2, quiet=True)
    assert set(table.method) >= {"join on time", "naive Bayes", "kernel likelihood"}
    assert table.lead.min() > -0.02, table


def test_no_plain_method_beats_the_audit_on_trips_that_share_their_ends(town, monkeypatch):
    only_trials(monkeypatch, "Cells of 10,000 m")
    visits = town.to_pandas()
    trips = visits.join(visits.groupby("user").shift(-1).add_prefix("end_")).dropna()
    trips = trips.rename(columns={name: f"start_{name}" for name in ("time", "latitude", "longitude")})
    table = against_plain.compared(trips, **QUICK).set_index("measure")
    assert table.plain["single"] > 0.6
    assert table.lead.drop("past pooled").min() > -0.02, table  # From the past all is chance, in steps of one person.


def test_a_rolling_mean_does_not_beat_the_audit_on_gps(monkeypatch):
    monkeypatch.setattr(trials, "planned", lambda *_: {"noise": Protection("noise", meters=2000)})
    gps = tulse_jax.simulate(users=12, points_per_user=6000, sampling="gps")
    table = against_plain.compared(gps, **QUICK).set_index("measure")
    assert table.plain["noise undone"] > 0.75
    assert table.lead[["noise undone", "single", "exposed"]].min() > -0.02, table


@pytest.mark.parametrize("pseudonyms", [False, True])
def test_with_a_shuffled_key_every_attack_is_at_its_control(town, judged, pseudonyms):
    release, key = protected(town, "cells", meters=300, pseudonyms=pseudonyms)
    originals = ["original_user", "original_trajectory"]
    key[originals] = key[originals].sample(frac=1, random_state=0).to_numpy()
    found = judged(town, release, key)
    assert len(found["attackers"]) == 6
    assert all(each["interval"][0] < 0.02 and each["share"] < 0.15 for each in found["attackers"].values()), found
    assert found["single"]["share"] == pytest.approx(found["single"]["control"], abs=0.02)
    assert "The key looks wrong" in found["page"]


def test_with_shuffled_names_other_trips_tell_nothing(town, judged):
    raw, key = protected(town)
    names = key.set_index("trajectory").original_user
    raw["user"] = raw.trajectory.map(pd.Series(names.sample(frac=1, random_state=0).to_numpy(), names.index))
    found = judged(raw, *protected(raw))
    assert found["single"]["share"] == pytest.approx(found["single"]["control"], abs=0.02)
    assert found["attackers"]["other_trips"]["interval"][0] == found["attackers"]["past"]["interval"][0] == 0
    assert found["attackers"]["receipt"]["won"] == 1


@pytest.mark.parametrize("keyed", [True, False])
def test_people_who_are_not_in_the_release_are_not_won(town, judged, keyed):
    points = town.to_pandas()
    inside = points.user.unique()[: PEOPLE // 2]
    release, key = protected(points[points.user.isin(inside)], "cells", meters=300, pseudonyms=True)
    found = judged(town, release, key if keyed else None)
    risk = found["users"].set_index("user").release_risk
    assert risk[inside].min() > 0.9
    assert risk.drop(inside).max() == 0
    assert found["exposed"]["share"] == pytest.approx(0.5, abs=0.03)


def test_a_release_of_other_people_is_not_judged_and_not_called_safe(town, judged):
    others = tulse_jax.simulate(users=PEOPLE, points_per_user=80, days=120, city_seed=1)
    found = judged(town, protected(others)[0])
    assert found["exposed"] is None
    assert "does not make it safe" in found["page"]


def test_a_vendors_noise_with_untouched_times_is_undone_without_a_key(town, judged):
    release, _ = protected(town, "noise", meters=2000)
    found = judged(town, release.rename(columns={"trajectory": "trip_id", "latitude": "lat", "longitude": "lng"}))
    assert found["key"]["known_share"] > 0.95
    assert found["attackers"]["receipt"]["won"] > 0.95
    assert found["learned"]["noise_meters"] == pytest.approx(2000, rel=0.1)


def test_weekly_pseudonyms_do_not_multiply_people(town, judged):
    release, key = protected(town, pseudonyms=True)
    release["user"] += release.groupby("trajectory").time.transform("first").dt.strftime("%W")
    found = judged(town, release, key.drop(columns="user"))
    assert found["read"]["people"] > 10 * PEOPLE
    assert {each["people"] for each in found["attackers"].values()} <= set(range(PEOPLE - 3, PEOPLE + 1))
    assert len(found["users"]) == PEOPLE
    assert found["attackers"]["other_trips"]["share"] > 0.7
    assert found["users"].release_won_by.str.contains("receipt").all()


def test_synthetic_tracks_that_keep_their_sources_lengths_and_weekdays_give_them_away(town, judged):
    weeks = town.to_pandas().assign(trajectory=lambda points: points.time.dt.strftime("%m"))
    weeks["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        weeks.time.dt.day_of_week * 24 + weeks.time.dt.hour, "h"
    )
    release, key = protected(weeks)
    random = np.random.default_rng(0)
    release[["latitude", "longitude"]] = release[["latitude", "longitude"]].sample(frac=1, random_state=0).to_numpy()
    release["time"] = release.time.dt.floor("D") + pd.to_timedelta(random.integers(24, size=len(release)), "h")
    found = judged(weeks, release, key)
    assert found["attackers"]["receipt"]["share"] > 0.9
    assert found["attackers"]["membership"]["share"] > 0.8


def test_a_record_that_ten_people_share_exposes_nobody_by_being_found(town, judged):
    release, key = protected(town)
    release = release.drop_duplicates("trajectory").assign(time=pd.Timestamp("2024-01-01"), latitude=45, longitude=-30)
    attackers = judged(town, release, key)["attackers"]
    assert {name: each["won"] for name, each in attackers.items() if each["won"] and name != "membership"} == {}


def test_removing_information_exposes_no_more_people(town, judged):
    release, key = protected(town, "cells", meters=500)
    undated = release.assign(time=release.time.dt.floor("30D"))
    one_place = undated.assign(latitude=45.0, longitude=-30.0)
    finer, coarser, coarsest = (judged(town, each, key)["exposed"] for each in (release, undated, one_place))
    assert finer["interval"][1] >= coarser["share"] > coarsest["interval"][1]


def test_a_trial_is_the_judgement_of_what_protect_writes(town, judged, tmp_path, monkeypatch):
    only_trials(monkeypatch, "Places with 3+ visitors only")
    [row] = tulse_jax.audit(town, tmp_path, **QUICK)["protections"]
    found = judged(town, *protected(town, "rare_places", meters=200, min_users=3))
    for name in ("receipt", "acquaintance", "past", "stranger", "membership"):  # A trial has one fold of the sixth.
        assert row["attackers"][name] == found["attackers"][name]
    assert all(row[name] == pytest.approx(found[name]) for name in ("map_change", "trips_removed", "points_removed"))


def test_without_a_user_column_each_trip_is_an_individual(town, judged):
    raw, _ = protected(town)
    found = judged(raw, *protected(raw, "cells", meters=1000))
    assert found["attackers"]["receipt"]["people"] == raw.trajectory.nunique()
    assert found["exposed"]["share"] > 0.95


def test_noise_leaves_homes_closer_than_its_mean_distance(judged):
    city = tulse_jax.simulate(users=PEOPLE, points_per_user=400)
    found = judged(city, *protected(city, "noise", meters=300, pseudonyms=True))
    assert found["top_place_error_meters"] < 150
    assert found["attackers"]["stranger"]["won"] > 0.5 > found["attackers"]["stranger"]["control"]


@pytest.mark.parametrize("turned", [False, True])
def test_moving_each_trip_or_turning_the_map_hides_nothing(judged, turned):
    trips = commutes(PEOPLE).drop(columns="purpose")
    release, key = protected(trips, "times", hours=1e5)
    place = (release.latitude - 45) + 1j * (release.longitude - 9)
    shifts = np.random.default_rng(0).normal(0, 0.3, (len(key), 2)) @ [1, 1j]
    place = place * np.exp(1j) if turned else place + shifts[release.trajectory.factorize()[0]]
    found = judged(trips, release.assign(latitude=45 + place.values.real, longitude=9 + place.values.imag), key)
    assert found["attackers"]["receipt"]["won"] > 0.98


def shifted_for_each_person(raw):
    """With pseudonyms, and with each person's own shift in time and in space."""
    release, key = protected(raw, pseudonyms=True)
    person = release.user.factorize()[0]
    random = np.random.default_rng(0)
    release["time"] += pd.to_timedelta(random.integers(10**7, size=PEOPLE)[person], "s")
    release[["latitude", "longitude"]] += random.normal(0, 0.2, (PEOPLE, 2))[person]
    return release, key


def as_loose_points(release, key):
    """Nothing says which belong together."""
    points = release.merge(key[["trajectory", "original_user", "original_trajectory"]])
    points = points.sample(frac=1, random_state=0).assign(trajectory=np.arange(len(points)))
    return points[["trajectory", "time", "latitude", "longitude"]], points.filter(regex="trajectory|original")


def test_gaps_give_away_a_trip_whose_shifted_points_are_published_apart(town, judged):
    release, key = shifted_for_each_person(town)
    attackers = judged(town, *as_loose_points(release, key))["attackers"]
    has_gap = release.groupby(["user", "trajectory"]).size() > 1
    assert attackers["receipt"]["won"] > has_gap.groupby("user").mean().mean() - 0.02
    assert attackers["membership"]["share"] > 0.9


def test_two_sightings_find_a_shifted_pseudonym_as_often_as_the_nearest_pair_of_points_does(town, judged):
    release, key = shifted_for_each_person(town)
    with mock.patch.object(shifts, "_singled_out", wraps=shifts._singled_out) as asked:
        found = judged(town, release, key)["attackers"]["acquaintance"]
    _, _, sightings, person, _ = asked.call_args.args

    points = release.merge(key[["trajectory", "original_user"]]).sort_values("original_user")
    meters = grid.earth_centered_meters(points.latitude.to_numpy(), points.longitude.to_numpy()).T
    published = np.c_[meters / 100, points.time.astype("int64") / 1e9].reshape(PEOPLE, -1, 4)
    steps = spatial.KDTree((published[:, None] - published[:, :, None]).reshape(-1, 4))
    seen = np.diff([np.c_[each.meters / 100, each.seconds / 1000] for each in sightings], axis=1)[:, 0]
    plain = np.mean(steps.query(seen)[1] // published.shape[1] ** 2 == person)
    assert plain > 0.5
    assert found["won"] > plain - 0.02


def test_gaps_tell_nothing_of_people_who_are_not_in_the_release(town, judged):
    release, key = as_loose_points(*shifted_for_each_person(town))
    is_kept = key.original_user < f"simulated-{PEOPLE // 2:06d}"
    users = judged(town, release[is_kept], key[is_kept])["users"].sort_values("user")
    assert users.release_membership[: PEOPLE // 2].mean() > 0.9
    assert users[["release_receipt", "release_membership"]][PEOPLE // 2 :].mean().max() < 0.15


def test_a_shifted_release_that_is_too_large_to_search_cannot_pass(town, judged, monkeypatch):
    monkeypatch.setattr(shifts, "MOST_LOOKUPS", 10**5)
    found = judged(town, *as_loose_points(*shifted_for_each_person(town)), max_risk=0.99)
    assert found["verdict"] == "cannot_tell"
    assert "too large to try every shift" in found["doubts"][0]


def test_noise_on_rounded_positions_is_rounded_away(judged):
    city = tulse_jax.simulate(users=PEOPLE, points_per_user=400).to_pandas()
    city[["latitude", "longitude"]] = (city[["latitude", "longitude"]] / 0.005).round() * 0.005
    assert judged(city, *protected(city, "noise", meters=500, pseudonyms=True))["top_place_error_meters"] < 1


def test_a_key_that_cannot_be_this_releases_is_refused(town, judged):
    release, key = protected(town)
    for wrong, message in (
        (key.assign(trajectory="other" + key.trajectory), "none of the release's trajectories"),
        (key.assign(original_user="nobody"), "nobody who is in --input"),
        (key.drop(columns="original_user"), "original_user"),
    ):
        with pytest.raises(InputError, match=message):
            judged(town, release, wrong)
    with pytest.raises(InputError, match="belongs to a --release"):
        judged(town, None, key)


def test_an_interrupted_audit_resumes_with_the_same_figures(town, tmp_path, monkeypatch):
    only_trials(monkeypatch, "Cells of 500 m", "Noise of 500 m")
    whole = tulse_jax.audit(town, tmp_path / "whole", **QUICK)
    tried = []
    run_trial = trials.Trials.of

    def stops_once(self, name, protection):
        tried.append(name)
        if len(tried) == 2:
            raise KeyboardInterrupt
        return run_trial(self, name, protection)

    monkeypatch.setattr(trials.Trials, "of", stops_once)
    with pytest.raises(KeyboardInterrupt):
        tulse_jax.audit(town, tmp_path / "cut", **QUICK)
    assert json.dumps(tulse_jax.audit(town, tmp_path / "cut", **QUICK)) == json.dumps(whole)
    assert tried == ["Cells of 500 m", "Noise of 500 m", "Noise of 500 m"]
    assert not (tmp_path / "cut" / "audit_steps").exists()


@pytest.mark.parametrize(("people", "shape"), [(30, (2, 2)), (200, (0.1, 3)), (60, (8, 0.5))])
def test_intervals_cover_a_known_share_when_people_differ(people, shape):
    random = np.random.default_rng(0)
    tried = 1 + random.poisson(random.lognormal(2, 0.7, (1000, people)))
    hits = random.binomial(tried, random.beta(*shape, tried.shape))
    low, high = np.transpose([rates.clustered_interval(*each) for each in zip(hits, tried, strict=True)])
    truth = shape[0] / sum(shape)
    assert 0.92 < np.mean((low <= truth) & (truth <= high)) < 0.99
