"""No command destroys an input, a key, a work folder's files, or anything in somebody else's folder."""

import os
import shutil
from pathlib import Path

import pyarrow.csv
import pytest
from helpers import TINY, refusal

import tulse_jax
from launch import audit, compare, export, link, prepare, protect, simulate, train
from tulse_jax import InputError
from tulse_jax.api import outputs
from tulse_jax.core.workdir import MARKER


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def home(city, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw").mkdir()
    pyarrow.csv.write_csv(city, tmp_path / "raw/t.csv")
    (tmp_path / "alias").symlink_to("raw")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/soft.csv").symlink_to("../raw/t.csv")
    os.link(tmp_path / "raw/t.csv", tmp_path / "hard.csv")
    return tmp_path


@pytest.mark.parametrize(
    "files",
    [
        "--input=~/raw/t.csv --output=~/raw/t.csv",
        "--input=~/raw/t.csv --output=raw/../alias/t.csv",
        "--input=raw/t.csv --output=hard.csv",
        "--input=linked/soft.csv --output=raw/t.csv",
        "--input=linked --output=raw/t.csv",
        "--input=linked/*.csv --output=raw/t.csv",
        "--input=~/raw/*.csv --output=raw/t.csv",
        "--input=alias/*.csv --output=raw/new.csv",
        "--input=raw/**/*.csv --output=raw/new.csv",
        "--input=~/raw --output=raw/new.csv",
        "--input=~/raw/t.csv --output=r.csv --key=~/raw/t.csv",
        "--input=raw/t.csv --output=~/r.csv --key=~/r.csv",
        "--input=raw/t.csv --output=r.csv --key=R.csv",
    ],
)
def test_protect_spares_its_input_and_its_key(home, files):
    before = contents(home)
    assert "Choose" in refusal(protect, f"{files} --mechanism=noise")
    assert contents(home) == before


def test_an_output_beside_a_glob_is_no_part_of_it(home):
    for _ in range(2):
        protect.main(["--input=raw/t*.csv", "--output=raw/release.csv", "--mechanism=noise"])
    assert (home / "raw/release.csv").exists()


@pytest.mark.parametrize("key", ["key.csv", "key.parquet"])
def test_no_later_command_replaces_a_key(home, key):
    first = f"--input=raw/t.csv --mechanism=noise --output=first.csv --key={key}"
    protect.main(first.split())
    before = contents(home)
    for module, arguments in (
        (protect, first.replace("first", "second")),
        (protect, f"--input=raw/t.csv --mechanism=noise --output={key}"),
        (simulate, f"--output={key}"),
    ):
        assert "key of an earlier release" in refusal(module, arguments)
    assert contents(home) == before


def test_of_two_jobs_with_one_key_the_second_writes_nothing(city, tmp_path):
    outputs.write_release([city], f"{tmp_path}/first.csv", [city[:1]], f"{tmp_path}/key.csv")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="never replaces"):
        outputs.write_release([city], f"{tmp_path}/second.csv", [city[:2]], f"{tmp_path}/key.csv")
    assert contents(tmp_path) == before


def test_export_spares_the_raw_input_and_shards_behind_a_link(home):
    tulse_jax.prepare("raw/t.csv", "work")
    (home / "work/data").rename("disk")
    (home / "work/data").symlink_to("../disk")
    before = contents(home)
    for output in ("raw/t.csv", "work/data/train-00000.parquet", "disk/train-00000.parquet"):
        refusal(export, f"--workdir=work --output={output}")
    assert contents(home) == before


@pytest.mark.parametrize("name", ["predictions.parquet", "data/train-00000.parquet", "data/new.csv", "user_risk.csv"])
def test_no_output_replaces_a_file_of_any_work_folder(home, tulse, name):
    tulse.save("work")
    before = contents(home)
    for module, arguments in (
        (link, "--workdir=~/work --input=raw/t.csv"),
        (link, f"--workdir={tulse.workdir} --input=raw/t.csv"),
        (export, "--workdir=work"),
        (protect, "--input=raw/t.csv --mechanism=none"),
    ):
        assert "work folder" in refusal(module, f"{arguments} --output=~/work/{name}")
    assert contents(home) == before
    export.main(["--workdir=work", "--output=work/points.csv"])


@pytest.mark.parametrize("module", [prepare, train, compare, audit])
def test_somebody_elses_folder_is_left_alone(home, module):
    names = (
        "data/train-00000.parquet",
        "data/manifest.json",
        "run.json",
        "model.npz",
        "checkpoints/400/x",
        ".partial-1",
    )
    for path in (home / "mine" / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"format_version": 1}')
    before = contents(home)
    assert "is not a work folder" in refusal(module, "--input=raw/t.csv --workdir=mine")
    assert contents(home) == before


def test_a_work_folder_inside_the_input_is_not_read_as_input(home):
    manifest = tulse_jax.prepare("raw", "raw/work")
    (home / "raw/work" / MARKER).unlink()  # As in 0.1.0.
    assert tulse_jax.prepare("raw", "raw/work") == manifest


def test_save_copies_the_model_and_nothing_else(tulse, tmp_path):
    shutil.copytree(tulse.workdir, tmp_path / "work")
    for name in ("diary.txt", "data/diary.txt", "user_risk.csv"):
        (tmp_path / "work" / name).write_text("private")
    tulse_jax.load(tmp_path / "work").save(tmp_path / "saved")
    assert b"private" not in contents(tmp_path / "saved").values()
    assert tulse_jax.fit(None, "tulse", tmp_path / "saved", **TINY).metrics == tulse.metrics
    with pytest.raises(InputError, match="exists already"):
        tulse.save(tmp_path / "work")
    with pytest.raises(InputError, match="among the files"):
        tulse.save(tulse.workdir / "checkpoints/copy")


def test_a_comparisons_run_can_be_saved(city, tmp_path):
    tulse_jax.compare(city, tmp_path / "all", models="naive_bayes")
    run = tulse_jax.load(tmp_path / "all/runs/naive_bayes-seed0")
    run.save(tmp_path / "saved")
    expected = run.link(city)
    shutil.rmtree(tmp_path / "all")
    assert tulse_jax.load(tmp_path / "saved").link(city) == expected
