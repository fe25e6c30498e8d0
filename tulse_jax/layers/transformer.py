"""A Transformer encoder with the interface of `Recurrent`."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from tulse_jax.layers.classifier import dense
from tulse_jax.layers.pooling import masked_softmax


class Transformer(nn.Module):
    """Returns the outputs [steps, rows, width], zero on padding, and their maximum over the steps."""

    width: int
    layers: int = 2
    heads: int = 8

    @nn.compact
    def __call__(
        self, points: jax.Array, mask: jax.Array, times: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Positions enter as learned cosines of `times` [steps, rows], or else of the step's number."""
        times = jnp.arange(len(points))[:, None] if times is None else times
        rates = self.param("rates", lambda _: 1e-4 ** jnp.linspace(0, 1, self.width))
        phases = self.param("phases", lambda _: jnp.arange(self.width) % 2 * (jnp.pi / 2))
        code = jnp.cos(times[..., None].astype(jnp.float32) * rates + phases).astype(points.dtype)
        hidden, heads = dense(points, self.width, "input") + code, math.gcd(self.heads, self.width)
        for layer in range(self.layers):
            projected = dense(nn.LayerNorm()(hidden), 3 * self.width, f"attend_{layer}")
            query, key, value = jnp.split(projected.reshape(*mask.shape, 3 * heads, -1), 3, axis=2)
            scores = jnp.einsum("qbhd,kbhd->bhqk", query, key) / query.shape[-1] ** 0.5
            mixed = jnp.einsum("bhqk,kbhd->qbhd", masked_softmax(scores, mask.T[:, None, None]), value)
            hidden += dense(mixed.reshape(hidden.shape), self.width, f"attended_{layer}")
            widened = nn.relu(dense(nn.LayerNorm()(hidden), 2 * self.width, f"widen_{layer}"))
            hidden += dense(widened, self.width, f"narrow_{layer}")
        outputs = nn.LayerNorm()(hidden)
        return outputs * mask[..., None], jnp.where(mask[..., None] > 0, outputs, -100).max(0) * mask[0, :, None]
