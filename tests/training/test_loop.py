import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import dataset_in
from hypothesis import given
from hypothesis import strategies as st

from tulse_jax import InputError, storage
from tulse_jax.linking.papers import Tulse
from tulse_jax.training import buckets
from tulse_jax.training.loop import train
from tulse_jax.training.settings import TrainSettings
from tulse_jax.training.step import State, Stepper, train_steps
from tulse_jax.training.task import Task


def counting_task(scores, epochs=6, rows=np.ones(2, np.float32)):  # noqa: B008
    """Its one weight counts the steps taken, three in each epoch."""
    return Task(
        init=lambda key: jnp.zeros(()),
        loss=lambda weight, _, batch: -weight * batch["x"].mean(),
        optimizer=optax.sgd(1.0),
        shapes=[{"x": rows}],
        batches=lambda epoch: iter([(0, {"x": rows})] * 3),
        steps_per_epoch=3,
        epochs=epochs,
        evaluate=lambda weight: scores[int(weight) // 3 - 1],
    )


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


def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(folder):
    train(counting_task([1, 2, 3], 2), TrainSettings(), folder)
    for path in (folder / "2/arrays").glob("*"):
        if not path.is_dir():
            path.write_bytes(b"")
    with pytest.raises(InputError, match=r"2 is damaged.*Delete that folder"):
        train(counting_task([1, 2, 3], 3), TrainSettings(), folder)
    (folder / "2").rmtree()
    assert train(counting_task([1, 2, 3], 3), TrainSettings(), folder)[0] == 9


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


@pytest.fixture(scope="module")
def tulse_task(tulse):
    task = Tulse(dataset_in(tulse.workdir), tulse.linker.settings, tulse.linker.training).task()
    params = jax.device_get(jax.jit(task.init)(jax.random.key(0)))
    [batch] = [batch for shape, batch in task.batches(0) if shape == 2][:1]
    return (dataclasses.replace(task, shapes=task.shapes[2:3]), State(params, task.optimizer.init(params)), batch)


def test_one_step_changes_every_weight_and_bfloat16_stays_close(tulse_task):
    task, state, batch = tulse_task
    losses = []
    for dtype in (jnp.float32, jnp.bfloat16):
        stepper = Stepper(task, jax.device_get(state), dtype)
        losses.append(float(stepper.run(stepper.pack([(0, batch)]))))
        changed = jax.tree.map(
            lambda a, b: b.dtype == np.float32 and (a != b).any(), state.params, stepper.state().params
        )
        assert all(jax.tree.leaves(changed))
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators(tulse_task, platform):
    task, state, batch = tulse_task
    step = jax.jit(functools.partial(train_steps, task, jnp.bfloat16, None))
    steps = Stepper(task, state, jnp.bfloat16).pack([(0, batch)])
    exported = jax.export.export(step, platforms=[platform])(state, task.constants.astype(jnp.bfloat16), steps)
    assert exported.platforms == (platform,)
    assert "bf16" in exported.mlir_module()
