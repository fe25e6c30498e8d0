"""The layers in somebody else's program: under every transformation, and with the inputs that people pass."""

import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads
from jaxtyping import TypeCheckError

from tulse_jax import DummyCnn, Tulse
from tulse_jax.layers import pooling, products
from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.convolution import MultiWidthConvolution
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.layers.transformer import Transformer

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(4, 8, 2)).astype(np.float32)
MASK = np.arange(8) < np.array([8, 1, 3, 5])[:, None]
KEY = jax.random.key(0)
MODULES = {
    "tulse": (Tulse(6, units=4, heads=2), lambda points: (points, MASK)),
    "cnn": (DummyCnn(filters=3), lambda points: (points[:, :7], points)),
    "gru": (Recurrent(4, "bigru", time_major=False), lambda points: (points, MASK)),
    "transformer": (Transformer(4, layers=1, heads=2), lambda points: (points.swapaxes(0, 1), MASK.T)),
}


@pytest.fixture(params=MODULES)
def loss_and_variables(request, monkeypatch):
    monkeypatch.setattr(pooling, "MIN_SYMMETRIC_BLOCK", 3)
    module, arguments = MODULES[request.param]

    def loss(variables, points):
        return sum(jnp.sin(output).sum() for output in jax.tree.leaves(module.apply(variables, *arguments(points))))

    return loss, jax.jit(module.init)(KEY, *arguments(POINTS))


def test_reverse_and_forward_mode_agree_with_finite_differences_for_weights_and_inputs(loss_and_variables):
    loss, variables = loss_and_variables
    gradients = jax.jit(jax.grad(loss, (0, 1)))(variables, POINTS)
    slope_of = jax.jit(lambda direction: jax.jvp(loss, (variables, POINTS), direction)[1])
    random = np.random.default_rng(1)
    drawn = jax.tree.map(lambda array: random.normal(size=array.shape).astype(np.float32), gradients)
    zeros = optax.tree.zeros_like(drawn)
    for direction in ((drawn[0], zeros[1]), (zeros[0], drawn[1])):
        with jax.enable_x64():  # In float32, rounding would be a tenth of the difference.
            wide = optax.tree.cast((variables, POINTS), np.float64)
            ahead, behind = (float(jax.jit(loss)(*optax.tree.add_scale(wide, h, direction))) for h in (1e-5, -1e-5))
        slope = float(slope_of(direction))
        assert slope == pytest.approx(float(optax.tree.vdot(gradients, direction)), rel=1e-3)
        assert slope == pytest.approx((ahead - behind) / 2e-5, rel=0.01, abs=1e-3)
        assert abs(slope) > 1e-3


def test_vmap_and_second_derivatives_work_in_either_order(loss_and_variables):
    loss, variables = loss_and_variables

    def of_points(points):
        return loss(variables, points)

    several = np.stack([POINTS, -POINTS])
    inside = jax.jit(jax.vmap(jax.grad(of_points)))(several)
    np.testing.assert_allclose(inside, jax.jit(jax.grad(lambda x: jax.vmap(of_points)(x).sum()))(several), atol=1e-5)
    forward_over_reverse = jax.jit(lambda x: jax.jvp(jax.grad(of_points), (x,), (POINTS,))[1])(POINTS)
    reverse_over_forward = jax.jit(jax.grad(lambda x: jax.jvp(of_points, (x,), (POINTS,))[1]))(POINTS)
    np.testing.assert_allclose(forward_over_reverse, reverse_over_forward, atol=1e-4)


