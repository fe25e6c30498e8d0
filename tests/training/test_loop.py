import contextlib
import dataclasses
import os
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tulse_jax import InputError
from tulse_jax.core import storage
from tulse_jax.core.errors import Preempted, Unreachable
from tulse_jax.training import buckets, checkpoints
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import TrainSettings
from tulse_jax.training.step import Stepper
from tulse_jax.training.task import Task
from tulse_jax.training.trainer import Trainer


def counting_task(scores, epochs=6, rows=np.ones(2, np.float32)):  # noqa: B008
    """Its one weight counts the steps taken, three in each epoch."""
    return Task(
        settings=TrainSettings(epochs=epochs),
        init=lambda key: {"params": jnp.zeros(())},
        loss=lambda variables, _, batch: (-variables["params"] * batch["x"].mean(), {}),
        optimizer=optax.sgd(1.0),
        shapes=[{"x": rows}],
        batches=lambda epoch: iter([(0, {"x": rows})] * 3),
        steps_per_epoch=3,
        evaluate=lambda weight: scores[int(weight) // 3 - 1],
    )


def train(task, settings, folder):
    """The task's `evaluate` sees its one weight, which is also what is returned."""
    settings = dataclasses.replace(settings, epochs=task.settings.epochs)
    of_weight = dataclasses.replace(
        task, settings=settings, evaluate=lambda variables: task.evaluate(variables["params"])
    )
    variables, progress = Trainer(folder).run(of_weight)
    return variables["params"], progress


@pytest.fixture
def folder(tmp_path):
    return storage.locate(tmp_path)


def test_the_best_epoch_is_kept_and_patience_stops(folder):
    weight, progress = train(counting_task([0.1, 0.5, 0.4, 0.5, 0.9, 0.9]), TrainSettings(patience=2), folder)
    assert (weight, progress.best_epoch, progress.epochs) == (6, 2, 4)


def test_without_validation_the_last_epoch_is_kept(folder):
    assert train(counting_task([None] * 6), TrainSettings(), folder)[0] == 18


def test_a_loss_that_is_not_a_number_stops_and_spares_the_checkpoint(folder):
    train(counting_task([1, 2, 3], 2), TrainSettings(), folder)
    with pytest.raises(InputError, match="loss became nan in epoch 3"):
        train(counting_task([1, 2, 3], 3, np.full(2, np.nan, np.float32)), TrainSettings(), folder)
    assert train(counting_task([1, 2, 3], 3), TrainSettings(), folder)[0] == 9


@pytest.mark.parametrize("remote", [False, True])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(folder, bucket, remote):
    folder = bucket / "checkpoints" if remote else folder
    for epochs in (1, 2):
        train(counting_task([1, 2, 3], epochs), TrainSettings(), folder)
    for path in (folder / "2/arrays").glob("*"):
        if not path.is_dir():
            path.write_bytes(b"")
    with pytest.raises(InputError, match=rf"{folder}/2 is damaged.*Delete that folder"):
        train(counting_task([1, 2, 3], 3), TrainSettings(), folder)
    (folder / "2").rmtree()
    assert train(counting_task([1, 2, 3], 3), TrainSettings(), folder)[0] == 9


def test_in_a_bucket_only_our_own_old_checkpoints_are_deleted(bucket):
    others = ["notes/a.txt", "2024/a.txt", "1.txt", "stage-2/1/_CHECKPOINT_METADATA"]
    for name in others:
        (bucket / name).write_bytes(b"Somebody else's.")
    for epochs in (1, 2, 3):
        assert train(counting_task([1, 2, 3], epochs), TrainSettings(), bucket)[0] == 3 * epochs
    left = {name if name in others else name.partition("/")[0] for name in storage.files_in(bucket)}
    assert left == {*others, "2", "3"}
    (bucket / "4/a.txt").write_bytes(b"Somebody else's.")
    with pytest.raises(InputError, match="4 is no checkpoint"):
        train(counting_task([1, 2, 3, 4], 4), TrainSettings(), bucket)
    assert list(storage.files_in(bucket / "4")) == ["a.txt"]


@pytest.mark.parametrize(("method", "succeeding"), [("POST", 1), ("POST", 5), ("DELETE", 0), ("DELETE", 3)])
def test_a_save_that_a_bucket_cuts_short_is_passed_over_and_cleared(bucket, emulator, method, succeeding):
    def run(epochs):
        return train(counting_task(range(5), epochs), TrainSettings(), bucket)[0]

    run(1)
    run(2)
    emulator.fail(503, f"^{method}", skipped=succeeding)
    with pytest.raises(Unreachable):
        run(3)
    emulator.faults.clear()
    assert run(4) == 12
    assert len(list(bucket.iterdir())) == 2


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("request_", ["alt=media", "GET"])
def test_a_checkpoint_out_of_reach_is_neither_damaged_nor_started_over(bucket, emulator, status, request_):
    train(counting_task([1, 2], 1), TrainSettings(), bucket / "checkpoints")
    emulator.fail(status, request_)
    with pytest.raises(Unreachable, match="Cannot reach gs://bucket/checkpoints"):
        train(counting_task([1, 2], 2), TrainSettings(), bucket / "checkpoints")


def test_a_save_that_was_killed_on_a_disk_is_cleared(folder):
    for name in ("7.orbax-checkpoint-tmp", "notes"):
        (folder / name).mkdir()
    train(counting_task([1], 1), TrainSettings(), folder)
    assert sorted(path.name for path in folder.iterdir()) == ["1", "notes"]


def test_on_an_accelerator_training_goes_on_while_a_checkpoint_is_written(folder, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    may_write = threading.Event()
    monkeypatch.setattr(checkpoints, "_require_room", lambda *_: may_write.wait(60))
    with contextlib.closing(checkpoints.Checkpoints(folder)) as stored:
        stored.save([np.arange(3)], Progress())
        assert not (folder / "1").exists()
        may_write.set()
    assert checkpoints.Checkpoints(folder).restore(lambda: [0])[0][0].tolist() == [0, 1, 2]


def test_what_is_kept_is_a_running_average_over_epochs(folder):
    task = dataclasses.replace(counting_task([], 3), evaluate=lambda _: None, averaging=0.75)
    assert train(task, TrainSettings(), folder)[0] == 0.75 * (0.75 * 3 + 0.25 * 6) + 0.25 * 9


@pytest.mark.parametrize(("seconds", "saves"), [(3600, 1), (0, 6 * 3 + 1)])
def test_checkpoints_come_by_the_clock_and_at_the_end(folder, seconds, saves):
    assert train(counting_task([None] * 6), TrainSettings(checkpoint_seconds=seconds), folder)[1].saves == saves


@pytest.mark.parametrize("epoch", [2, 3])
@pytest.mark.parametrize(("number", "error"), [(signal.SIGTERM, Preempted), (signal.SIGINT, KeyboardInterrupt)])
def test_a_signal_during_any_validation_saves_and_stops(folder, epoch, number, error):
    seen = []

    def evaluate(weight):
        seen.append(int(weight))
        if weight == 3 * epoch:
            os.kill(os.getpid(), number)

    task = dataclasses.replace(counting_task([], 3), evaluate=evaluate)
    with pytest.raises(error):
        train(task, TrainSettings(), folder)
    assert train(task, TrainSettings(), folder)[0] == 9
    assert seen == [3, 6, 9]


def test_the_host_reads_one_loss_an_epoch_and_validates_weights_on_the_device(folder, monkeypatch):
    events = []
    for name in ("run", "take_loss"):
        method = getattr(Stepper, name)
        monkeypatch.setattr(Stepper, name, lambda *given, n=name, m=method: events.append(n) or m(*given))
    task = dataclasses.replace(counting_task([], 2), evaluate=lambda w: events.append(isinstance(w, jax.Array)))
    train(task, TrainSettings(), folder)
    assert events == ["run", "run", "run", "take_loss", True] * 2


def test_other_collections_change_in_each_step_and_piece_and_resume(folder):
    def counted(epochs):
        return dataclasses.replace(
            counting_task([], epochs),
            init=lambda key: {"params": jnp.zeros(()), "counts": jnp.int32(0)},
            loss=lambda variables, _, batch: (variables["params"], {"counts": variables["counts"] + 1}),
            evaluate=lambda _: None,
            rows_at_once=lambda _: 1,
            averaging=0.5,
        )

    assert [Trainer(folder).run(counted(epochs))[0]["counts"] for epochs in (1, 3)] == [6, 18]


def test_two_tasks_of_one_method_keep_their_checkpoints_apart(folder):
    first, second = (dataclasses.replace(counting_task([], n), evaluate=lambda _: None) for n in (2, 1))
    for trainer in (Trainer(folder), Trainer(folder)):
        assert [trainer.run(task)[0]["params"] for task in (first, second)] == [6, 3]
    assert trainer.stepping_seconds == 0


def test_an_optimiser_that_needs_the_loss_gets_it(folder):
    optimizer = optax.chain(optax.sgd(1.0), optax.contrib.reduce_on_plateau())
    assert train(dataclasses.replace(counting_task([None], 1), optimizer=optimizer), TrainSettings(), folder)[0] == 3


def test_filler_rows_repeat_real_ones_and_weigh_nothing():
    batch = buckets.filled({"x": np.array([3, 4]), "weight": np.ones(2)}, 5)
    assert (batch["x"].tolist(), batch["weight"].tolist()) == ([3, 4, 3, 4, 3], [1, 1, 0, 0, 0])


def test_a_shape_is_added_only_where_it_saves_enough_padding():
    def steps(count):
        return [shape.steps for shape in buckets.choose_shapes(np.bincount([1] * count + [3] * 500), 64)]

    assert steps(buckets.shape_cost_points() // 2 - 1) == [3]
    assert steps(buckets.shape_cost_points() // 2 + 1) == [1, 3]


@given(st.lists(st.lists(st.integers(1, 900), max_size=120), min_size=1, max_size=3).filter(any), st.integers(1, 40))
def test_a_plan_takes_every_sequence_once_and_whole(by_host, batch_size):
    lengths = [np.array(of_host, int) for of_host in by_host]
    shapes = buckets.choose_shapes(np.bincount(np.concatenate(lengths)), batch_size)
    plans = [buckets.plan(lengths, shapes, np.random.default_rng(seed)) for seed in (0, 1)]
    assert len(shapes) <= buckets.MAX_SHAPES
    assert len(plans[0]) == len(plans[1])
    for host, of_host in enumerate(lengths):
        assert sorted(np.concatenate([rows[host] for _, rows in plans[0]])) == list(range(len(of_host)))
        for shape, rows in plans[0]:
            assert len(rows[host]) <= shapes[shape].rows <= batch_size
            assert of_host[rows[host]].max(initial=0) <= shapes[shape].steps
