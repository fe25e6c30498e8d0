"""The multi-width CNN of Pan et al. 2019."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float

from tulse_jax.layers.arrays import Array
from tulse_jax.layers.dense import dense, fan_in_uniform
from tulse_jax.layers.gradients import with_gradient
from tulse_jax.layers.products import project


def _max_forward(responses: Float[Array, "positions batch filters"]) -> tuple[Array, tuple]:
    best = responses[0]
    best_position = jnp.zeros(best.shape, jnp.int32)
    for position in range(1, len(responses)):  # Unrolled, it fuses into one pass; argmax does not.
        best_position = jnp.where(responses[position] > best, position, best_position)
        best = jnp.maximum(best, responses[position])
    return best, (best_position, jnp.arange(len(responses)))


def _max_backward(saved: tuple, gradient: Float[Array, "batch filters"]) -> tuple[Array]:
    best_position, positions = saved
    return (jnp.where(best_position == positions[:, None, None], gradient, 0),)


max_over_positions = with_gradient(_max_forward, _max_backward)


class MultiWidthConvolution(nn.Module):
    """Filters of every width from 1 to `widths`, each followed by ReLU and the maximum over positions."""

    widths: int
    filters: int

    @nn.compact
    def __call__(
        self, values: Float[Array, "batch steps channels"]
    ) -> Float[Array, "batch {self.widths}*{self.filters}"]:
        batch, steps, channels = values.shape
        if steps < self.widths:
            raise ValueError(f"Filters of width {self.widths} need as many steps, and the input has {steps}.")
        flat = values.reshape(batch, -1)
        pooled = []
        for width in range(1, self.widths + 1):
            size = width * channels
            starts = range(0, (steps - width + 1) * channels, channels)
            windows = jnp.stack([flat[:, start : start + size] for start in starts])
            kernel = self.param(f"kernel_{width}", fan_in_uniform(size), (size, self.filters))
            bias = self.param(f"bias_{width}", fan_in_uniform(size), (self.filters,))
            # The bias and ReLU commute with the maximum, so they are applied once and not at each position.
            pooled.append(max_over_positions(project(windows, kernel)) + bias)
        return nn.relu(jnp.concatenate(pooled, -1))


class DummyCnn(nn.Module):
    """One network on a section's feature trajectory (FT), and another on its relative trajectory (RT).

    The logits are [..., (FT, RT), (dummy, real)].

    >>> import jax, jax.numpy as jnp
    >>> from tulse_jax import DummyCnn
    >>> ft, rt = jnp.ones((32, 7, 2)), jnp.ones((32, 8, 2))
    >>> variables = jax.jit(DummyCnn().init)(jax.random.key(0), ft, rt)
    >>> jax.jit(DummyCnn().apply)(variables, ft, rt).shape
    (32, 2, 2)
    """

    separate_banks: bool = False
    """Whether each of the two columns has filters of its own."""
    widths: int = 7
    filters: int = 128

    @nn.compact
    def __call__(
        self, ft: Float[Array, "*batch segments 2"], rt: Float[Array, "*batch points 2"], train: bool | None = None
    ) -> Float[Array, "*batch 2 2"]:
        logits = []
        for name, values in {"ft": ft, "rt": rt}.items():
            values = values.reshape(-1, *values.shape[-2:])
            banks = jnp.split(values, 2, -1) if self.separate_banks else [values]
            pooled = [
                MultiWidthConvolution(self.widths, self.filters, name=f"{name}_{number}")(bank)
                for number, bank in enumerate(banks)
            ]
            logits.append(dense(jnp.concatenate(pooled, -1), 2, f"{name}_logits"))
        return jnp.stack(logits, 1).reshape(*ft.shape[:-2], 2, 2)
