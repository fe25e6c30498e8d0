"""A Transformer encoder with the interface of `Recurrent`."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float, Real, Shaped

from tulse_jax.layers.arrays import Array, without_padding
from tulse_jax.layers.dense import dense
from tulse_jax.layers.pooling import masked_softmax
from tulse_jax.layers.products import contiguous, matmul

SLOWEST_RATE = 1e-4
BELOW_ANY_OUTPUT = -100
"""Outputs are normalised."""


def self_attention(
    projected: Float[Array, "steps batch joined"], heads: int, visible: Shaped[Array, "batch steps steps"]
) -> Float[Array, "steps batch joined//3"]:
    """From queries, keys and values, joined."""
    steps, batch, _ = projected.shape
    by_head = (part.reshape(steps, batch, heads, -1).transpose(1, 2, 0, 3) for part in jnp.split(projected, 3, -1))
    query, key, value = map(contiguous, by_head)
    scores = matmul(query, key, transposed=True) / query.shape[-1] ** 0.5
    mixed = matmul(masked_softmax(scores, visible[:, None]), value)
    return contiguous(mixed.transpose(2, 0, 1, 3)).reshape(steps, batch, -1)


def masked_maximum(
    outputs: Float[Array, "steps batch width"], mask: Float[Array, "steps batch"]
) -> Float[Array, "batch width"]:
    """Over the steps. Zero for a row that is all padding."""
    return jnp.where(mask[..., None] > 0, outputs, BELOW_ANY_OUTPUT).max(0) * mask.max(0)[:, None]


class Transformer(nn.Module):
    """Returns the outputs, zero on padding, and their maximum over the steps.

    Attention does not cross padding, so one row may hold several sequences with a step of padding between them.
    """

    width: int
    layers: int = 2
    heads: int = 8

    @nn.compact
    def __call__(
        self,
        points: Float[Array, "steps batch features"],
        mask: Shaped[Array, "steps batch"],
        times: Real[Array, "steps batch"] | None = None,
    ) -> tuple[Float[Array, "steps batch width"], Float[Array, "batch width"]]:
        """Positions enter as learned cosines of `times`, or else of the step's number."""
        mask = (mask > 0).astype(jnp.float32)
        times = jnp.arange(len(points))[:, None] if times is None else times
        rates = self.param("rates", lambda _: SLOWEST_RATE ** jnp.linspace(0, 1, self.width))
        phases = self.param("phases", lambda _: jnp.arange(self.width) % 2 * (jnp.pi / 2))
        hidden = dense(without_padding(points, mask), self.width, "input") + jnp.cos(times[..., None] * rates + phases)
        by_row = contiguous(mask.T)
        sequence = jnp.cumsum(1 - by_row, axis=1)
        visible = (sequence[:, :, None] == sequence[:, None]) * by_row[:, None]
        for layer in range(self.layers):
            projected = dense(nn.LayerNorm()(hidden), 3 * self.width, f"attend_{layer}")
            mixed = self_attention(projected, math.gcd(self.heads, self.width), visible)
            hidden += dense(mixed, self.width, f"attended_{layer}")
            widened = nn.relu(dense(nn.LayerNorm()(hidden), 2 * self.width, f"widen_{layer}"))
            hidden += dense(widened, self.width, f"narrow_{layer}")
        outputs = nn.LayerNorm()(hidden)
        return outputs * mask[..., None], masked_maximum(outputs, mask)
