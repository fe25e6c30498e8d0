"""Inputs, outputs and work folders in an emulated bucket."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from emulator import Fault
from etils.epath import gpath
from helpers import TINY, prepared, refusal, stored

import tulse_jax
from launch import link, prepare, protect
from tulse_jax import InputError
from tulse_jax.core import storage
from tulse_jax.core.errors import Unreachable
from tulse_jax.data.reader import sources
from tulse_jax.data.settings import ReadSettings


@pytest.fixture(autouse=True)
def without_etils_backends(monkeypatch):
    """With TensorFlow installed, these would hand a remote path to it."""
    local = gpath.PosixGPath._backend

    def backend(path):
        assert not storage.is_remote(path)
        return local.fget(path)

    monkeypatch.setattr(gpath.PosixGPath, "_backend", property(backend))


@pytest.fixture
def halves(city):
    frame = city.to_pandas()
    return frame[::2], frame[1::2]


def csv(frame):
    return frame.to_csv(index=False).encode()


def zipped(frame):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("points.csv", csv(frame))
    return content.getvalue()


ENCODERS = {
    "a.csv": csv,
    "a.csv.gz": lambda frame: gzip.compress(csv(frame)),
    "a.parquet": pd.DataFrame.to_parquet,
    "a.zip": zipped,
    "a.jsonl": lambda frame: frame.astype(str).to_json(orient="records", lines=True).encode(),
}


@pytest.mark.parametrize("source", ["in", "in/", "in/**/*.csv*", "in/*/[ab].*", "in/?/*"])
def test_a_folder_or_a_glob_reads_as_it_does_on_a_disk(bucket, halves, tmp_path, source):
    files = {
        "in/1/a.csv": csv(halves[0]),
        "in/2/b.csv.gz": gzip.compress(csv(halves[1])),
        "in/README.md": b"A note.",
        "in/work/.tulse-workdir": b"{}",
        "in/work/metrics.json": b"{}",
        "input.csv": b"A neighbour.",
    }
    for name, content in files.items():
        (bucket / name).write_bytes(content)
    storage.copy(bucket / "in", tmp_path / "in")
    manifest, trajectories = prepared(f"{bucket}/{source}")
    assert manifest["rows_read"] == sum(map(len, halves))
    assert (manifest, trajectories) == prepared(f"{tmp_path}/{source}")


@pytest.mark.parametrize("name", ENCODERS)
def test_one_file_is_read_into_a_remote_work_folder(bucket, city, name):
    (bucket / name).write_bytes(ENCODERS[name](city.to_pandas()))
    tulse_jax.prepare(bucket / name, bucket / "run", test_per_user=2)
    assert stored(bucket / "run") == prepared(city)[1]


def test_bad_inputs_are_named(bucket, emulator, halves):
    (bucket / "a.zip").write_bytes(zipped(halves[0]))
    (bucket / "short.zip").write_bytes(b"PK")
    arguments = f"--workdir={bucket}/run --input={bucket}"
    assert "does not exist" in refusal(prepare, f"{arguments}/*.csv")
    assert "does not exist" in refusal(prepare, f"{arguments}/a")
    assert "cut short or damaged" in refusal(prepare, f"{arguments}/short.zip")
    assert "is not a work folder" in refusal(prepare, f"--input={bucket}/a.zip --workdir={bucket}")
    emulator.fail(403, "alt=media")
    assert "Cannot reach gs://bucket/a.zip: Forbidden" in refusal(prepare, f"{arguments}/a.zip")


def test_a_model_trains_links_and_is_saved_from_a_bucket(bucket, emulator, city, tulse, tmp_path):
    model = tulse_jax.fit(city, "tulse", "gs://bucket/run", tensorboard=True, profile=True, **TINY)
    assert {"tensorboard", "profile", "checkpoints"} < {path.name for path in model.workdir.iterdir()}
    model.save(tmp_path / "saved")
    assert tulse_jax.load(tmp_path / "saved").link(city) == tulse.link(city)
    with pytest.raises(InputError, match="not a local folder"):
        model.save("gs://bucket/saved")

    (bucket / "in/city.csv").write_bytes(csv(city.to_pandas()))
    arguments = f"--workdir={bucket}/run --input={bucket}/in"
    for _ in range(2):
        link.main(f"{arguments} --output={bucket}/links.parquet".split())
    links = pd.read_parquet(io.BytesIO((bucket / "links.parquet").read_bytes()))
    np.testing.assert_allclose(links["probability"], tulse.link(city)["probability"], atol=1e-6)
    assert "join the input" in refusal(link, f"{arguments} --output={bucket}/in/links.csv")
    assert all("/b/bucket" in request for request in emulator.requests)

    for name in ("model.npz", "parquet"):
        emulator.faults.clear()
        emulator.fail(503, f"{name}.*alt=media")
        with pytest.raises(Unreachable, match="503"):
            tulse_jax.fit(None, "tulse", bucket / "run", **TINY | {"epochs": 3 + (name == "parquet")}).link(city)


def test_a_release_and_its_key_go_to_a_bucket(bucket, city):
    (bucket / "city.csv").write_bytes(csv(city.to_pandas()))
    arguments = f"--input={bucket}/city.csv --mechanism=noise --output={bucket}/noisy.csv --key={bucket}/key.csv"
    protect.main(arguments.split())
    assert len((bucket / "noisy.csv").read_text().splitlines()) == len(city) + 1
    assert "original_user" in (bucket / "key.csv").read_text()
    assert "key" in refusal(protect, arguments)


@pytest.mark.parametrize("name", ENCODERS)
def test_whichever_download_fails_the_input_is_not_called_damaged(bucket, emulator, city, name):
    def read():
        for _ in sources.Reading(bucket / name, ReadSettings()).chunks():
            pass

    (bucket / name).write_bytes(ENCODERS[name](city.to_pandas()))
    read()
    downloads = sum("alt=media" in request for request in emulator.requests)
    assert downloads
    for succeeding in range(downloads):
        emulator.faults.clear()
        emulator.fail(503, "alt=media", skipped=succeeding)
        with pytest.raises(Unreachable):
            read()


def test_an_audit_is_kept_in_a_bucket(bucket, city):
    tulse_jax.audit(city, bucket / "audit", folds=2, protections=False, quiet=True)
    names = {path.name for path in (bucket / "audit").iterdir()}
    assert {"audit.json", "report.html", "user_risk.csv"} <= names
    assert "audit_steps" not in names


def test_a_detector_trains_in_a_bucket(bucket):
    tracks = tulse_jax.simulate(users=10, points_per_user=1000, sampling="gps")
    model = tulse_jax.fit(tracks, "dummy_cnn", bucket / "run", epochs=1, quiet=True)
    assert (bucket / "run/sections").is_dir()
    assert model.detect(tracks[:200], quiet=True)["dummy_probability"].drop_null()


@pytest.mark.parametrize(("name", "skipped"), [("out.csv", 0), ("key.csv", 1)])
def test_after_a_refused_upload_the_same_release_can_be_made(bucket, emulator, city, name, skipped):
    files = {"output": bucket / "out.csv", "key": bucket / "key.csv"}
    emulator.faults.append(Fault(403, f"POST .*{name}", times=1, skipped=skipped))
    with pytest.raises(Unreachable):
        tulse_jax.protect(city, "noise", **files)
    assert not bucket.files()
    tulse_jax.protect(city, "noise", **files)
    assert set(bucket.files()) == set(files.values())
