"""Files and the lease in an emulated bucket."""

import errno
import io
import os
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tulse_jax import InputError
from tulse_jax.core import bucket as buckets
from tulse_jax.core import lease, lock, storage, workdir
from tulse_jax.core.errors import Unreachable


def write(path, content=b"x"):
    with storage.write_whole(path) as file:
        file.write(content)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("It never happened.")


def test_the_emulator_is_reached_without_credentials_or_grpc(bucket):
    write(bucket / "a")
    client = buckets._client()
    assert client.credentials.method == "anon"
    assert type(client).__module__ == "gcsfs.core"


def test_a_folder_is_listed_and_deleted_without_its_neighbours(bucket):
    for name in ("run/a", "run/[b]/c #?", "run-2/a", "runner"):
        write(bucket / name, name.encode() + b"\r")
    assert sorted(path.name for path in (bucket / "run").iterdir()) == ["[b]", "a"]
    assert (bucket / "run/[b]/c #?").read_bytes() == b"run/[b]/c #?\r"
    for _ in range(2):
        (bucket / "run").rmtree()
    assert sorted(storage.files_in(bucket)) == ["run-2/a", "runner"]
    assert bucket.parent == (bucket / "runner").parent.parent == bucket


@pytest.mark.parametrize(
    "path", ["gs://", "gs:///a", "gs://buck*/a", "s3://bucket/a", "https://127.0.0.1/a", "/gs/a/b"]
)
def test_a_path_that_cannot_be_served_is_refused(path):
    with pytest.raises(InputError, match="gs://"):
        storage.locate(path)


def test_a_missing_bucket_is_named(emulator):
    with pytest.raises(FileNotFoundError, match=r"gs://other/run/.* or its bucket does not exist"):
        workdir.claim(storage.locate("gs://other/run"))


@pytest.mark.parametrize("size", [100, 6 * 2**20])  # In one request, and as a resumable upload.
def test_a_failed_upload_leaves_what_was_there(bucket, emulator, size):
    content = os.urandom(size)
    write(bucket / "file", content)
    emulator.fail(503, "uploadType=multipart|upload_id")
    with pytest.raises(Unreachable):
        write(bucket / "file", bytes(size))
    with (bucket / "file").open("rb") as file:
        assert file.read() == content


def test_an_upload_that_is_cut_short_publishes_nothing(bucket, emulator, monkeypatch):
    class FailingDisk(io.FileIO):
        def read(self, _):
            if self.tell():
                raise OSError(errno.EIO, "The disk failed")
            return super().read(2**20)

    monkeypatch.setattr("gcsfs.core.open", lambda name, _: FailingDisk(name), raising=False)
    with pytest.raises(OSError):
        write(bucket / "file", bytes(6 * 2**20))
    assert any(request.startswith("POST") and "upload_id" in request for request in emulator.requests)
    assert not (bucket / "file").exists()


def test_a_file_is_closed_before_it_is_renamed(tmp_path, monkeypatch):
    was_closed = []
    monkeypatch.setattr(storage, "publish", lambda *_: was_closed.append(file.closed))
    with storage.write_whole(storage.locate(tmp_path / "file")) as file:
        file.write(b"x")
    assert was_closed == [True]
    assert not list(tmp_path.iterdir())


def test_only_one_job_creates_a_file(bucket):
    storage.claim(bucket / "key.csv")
    with pytest.raises(FileExistsError):
        storage.claim(bucket / "key.csv")


@pytest.mark.parametrize("status", [401, 403, 429, 502, 503])
def test_a_refusal_is_neither_damage_nor_absence(bucket, emulator, status):
    path = bucket / "run/run.json"
    storage.write_json(path, {"format_version": 1})
    with path.open("rb") as file:
        emulator.fail(status, "GET")
        with pytest.raises(Unreachable, match=f"Cannot reach {path}"), storage.damage_named(path):
            zipfile.ZipFile(file)  # It takes any OSError for a broken archive.
    for ask in (path.exists, path.parent.is_dir, path.parent.files, lambda: storage.read_versioned(path, 1)):
        with pytest.raises(Unreachable):
            ask()


def test_a_local_file_that_may_not_be_read_is_not_damaged():
    with pytest.raises(PermissionError), storage.damage_named("model.npz"):
        raise PermissionError(errno.EACCES, "Permission denied")


@pytest.mark.parametrize("remote", [False, True])
def test_a_second_job_is_refused_but_a_dead_ones_lock_is_taken(remote, bucket, tmp_path):
    folder = bucket / "run" if remote else storage.locate(tmp_path)
    (folder / lock.LOCK).write_bytes(b"left by a job that was killed")
    with lock.locked(folder), pytest.raises(InputError, match="Another job"), lock.locked(folder):
        pass


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_of_jobs_that_race_one_gets_the_lease(bucket, monkeypatch, is_abandoned):
    if is_abandoned:
        write(bucket / "lock")
    all_have_looked = threading.Barrier(4)
    replace = buckets.BucketPath.replace_generation

    def replace_together(*arguments):
        all_have_looked.wait()
        return replace(*arguments)

    monkeypatch.setattr(buckets.BucketPath, "replace_generation", replace_together)
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: lease.Lease(bucket / "lock").acquire(), range(4))) == 1


@pytest.mark.parametrize("arrives", [False, True])
def test_the_lease_outlasts_failed_heartbeats(bucket, emulator, arrives):
    path = bucket / "run" / lock.LOCK
    with lock.locked(path.parent):
        emulator.fail(503, f"POST.*{lock.LOCK}", times=2, arrives=arrives)
        wait_until(lambda: not emulator.faults[0].times)
        generation = path.generation()
        wait_until(lambda: path.generation() != generation)
        write(path.parent / "model.npz")
    assert sorted(storage.files_in(path.parent)) == [workdir.MARKER, "model.npz"]


def test_a_job_that_cannot_renew_writes_nothing_until_it_can(bucket, emulator):
    with lock.locked(bucket / "run"):
        emulator.fail(503, f"POST.*{lock.LOCK}")
        time.sleep((lease.TRUSTED_BEATS + 1) * lease.HEARTBEAT_SECONDS)
        with pytest.raises(Unreachable):
            write(bucket / "run/early")
        emulator.faults.clear()
        write(bucket / "run/late")
    assert sorted(storage.files_in(bucket / "run")) == [workdir.MARKER, "late"]


def test_a_job_that_lost_the_lease_changes_nothing(bucket):
    path = bucket / "run" / lock.LOCK
    with lock.locked(path.parent):
        write(path.parent / "model.npz", b"before")
        wait_until(lambda: path.replace_generation(path.generation(), b"another job"))
        time.sleep((lease.TRUSTED_BEATS + 1) * lease.HEARTBEAT_SECONDS)
        for change in (write, buckets.BucketPath.unlink):
            with pytest.raises(OSError, match="Another job has taken over gs://bucket/run"):
                change(path.parent / "model.npz")
    assert (path.parent / "model.npz").read_bytes() == b"before"
    assert path.read_bytes() == b"another job"
