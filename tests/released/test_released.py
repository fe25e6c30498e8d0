"""Work folders as earlier releases wrote them. `0.1.0-tulse.zip` is that release's run of `SETTINGS`, less pictures."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import as_points, stored

import tulse_jax
from tulse_jax import InputError

SETTINGS = {"units": 4, "heads": 1, "batch_size": 20, "learning_rate": 0.01, "epochs": 2}  # On a simulated city.


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "0.1.0-tulse.zip", tmp_path)
    return tmp_path


def probabilities(workdir):
    return np.array(pq.read_table(workdir / "predictions.parquet")["probabilities"].to_pylist())


def test_its_model_links_as_it_did(released):
    links = tulse_jax.load(released).link(as_points(stored(released, ["test"])).drop_columns("user")).to_pandas()
    found = links.astype({"trajectory": int}).groupby("trajectory").probability.agg(list).tolist()
    np.testing.assert_allclose(found, probabilities(released), atol=1e-6)


def test_its_checkpoint_gives_the_same_model_and_trains_on(released):
    before = probabilities(released)
    (released / "metrics.json").unlink()
    (released / "predictions.parquet").unlink()
    first = tulse_jax.fit(None, "tulse", released, **SETTINGS).metrics
    np.testing.assert_allclose(probabilities(released), before, atol=1e-6)
    continued = tulse_jax.fit(None, "tulse", released, **SETTINGS | {"epochs": 3}).metrics
    assert continued["epoch_seconds"][:-1] == first["epoch_seconds"]


def test_a_newer_model_is_refused(released):
    np.savez(released / "model.npz", format_version=3)
    with pytest.raises(InputError, match="Upgrade tulse-jax"):
        tulse_jax.load(released).linker  # noqa: B018
