import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

from tulse_jax.layers import pooling
from tulse_jax.layers.classifier import Classifier, dropout
from tulse_jax.layers.pooling import AttentionPooling
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.linking.network import SequenceClassifier

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(20, 5)).astype(np.float32)
TULSE = SequenceClassifier(Recurrent(4, bidirectional=True), AttentionPooling(3), Classifier(7, 6, 0.6))


def batch_of(lengths, steps):
    tokens = np.random.default_rng(1).integers(20, size=(steps, len(lengths), 1)).swapaxes(0, 1)
    return {"tokens": tokens, "length": np.array(lengths)}


@pytest.fixture(scope="module")
def params():
    return jax.jit(TULSE.init)(jax.random.key(0), TABLE, batch_of([1], 1))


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
    return np.maximum(semantic @ hidden["kernel"] + hidden["bias"], 0) @ last["kernel"] + last["bias"]


def expected_logits(params, batch):
    rows = zip(batch["tokens"][..., 0], batch["length"], strict=True)
    return np.array([the_papers_equations(params, TABLE[tokens[:length]].astype(float)) for tokens, length in rows])


@pytest.fixture(params=["one step", "padded", "in blocks"])
def batch(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(pooling, "WHOLE_STEPS", 4)
        monkeypatch.setattr(pooling, "QUERY_BLOCK", 3)
    return batch_of([1, 1], 1) if request.param == "one step" else batch_of([1, 2, 5, 7], 8)


def test_the_forward_pass_follows_the_equations(params, batch):
    logits = jax.jit(lambda p: TULSE.apply(p, TABLE, batch))(params)
    np.testing.assert_allclose(logits, expected_logits(params, batch), atol=2e-6)


def test_gradients_match_finite_differences(params, batch):
    mixture = RANDOM.normal(size=(len(batch["length"]), 7))
    gradients = jax.jit(jax.grad(lambda p: (TULSE.apply(p, TABLE, batch) * mixture).sum()))(params)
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
    gradients = jax.jit(jax.grad(lambda p: TULSE.apply(p, TABLE, batch_of([0, 2], 3)).sum()))(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_long_attention_does_not_need_the_square_of_the_length():
    steps = 8192
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((1, steps, 8), (6, 8), (1, steps))]
    gradient = jax.jit(jax.grad(lambda *inputs: jnp.square(pooling.attention_weights(*inputs)).sum()))
    assert gradient.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 6 * steps**2 * 4 / 4


def test_dropout_keeps_the_mean_and_draws_afresh_for_each_row_and_layer():
    seeds = RANDOM.integers(2**32, size=200).astype(np.uint32)
    first, second = (np.asarray(dropout(jnp.ones((200, 500)), 0.6, seeds, layer)) for layer in (0, 1))
    assert (first == 0).mean() == pytest.approx(0.6, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015
