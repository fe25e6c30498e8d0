"""Ways to turn a sequence's outputs [steps, rows, width] and final state into one vector for each row."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

WHOLE_STEPS = 1024
QUERY_BLOCK = 256


def masked_softmax(scores: jax.Array, mask: jax.Array, axis: int = -1) -> jax.Array:
    """In float32 whatever the precision. Finite even where everything is masked."""
    return nn.softmax(jnp.where(mask > 0, scores.astype(jnp.float32), -1e30), axis).astype(scores.dtype)


def head_scores(queries: jax.Array, keys: jax.Array, scales: jax.Array) -> jax.Array:
    """Equations 8 and 9 before the softmax: [rows, heads, queries, keys]."""
    return jnp.einsum("bhqd,bkd->bhqk", queries[:, None] * scales[:, None], keys)


@jax.custom_vjp
def _self_scores(outputs: jax.Array, scales: jax.Array) -> jax.Array:
    return head_scores(outputs, outputs, scales)


def _self_scores_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, ...]:
    """The scores are symmetric in query and key, so one product gives both gradients."""
    outputs, scales = saved
    product = jnp.einsum("bhqk,bkd->bhqd", gradient + gradient.swapaxes(2, 3), outputs)
    # Spelled out for each head: over an axis, XLA would first store a broadcast copy.
    by_outputs = sum(product[:, head] * scales[head] for head in range(len(scales)))
    by_scales = [(product[:, head] * outputs).sum((0, 1)) / 2 for head in range(len(scales))]
    return jnp.asarray(by_outputs), jnp.stack(by_scales)


_self_scores.defvjp(lambda *inputs: (_self_scores(*inputs), inputs), _self_scores_backward)


def attention_weights(outputs: jax.Array, scales: jax.Array, mask: jax.Array) -> jax.Array:
    """Equation 9 averaged over the queries: [rows, heads, steps], from row-major outputs."""

    def summed(scores: jax.Array, query_mask: jax.Array) -> jax.Array:
        return (masked_softmax(scores, mask[:, None, None]) * query_mask[:, None, :, None]).sum(2)

    def blocks(array: jax.Array) -> jax.Array:
        padding = [(0, 0), (0, -array.shape[1] % QUERY_BLOCK), (0, 0)][: array.ndim]
        return jnp.pad(array, padding).reshape(len(array), -1, QUERY_BLOCK, *array.shape[2:]).swapaxes(0, 1)

    @jax.checkpoint
    def block_sum(block: tuple[jax.Array, jax.Array]) -> jax.Array:
        return summed(head_scores(block[0], outputs, scales), block[1])

    if outputs.shape[1] <= WHOLE_STEPS:
        total = summed(_self_scores(outputs, scales), mask)
    else:  # A block of queries at a time, so that memory does not grow with the square of the length.
        total = lax.map(block_sum, (blocks(outputs), blocks(mask))).sum(0)
    return total / jnp.maximum(mask.sum(1, dtype=jnp.float32), 1).astype(total.dtype)[:, None, None]


class AttentionPooling(nn.Module):
    """TULSE, equations 8 to 12: `v_att` joined to `h_out`."""

    heads: int

    @nn.compact
    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        scales = self.param("scales", nn.initializers.normal(1.0), (self.heads, outputs.shape[-1]))
        outputs = outputs.swapaxes(0, 1)
        if outputs.shape[1] > 1:
            # The mean over queries commutes with the weighted sum, so the values are met only once.
            outputs = jnp.einsum("bhk,bkd->bhd", attention_weights(outputs, scales, mask.T), outputs)
        return jnp.concatenate([outputs * scales, final[:, None]], 1).reshape(len(final), -1)


class FinalState(nn.Module):
    """TULER's."""

    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        return final


class ScoredPooling(nn.Module):
    """TULAR's: a learned vector scores tanh(W h + b) at each position."""

    @nn.compact
    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        scores = nn.Dense(1, use_bias=False)(jnp.tanh(nn.Dense(outputs.shape[-1])(outputs)))
        return (masked_softmax(scores, mask[..., None], axis=0) * outputs).sum(0)


class FinalQueryPooling(nn.Module):
    """TULAM's: TULSE's heads, queried by the final state alone, and each multiplied by it."""

    heads: int

    @nn.compact
    def __call__(self, outputs: jax.Array, final: jax.Array, mask: jax.Array) -> jax.Array:
        scales = self.param("scales", nn.initializers.normal(1.0), (self.heads, outputs.shape[-1]))
        outputs, final = outputs.swapaxes(0, 1), final[:, None]
        weights = masked_softmax(head_scores(final, outputs, scales)[:, :, 0], mask.T[:, None])
        return jnp.concatenate([(weights @ outputs) * scales * final, final], 1).reshape(len(final), -1)
