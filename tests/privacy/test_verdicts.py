"""No file passes for what the audit did not test."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import commutes

import tulse_jax

RAW = commutes(120, trips_each=4).assign(trip_id=np.arange(480) + 7000, fare=np.arange(480) / 4)
POSITIONS = ["start_lat", "start_lon", "end_lat", "end_lon"]
NEW_NAMES = "r" + pd.Series(np.random.default_rng(0).permutation(len(RAW))).astype(str)
SAFE = pd.DataFrame({"trip_id": NEW_NAMES, "start_time": "2024-03-01 12:00", "end_time": "2024-03-01 12:00"}).join(
    RAW[POSITIONS].round(0)
)
KEY = pd.DataFrame({"trajectory": NEW_NAMES, "original_user": RAW.user, "original_trajectory": RAW.trip_id})
EXACT = RAW[::12][SAFE.columns].assign(trip_id=lambda rows: "exact" + rows.index.astype(str))
FLOWS = SAFE.groupby(POSITIONS).size().reset_index(name="trips")


@pytest.fixture
def judged(tmp_path_factory):
    def judged(release, key=None, raw=RAW, **settings):
        workdir = tmp_path_factory.mktemp("judged")
        quick = {"folds": 2, "attacker": "naive_bayes", "max_risk": 0.25, "quiet": True}
        tulse_jax.audit(raw, workdir, release=release, key=key, **quick | settings)
        return json.loads((workdir / "audit.json").read_text())["release"]

    return judged


@pytest.mark.parametrize("release", [SAFE, FLOWS], ids=["records", "counts"])
def test_what_everybody_shares_passes(release, judged):
    assert judged(release)["verdict"] == "within_limit"


DOUBTFUL = {
    "could not be read": (pd.concat([SAFE, EXACT[:20].assign(start_time=None, end_time=None)]), KEY),
    "“fare” was not tested": (SAFE.assign(fare="$" + RAW.fare.astype(str)), KEY),
    "“user” holds the raw data's own": (SAFE.assign(user=RAW.user), KEY),
    "“trip_id” holds the raw data's own": (SAFE.assign(trip_id=RAW.trip_id), None),
    "holds only 1 of the 120 people": (RAW[:4][SAFE.columns].assign(trip_id=NEW_NAMES), None),
    "tested added up": (SAFE[POSITIONS].assign(origin=NEW_NAMES, trips=1), None),
}


@pytest.mark.parametrize("doubt", DOUBTFUL)
def test_a_doubt_withholds_the_pass_and_the_map(doubt, judged):
    found = judged(*DOUBTFUL[doubt])
    assert found["verdict"] != "within_limit"
    assert doubt in " ".join(found["doubts"])
    assert "flows" not in found


def test_records_that_the_key_omits_are_traced(judged):
    found = judged(pd.concat([SAFE.drop(EXACT.index), EXACT]), KEY)
    assert found["key"]["known_share"] == 1
    assert found["attackers"]["receipt"]["won"] >= len(EXACT) / len(RAW)


@pytest.mark.parametrize("pseudonyms", [False, True])
def test_a_rounded_release_is_judged_alike_with_its_key_and_without(pseudonyms, judged):
    chain = "cells:meters=5000,no_dates"
    release, key = tulse_jax.protect(RAW, chain, pseudonyms=pseudonyms, timezone="Europe/Rome", seed=0, quiet=True)
    keyed, unkeyed = (judged(release, each, timezone="Europe/Rome") for each in (key, None))
    assert keyed["key"]["agreement"] == 1
    assert keyed["exposed"]["share"] > 0.5
    assert unkeyed["exposed"]["share"] == pytest.approx(keyed["exposed"]["share"], abs=0.02)


@pytest.mark.parametrize("inset", [0, 0.5])
def test_another_tools_grid_is_recognised(inset, judged):
    cells = (np.floor(RAW[POSITIONS] / 0.05) + inset) * 0.05
    found = judged(cells.round(6).groupby(POSITIONS).size().reset_index(name="trips").query("trips >= 5"))
    assert found["is_exact"]


def test_a_file_of_bare_points_is_judged(judged):
    starts = RAW[["start_time", "start_lat", "start_lon"]].set_axis(["time", "lat", "lon"], axis=1)
    assert judged(starts)["verdict"] == "over_limit"


def test_our_own_release_is_read_whatever_flags_the_raw_data_needs(judged, tmp_path):
    points = tulse_jax.simulate(users=12, points_per_user=30).to_pandas()
    points.assign(time=points.time.dt.strftime("%Hh%M:%S %j/%Y"))[["longitude", "latitude", "time", "user"]].to_csv(
        tmp_path / "raw.csv", header=False, index=False
    )
    flags = {"columns": "longitude,latitude,time,user", "time_format": "%Hh%M:%S %j/%Y"}
    tulse_jax.protect(tmp_path / "raw.csv", "none", **flags)[0].to_pandas().to_csv(tmp_path / "r.csv", index=False)
    assert judged(tmp_path / "r.csv", raw=tmp_path / "raw.csv", **flags)["verdict"] == "over_limit"
