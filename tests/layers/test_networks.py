import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

from tulse_jax.layers import pooling, products
from tulse_jax.layers.classifier import Classifier, dropout
from tulse_jax.layers.lookup import Lookup, ProjectedTable
from tulse_jax.layers.pooling import AttentionPooling
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.layers.sequence_classifier import SequenceClassifier
from tulse_jax.layers.transformer import Transformer

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(20, 5)).astype(np.float32)
TULSE = SequenceClassifier(Recurrent(4, bidirectional=True), AttentionPooling(3), Classifier(7, 6, 0.6))


def batch_of(lengths, steps):
    tokens = np.random.default_rng(1).integers(20, size=(steps, len(lengths), 1)).swapaxes(0, 1)
    return {"tokens": tokens, "length": np.array(lengths)}


def inputs(batch, table=TABLE, is_one_hot=False):
    return Lookup(table, batch["tokens"], is_one_hot), np.arange(batch["tokens"].shape[1]) < batch["length"][:, None]


@pytest.fixture(scope="module")
def params():
    return jax.jit(TULSE.init)(jax.random.key(0), *inputs(batch_of([1], 1)))


def the_papers_equations(params, points):
    """One trajectory, in float64, with no trick."""
    weights = jax.tree.map(lambda array: np.asarray(array, np.float64), params["params"])

    def lstm(direction, points):
        *inputs, bias = weights["encoder"][f"{direction}_input"]
        h = c = np.zeros(4)
        for v in points:
            i, f, g, o = np.split(v @ np.array(inputs) + h @ weights["encoder"][f"{direction}_kernel"] + bias, 4)
            c = expit(f) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
            yield h

    forward, backward = list(lstm("forward", points)), list(lstm("backward", points[::-1]))
    outputs = np.hstack([forward, backward[::-1]])
    contexts = [
        np.concatenate([softmax((outputs * w) @ h) @ (outputs * w) for w in weights["pooling"]["scales"]])
        for h in outputs
    ]
    semantic = np.concatenate([np.mean(contexts, 0), forward[-1], backward[-1]])
    hidden, last = weights["classifier"]["hidden"], weights["classifier"]["logits"]
    return np.maximum(hidden["transposed_kernel"] @ semantic + hidden["bias"], 0) @ last["kernel"] + last["bias"]


def expected_logits(params, batch):
    rows = zip(batch["tokens"][..., 0], batch["length"], strict=True)
    return np.array([the_papers_equations(params, TABLE[tokens[:length]].astype(float)) for tokens, length in rows])


