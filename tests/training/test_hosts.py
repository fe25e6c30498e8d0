import os
from collections import Counter

import jax
import pytest
from helpers import dataset_in, task_of
from jax._src.clusters import ClusterEnv

import tulse_jax
from tulse_jax import InputError
from tulse_jax.data import shards
from tulse_jax.training import cluster, hosts
from tulse_jax.training.settings import MachineSettings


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
def joined(monkeypatch):
    """What JAX is told. It is never really started here, since it would listen and look for a cloud."""
    told = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: told.update(options))
    monkeypatch.setattr(jax.config, "update", told.__setitem__)
    return told


@pytest.mark.parametrize(
    ("coordinator", "is_bound"),
    [("node1:9", False), ("node1.cluster:9", False), ("10.0.0.1:9", True), ("[::1]:9", True), ("localhost:9", True)],
)
def test_a_coordinator_listens_on_an_address_but_not_on_a_name(joined, coordinator, is_bound):
    cluster.join(MachineSettings(coordinator=coordinator, hosts=2))
    assert joined["coordinator_bind_address"] == (coordinator if is_bound else None)


def test_a_coordinator_needs_a_port(joined):
    with pytest.raises(InputError, match="host:port"):
        cluster.join(MachineSettings(coordinator="node1", hosts=2))


SLURM_STEP = {
    "SLURM_JOB_ID": "1",
    "SLURM_STEP_NODELIST": "127.0.0.1",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_NTASKS": "8",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "3",
    "CUDA_VISIBLE_DEVICES": "4,5,6,7",
}


@pytest.mark.parametrize(
    ("environment", "restricted_to"),
    [
        ({"SLURM_NTASKS": "2"}, []),
        ({"SLURM_NTASKS": "2", "CUDA_VISIBLE_DEVICES": ""}, []),
        ({}, [3]),
        ({"SLURM_GPUS_PER_TASK": "1"}, [3]),  # With --gpu-bind=none.
        ({"SLURM_GPUS_PER_TASK": "1", "CUDA_VISIBLE_DEVICES": "7"}, []),
        ({"SLURM_GPUS_PER_TASK": "a100:4"}, []),
    ],
)
def test_a_slurm_task_takes_the_gpus_that_are_its_alone(joined, monkeypatch, environment, restricted_to):
    """What JAX makes of it is asked of its reader of Slurm's variables, which opens no connection."""
    monkeypatch.setattr(os, "environ", SLURM_STEP | environment)
    cluster.join(MachineSettings(multihost=True))
    found = ClusterEnv.auto_detect_unset_distributed_params(None, None, None, joined["local_device_ids"], "slurm", 1)
    assert found[-1] == restricted_to


@pytest.mark.parametrize("name", ["JAX_LOCAL_DEVICE_IDS", "OMPI_COMM_WORLD_SIZE"])
def test_gpus_that_something_else_shares_out_are_left_to_jax(joined, monkeypatch, name):
    monkeypatch.setattr(os, "environ", SLURM_STEP | {"SLURM_NTASKS": "2", name: "4"})
    cluster.join(MachineSettings(multihost=True))
    assert joined["local_device_ids"] is None


def test_multihost_outside_a_cluster_says_what_to_do(joined, monkeypatch):
    def find_nothing(**_):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", find_nothing)
    with pytest.raises(InputError, match="srun, or give --coordinator"):
        cluster.join(MachineSettings(multihost=True))
