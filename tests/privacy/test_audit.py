import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import as_points, coarsened, prepared

import tulse_jax
from tulse_jax import InputError
from tulse_jax.data import holdout
from tulse_jax.data.load import loaded
from tulse_jax.data.settings import CitySettings, DataSettings, ReadSettings
from tulse_jax.data.simulate import simulated_table
from tulse_jax.privacy import risk, trials
from tulse_jax.privacy.attack import Hits
from tulse_jax.privacy.settings import Protection

pytestmark = pytest.mark.xdist_group("audit")
HOSTILE = "<img src=//127.0.0.1:9/x>"


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    city = simulated_table(CitySettings(20, 100))
    loner = city[:1].set_column(0, "user", [["=cmd()"]])
    workdir = tmp_path_factory.mktemp("audit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "PROTECTIONS", {"none": Protection("none"), "noise": Protection("noise", meters=5000)})
        patch.setattr(trials, "DUMMIES", {"dummies": Protection("dummies", generator="rotation")})
        data = pa.concat_tables([city, loner]).rename_columns({"user": HOSTILE})
        return tulse_jax.audit(data, workdir, user_column=HOSTILE, folds=2), workdir, data


def test_everyone_with_two_trips_is_assessed_and_each_trip_once(audited):
    results, workdir, _ = audited
    same = results["same_period"]
    assert (same["people"], results["read"]["people"]) == (20, 21)
    assert same["single"]["attempts"] == results["read"]["trips"] - 1
    assert same["pooled"]["share"] > 0.9 > same["single"]["share"] > results["past_only"]["chance"]
    users = pd.read_csv(workdir / "user_risk.csv").set_index("user")
    assert users.status["'=cmd()"] == "not assessed"
    assert users.same_period_trips_tested.sum() == same["single"]["attempts"]


def test_no_protection_gives_the_baseline_and_protection_less(audited):
    baseline, (none, noise, dummies) = audited[0]["same_period"]["single"], audited[0]["protections"]
    low, high = none["single"]["interval"]  # A trial tests one of the baseline's folds.
    assert low < baseline["share"] < high
    assert [none[name] for name in ("meters_moved", "map_change", "top_place_error_meters")] == pytest.approx([0] * 3)
    assert noise["single"]["share"] < none["single"]["share"] / 2
    assert noise["meters_moved"] == pytest.approx(5000, rel=0.05)
    assert 1.2 < dummies["dummies"]["anonymity"] < 2  # Geometry finds every track that moves, and no single check-in.
    assert "detector" not in dummies["dummies"]["real_found"]


def test_the_page_names_nobody_and_keeps_text_as_text(audited):
    results, workdir, data = audited
    page = re.sub(r"base64,[^\"]*", "", (workdir / "report.html").read_text())
    for text in (page, (workdir / "audit.json").read_text()):
        assert not re.search(r"simulated-0|cmd\(|4[45]\.\d{3,6}\b|-[23][09]\.\d{3}", text)
    assert results["read"]["bounding_box"] == [-31, 44, -29, 46]
    assert HOSTILE not in page
    assert all(words in page for words in ("&lt;img src=", "lower bound", "not assessed", "too few people"))
    assert tulse_jax.audit(data, workdir, user_column=HOSTILE, folds=2) == results
    with pytest.raises(InputError, match="--folds=2, not 3"):
        tulse_jax.audit(data, workdir, user_column=HOSTILE, folds=3)


@pytest.mark.skipif(not shutil.which("chromium") and "CI" not in os.environ, reason="needs Chromium")
def test_a_browser_loads_the_page_with_no_request(audited, tmp_path):
    def requests_of(html):
        (tmp_path / "page.html").write_text(html)
        quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
        quiet += " --disable-component-update --disable-sync"
        options = [*quiet.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
        options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [
            "chromium",
            "--headless",
            *options,
            f"--log-net-log={tmp_path}/log.json",
            "--dump-dom",
            f"file://{tmp_path}/page.html",
        ]
        assert (
            "Privacy audit" in subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        )
        events = [event.get("params", {}) for event in json.loads((tmp_path / "log.json").read_text())["events"]]
        return [event["url"] for event in events if event.get("initiator") in ("null", "file://")]

    page = re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', "", (audited[1] / "report.html").read_text())
    assert requests_of(page) == []
    assert requests_of(page + '<img src="http://127.0.0.1:8099/seen">') == ["http://127.0.0.1:8099/seen"]


def test_one_cell_and_no_times_leave_no_more_than_length_does(tmp_path):
    city = simulated_table(CitySettings(20, 100))
    trips = tulse_jax.protect(city, "none")
    erased = "cells:meters=1e6,times:hours=1e6"
    [row] = tulse_jax.audit(city, tmp_path, folds=2, protections=False, chains=erased)["candidates"]
    lengths = (
        trips[0]
        .to_pandas()
        .merge(trips[1].to_pandas())
        .groupby(["trajectory", "original_user"])
        .size()
        .reset_index(name="length")
    )
    best_by_length = lengths.groupby(["length", "original_user"]).size().groupby("length").max().sum() / len(lengths)
    assert row["single"]["share"] <= best_by_length < 0.15


def test_data_with_no_users_gets_unicity_alone(tmp_path):
    data = pa.table(
        {"trip": list("aabbcc"), "time": [1.7e9, 1.7001e9] * 3, "lat": [1.0, 2, 1, 2, 1, 3], "lon": [1.0] * 6}
    )
    results = tulse_jax.audit(data, tmp_path)
    assert results["same_period"] is None
    assert results["unicity"] == pytest.approx({"1": 1 / 6, "2": 1 / 3, "3": 1 / 3, "4": 1 / 3}, abs=0.02)
    assert "no user column" in (tmp_path / "report.html").read_text()
    assert (
        tulse_jax.audit(data.append_column("user", pc.utf8_upper(data["trip"])), tmp_path / "few")["past_only"] is None
    )


def test_nine_in_ten_allows_for_luck():
    tried, random = np.full(2000, 10), np.random.default_rng(0)
    equal = risk.exposed(random.binomial(tried, 0.75), tried)
    assert equal["allowing_for_luck"] < 20 < 400 < equal["observed"]
    truth = random.beta(3, 1, 2000)
    assert risk.exposed(random.binomial(tried, truth), tried)["allowing_for_luck"] == pytest.approx(
        (truth >= 0.9).sum(), rel=0.1
    )
    assert risk.exposed(np.array([9]), np.array([9]))["among"] == 0


def test_a_person_counts_once_however_many_turns_test_them():
    found = risk.of_people(Hits(*np.zeros((3, 0), int), np.array([0, 0, 0, 0, 5, 5]), np.array([0, 0, 0, 0, 1, -1])))
    assert (found["share"], found["attempts"]) == (0.5, 2)


def test_the_reports_people_are_the_mean_of_each_persons_risk(audited):
    results, workdir, _ = audited
    pooled, users = results["same_period"]["pooled"], pd.read_csv(workdir / "user_risk.csv")
    assert (pooled["share"], pooled["attempts"]) == (pytest.approx(users.same_period_pooled_linked_share.mean()), 20)


def test_an_attacker_that_diverges_is_an_error_and_no_verdict(city, tmp_path):
    with pytest.raises(InputError, match="became NaN"):
        tulse_jax.audit(city, tmp_path, folds=2, protections=False, attacker="evidence:learning_rate=1e30")
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("sampling", "unit", "kind"),
    [("checkins", "day", "check-ins or trips"), ("gps", "second", "GPS tracks"), ("gps", "minute", "GPS tracks")],
)
def test_coarse_times_do_not_change_the_kind_of_data(sampling, unit, kind, tmp_path):
    points = coarsened(simulated_table(CitySettings(1, 600, 20, sampling)), unit, 1)
    assert tulse_jax.audit(points, tmp_path)["chosen"]["kind"] == kind


def test_every_shipped_protection_is_tried_and_is_what_its_name_says(tmp_path):
    rows = tulse_jax.audit(simulated_table(CitySettings(20, 100)), tmp_path, folds=2, attacker="naive_bayes")[
        "protections"
    ]
    by_name = {row["name"]: row for row in rows}
    assert list(by_name) == [*trials.PROTECTIONS, *trials.DUMMIES]
    for name, row in by_name.items():
        number = float(re.sub(r"\D", "", name) or "nan")
        if name.startswith("Noise"):
            assert row["meters_moved"] == pytest.approx(number, rel=0.05)
        if name.startswith("Cells"):
            assert 0.1 * number < row["meters_moved"] < 0.71 * number
        if name.startswith("Times"):
            assert row["settings"]["hours"] == {"hour": 1, "day": 24, "days": 720}[name.split()[-1]]
            assert row["map_change"] == 0
        if name.startswith("Places"):
            assert row["settings"]["min_users"] == number and row["points_removed"] > 0
        if "dumm" in name:
            assert row["dummies"]["promised"] == number + 1
    linked = [by_name[name]["single"]["share"] for name in ("No protection", "Cells of 2,000 m", "Cells of 10,000 m")]
    assert linked == sorted(linked, reverse=True)


def test_on_gps_data_a_detector_judges_the_dummies(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "PROTECTIONS", {"noise": Protection("noise", meters=200)})
    monkeypatch.setattr(trials, "DUMMIES", {"walk": Protection("dummies", generator="mn")})
    gps = simulated_table(CitySettings(10, 4800, sampling="gps"))
    results = tulse_jax.audit(gps, tmp_path, folds=2)
    assert (results["chosen"]["kind"], results["chosen"]["cell_meters"]) == ("GPS tracks", 200)
    assert results["same_period"]["pooled"]["share"] > 0.8
    noise, walk, filtered = results["protections"]
    assert noise["single"]["share"] > 3 * results["same_period"]["chance"]
    assert walk["dummies"]["real_found"]["detector"] > 0.6
    assert filtered["name"] == trials.FILTERED


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_a_track_are_held_out_together(seed):
    tracks = as_points(prepared(simulated_table(CitySettings(4, 1500, sampling="gps")))[1])
    again = tracks.set_column(1, "trajectory", pc.add(tracks["trajectory"], 10**6))
    with loaded(pa.concat_tables([tracks, again]), ReadSettings(), DataSettings(), None, needs_user=True) as found:
        data = found.whole(with_copies=True)
    trips = data.trajectories
    folds = holdout.cross_validation(data, 4, seed)
    assert (sum(fold.tested for fold in folds) == 1).all()
    for fold in folds:
        assert not np.isin(trips.start_us[fold.tested], trips.start_us[fold.known]).any()
