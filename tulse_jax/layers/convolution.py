"""Filters of many widths, each followed by ReLU and the maximum over positions."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from tulse_jax.layers.products import project, summed_outer_products
from tulse_jax.layers.recurrent import fan_in_uniform


@jax.custom_vjp
def _strongest(windows: jax.Array, kernel: jax.Array) -> jax.Array:
    """[rows, filters] from windows [positions, rows, inputs]. The windows are data, and get no gradient."""
    return _forward(windows, kernel)[0]


def _forward(windows: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple]:
    responses = project(windows, kernel)
    best, where = responses[0], jnp.zeros(responses.shape[1:], jnp.int32)
    for position in range(1, len(responses)):  # Unrolled, it fuses into one pass; argmax does not.
        where = jnp.where(responses[position] > best, position, where)
        best = jnp.maximum(best, responses[position])
    return best, (windows, where)


def _backward(saved: tuple, gradient: jax.Array) -> tuple[None, jax.Array]:
    windows, where = saved
    by_responses = jnp.where(where == jnp.arange(len(windows))[:, None, None], gradient, 0)
    return None, summed_outer_products(lax.collapse(windows, 0, 2), lax.collapse(by_responses, 0, 2))


_strongest.defvjp(_forward, _backward)


class MultiWidthConvolution(nn.Module):
    """[rows, steps, channels] to [rows, widths * filters]. It must be a network's first layer."""

    widths: int
    filters: int

    @nn.compact
    def __call__(self, values: jax.Array) -> jax.Array:
        rows, steps, channels = values.shape
        flat, pooled = values.reshape(rows, -1), []
        for width in range(1, self.widths + 1):
            size = width * channels
            windows = jnp.stack([flat[:, at * channels : at * channels + size] for at in range(steps - width + 1)])
            kernel = self.param(f"kernel_{width}", fan_in_uniform(size), (size, self.filters))
            # The bias and ReLU commute with the maximum, so they are applied once and not at each position.
            pooled.append(
                _strongest(windows, kernel) + self.param(f"bias_{width}", fan_in_uniform(size), (self.filters,))
            )
        return nn.relu(jnp.concatenate(pooled, -1))
