"""The LSTM, with all its directions in one `lax.scan`.

Directions come first in every array, so that the kernel's gradient is one product over steps and batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from tulse_jax.layers.arrays import Array
from tulse_jax.layers.gradients import with_gradient
from tulse_jax.layers.products import operand, product, summed_outer_products
from tulse_jax.layers.scanning import scan_later_steps

# sigmoid(x) is tanh(x / 2) / 2 + 1 / 2, so one tanh serves the input, forget and output gates and the candidate.
GATE_SCALES = np.array([0.5, 0.5, 1.0, 0.5], np.float32)


class Cell(NamedTuple):
    output: Float[Array, "*leading units"]
    memory: Float[Array, "*leading units"]
    gates: Float[Array, "*leading 4*units"]


def lstm_cell(
    memory: Float[Array, "*#leading units"],
    gate_inputs: Float[Array, "*#leading 4*units"],
    mask: Float[Array, "*#leading"],
) -> Cell:
    """TULSE, equations 2 to 7."""
    scales = np.repeat(GATE_SCALES, memory.shape[-1])
    # Shut gates empty the state on padding, so the backward direction starts at each row's own end.
    gates = (scales * jnp.tanh(scales * gate_inputs) + (1 - scales)) * mask[..., None]
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    memory = forget_gate * memory + input_gate * candidate
    return Cell(output_gate * jnp.tanh(memory), memory, gates)


def _cell_gradient(cell: Cell, earlier_memory: Array, by_output: Array, by_memory: Array) -> tuple[Array, Array]:
    """The gradients by the earlier memory and by the gates' inputs."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(cell.gates, 4, axis=-1)
    tanh_memory = jnp.tanh(cell.memory)
    by_memory += by_output * output_gate * (1 - tanh_memory**2)
    by_gate = [
        by_memory * candidate * input_gate * (1 - input_gate),
        by_memory * earlier_memory * forget_gate * (1 - forget_gate),
        by_memory * input_gate * (1 - candidate**2),
        by_output * tanh_memory * output_gate * (1 - output_gate),
    ]
    return by_memory * forget_gate, jnp.concatenate(by_gate, -1)


def _forward(kernel: Array, inputs: Array, mask: Array) -> tuple[Array, tuple]:
    kernel = operand(kernel)
    steps = inputs.shape[1]

    def forward_step(state: tuple, read: Callable) -> tuple[tuple, Cell]:
        output, memory = state
        cell = lstm_cell(memory, read(inputs) + product(output, kernel), read(mask))
        return (cell.output, cell.memory), cell

    # The first step has no recurrent product, and half of all check-in trajectories have no other step.
    first = lstm_cell(jnp.zeros(kernel.shape[1], inputs.dtype), inputs[:, 0], mask[:, 0])
    history = Cell(*(jnp.pad(part[:, None], ((0, 0), (0, steps - 1), (0, 0), (0, 0))) for part in first))
    _, history = scan_later_steps(forward_step, (first.output, first.memory), history)
    return history.output, (kernel, history)


def _backward(saved: tuple, by_outputs: Array) -> tuple[Array | None, Array, None]:
    kernel, history = saved
    steps = by_outputs.shape[1]

    def backward_step(by_state: tuple, read: Callable) -> tuple[tuple, Array]:
        by_output, by_memory = by_state
        cell = Cell(*map(read, history))
        earlier_memory = read(history.memory, steps_back=1)
        by_memory, by_gates = _cell_gradient(cell, earlier_memory, by_output + read(by_outputs), by_memory)
        return (product(by_gates, kernel, transposed=True), by_memory), by_gates

    zeros = jnp.zeros_like(by_outputs[:, 0])
    by_inputs = jnp.zeros_like(history.gates)
    (by_output, by_memory), by_inputs = scan_later_steps(backward_step, (zeros, zeros), by_inputs, reverse=True)
    first = Cell(*(part[:, 0] for part in history))
    _, by_gates = _cell_gradient(first, zeros, by_output + by_outputs[:, 0], by_memory)
    by_inputs = lax.dynamic_update_index_in_dim(by_inputs, by_gates, 0, axis=1)
    if steps == 1:
        return None, by_inputs, None

    # One large product after the scan, in place of a small one at every step.
    earlier_outputs = jnp.pad(history.output[:, :-1], ((0, 0), (1, 0), (0, 0), (0, 0)))
    by_kernel = summed_outer_products(lax.collapse(earlier_outputs, 1, 3), lax.collapse(by_inputs, 1, 3))
    return by_kernel, by_inputs, None


def lstm(
    kernel: Float[Array, "directions units 4*units"],
    inputs: Float[Array, "directions steps batch 4*units"],
    mask: Float[Array, "directions steps batch"],
) -> Float[Array, "directions steps batch units"]:
    """The outputs, from inputs that are already projected."""
    return with_gradient(_forward, _backward)(kernel, inputs, lax.stop_gradient(mask))
