"""Work folders as earlier releases wrote them.

`0.1.0.tar.xz` is that release's comparison of `MODELS` with `SETTINGS` on a simulated city, less pictures and tables.
Only TULSE's and TULAR's newest checkpoints are kept. `0.1.0-others.tar.xz` has the classical linkers, a temporal split,
both detectors with their verdicts on some simulated tracks, and an audit. `0.1.0-evidence.tar.xz` is the evidence
linker after one epoch on that city, with its checkpoint.
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import as_points, stored

import tulse_jax
from tulse_jax import InputError
from tulse_jax.core import storage
from tulse_jax.linking.neural.papers import TulseLinker
from tulse_jax.training import precision

MODELS = ["tulse", "tulam", "tular", "tuler:encoder=gru", "tulse:encoder=transformer", "maintul", "evidence"]
SETTINGS = {"units": 4, "heads": 1, "batch_size": 20, "learning_rate": 0.01, "epochs": 2}


@pytest.fixture
def runs(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "0.1.0.tar.xz", tmp_path)
    return {model: tmp_path / "runs" / f"{model.replace(':', '-')}-seed0" for model in MODELS}


def probabilities(run):
    return np.array(pq.read_table(run / "predictions.parquet")["probabilities"].to_pylist())


def linked(run, data, model=None):
    """The same, from linking the test set afresh."""
    test = as_points(stored(data, ["test"])).drop_columns("user")
    links = tulse_jax.load(run, model).link(test, top_k=10).to_pandas()
    return links.astype({"trajectory": int}).groupby("trajectory").probability.agg(list).tolist()


@pytest.mark.parametrize("model", MODELS)
def test_a_model_links_as_it_did(runs, tmp_path, model):
    np.testing.assert_allclose(linked(runs[model], tmp_path), probabilities(runs[model]), atol=1e-5)


@pytest.mark.parametrize("model", ["tulse", "tular"])
def test_a_checkpoint_gives_the_same_model_and_trains_on(runs, tmp_path, model, monkeypatch):
    monkeypatch.setattr(precision, "resolve", lambda *_: "bfloat16")  # As `auto` does for a wider network.
    run = runs[model]
    before = probabilities(run)
    (run / "metrics.json").unlink()
    (run / "predictions.parquet").unlink()
    tulse_jax.compare(None, tmp_path, models=model, preset=SETTINGS)
    np.testing.assert_allclose(probabilities(run), before, atol=1e-6)
    earlier_seconds = tulse_jax.load(run).metrics["epoch_seconds"]
    tulse_jax.compare(None, tmp_path, models=model, preset=SETTINGS, epochs=3)
    assert tulse_jax.load(run).metrics["epoch_seconds"][:-1] == earlier_seconds


def test_an_evidence_checkpoint_keeps_its_network_however_often_it_is_resumed(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "0.1.0-evidence.tar.xz", tmp_path)
    before = tulse_jax.load(tmp_path).fitted
    (tmp_path / "metrics.json").unlink()
    for epochs in (1, 2, 3):
        model = tulse_jax.fit(None, "evidence", tmp_path, epochs=epochs)
        assert (model.fitted.statistics, model.fitted.activation) == (before.statistics, "relu")
        assert len(model.metrics["epoch_seconds"]) == epochs
        is_as_before = np.array_equal(model.params["point"]["kernel"], before.params["point"]["kernel"])
        assert is_as_before == (model.metrics["best_epoch"] == 1)


def test_a_comparison_reuses_its_runs_and_says_whose_they_are(runs, tmp_path):
    table = tulse_jax.compare(None, tmp_path, models=",".join(MODELS), **SETTINGS)
    assert table["code"].to_pylist() == ["0.1.0"] * len(MODELS)


def test_a_keyword_that_an_old_numpy_stored_is_no_array_of_the_model(runs, tmp_path):
    path = runs["tulse"] / "model.npz"
    with zipfile.ZipFile(path, "a") as archive, archive.open("allow_pickle.npy", "w") as file:
        np.save(file, False)
    np.testing.assert_allclose(linked(runs["tulse"], tmp_path), probabilities(runs["tulse"]), atol=1e-5)


def test_a_checkpoint_trains_on_in_a_bucket(runs, tmp_path, bucket, capsys):
    for name, file in storage.files_in(storage.locate(tmp_path)).items():
        (bucket / name).write_bytes(file.read_bytes())
    tulse_jax.compare(None, bucket, models="tulse", preset=SETTINGS, epochs=3)
    assert "Resuming after epoch 2" in capsys.readouterr().out


def test_a_newer_model_is_refused(runs):
    np.savez(runs["tulse"] / "model.npz", format_version=4)
    with pytest.raises(InputError, match="Upgrade tulse-jax"):
        tulse_jax.load(runs["tulse"]).fitted  # noqa: B018


@pytest.fixture
def others(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "0.1.0-others.tar.xz", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["naive_bayes", "aaf", "lcss", "lda", "svm", "temporal"])
def test_a_classical_or_temporal_model_links_as_it_did(others, name):
    data = others / ("temporal" if name == "temporal" else "linkers")
    run = data if name == "temporal" else data / f"runs/{name}-seed0"
    np.testing.assert_allclose(linked(run, data), probabilities(run), atol=1e-5)


@pytest.mark.parametrize("name", ["dummy_cnn", "dummy_detector"])
def test_a_detector_judges_as_it_did(others, name):
    found = tulse_jax.load(others / name).detect(others / "tracks.parquet").to_pandas()
    pd.testing.assert_frame_equal(found, pd.read_parquet(others / f"{name}.parquet"), atol=1e-5)
    assert found.dummy_probability.nunique() > 1
    assert tulse_jax.fit(None, name, others / name, epochs=1).metrics == tulse_jax.load(others / name).metrics


def test_an_audit_is_reused_and_said_to_be_an_old_one(others, capsys):
    stored_results = json.loads((others / "audit/audit.json").read_text())
    assert tulse_jax.audit(others / "city.parquet", others / "audit", folds=2, protections=False) == stored_results
    assert "made by version 0.1.0" in capsys.readouterr().out


def test_a_network_of_the_users_own_opens_once_its_class_is_named(runs, tmp_path):
    """In 0.1.0 it had a bare name in the package's table."""

    class Ported(TulseLinker):
        pass

    description = runs["tulse"] / "run.json"
    description.write_text(description.read_text().replace('"model": "tulse"', '"model": "mine"'))
    np.testing.assert_allclose(linked(runs["tulse"], tmp_path, Ported), probabilities(runs["tulse"]), atol=1e-5)
