"""Recurrent encoders. Arrays are time-major: [steps, rows, width], padded at the end."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from tulse_jax.layers.lstm import lstm
from tulse_jax.layers.products import matmul, widened


def gru(kernel: jax.Array, bias: jax.Array, inputs: jax.Array, mask: jax.Array) -> jax.Array:
    """With the axes of `lstm`."""

    def advance(state: jax.Array, item: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        given = jnp.split(item[0], 3, axis=-1)
        recurrent = jnp.split(matmul(state, kernel), 3, axis=-1)
        reset_gate = nn.sigmoid(given[0] + recurrent[0])
        update_gate = nn.sigmoid(given[1] + recurrent[1])
        candidate = jnp.tanh(given[2] + reset_gate * (recurrent[2] + bias[:, None]))
        state = (candidate + update_gate * (state - candidate)) * item[1][..., None]
        return state, state

    directions, _, rows = mask.shape
    start = jnp.zeros((directions, rows, kernel.shape[1]), inputs.dtype)
    return lax.scan(advance, start, (inputs.swapaxes(0, 1), mask.swapaxes(0, 1)))[1].swapaxes(0, 1)


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default, which the papers' models start from."""
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -1, 1) / fan_in**0.5


class Recurrent(nn.Module):
    """Returns the outputs at every step, zero on padding, and the final state of each direction.

    Padding empties the state, so one row may hold several sequences with a step of padding between them.
    """

    units: int
    kind: str = "lstm"
    bidirectional: bool = False

    def __call__(self, points: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.recur(self.project(self.each_way(points)), mask)

    @property
    def directions(self) -> tuple[str, ...]:
        return ("forward", "backward") if self.bidirectional else ("forward",)

    @property
    def gate_width(self) -> int:
        return (4 if self.kind == "lstm" else 3) * self.units

    def _weights(self, name: str, *shape: int) -> jax.Array:
        return jnp.stack([self.param(f"{way}_{name}", fan_in_uniform(self.units), shape) for way in self.directions])

    def each_way(self, sequences: jax.Array) -> jax.Array:
        """[directions, steps, ...]: the steps in the order that each direction meets them."""
        return jnp.stack([sequences if way == "forward" else sequences[::-1] for way in self.directions])

    @nn.compact
    def project(self, points: jax.Array) -> jax.Array:
        """What points [directions, ..., width] add to the gates."""
        # The bias is the last row of the weights, so that its gradient needs no pass of its own.
        with_ones = jnp.concatenate([points, jnp.ones_like(points[..., :1])], -1)
        weights = self._weights("input", with_ones.shape[-1], self.gate_width)
        flat = with_ones.reshape(len(points), -1, with_ones.shape[-1])
        return matmul(widened(flat, axis=2), widened(weights, axis=1)).reshape(*points.shape[:-1], -1)

    @nn.compact
    def project_one_hot(self, ones: jax.Array, width: int) -> jax.Array:
        """`project` for points of zeros and ones, from where the ones stand. A place past the width adds nothing."""

        def one_way(weights: jax.Array, places: jax.Array) -> jax.Array:
            return weights[:-1].at[places].get(mode="fill", fill_value=0).sum(-2) + weights[-1]

        return jax.vmap(one_way)(self._weights("input", width + 1, self.gate_width), ones)

    @nn.compact
    def recur(self, projected: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
        kernel = self._weights("kernel", self.units, self.gate_width)
        if self.kind == "lstm":
            outputs = lstm(kernel, projected, self.each_way(mask))
        else:
            outputs = gru(kernel, self._weights("bias", self.units), projected, self.each_way(mask))

        directions, steps, rows, _ = outputs.shape
        is_backward = jnp.arange(directions) == 1
        aligned = jnp.where(is_backward[:, None, None, None], outputs[:, ::-1], outputs)
        joined = aligned.transpose(1, 2, 0, 3).reshape(steps, rows, -1)
        if steps == 1:
            return joined, joined[0]
        last_point = steps - 1 - mask[::-1].argmax(0)
        last_step = jnp.where(is_backward, steps - 1, last_point[:, None])
        return joined, outputs[jnp.arange(directions), last_step, jnp.arange(rows)[:, None]].reshape(rows, -1)
