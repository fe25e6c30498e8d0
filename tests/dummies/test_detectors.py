import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest
from helpers import as_points, dataset_in, flags, stored

import tulse_jax
from launch import detect
from tulse_jax import InputError
from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import simulated_table
from tulse_jax.dummies import tracks, traffic
from tulse_jax.dummies.detector import Windows

pytestmark = pytest.mark.xdist_group("detectors")


@pytest.fixture(scope="module")
def gps():
    return simulated_table(CitySettings(20, 4000, sampling="gps"))


@pytest.fixture(scope="module")
def ours(gps):
    return tulse_jax.fit(gps, "dummy_detector", batch_size=32)


@pytest.fixture(scope="module")
def cnn(gps):
    return tulse_jax.fit(gps, "dummy_cnn", epochs=2)


@pytest.fixture(params=["ours", "cnn"])
def detector(request):
    return request.getfixturevalue(request.param)


def test_it_catches_dummies_of_unseen_users_and_passes_its_controls(detector):
    users = [set(stored(detector.workdir, [part])["user"].to_pylist()) for part in ("train", "validation", "test")]
    assert sum(map(len, users)) == len(set.union(*users)) == 20
    test = detector.metrics["test"]
    assert test["false_alarms"]["sections"] < 0.15 < 0.85 < test["generators"]["mn"]["auc_sections"]
    assert test["control"]["sections"] < test["false_alarms"]["sections"] + 0.01
    assert test["generators"]["replay"]["auc_sections"] == pytest.approx(0.5, abs=0.1)
    assert all((detector.workdir / f"{name}.png").exists() for name in ("roc", "detection", "confusion"))


def test_only_ours_sees_rotation(ours, cnn):
    assert ours.metrics["test"]["generators"]["adtga"]["sections"] > 0.8
    assert ours.metrics["test"]["generators"]["rotation"]["auc_tracks"] > 0.85
    assert cnn.metrics["test"]["generators"]["rotation"]["auc_tracks"] == pytest.approx(0.5, abs=0.03)
    assert len(cnn.metrics["w_sweep"]) == 11


def test_in_a_new_city_it_abstains_from_the_map_and_still_catches_random_walks(ours):
    points = as_points(stored(ours.workdir, ["test"]))
    abroad = points.set_column(4, "longitude", pc.add(points["longitude"], 50))
    release, key = tulse_jax.protect(abroad, "dummies", generator="mn", k=1, seed=0)
    verdicts = (
        ours.detect(release).to_pandas().dropna().merge(key.to_pandas(), on="trajectory", suffixes=("", "_truly"))
    )
    flagged = verdicts.groupby("is_dummy_truly").is_dummy.mean()
    assert flagged[False] < 0.05 < 0.8 < flagged[True]


def test_protect_keeps_the_dummies_that_fool_a_detector(ours, city):
    points = as_points(stored(ours.workdir, ["test"]))

    def suspicion(**settings):
        release, key = tulse_jax.protect(points, "dummies", generator="rotation", k=1, seed=0, **settings)
        assert len(release) == 2 * len(points)
        verdicts = ours.detect(release).to_pandas().drop(columns="is_dummy").merge(key.to_pandas())
        return verdicts[verdicts.is_dummy].dummy_probability.mean()

    assert suspicion(detector=ours.workdir) < suspicion() - 0.05
    with pytest.raises(InputError, match="can score none"):
        tulse_jax.protect(city, "dummies", detector=ours.workdir)


def test_a_training_track_never_meets_its_own_users_traffic(ours):
    real = tracks.read_tracks(dataset_in(ours.workdir), ours.workdir / "sections", "train", is_recorded=True)
    own = real.user % traffic.FOLDS == real.user[0] % traffic.FOLDS
    asked = Windows.of(real.take(own).windows())
    left_out = traffic.TrafficByFold.count(real).evidence_without(asked, real.user[own])
    np.testing.assert_array_equal(left_out, traffic.TrafficByFold.count(real.take(~own)).total.evidence(asked))
    assert left_out.any()


def test_detect_gives_every_trajectory_a_row(detector, tmp_path):
    walk = np.cumsum(np.random.default_rng(0).uniform(-1e-4, 1e-4, (83, 2)), 0)
    kinds = {
        "dummy": (walk, 5),
        "short": (walk[:7], 5),
        "still": (0 * walk, 5),
        "sparse": (walk, 60),
        "unusable": ([[-45, 30]], 5),
    }
    rows = [
        {"track_id": name, "time": 1_700_000_000 + n * step, "lat": 45 + y, "lon": -30 + x}
        for name, (track, step) in kinds.items()
        for n, (y, x) in enumerate(track)
    ]
    pa.csv.write_csv(pa.Table.from_pylist(rows), tmp_path / "in.csv")
    detect.main(
        flags(workdir=detector.workdir, input=tmp_path / "in.csv", output=tmp_path / "out.csv", false_alarm_rate=0.25)
    )
    found = {row["trajectory"]: row for row in pa.csv.read_csv(tmp_path / "out.csv").to_pylist()}
    assert (found["dummy"]["sections"], found.pop("dummy")["is_dummy"]) == (10, True)
    assert [(row["sections"], row["dummy_probability"], row["is_dummy"]) for row in found.values()] == [
        (0, None, None)
    ] * 4


def test_the_false_alarm_rate_sets_the_threshold(detector):
    is_recorded = detector.method.reads_recorded_points
    real = tracks.read_tracks(dataset_in(detector.workdir), detector.workdir / "sections", "validation", is_recorded)
    row, step = np.divmod(np.arange(40 * len(real)), 40)
    points = pa.table(
        {
            "tid": row,
            "time": 1_700_000_000 + 5 * step,
            "lat": real.degrees[..., 0].ravel(),
            "lon": real.degrees[..., 1].ravel(),
        }
    )
    for rate in (0.03, 0.3):
        assert rate / 10 < pc.mean(detector.detect(points, false_alarm_rate=rate)["is_dummy"]).as_py() <= rate


def test_the_wrong_kind_of_model_or_data_is_refused(cnn, city, gps):
    with pytest.raises(InputError, match="Linking needs a linker"):
        cnn.link(gps)
    with pytest.raises(InputError, match="needs GPS tracks"):
        tulse_jax.fit(city, "dummy_cnn")


def test_it_says_that_it_knows_only_simulated_data_and_few_users(gps, tmp_path, capsys):
    tulse_jax.fit(gps, "dummy_cnn", epochs=1, simulated=True).save(tmp_path / "saved")
    assert "Users who set the thresholds: 4." in capsys.readouterr().out
    tulse_jax.load(tmp_path / "saved").detect(gps[:3])
    said = capsys.readouterr().out
    assert "trained on simulated data" in said and "--max_gap_seconds=10" in said
