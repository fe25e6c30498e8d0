import time
from collections import Counter

import pytest
from etils.epath import testing
from helpers import dataset_in, prepared, stored, task_of

import tulse_jax
from tulse_jax import InputError
from tulse_jax.core import lock, storage
from tulse_jax.data import shards
from tulse_jax.training import hosts


def test_hosts_take_the_same_steps_and_see_each_trajectory_once(city, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_TRAJECTORIES", 100)
    monkeypatch.setattr(shards, "ROW_GROUP_TRAJECTORIES", 16)
    tulse_jax.prepare(city, tmp_path)
    dataset, seen, shapes = dataset_in(tmp_path), Counter(), []
    for host in range(3):
        monkeypatch.setattr(hosts, "this_host", lambda host=host: (host, 3))
        task, untrained = task_of(tmp_path)
        batches = list(task.batches(1))
        shapes.append([shape for shape, _ in batches])
        for _, batch in batches:
            seen.update((u, *t[:n, 0]) for u, t, n in zip(batch["user"], batch["tokens"], batch["length"], strict=True))
    assert shapes[0] == shapes[1] == shapes[2]
    assert len(shapes[0]) == task.steps_per_epoch
    train = dataset.load(["train"])
    tokens = untrained.sequences(train).tokens[:, 0]
    assert seen == Counter(
        (u, *tokens[a:b]) for u, a, b in zip(train.user, train.offsets, train.offsets[1:], strict=False)
    )


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """`gs://bucket/work`, which the path library alone can reach: every call is turned to a local folder."""
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.2)
    (tmp_path / "bucket/work/data").mkdir(parents=True)

    def locally(original, *arguments, **options):
        return original(
            *(a.replace("gs://", f"{tmp_path}/") if isinstance(a, str) else a for a in arguments), **options
        )

    with testing.mock_epath(**dict.fromkeys(("open", "copy", "exists", "isdir", "remove", "listdir"), locally)):
        yield storage.locate("gs://bucket/work")


def test_a_remote_work_folder_takes_the_shards(city, bucket, tmp_path):
    tulse_jax.prepare(city, bucket, test_per_user=2)
    assert stored(bucket) == stored(tmp_path / "bucket/work") == prepared(city)[1]


@pytest.mark.parametrize("remote", [False, True])
def test_a_second_job_is_refused_but_a_dead_ones_lock_is_taken(remote, bucket, tmp_path):
    workdir = bucket if remote else storage.locate(tmp_path)
    (workdir / lock.LOCK).write_text("left by a job that was killed")
    with lock.locked(workdir):
        time.sleep(0.05)
        with pytest.raises(InputError, match="Another job"), lock.locked(workdir):
            pass
