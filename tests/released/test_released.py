"""Work folders as earlier releases wrote them.

`0.1.0.tar.xz` is that release's comparison of `MODELS` with `SETTINGS` on a simulated city, less pictures and tables.
Only TULSE's and TULAR's newest checkpoints are kept.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import as_points, stored

import tulse_jax
from tulse_jax import InputError
from tulse_jax.training import precision

MODELS = ["tulse", "tulam", "tular", "tuler:encoder=gru", "tulse:encoder=transformer", "maintul", "evidence"]
SETTINGS = {"units": 4, "heads": 1, "batch_size": 20, "learning_rate": 0.01, "epochs": 2}


@pytest.fixture
def runs(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "0.1.0.tar.xz", tmp_path)
    return {model: tmp_path / "runs" / f"{model.replace(':', '-')}-seed0" for model in MODELS}


def probabilities(run):
    return np.array(pq.read_table(run / "predictions.parquet")["probabilities"].to_pylist())


@pytest.mark.parametrize("model", MODELS)
def test_a_model_links_as_it_did(runs, tmp_path, model):
    links = tulse_jax.load(runs[model]).link(as_points(stored(tmp_path, ["test"])).drop_columns("user")).to_pandas()
    found = links.astype({"trajectory": int}).groupby("trajectory").probability.agg(list).tolist()
    np.testing.assert_allclose(found, probabilities(runs[model]), atol=1e-5)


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


def test_a_comparison_reuses_its_runs_and_says_whose_they_are(runs, tmp_path):
    table = tulse_jax.compare(None, tmp_path, models=",".join(MODELS), **SETTINGS)
    assert table["code"].to_pylist() == ["0.1.0"] * len(MODELS)


def test_a_newer_model_is_refused(runs):
    np.savez(runs["tulse"] / "model.npz", format_version=3)
    with pytest.raises(InputError, match="Upgrade tulse-jax"):
        tulse_jax.load(runs["tulse"]).linker  # noqa: B018