def test_under_shard_map_a_weights_gradient_is_summed_over_devices():
    code = """
import jax, numpy as np
from tulse_jax import Tulse
network, points, mask = Tulse(3, 2, 1), np.linspace(-1, 1, 24, dtype="f").reshape(4, 3, 2), np.ones((4, 3), bool)
variables = jax.jit(network.init)(jax.random.key(0), points, mask)
loss = lambda *inputs: (network.apply(*inputs) ** 2).sum()
mesh = jax.make_mesh((2,), ("d",), axis_types=(jax.sharding.AxisType.Auto,))
specs = jax.P(), jax.P("d"), jax.P("d")
shared = jax.shard_map(lambda *inputs: jax.lax.psum(loss(*inputs), "d"), mesh=mesh, in_specs=specs, out_specs=jax.P())
found, expected = (jax.jit(jax.grad(f))(variables, points, mask) for f in (shared, loss))
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)
"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}, check=True
    )


def test_a_layer_before_the_cnn_trains():
    network = nn.Sequential([nn.Dense(3), MultiWidthConvolution(3, 4)])
    gradients = jax.jit(jax.grad(lambda v: network.apply(v, POINTS).sum()))(jax.jit(network.init)(KEY, POINTS))
    assert np.abs(gradients["params"]["layers_0"]["kernel"]).min() > 0


def test_a_kind_is_what_it_says():
    def shapes(layer):
        return jax.tree.map(np.shape, jax.eval_shape(layer.init, KEY, POINTS, MASK))

    assert shapes(Recurrent(8, "bilstm")) == shapes(Recurrent(8, "lstm", True)) != shapes(Recurrent(8, "gru", True))
    with pytest.raises(ValueError, match="one of lstm"):
        Recurrent(8, "LSTM")


def test_either_layout_and_any_type_of_mask_give_the_same_states():
    layer = Recurrent(3, "bilstm")
    variables = jax.jit(layer.init)(KEY, POINTS, MASK)
    outputs, final = jax.jit(layer.apply)(variables, POINTS.swapaxes(0, 1), MASK.T.astype(np.float32))
    for mask in (MASK, MASK.astype(np.int32)):
        found = jax.jit(layer.clone(time_major=False).apply)(variables, POINTS, mask)
        jax.tree.map(np.testing.assert_array_equal, found, (outputs.swapaxes(0, 1), final))
    with pytest.raises(ValueError, match="must both start with"):
        layer.apply(variables, POINTS, MASK.T)


def test_padding_may_hold_anything():
    network, _ = MODULES["tulse"]
    variables = jax.jit(network.init)(KEY, POINTS, MASK)
    dirty = np.where(MASK[..., None], POINTS, np.nan)
    expected = jax.jit(network.apply)(variables, POINTS, MASK)
    np.testing.assert_array_equal(jax.jit(network.apply)(variables, dirty, MASK), expected)
    in_front = [
        np.stack([np.roll(row, 8 - n, 0) for row, n in zip(a, MASK.sum(1), strict=True)]) for a in (dirty, MASK)
    ]
    np.testing.assert_allclose(jax.jit(network.apply)(variables, *in_front), expected, atol=1e-6)
    one_by_one = jax.jit(jax.vmap(network.apply, (None, 0, 0)))(variables, POINTS, MASK)
    np.testing.assert_allclose(one_by_one, expected, atol=1e-6)


def test_gradients_can_be_checked_in_float64(loss_and_variables):
    loss, variables = loss_and_variables
    with jax.enable_x64():
        wide = jax.tree.map(lambda array: jnp.asarray(array, jnp.float64), (variables, POINTS))
        check_grads(jax.jit(loss), wide, order=1, eps=1e-7, atol=1e-5, rtol=1e-5)


def test_dropout_follows_rngs_and_train():
    features = np.ones((50, 200), np.float32)
    layer = Classifier(200, 0, 0.6)
    variables = {"params": {"logits": {"kernel": np.eye(200, dtype=np.float32), "bias": np.zeros(200, np.float32)}}}
    first, again, other = (layer.apply(variables, features, rngs={"dropout": jax.random.key(n)}) for n in (0, 0, 1))
    assert float((first == 0).mean()) == pytest.approx(0.6, abs=0.02)
    assert (first == again).all() and (first != other).any()
    for options in ({}, {"train": False, "rngs": {"dropout": KEY}}):
        np.testing.assert_array_equal(layer.apply(variables, features, **options), features)
    with pytest.raises(ValueError, match="needs rngs"):
        layer.apply(variables, features, train=True)


def test_the_shapes_in_annotations_are_checked():
    with pytest.raises(TypeCheckError):
        products.project(jnp.ones((2, 3)), jnp.ones((6, 4)))
