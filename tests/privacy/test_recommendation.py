"""From raw trips to a release, and back to the judge."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import commutes, quadrants

import tulse_jax
from launch import protect
from tulse_jax import InputError
from tulse_jax.privacy import recommendation, trials

QUICK = {"folds": 2, "attacker": "naive_bayes", "quiet": True}
TRIPS = commutes(1500, 3)


@pytest.fixture(autouse=True)
def only_candidates(monkeypatch, tmp_path):
    monkeypatch.setattr(trials, "PROTECTIONS", {"No protection": trials.PROTECTIONS["No protection"]})
    monkeypatch.setattr(trials, "DUMMIES", {})
    monkeypatch.chdir(tmp_path)


def page_of(workdir):
    return re.sub(r"base64,[^\"]*", "", Path(workdir, "report.html").read_text("utf-8"))


def test_the_recommended_command_runs_as_printed_and_its_file_passes(capsys):
    TRIPS.rename(columns={"user": "the rider"}).to_csv("my trips.csv", index=False)
    reading = {"user_column": "the rider", "timezone": "Europe/Rome"}
    found = tulse_jax.audit("my trips.csv", "audit", **reading | QUICK | {"quiet": False})
    advice = found["recommendation"]
    passing = [row for row in found["candidates"] if recommendation.qualifies(row, 0.05)]
    assert 0 < len(passing) < len(found["candidates"])
    assert advice["confirmed"]["exposed"]["interval"][1] <= 0.05 < found["protections"][0]["exposed"]["share"]
    assert not any("flows" in row for row in found["candidates"] + found["protections"])
    page = page_of("audit")
    assert page.index("We recommend") < page.index("launch.protect") < page.index("A map of the flows")
    assert not re.search(r"(?i)\bturns\b|hierarchical|adtga-style|to 0 m|\bp\d+\b", page)
    assert all(words in page for words in ("“purpose”", found["files"]["input"]["sha256"], "Singling out"))

    words = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert words[:3] == ["python", "-m", "launch.protect"]
    protect.main(words[3:])
    output = words[-1].removeprefix("--output=")
    judged = tulse_jax.audit("my trips.csv", "check", release=output, **reading | QUICK)["release"]
    assert judged["exposed"]["share"] < 0.05


def test_twenty_people_are_too_few():
    advice = tulse_jax.audit(commutes(20), "audit", **QUICK)["recommendation"]
    assert (advice["mechanism"], advice["reason"]) == (None, "too_few_people")
    assert "too few people" in page_of("audit")


def test_where_people_are_spread_thin_it_turns_to_coarser_zones():
    found = tulse_jax.audit(commutes(1500, 3, spread_degrees=0.12), "audit", **QUICK)
    [noisy] = (row for row in found["candidates"] if row["mechanism"] == "flows:meters=2000:epsilon=1")
    assert "refused" in noisy or noisy["usefulness"]["trips_kept"] < 0.05
    assert re.search(r"meters=(5|10|20)000", found["recommendation"]["mechanism"])


def test_of_the_holders_chains_none_may_qualify():
    found = tulse_jax.audit(TRIPS, "audit", chains=["cells", "flows:meters=1000:min_people=2", "min_people"], **QUICK)
    refused = {row["mechanism"] for row in found["candidates"] if "refused" in row}
    assert (len(found["candidates"]), refused) == (3, {"min_people:k=10"})
    assert found["recommendation"]["reason"] == "nothing_qualifies"


def test_one_that_passed_by_luck_gives_way_to_the_next():
    def row(name, score, high):
        return {
            "mechanism": name,
            "usefulness": {"score": score, "trips_kept": score},
            "exposed": {"interval": [0, high]},
        }

    rows = [row("safe", 0.3, 0.01), row("lucky", 0.6, 0.04), row("unsafe", 0.9, 0.06), row("dull", 0.1, 0)]
    assert recommendation.chosen(rows, 0.05, lambda name: row(name, 0, 0.1 * (name == "lucky")))["mechanism"] == "safe"


def test_usefulness_is_at_the_holders_zones_and_periods():
    chains = ["none", "cells:meters=2000", "cells:meters=10000", "times:hours=720"]
    found = tulse_jax.audit(commutes(30), "audit", chains=chains, period_hours=6, protections=False, **QUICK)
    raw, same_cells, larger_cells, monthly = (row["usefulness"] for row in found["candidates"])
    assert list(raw.values()) == pytest.approx([1] * 7)
    assert same_cells["flows"] == pytest.approx(1)
    assert larger_cells["flows"] < 0.5 and monthly["flows"] < 0.7


def judged(release, raw=TRIPS, workdir="check", **settings):
    return tulse_jax.audit(raw, workdir, release=release, **QUICK | settings)["release"]


@pytest.mark.parametrize(
    "mechanism",
    [
        "flows:meters=4000:min_people=10",
        "flows:meters=4000:min_people=5:average_below=20",
        "visits:meters=1234:hours=168:min_people=5",
        "no_dates,flows:meters=7000:hours=6:min_people=10",
    ],
)
def test_a_file_of_counts_is_judged_as_its_trial_is(mechanism):
    TRIPS.to_csv("t.csv", index=False)
    protect.main(
        ["--input=t.csv", f"--mechanism={mechanism}", "--output=c.csv", "--keep=purpose", "--timezone=Asia/Tokyo"]
    )
    found = tulse_jax.audit("t.csv", "check", release="c.csv", chains=mechanism, timezone="Asia/Tokyo", **QUICK)
    [trial] = found["candidates"]
    assert found["release"]["exposed"] == trial["exposed"]
    assert found["release"]["usefulness"] == pytest.approx(trial["usefulness"])


def test_one_who_knows_everybody_else_beats_a_threshold_and_not_noise():
    exact, noisy = (
        judged(tulse_jax.protect(TRIPS, f"flows:meters=7000:{guard}")[0], workdir=guard)["knowing_all_others"]
        for guard in ("min_people=10", "epsilon=1")
    )
    assert exact["share"] > 0.9
    assert noisy["share"] < 0.15


def test_a_threshold_on_trips_exposes_commuters():
    trips = commutes(100, 60)
    ends = trips.filter(regex="_l").round(2)
    counts = ends.value_counts().rename("n_trips").reset_index().query("n_trips >= 10")
    found = judged(counts, trips)
    assert found["exposed"]["share"] > 0.5
    assert "Do not publish" in page_of("check")


def test_counts_between_named_polygons_need_the_zones(tmp_path):
    zones = quadrants(tmp_path / "zones.json")
    counts = tulse_jax.protect(TRIPS, "flows", min_people=10, zones=zones)[0].select(["origin", "destination", "trips"])
    assert judged(counts, zones=zones)["usefulness"]["flows"] == pytest.approx(1)
    with pytest.raises(InputError, match="give --zones"):
        judged(counts, workdir="without")


def test_counts_of_other_data_are_not_called_safe():
    counts, _ = tulse_jax.protect(TRIPS.assign(start_lat=46.0), "flows:meters=5000:min_people=10")
    assert judged(counts)["exposed"] is None
    assert "does not make it safe" in page_of("check")


def test_a_kept_column_counts_as_published():
    trips = TRIPS.assign(fare=np.arange(len(TRIPS)) / 100)
    chain = "ends,cells:meters=100000,times:hours=100000"
    plain, with_fare = (
        judged(release, trips, str(keep), key=key)["attackers"]["receipt"]["won"]
        for keep in (None, "fare")
        for release, key in [tulse_jax.protect(trips, chain, keep=keep, layout="trips")]
    )
    assert plain < 0.05 < 0.95 < with_fare
