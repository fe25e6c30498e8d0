"""Ways to turn a sequence's time-major outputs and its final state into one vector."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Shaped

from tulse_jax.layers.arrays import Array
from tulse_jax.layers.gradients import with_gradient
from tulse_jax.layers.products import contiguous, matmul, padded_to_multiple, product, project

WHOLE_STEPS = 1024
QUERY_BLOCK = 256
MIN_SYMMETRIC_BLOCK = 32
MAX_SYMMETRIC_BLOCKS = 5
CACHED_POINTS = 320
"""A CPU attends to about this many at a time, so that the heads' copies of them stay in its cache."""
MASKED_SCORE = -1e30

Outputs = Float[Array, "steps batch width"]
Final = Float[Array, "batch width"]
Mask = Shaped[Array, "steps batch"]
Weights = Float[Array, "batch heads steps"]


def masked_softmax(scores: Array, mask: Array, axis: int = -1) -> Array:
    """Finite even where everything is masked."""
    return nn.softmax(jnp.where(mask > 0, scores, MASKED_SCORE), axis)


def head_scores(
    queries: Float[Array, "batch queries width"],
    keys: Float[Array, "batch keys width"],
    scales: Float[Array, "heads width"],
) -> Float[Array, "batch heads queries keys"]:
    """Equations 8 and 9 before the softmax."""
    batch, steps, width = queries.shape
    scaled = (queries[:, None] * scales[:, None]).reshape(batch, -1, width)
    return matmul(scaled, keys, transposed=True).reshape(batch, len(scales), steps, -1)


def _mirrored_scores(
    outputs: Float[Array, "batch steps width"], scales: Float[Array, "heads width"]
) -> Float[Array, "batch heads steps steps"]:
    """They are symmetric in query and key, so the blocks above the diagonal are mirrored and not computed."""
    steps = outputs.shape[1]
    size = MIN_SYMMETRIC_BLOCK * math.ceil(steps / MIN_SYMMETRIC_BLOCK / MAX_SYMMETRIC_BLOCKS)
    if steps < 2 * size:
        return head_scores(outputs, outputs, scales)
    blocks = [head_scores(outputs[:, at : at + size], outputs[:, : at + size], scales) for at in range(0, steps, size)]
    lower = jnp.concatenate([jnp.pad(block, [(0, 0)] * 3 + [(0, steps - block.shape[3])]) for block in blocks], 2)
    return jnp.where(jnp.tri(steps, dtype=bool), lower, lower.mT)


def _self_scores_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, ...]:
    """By the same symmetry, one product gives the gradients by queries and by keys."""
    outputs, scales = saved
    batch, steps, width = outputs.shape
    symmetric = (gradient + gradient.mT).reshape(batch, -1, steps)
    by_scaled = product(symmetric, outputs).reshape(batch, -1, steps, width)
    # Spelled out for each head: over an axis, XLA would first store a broadcast copy.
    by_outputs = sum(by_scaled[:, head] * scales[head] for head in range(len(scales)))
    by_scales = [(by_scaled[:, head] * outputs).sum((0, 1)) / 2 for head in range(len(scales))]
    return jnp.asarray(by_outputs), jnp.stack(by_scales)


_self_scores = with_gradient(lambda *inputs: (_mirrored_scores(*inputs), inputs), _self_scores_backward)


def _in_blocks(array: Array, size: int, axis: int) -> Array:
    """An axis cut into blocks along a new first one. Zeros fill the last block."""
    filled = padded_to_multiple(array, size, axis)
    return jnp.moveaxis(filled.reshape(*array.shape[:axis], -1, size, *array.shape[axis + 1 :]), axis, 0)


def attention_weights(
    outputs: Float[Array, "batch steps width"], scales: Float[Array, "heads width"], mask: Float[Array, "batch steps"]
) -> Weights:
    """Equation 9, averaged over the queries."""

    def summed(scores: Array, query_mask: Array) -> Array:
        return (masked_softmax(scores, mask[:, None, None]) * query_mask[:, None, :, None]).sum(2)

    @jax.checkpoint
    def block_sum(block: tuple[Array, Array]) -> Array:
        return summed(head_scores(block[0], outputs, scales), block[1])

    if outputs.shape[1] <= WHOLE_STEPS:
        total = summed(_self_scores(outputs, scales), mask)
    else:  # A block of queries at a time, so that memory does not grow with the square of the length.
        blocks = _in_blocks(outputs, QUERY_BLOCK, axis=1), _in_blocks(mask, QUERY_BLOCK, axis=1)
        total = lax.map(block_sum, blocks).sum(0)
    return total / jnp.maximum(mask.sum(1), 1)[:, None, None]


