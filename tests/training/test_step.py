"""The step as accelerators get it, and as it runs here."""

import dataclasses
import functools
import re
import types

import helpers
import jax
import numpy as np
import optax
import pytest

from tulse_jax.training import buckets, compiling, precision
from tulse_jax.training.loop import initial_state
from tulse_jax.training.step import Stepper, train_step


def task_of(tulse, model="tulse", **settings):
    return helpers.task_of(tulse.workdir, model, **settings)[0]


def stepper_of(task):
    return Stepper(task, jax.jit(functools.partial(initial_state, task))(0))


def after_one_step(task):
    stepper = stepper_of(task)
    stepper.run(stepper.pack(*next(task.batches(0))))
    return stepper.take_loss(), stepper.state().variables


def test_one_step_changes_every_weight_and_bfloat16_stays_close(tulse):
    losses = []
    for name in ("float32", "bfloat16"):
        task = task_of(tulse, precision=name)
        loss, params = after_one_step(task)
        changed = jax.tree.map(
            lambda a, b: b.dtype == np.float32 and (a != b).any(), stepper_of(task).state().variables, params
        )
        assert all(jax.tree.leaves(changed))
        losses.append(loss)
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.002)


def test_a_batch_in_pieces_gives_the_update_of_the_whole(tulse):
    whole = dataclasses.replace(task_of(tulse), optimizer=optax.sgd(1.0))
    in_pieces = dataclasses.replace(whole, rows_at_once=lambda _: 7)
    assert len(stepper_of(in_pieces).pack(*next(whole.batches(0)))["length"]) == 3
    for found, expected in zip(*map(jax.tree.leaves, map(after_one_step, (in_pieces, whole))), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_once_the_shapes_are_compiled_no_step_compiles_again(tulse, monkeypatch, caplog):
    monkeypatch.setattr(buckets, "shape_cost_points", lambda: 200)
    task = task_of(tulse, encoder="transformer")  # Some of its weights start out weakly typed.
    stepper = stepper_of(task)
    with jax.log_compiles():
        stepper.compile()
        assert caplog.text.count("Compiling jit") == len(task.shapes) > 1
        caplog.clear()
        for shape, batch in task.batches(0):
            stepper.run(stepper.pack(shape, batch))
    assert "ompil" not in caplog.text


def lowered(task, platform, monkeypatch):
    """The StableHLO of the longest shape."""
    state = jax.eval_shape(functools.partial(initial_state, task, 0))
    pieces = {name: array[None] for name, array in task.shapes[-1].items()}
    monkeypatch.setattr(jax, "default_backend", lambda: {"cuda": "gpu", "tpu": "tpu"}[platform])
    step = jax.jit(precision.in_precision(functools.partial(train_step, task, None), task.precision))
    return jax.export.export(step, platforms=[platform])(state, np.float32(0), task.constants, pieces).mlir_module()


def loops_of_known_length(program):
    """Their condition does nothing but compare a counter with a constant."""
    constant = r"(?:.*stablehlo\.constant .*\s+)?"
    comparison = r"%\w+ = stablehlo\.compare +LT, %iterArg\w*, %c(?:_\d+)?,.*"
    return len(re.findall(rf"cond \{{\s+{constant}{comparison}\s+stablehlo\.return", program))


def test_a_loop_of_unknown_length_is_told_from_a_scan():
    def program(steps):
        return jax.jit(lambda n: jax.lax.fori_loop(0, steps or n, lambda _, x: x * 2, 1.0)).lower(3).as_text()

    assert (loops_of_known_length(program(5)), loops_of_known_length(program(None))) == (1, 0)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("model", ["tulse", "tulam", "maintul"])
def test_an_accelerator_never_asks_the_host_what_comes_next(tulse, model, platform, monkeypatch):
    program = lowered(task_of(tulse, model, precision="bfloat16"), platform, monkeypatch)
    assert not re.search(r"stablehlo\.(case|if|optimization_barrier)\b|callback", program)
    # The export spells out each running sum as a loop.
    program = re.sub(r"(?s)func.func private @chlo.scan.*?\n  \}", "", program)
    # One scan forward and one for its gradient, however many directions there are.
    assert program.count("stablehlo.while") == loops_of_known_length(program) == 2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("name", "operands"), [("float32", "f32"), ("bfloat16", "bf16")])
def test_every_product_has_the_precision_asked_for(tulse, platform, name, operands, monkeypatch):
    program = lowered(task_of(tulse, precision=name, units=8, heads=3, batch_size=24), platform, monkeypatch)
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert len(products) > 10
    for product in products:
        assert re.search(rf"\(tensor<[\dx]+{operands}>, tensor<[\dx]+{operands}>\) -> tensor<[\dx]+f32>", product)
        assert ("HIGHEST, HIGHEST" in product) == (name == "float32")
    assert not re.search(r"stablehlo\.(tanh|exponential|add|multiply) .*bf16", program)
    # The 12 + 24 + 1 inputs and the 12 users are widened for tensor cores.
    assert not re.search(r"[<x](12|37)x", " ".join(products))
    assert re.search(r"[<x]40x", " ".join(products))


@pytest.mark.parametrize(
    ("device", "cpu_has_bfloat16", "units", "expected"),
    [
        ({"platform": "cpu"}, True, 400, "bfloat16"),
        ({"platform": "cpu"}, True, 64, "float32"),
        ({"platform": "cpu"}, False, 400, "float32"),
        ({"platform": "gpu", "compute_capability": "7.5"}, True, 400, "float32"),
        ({"platform": "gpu", "compute_capability": "8.0"}, False, 400, "bfloat16"),
        ({"platform": "gpu", "compute_capability": "8.0"}, False, 0, "float32"),
        ({"platform": "gpu", "compute_capability": "12.0"}, False, 400, "bfloat16"),
        ({"platform": "gpu", "compute_capability": "gfx942"}, False, 400, "float32"),
        ({"platform": "tpu"}, False, 400, "bfloat16"),
    ],
)
def test_auto_takes_bfloat16_where_it_is_faster(device, cpu_has_bfloat16, units, expected, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [types.SimpleNamespace(**device)])
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: cpu_has_bfloat16)
    assert precision.resolve("auto", units) == expected
    assert precision.resolve("float32", units) == "float32"


def test_an_option_that_xla_does_not_know_is_left_out():
    assert compiling.is_known("xla_cpu_prefer_vector_width", 512)
    assert not compiling.is_known("xla_gpu_no_such_option", True)


def test_the_options_for_nvidia_are_known_and_keep_kernels_in_the_graph():
    assert all(compiling.is_known(*option) for option in compiling.NVIDIA_OPTIONS.items())
    assert {"FUSION", "CUBLAS", "WHILE"} <= set(compiling.NVIDIA_OPTIONS["xla_gpu_enable_command_buffer"].split(","))


@pytest.mark.parametrize("variant", [{}, {"encoder": "gru"}, {"model": "maintul"}])
def test_a_step_is_float32_in_a_program_that_enables_64_bits(tulse, variant):
    with jax.enable_x64():
        task = task_of(tulse, **variant)
        state = jax.eval_shape(functools.partial(initial_state, task, 0))
        pieces = {name: np.stack([array] * 2) for name, array in task.shapes[0].items()}
        stepped, _ = jax.eval_shape(
            functools.partial(train_step, task, None), state, np.float32(0), task.constants, pieces
        )
    assert {weight.dtype.name for weight in jax.tree.leaves(stepped.variables)} == {"float32"}
