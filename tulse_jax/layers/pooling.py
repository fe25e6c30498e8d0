"""Ways to turn a sequence's outputs [steps, rows, width] and final state into one vector for each row."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from tulse_jax.layers.classifier import dense_product
from tulse_jax.layers.products import contiguous, matmul, padded_to_multiple, product

WHOLE_STEPS = 1024
QUERY_BLOCK = 256
MIN_SYMMETRIC_BLOCK = 32
MAX_SYMMETRIC_BLOCKS = 5
CACHED_POINTS = 320
"""A CPU attends to about this many at a time, so that the heads' copies of them stay in its cache."""


def masked_softmax(scores: jax.Array, mask: jax.Array, axis: int = -1) -> jax.Array:
    """Finite even where everything is masked."""
    return nn.softmax(jnp.where(mask > 0, scores, -1e30), axis)


def head_scores(queries: jax.Array, keys: jax.Array, scales: jax.Array) -> jax.Array:
    """Equations 8 and 9 before the softmax: [rows, heads, queries, keys]."""
    rows, steps, width = queries.shape
    scaled = (queries[:, None] * scales[:, None]).reshape(rows, -1, width)
    return matmul(scaled, keys, transposed=True).reshape(rows, len(scales), steps, -1)


@jax.custom_vjp
def _self_scores(outputs: jax.Array, scales: jax.Array) -> jax.Array:
    """They are symmetric in query and key, so the blocks above the diagonal are mirrored and not computed."""
    steps = outputs.shape[1]
    size = MIN_SYMMETRIC_BLOCK * math.ceil(steps / MIN_SYMMETRIC_BLOCK / MAX_SYMMETRIC_BLOCKS)
    if steps < 2 * size:
        return head_scores(outputs, outputs, scales)
    blocks = [head_scores(outputs[:, at : at + size], outputs[:, : at + size], scales) for at in range(0, steps, size)]
    lower = jnp.concatenate([jnp.pad(block, [(0, 0)] * 3 + [(0, steps - block.shape[3])]) for block in blocks], 2)
    return jnp.where(jnp.tri(steps, dtype=bool), lower, lower.mT)


def _self_scores_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, ...]:
    """By the same symmetry, one product gives the gradients by queries and by keys."""
    outputs, scales = saved
    rows, steps, width = outputs.shape
    symmetric = (gradient + gradient.mT).reshape(rows, -1, steps)
    by_scaled = product(symmetric, outputs).reshape(rows, -1, steps, width)
    # Spelled out for each head: over an axis, XLA would first store a broadcast copy.
    by_outputs = sum(by_scaled[:, head] * scales[head] for head in range(len(scales)))
    by_scales = [(by_scaled[:, head] * outputs).sum((0, 1)) / 2 for head in range(len(scales))]
    return jnp.asarray(by_outputs), jnp.stack(by_scales)


_self_scores.defvjp(lambda *inputs: (_self_scores(*inputs), inputs), _self_scores_backward)


def _in_blocks(array: jax.Array, size: int, axis: int) -> jax.Array:
    """An axis cut into blocks along a new first one. Zeros fill the last block."""
    filled = padded_to_multiple(array, size, axis)
    return jnp.moveaxis(filled.reshape(*array.shape[:axis], -1, size, *array.shape[axis + 1 :]), axis, 0)


def attention_weights(outputs: jax.Array, scales: jax.Array, mask: jax.Array) -> jax.Array:
    """Equation 9 averaged over the queries: [rows, heads, steps], from row-major outputs."""

    def summed(scores: jax.Array, query_mask: jax.Array) -> jax.Array:
        return (masked_softmax(scores, mask[:, None, None]) * query_mask[:, None, :, None]).sum(2)

    @jax.checkpoint
    def block_sum(block: tuple[jax.Array, jax.Array]) -> jax.Array:
        return summed(head_scores(block[0], outputs, scales), block[1])

    if outputs.shape[1] <= WHOLE_STEPS:
        total = summed(_self_scores(outputs, scales), mask)
    else:  # A block of queries at a time, so that memory does not grow with the square of the length.
        total = lax.map(block_sum, tuple(_in_blocks(array, QUERY_BLOCK, axis=1) for array in (outputs, mask))).sum(0)
    return total / jnp.maximum(mask.sum(1), 1)[:, None, None]


def _attention_weights_by_groups(outputs: jax.Array, scales: jax.Array, mask: jax.Array) -> jax.Array:
    if jax.default_backend() != "cpu" or mask.size <= CACHED_POINTS:
        return attention_weights(outputs, scales, mask)
    size = math.ceil(len(mask) / math.ceil(mask.size / CACHED_POINTS))
    groups = _in_blocks(outputs, size, axis=0), _in_blocks(mask, size, axis=0)
    weights = lax.map(lambda group: attention_weights(group[0], scales, group[1]), groups)
    return lax.collapse(weights, 0, 2)[: len(mask)]


class AttentionPooling(nn.Module):
    """TULSE, equations 8 to 12: `v_att` joined to `h_out`."""

    heads: int

    @nn.compact
    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        scales = self.param("scales", nn.initializers.normal(1.0), (self.heads, outputs.shape[-1]))
        outputs = contiguous(outputs.swapaxes(0, 1))
        if outputs.shape[1] > 1:
            # The mean over queries commutes with the weighted sum, so the values are met only once.
            outputs = matmul(_attention_weights_by_groups(outputs, scales, contiguous(mask.T)), outputs)
        return jnp.concatenate([outputs * scales, final[:, None]], 1).reshape(len(final), -1)


class FinalState(nn.Module):
    """TULER's."""

    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        return final


class ScoredPooling(nn.Module):
    """TULAR's: a learned vector scores tanh(W h + b) at each position."""

    @nn.compact
    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        hidden = jnp.tanh(nn.Dense(outputs.shape[-1], dot_general=dense_product, name="Dense_1")(outputs))
        scores = nn.Dense(1, use_bias=False, name="Dense_0")(hidden)  # Stored models have these names.
        return (masked_softmax(scores, mask[..., None], axis=0) * outputs).sum(0)


class FinalQueryPooling(nn.Module):
    """TULAM's: TULSE's heads, queried by the final state alone, and each multiplied by it."""

    heads: int

    @nn.compact
    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        scales = self.param("scales", nn.initializers.normal(1.0), (self.heads, outputs.shape[-1]))
        outputs = contiguous(outputs.swapaxes(0, 1))
        final = final[:, None]
        weights = masked_softmax(head_scores(final, outputs, scales)[:, :, 0], mask.T[:, None])
        return jnp.concatenate([matmul(weights, outputs) * scales * final, final], 1).reshape(len(final), -1)