def _attention_weights_by_groups(outputs: Array, scales: Array, mask: Array) -> Array:
    if jax.default_backend() != "cpu" or mask.size <= CACHED_POINTS:
        return attention_weights(outputs, scales, mask)
    count = math.ceil(mask.size / CACHED_POINTS)
    size = math.ceil(len(mask) / count)
    groups = _in_blocks(outputs, size, axis=0), _in_blocks(mask, size, axis=0)
    weights = lax.map(lambda group: attention_weights(group[0], scales, group[1]), groups)
    return lax.collapse(weights, 0, 2)[: len(mask)]


def _batch_major(outputs: Outputs, mask: Mask) -> tuple[Array, Array]:
    return contiguous(outputs.swapaxes(0, 1)), contiguous((mask.T > 0).astype(jnp.float32))


class _Heads(nn.Module):
    """Each head scales the outputs by a learned vector."""

    heads: int

    @nn.compact
    def scales(self, width: int) -> Float[Array, "heads width"]:
        return self.param("scales", nn.initializers.normal(1.0), (self.heads, width))


class AttentionPooling(_Heads):
    """TULSE, equations 8 to 12: `v_att` joined to `h_out`."""

    def __call__(self, outputs: Outputs, final: Final, mask: Mask) -> Float[Array, "batch features"]:
        scales = self.scales(outputs.shape[-1])
        outputs, mask = _batch_major(outputs, mask)
        if outputs.shape[1] > 1:
            # The mean over queries commutes with the weighted sum, so the values are met only once.
            outputs = matmul(_attention_weights_by_groups(outputs, scales, mask), outputs)
        return jnp.concatenate([outputs * scales, final[:, None]], 1).reshape(len(final), -1)

    def attention(self, outputs: Outputs, final: Final, mask: Mask) -> Weights:
        outputs, mask = _batch_major(outputs, mask)
        return _attention_weights_by_groups(outputs, self.scales(outputs.shape[-1]), mask)


class FinalQueryPooling(_Heads):
    """TULAM's: TULSE's heads, queried by the final state alone, and each multiplied by it."""

    def __call__(self, outputs: Outputs, final: Final, mask: Mask) -> Float[Array, "batch features"]:
        scales = self.scales(outputs.shape[-1])
        outputs, mask = _batch_major(outputs, mask)
        contexts = matmul(self._weights(outputs, final, mask, scales), outputs) * scales
        return jnp.concatenate([contexts * final[:, None], final[:, None]], 1).reshape(len(final), -1)

    def attention(self, outputs: Outputs, final: Final, mask: Mask) -> Weights:
        outputs, mask = _batch_major(outputs, mask)
        return self._weights(outputs, final, mask, self.scales(outputs.shape[-1]))

    def _weights(self, outputs: Array, final: Final, mask: Array, scales: Array) -> Weights:
        return masked_softmax(head_scores(final[:, None], outputs, scales)[:, :, 0], mask[:, None])


class FinalState(nn.Module):
    """TULER's."""

    def __call__(self, outputs: Outputs, final: Final, mask: Mask) -> Final:
        return final


class ScoredPooling(nn.Module):
    """TULAR's: a learned vector scores tanh(W h + b) at each position."""

    def __call__(self, outputs: Outputs, final: Final, mask: Mask) -> Final:
        return (self._weights(outputs, mask) * outputs).sum(0)

    def attention(self, outputs: Outputs, final: Final, mask: Mask) -> Weights:
        return self._weights(outputs, mask).transpose(1, 2, 0)

    @nn.compact
    def _weights(self, outputs: Outputs, mask: Mask) -> Float[Array, "steps batch 1"]:
        hidden = jnp.tanh(nn.Dense(outputs.shape[-1], dot_general=project, name="Dense_1")(outputs))
        scores = nn.Dense(1, use_bias=False, name="Dense_0")(hidden)  # Stored models have these names.
        return masked_softmax(scores, mask[..., None], axis=0)
