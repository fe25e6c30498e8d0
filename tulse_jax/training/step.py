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
from tulse_jax.training.task import Batch, Params, Task, Variables

AXIS = "devices"
LARGE_WEIGHTS = 500_000


class State(NamedTuple):
    variables: Variables
    optimizer: optax.OptState


def loss_and_gradients(
    task: Task, variables: Variables, constants: Any, pieces: Batch
) -> tuple[jax.Array, Params, Variables]:
    """Summed over the pieces [pieces, rows, ...] of a batch, which take their turns to save memory.

    Last come the collections beside `params`, as the pieces have left them.
    """
    params = variables["params"]

    def of_piece(collections: Variables, piece: Batch) -> tuple[jax.Array, Params, Variables]:
        def loss_of(params: Params) -> tuple[jax.Array, Variables]:
            return task.loss({"params": params, **collections}, constants, piece)

        (loss, changed), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        return loss, gradients, collections | changed

    def add_piece(totals: tuple, piece: Batch) -> tuple[tuple, None]:
        summed_loss, summed_gradients, collections = totals
        loss, gradients, collections = of_piece(collections, piece)
        return (summed_loss + loss, optax.tree.add(summed_gradients, gradients), collections), None

    collections = {name: collection for name, collection in variables.items() if name != "params"}
    if buckets.rows_in(pieces) == 1:
        return of_piece(collections, jax.tree.map(lambda array: array[0], pieces))
    return lax.scan(add_piece, (jnp.float32(0), optax.tree.zeros_like(params), collections), pieces)[0]


def train_step(
    task: Task, axis: str | None, state: State, summed_loss: jax.Array, constants: Any, pieces: Batch
) -> tuple[State, jax.Array]:
    loss, gradients, collections = loss_and_gradients(task, state.variables, constants, pieces)
    if axis:
        loss, gradients = lax.psum((loss, gradients), axis)
        collections = jax.tree.map(lambda array: lax.pmean(array, axis).astype(array.dtype), collections)
    params = state.variables["params"]
    updates, optimizer = optax.with_extra_args_support(task.optimizer).update(
        gradients, state.optimizer, params, value=loss
    )
    variables = {"params": optax.apply_updates(params, updates), **collections}
    return State(variables, optimizer), summed_loss + loss


class Stepper:
    """Holds the state on the devices. Only `take_loss` waits for them."""

    def __init__(self, task: Task, state: State) -> None:
        self._task = task
        self._parallel = jax.device_count() > 1
        step = in_precision(functools.partial(train_step, task, AXIS if self._parallel else None), task.precision)
        is_large = optax.tree.size(state.variables) >= LARGE_WEIGHTS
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
        """Filled to its shape, and shared out among this host's devices and their pieces."""
        example = self._task.shapes[shape]
        devices = jax.local_device_count()
        rows = buckets.rows_in(example)
        rows_at_once = min(rows, self._task.rows_at_once(example))
        pieces = math.ceil(rows / devices / rows_at_once)
        layout = (devices, pieces, math.ceil(rows / devices / pieces))

        def shared_out(array: np.ndarray) -> np.ndarray:
            by_device = array.reshape(*layout, *array.shape[1:])
            return by_device if self._parallel else by_device[0]

        return {name: shared_out(array) for name, array in buckets.filled(batch, math.prod(layout)).items()}

    def run(self, pieces: Batch) -> None:
        self._state, self._summed_loss = self.step(*self.arguments(pieces))

    def take_loss(self) -> float:
        """Summed over the steps since it was last taken."""
        summed_loss = self._summed_loss
        self._summed_loss = self._no_loss
        return float(self._on_one_device(summed_loss))

    def state(self) -> State:
        """On one device, and good until the next step, which reuses its memory."""
        return jax.tree.map(self._on_one_device, self._state)

    def _on_one_device(self, array: jax.Array) -> jax.Array:
        return array.addressable_data(0)[0] if self._parallel else array
