"""Real processes: killed, restarted, on several devices and on several hosts."""

import json
import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CITY, TINY, finish, flags, start, weights_in

from tulse_jax.core import storage

pytestmark = pytest.mark.xdist_group("processes")


def job(workdir, *arguments, devices=1, **environment):
    settings = CITY | TINY | {"dataset": "simulated", "workdir": workdir, "checkpoint_seconds": 0, "batch_size": 21}
    overridden = [argument[2:].partition("=")[0] for argument in arguments]
    settings = flags(**{name: value for name, value in settings.items() if name not in overridden})
    environment |= {
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:3])),
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
    }
    return start("small_job", *settings, *arguments, env=os.environ | environment)


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    finish(job(workdir))
    return workdir


def test_a_run_killed_again_and_again_ends_as_one_left_alone(left_alone, tmp_path):
    finish(job(tmp_path, DIE_AT="publish:2:9"), -9)  # Among the shards.
    assert "Stopped and saved" in finish(job(tmp_path, DIE_AT="run:3:15"), 143)
    assert "Resuming after epoch 0 and 3 steps of the next" in finish(
        job(tmp_path, DIE_AT="save:4:9", DIE_AFTER="0.01"), -9
    )
    finish(job(tmp_path, DIE_AT="publish:2:9"), -9)  # Among the results.
    finish(job(tmp_path))
    assert np.array_equal(weights_in(tmp_path), weights_in(left_alone))
    assert pq.read_table(tmp_path / "predictions.parquet") == pq.read_table(left_alone / "predictions.parquet")
    assert not list(tmp_path.glob(".*scratch*"))


def test_devices_give_the_same_updates_and_share_their_checkpoints(left_alone, tmp_path):
    """Batches of 21 divide by neither number. The data comes as shards alone, as on a lent machine."""
    shutil.copytree(left_alone / "data", tmp_path / "data")
    finish(job(tmp_path, "--epochs=1", devices=8, WITHOUT="duckdb,pooch,opendp,shapely,gcsfs"))
    assert "Resuming after epoch 1" in finish(job(tmp_path, devices=4))
    np.testing.assert_allclose(weights_in(tmp_path), weights_in(left_alone), atol=2e-4)


def pod(workdir, *arguments, first=None, second=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [
        job(workdir, *flags(coordinator=address, hosts=2, host_index=index), *arguments, devices=2, **environment)
        for index, environment in enumerate([first or {}, second or {}])
    ]


def test_two_hosts_survive_the_death_of_one(left_alone, tmp_path, bucket):
    """The run that is broken is in a bucket."""
    home = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    outputs = [finish(host) for host in pod(tmp_path / "whole", first=home)]
    assert "Devices: 4 x cpu on 2 hosts; this is host 1, with 2" in outputs[1]
    assert not (tmp_path / "cache/tulse-jax/compiled").exists()
    assert ["Results are in" in output for output in outputs] == [True, False]
    ids = [pq.read_table(folder / "predictions.parquet")["id"] for folder in (tmp_path / "whole", left_alone)]
    assert ids[0] == ids[1]
    assert json.loads((tmp_path / "whole/metrics.json").read_text())["test"]["acc@1"] > 2 / 12

    leader, other = pod(bucket / "run", second={"DIE_AT": "run:20:9"})
    finish(other, -9)
    leader.kill()  # As a scheduler does with the rest of a job.
    leader.communicate()
    assert all("Resuming" in finish(host) for host in pod(bucket / "run", "--checkpoint_seconds=60")[::-1])
    storage.copy(bucket / "run", tmp_path / "broken")
    assert np.array_equal(weights_in(tmp_path / "broken"), weights_in(tmp_path / "whole"))
    assert "Resuming after epoch 3" in finish(job(tmp_path / "broken", "--epochs=4"))


def test_sigterm_on_one_host_stops_both_after_the_same_step(tmp_path):
    unhurried = "--checkpoint_seconds=3600"
    for host in pod(tmp_path, unhurried, second={"DIE_AT": "run:2:15"}):
        assert "Stopped and saved" in finish(host, 143)
    assert all("Resuming after epoch 0 and 6 steps of the next" in finish(host) for host in pod(tmp_path, unhurried))


def test_hosts_whose_scores_differ_stop_where_the_leader_does(tmp_path):
    for host in pod(tmp_path, "--patience=1", first={"SCORE_DRIFT": "-2"}, second={"SCORE_DRIFT": "2"}):
        output = finish(host)
        assert "Epoch 2/3" in output
        assert "Epoch 3/3" not in output


def test_sigterm_ends_a_leader_that_is_preparing_data(tmp_path):
    leader, other = pod(tmp_path, first={"DIE_AT": "publish:1:15"})
    finish(leader, -15)
    other.kill()
    other.communicate()
    assert not (tmp_path / "data/manifest.json").exists()


def test_a_bucket_that_refuses_the_leader_stops_both_hosts(bucket, emulator):
    emulator.fail(403, "POST.*parquet")
    for host in pod(bucket / "run"):
        output = finish(host, 2)
        assert "Cannot reach gs://bucket/run/data" in output
        assert "run the same command again" in output


def test_a_folder_that_the_leader_refuses_stops_both_hosts(tmp_path):
    (tmp_path / "notes.txt").touch()
    for host in pod(tmp_path):
        assert finish(host, 2).endswith("Choose a new or empty folder as --workdir.\n")


def test_a_last_checkpoint_that_fails_in_the_background_stops_both_hosts(bucket, emulator):
    emulator.fail(403, "POST.*checkpoints")
    for host in pod(bucket / "run", "--epochs=1", "--checkpoint_seconds=3600", first={"IN_BACKGROUND": "1"}):
        assert "Cannot reach gs://bucket/run/checkpoints/1" in finish(host, 2)


def test_a_refusal_by_the_bucket_is_one_line(bucket, emulator):
    emulator.fail(401, "GET")
    [line] = finish(job(bucket / "run"), 2).splitlines()
    assert line.startswith("error: Cannot reach gs://bucket/run")
