"""LSTM and GRU through `lax.scan`. Arrays are time-major: [steps, rows, width], padded at the end."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tulse_jax.layers.products import project, weight_gradient


def _halves(width: int, dtype: jnp.dtype) -> np.ndarray:
    """sigmoid(x) is tanh(x / 2) / 2 + 1 / 2, so one tanh serves all four gates: enter, forget, candidate, leave."""
    return np.repeat([0.5, 0.5, 1.0, 0.5], width // 4).astype(dtype)


def lstm_cell(memory: jax.Array, gate_inputs: jax.Array, mask: jax.Array) -> tuple[jax.Array, ...]:
    """TULSE, equations 2 to 7: the output, the memory and the gates."""
    halves = _halves(gate_inputs.shape[-1], gate_inputs.dtype)
    # Shut gates keep the state at zero on padding, which starts a backward pass at each row's own end.
    gates = (halves * jnp.tanh(halves * gate_inputs) + (1 - halves)) * mask[..., None]
    enter, forget, candidate, leave = jnp.split(gates, 4, axis=-1)
    memory = forget * memory + enter * candidate
    return leave * jnp.tanh(memory), memory, gates


def _lstm_forward(reverse: bool, kernel: jax.Array, inputs: jax.Array, mask: jax.Array) -> tuple[jax.Array, tuple]:
    def step(state: tuple[jax.Array, jax.Array], item: tuple[jax.Array, jax.Array]) -> tuple[tuple, tuple]:
        output, memory, gates = lstm_cell(state[1], item[0] + state[0] @ kernel, item[1])
        return (output, memory), (output, state[1], memory, gates)

    zeros = jnp.zeros((inputs.shape[1], len(kernel)), inputs.dtype)
    first, later = (-1, slice(-1)) if reverse else (0, slice(1, None))
    # The first step has no recurrent product, and half of all check-in trajectories have no other step.
    output, memory, gates = lstm_cell(zeros, inputs[first], mask[first])
    rest = lax.scan(step, (output, memory), (inputs[later], mask[later]), reverse=reverse)[1]
    outputs = jnp.concatenate([rest[0], output[None]] if reverse else [output[None], rest[0]])
    return outputs, (kernel, outputs, (zeros, memory, gates), rest[1:])


def _lstm_cell_gradient(saved: tuple, output_gradient: jax.Array, memory_gradient: jax.Array) -> tuple:
    """The gradients of the earlier memory and of the gates' inputs."""
    earlier, memory, gates = saved
    enter, forget, candidate, leave = jnp.split(gates, 4, axis=-1)
    squashed = jnp.tanh(memory)
    memory_gradient += output_gradient * leave * (1 - squashed**2)
    by_gate = [
        memory_gradient * candidate * enter * (1 - enter),
        memory_gradient * earlier * forget * (1 - forget),
        memory_gradient * enter * (1 - candidate**2),
        output_gradient * squashed * leave * (1 - leave),
    ]
    return memory_gradient * forget, jnp.concatenate(by_gate, -1)


def _lstm_backward(reverse: bool, saved: tuple, gradient: jax.Array) -> tuple:
    kernel, outputs, first_saved, later_saved = saved

    def step(carried: tuple[jax.Array, jax.Array], item: tuple) -> tuple[tuple, jax.Array]:
        memory, inputs = _lstm_cell_gradient(item[0], item[1] + carried[0], carried[1])
        return (inputs @ kernel.T, memory), inputs

    zeros = jnp.zeros_like(outputs[0])
    first, later, earlier = (-1, slice(-1), slice(1, None)) if reverse else (0, slice(1, None), slice(-1))
    (output, memory), rest = lax.scan(step, (zeros, zeros), (later_saved, gradient[later]), reverse=not reverse)
    start = _lstm_cell_gradient(first_saved, gradient[first] + output, memory)[1][None]
    # One large product after the scan, in place of a small one at every step.
    kernel_gradient = weight_gradient(outputs[earlier], rest)
    return kernel_gradient, jnp.concatenate([rest, start] if reverse else [start, rest]), None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def lstm(reverse: bool, kernel: jax.Array, inputs: jax.Array, mask: jax.Array) -> jax.Array:
    """The outputs of one direction, from inputs that are already projected."""
    return _lstm_forward(reverse, kernel, inputs, mask)[0]


lstm.defvjp(_lstm_forward, _lstm_backward)


def gru(reverse: bool, kernel: jax.Array, bias: jax.Array, inputs: jax.Array, mask: jax.Array) -> jax.Array:
    def step(state: jax.Array, item: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        given, recurrent = jnp.split(item[0], 3, axis=-1), jnp.split(state @ kernel, 3, axis=-1)
        reset, update = nn.sigmoid(given[0] + recurrent[0]), nn.sigmoid(given[1] + recurrent[1])
        candidate = jnp.tanh(given[2] + reset * (recurrent[2] + bias))
        state = (candidate + update * (state - candidate)) * item[1][:, None]
        return state, state

    return lax.scan(step, jnp.zeros((inputs.shape[1], len(kernel)), inputs.dtype), (inputs, mask), reverse=reverse)[1]


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default, which the papers' models start from."""
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -1, 1) / fan_in**0.5


class Recurrent(nn.Module):
    """Returns the outputs at every step, zero on padding, and the final state of each direction."""

    units: int
    kind: str = "lstm"
    bidirectional: bool = False

    def _direction(self, name: str, points: jax.Array, mask: jax.Array) -> jax.Array:
        units, init, is_lstm = self.units, fan_in_uniform(self.units), self.kind == "lstm"
        gates = (4 if is_lstm else 3) * units
        kernel = self.param(f"{name}_kernel", init, (units, gates))
        # The bias is the last row of the input weights, so that its gradient needs no pass of its own.
        with_ones = jnp.concatenate([points, jnp.ones_like(points[..., :1])], -1)
        projected = project(with_ones, self.param(f"{name}_input", init, (with_ones.shape[-1], gates)))
        if is_lstm:
            return lstm(name == "backward", kernel, projected, mask)
        return gru(name == "backward", kernel, self.param(f"{name}_bias", init, (units,)), projected, mask)

    @nn.compact
    def __call__(self, points: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
        forward = self._direction("forward", points, mask)
        is_last = mask - jnp.pad(mask[1:], ((0, 1), (0, 0)))
        final = (forward * is_last[..., None]).sum(0)
        if not self.bidirectional:
            return forward, final
        backward = self._direction("backward", points, mask)
        return jnp.concatenate([forward, backward], -1), jnp.concatenate([final, backward[0]], -1)