@pytest.fixture(params=["one step", "padded", "in blocks", "mirrored", "in groups"])
def batch(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(pooling, "WHOLE_STEPS", 4)
        monkeypatch.setattr(pooling, "QUERY_BLOCK", 3)
    if request.param == "mirrored":
        monkeypatch.setattr(pooling, "MIN_SYMMETRIC_BLOCK", 3)
    if request.param == "in groups":
        monkeypatch.setattr(pooling, "CACHED_POINTS", 24)
        return batch_of([1, 2, 5, 7, 8], 8)
    return batch_of([1, 1], 1) if request.param == "one step" else batch_of([1, 2, 5, 7], 8)


def test_the_forward_pass_follows_the_equations(params, batch):
    logits = jax.jit(lambda p: TULSE.apply(p, *inputs(batch)))(params)
    np.testing.assert_allclose(logits, expected_logits(params, batch), atol=2e-6)


def test_gradients_match_finite_differences(params, batch):
    mixture = RANDOM.normal(size=(len(batch["length"]), 7))
    gradients = jax.jit(jax.grad(lambda p: (TULSE.apply(p, *inputs(batch)) * mixture).sum()))(params)
    leaves, tree = jax.tree.flatten(jax.tree.map(lambda array: np.asarray(array, np.float64), params))
    for number, gradient in enumerate(jax.tree.leaves(gradients)):
        direction = RANDOM.normal(size=gradient.shape)
        ends = [
            expected_logits(
                tree.unflatten([leaf + (n == number and step * direction) for n, leaf in enumerate(leaves)]), batch
            )
            for step in (1e-6, -1e-6)
        ]
        slope = ((ends[0] - ends[1]) * mixture).sum() / 2e-6
        assert float((gradient * direction).sum()) == pytest.approx(slope, rel=1e-3, abs=1e-6)


def test_an_empty_row_gives_finite_gradients(params):
    gradients = jax.jit(jax.grad(lambda p: TULSE.apply(p, *inputs(batch_of([0, 2], 3))).sum()))(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_long_attention_does_not_need_the_square_of_the_length():
    steps = 8192
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((1, steps, 8), (6, 8), (1, steps))]
    gradient = jax.jit(jax.grad(lambda *inputs: jnp.square(pooling.attention_weights(*inputs)).sum()))
    assert gradient.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 6 * steps**2 * 4 / 4


@pytest.mark.parametrize("kind", [np.uint32, np.int32])
def test_dropout_keeps_the_mean_and_draws_afresh_for_each_row_and_layer(kind):
    seeds = RANDOM.integers(2**32, size=200).astype(kind)
    first, second = (np.asarray(dropout(jnp.ones((200, 500)), 0.6, seeds, layer)) for layer in (0, 1))
    assert (first == 0).mean() == pytest.approx(0.6, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015


def test_a_projected_table_and_one_hot_rows_give_what_the_plain_product_gives():
    table = np.eye(6, 5, dtype=np.float32)
    batch = {"tokens": RANDOM.integers(6, size=(3, 4, 2)), "length": np.array([4, 1, 2])}
    params = jax.jit(TULSE.init)(jax.random.key(0), *inputs(batch, table))

    def with_gradients(is_one_hot):
        return jax.jit(jax.value_and_grad(lambda p: jnp.sin(TULSE.apply(p, *inputs(batch, table, is_one_hot))).sum()))(
            params
        )

    plain, one_hot = map(jax.tree.leaves, map(with_gradients, (False, True)))
    for found, expected in zip(one_hot, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    projected = TULSE.apply(params, table, 2, method="projected_table")
    assert isinstance(projected, ProjectedTable)
    found, expected = (jax.jit(lambda t: TULSE.apply(params, *inputs(batch, t)))(t) for t in (projected, table))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("encoder", [Recurrent(4, "lstm", True), Recurrent(4, "gru", True), Transformer(8, heads=2)])
def test_sequences_that_share_a_row_do_not_see_each_other(encoder):
    points, times = RANDOM.normal(size=(7, 1, 3)).astype(np.float32), np.array([0, 1, 0, 0, 1, 2, 0])[:, None]
    mask = np.array([1, 1, 0, 1, 1, 1, 0], np.float32)[:, None]
    inputs = (points, mask, times) if isinstance(encoder, Transformer) else (points, mask)
    params = jax.jit(encoder.init)(jax.random.key(0), *inputs)
    together = jax.jit(encoder.apply)(params, *inputs)[0]
    for steps in (slice(0, 2), slice(3, 6)):
        alone = jax.jit(encoder.apply)(params, *(array[steps] for array in inputs))[0]
        np.testing.assert_allclose(together[steps], alone, atol=1e-5)
    assert not together[2].any()


def test_the_gru_follows_its_equations():
    points, gru = RANDOM.normal(size=(5, 1, 3)).astype(np.float32), Recurrent(4, "gru", True)
    mask = np.array([1, 1, 1, 1, 0], np.float32)[:, None]
    params = gru.init(jax.random.key(0), points, mask)
    finals = []
    for way, sequence in (("forward", points[:4, 0]), ("backward", points[3::-1, 0])):
        inputs, kernel, bias = (np.asarray(params["params"][f"{way}_{name}"]) for name in ("input", "kernel", "bias"))
        h = np.zeros(4)
        for v in sequence:
            (vr, vz, vn), (hr, hz, hn) = np.split(v @ inputs[:-1] + inputs[-1], 3), np.split(h @ kernel, 3)
            h = expit(vz + hz) * h + (1 - expit(vz + hz)) * np.tanh(vn + expit(vr + hr) * (hn + bias))
        finals.append(h)
    np.testing.assert_allclose(gru.apply(params, points, mask)[1][0], np.concatenate(finals), atol=1e-6)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "width"), [(3, 5, 4), (16, 40, 20)])
def test_bfloat16_rounds_the_operands_of_a_product_and_its_gradients_and_nothing_else(rows, depth, width, transposed):
    left, right, cotangent = (
        RANDOM.normal(size=(2, *shape)).astype(np.float32) for shape in ((rows, depth), (depth, width), (rows, width))
    )

    def product(left, right):
        return products.matmul(left, right.mT, True) if transposed else products.matmul(left, right)

    with jax.default_matmul_precision(products.BFLOAT16):
        result, gradients_of = jax.vjp(product, left, right)
        found = result, *gradients_of(cotangent)
    a, b, g = (array.astype(jnp.bfloat16).astype(np.float64) for array in (left, right, cotangent))
    for array, expected in zip(found, (a @ b, g @ b.mT, a.mT @ g), strict=True):
        np.testing.assert_allclose(array, expected, atol=1e-5)


def test_in_bfloat16_the_memory_keeps_small_changes_over_a_long_track():
    """Each step adds about a thousandth of the final memory, which eight bits of precision would round away."""
    lstm, points, mask = Recurrent(1), np.zeros((1000, 1, 1), np.float32), np.ones((1000, 1), np.float32)
    open_gates = np.array([[0, 0, 0, 0], [16, 16, 2**-10, 16]], np.float32)
    params = {"params": {"forward_input": open_gates, "forward_kernel": np.zeros((1, 4), np.float32)}}
    with jax.default_matmul_precision(products.BFLOAT16):
        assert lstm.apply(params, points, mask)[1].item() == pytest.approx(np.tanh(1000 / 1024), rel=1e-3)


def test_a_subclass_of_the_encoder_is_not_bypassed():
    class Blind(Recurrent):
        def __call__(self, points, mask):
            return super().__call__(0 * points, mask)

    network = TULSE.clone(encoder=Blind(4))
    table = np.eye(21, 20, dtype=np.float32)
    batch = batch_of([3, 3], 3)
    params = jax.jit(network.init)(jax.random.key(0), *inputs(batch, table))
    for is_one_hot in (False, True):
        for_scoring = network.apply(params, table, 1, method="projected_table")
        first, second = network.apply(params, *inputs(batch, for_scoring, is_one_hot))
        np.testing.assert_allclose(first, second, atol=1e-7)


def test_the_transformer_follows_its_equations():
    points = RANDOM.normal(size=(5, 1, 3)).astype(np.float32)
    transformer = Transformer(8, layers=2, heads=2)
    mask = np.array([True, True, True, True, False])[:, None]
    variables = jax.jit(transformer.init)(jax.random.key(0), points, mask)
    weights = jax.tree.map(
        lambda array: array + RANDOM.normal(0, 0.1, array.shape), jax.device_get(variables["params"])
    )

    def dense(values, name):
        return values @ weights[name]["kernel"] + weights[name]["bias"]

    def normed(values, number):
        standard = (values - values.mean(1, keepdims=True)) / np.sqrt(values.var(1, keepdims=True) + 1e-6)
        return standard * weights[f"LayerNorm_{number}"]["scale"] + weights[f"LayerNorm_{number}"]["bias"]

    hidden = dense(points[:4, 0], "input") + np.cos(np.arange(4)[:, None] * weights["rates"] + weights["phases"])
    for layer in range(2):
        q, k, v = (np.split(part, 2, 1) for part in np.split(dense(normed(hidden, 2 * layer), f"attend_{layer}"), 3, 1))
        hidden += dense(np.hstack([softmax(q[h] @ k[h].T / 2, 1) @ v[h] for h in range(2)]), f"attended_{layer}")
        hidden += dense(np.maximum(dense(normed(hidden, 2 * layer + 1), f"widen_{layer}"), 0), f"narrow_{layer}")
    outputs, final = jax.jit(transformer.apply)({"params": weights}, points, mask)
    np.testing.assert_allclose(outputs[:4, 0], normed(hidden, 4), atol=1e-5)
    np.testing.assert_allclose(final[0], normed(hidden, 4).max(0), atol=1e-5)


@pytest.mark.parametrize("steps", [2, 9, 20])
def test_several_steps_at_a_turn_give_what_single_steps_give(params, steps, monkeypatch):
    batch = inputs(batch_of([steps, 1, steps // 2], steps))
    found = []
    for backend in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        found.append(jax.jit(jax.value_and_grad(lambda params: TULSE.apply(params, *batch).var()))(params))
    for single, several in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(several, single, atol=1e-6)
