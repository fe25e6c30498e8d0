"""The one step function, compiled for each shape of batch by `jit` on one device or by `pmap` on several."""

import functools
import math
from typing import Any, NamedTuple

import flax.jax_utils
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from tulse_jax.training import buckets
from tulse_jax.training.compiling import compile_side_by_side, jit
from tulse_jax.training.precision import in_precision
from tulse_jax.training.task import Batch, Params, Task

AXIS = "devices"
LARGE_WEIGHTS = 500_000


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState


def loss_and_gradients(task: Task, params: Params, constants: Any, pieces: Batch) -> tuple[jax.Array, Params]:
    """Summed over the pieces [pieces, rows, ...] of a batch, which take their turns to save memory."""
    of_piece = functools.partial(jax.value_and_grad(task.loss), params, constants)
    if len(jax.tree.leaves(pieces)[0]) == 1:
        return of_piece(jax.tree.map(lambda array: array[0], pieces))
    zeros = optax.tree.zeros_like((jnp.float32(0), params))
    return lax.scan(lambda total, piece: (optax.tree.add(total, of_piece(piece)), None), zeros, pieces)[0]


def train_step(
    task: Task, axis: str | None, state: State, summed_loss: jax.Array, constants: Any, pieces: Batch
) -> tuple[State, jax.Array]:
    loss, gradients = loss_and_gradients(task, state.params, constants, pieces)
    if axis:
        loss, gradients = lax.psum((loss, gradients), axis)
    updates, optimizer = task.optimizer.update(gradients, state.optimizer, state.params)
    return State(optax.apply_updates(state.params, updates), optimizer), summed_loss + loss


class Stepper:
    """Holds the state on the devices. Only `take_loss` waits for them."""

    def __init__(self, task: Task, state: State) -> None:
        self._task = task
        self._parallel = jax.device_count() > 1
        step = in_precision(functools.partial(train_step, task, AXIS if self._parallel else None), task.precision)
        is_large = optax.tree.size(state.params) >= LARGE_WEIGHTS
        self.step: Any = (
            jax.pmap(step, AXIS, donate_argnums=0) if self._parallel else jit(step, is_large, donate_argnums=0)
        )
        place = flax.jax_utils.replicate if self._parallel else jax.device_put
        self._state, self._constants, self._no_loss = place((state, task.constants, np.float32(0)))
        self._summed_loss = self._no_loss

    def arguments(self, pieces: Batch) -> tuple:
        return self._state, self._summed_loss, self._constants, pieces

    def compile(self) -> None:
        examples = [self.pack(shape, batch) for shape, batch in enumerate(self._task.shapes)]
        compile_side_by_side(self.step, [self.arguments(pieces) for pieces in examples])

    def pack(self, shape: int, batch: Batch) -> Batch:
        """With rows of zeros to fill its shape, and shared out among this host's devices and their pieces."""
        example, devices = self._task.shapes[shape], jax.local_device_count()
        rows = len(jax.tree.leaves(example)[0])
        pieces = math.ceil(rows / devices / min(rows, self._task.rows_at_once(example)))
        layout = (devices, pieces, math.ceil(rows / devices / pieces))

        def shared_out(array: np.ndarray) -> np.ndarray:
            by_device = buckets.filled(array, math.prod(layout)).reshape(*layout, *array.shape[1:])
            return by_device if self._parallel else by_device[0]

        return {name: shared_out(array) for name, array in batch.items()}

    def run(self, pieces: Batch) -> None:
        self._state, self._summed_loss = self.step(*self.arguments(pieces))

    def take_loss(self) -> float:
        """Summed over the steps since it was last taken."""
        summed_loss, self._summed_loss = self._summed_loss, self._no_loss
        return float(self._on_one_device(summed_loss))

    def state(self) -> State:
        """On one device, and good until the next step, which reuses its memory."""
        return jax.tree.map(self._on_one_device, self._state)

    def _on_one_device(self, array: jax.Array) -> jax.Array:
        return array.addressable_data(0)[0] if self._parallel else array
