"""A full disk, a kill, damage and a newer format: each is named, and nothing finished is lost."""

import json
import re
import resource
import shutil
import time
import types

import numpy as np
import pyarrow.csv
import pytest
from helpers import TINY, finish, flags, start, weights_in

import tulse_jax
from tulse_jax import InputError


@pytest.fixture
def saved(tulse, tmp_path):
    tulse.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def city_file(city, tmp_path):
    pyarrow.csv.write_csv(city, tmp_path / "city.csv")
    return tmp_path / "city.csv"


def test_a_full_disk_stops_training_and_spares_the_finished_model(saved, monkeypatch):
    before = weights_in(saved)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left for a checkpoint"):
        patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
        tulse_jax.fit(None, "tulse", saved, **TINY | {"epochs": 4})
    assert np.array_equal(weights_in(saved), before)
    assert len(tulse_jax.fit(None, "tulse", saved, **TINY | {"epochs": 4}).metrics["epoch_seconds"]) == 4


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process.")
def test_a_write_that_fails_is_named_and_spares_what_was_there(saved, city_file, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut cached modules short.
    (output := tmp_path / "links.csv").write_text("earlier")
    before = weights_in(saved)
    for module, arguments in {
        "launch.train": flags(workdir=saved, **TINY | {"epochs": 4}),
        "launch.protect": flags(input=city_file, mechanism="noise", output=output),
    }.items():
        process = start(module, *arguments)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
        assert re.search(r"error: .*File too large.*Finished work is kept", finish(process, status=2))
    assert output.read_text() == "earlier" and np.array_equal(weights_in(saved), before)


def test_a_command_killed_while_it_writes_leaves_the_earlier_output(tmp_path):
    (output := tmp_path / "city.csv").write_text("earlier")
    process = start("launch.simulate", *flags(output=output, users=1_000_000))
    while process.poll() is None and not any(file.stat().st_size for file in tmp_path.glob(".partial-*")):
        time.sleep(0.02)
    process.kill()
    finish(process, status=-9)
    assert output.read_text() == "earlier"


@pytest.mark.parametrize("name", ["run.json", "data/manifest.json", "data/users.json"])
def test_a_newer_format_is_refused_and_left_alone(saved, city, name):
    newer = json.dumps(json.loads((saved / name).read_text()) | {"format_version": 2})
    (saved / name).write_text(newer)
    for use in (lambda: tulse_jax.load(saved).link(city), lambda: tulse_jax.fit(city, "tulse", saved, **TINY)):
        with pytest.raises(InputError, match="Upgrade tulse-jax"):
            use()
    assert (saved / name).read_text() == newer


def test_a_truncated_model_is_named_and_its_mend_works(saved, city):
    before = weights_in(saved)
    (saved / "model.npz").write_bytes((saved / "model.npz").read_bytes()[:500])
    with pytest.raises(InputError, match=r"model\.npz is damaged.*Delete metrics\.json"):
        tulse_jax.load(saved).link(city)
    (saved / "metrics.json").unlink()
    tulse_jax.fit(city, "tulse", saved, **TINY)
    assert np.array_equal(weights_in(saved), before)
