"""The one step function, and its compilation by `jit` on one device or by `pmap` on several."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.jax_utils
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from tulse_jax.training.task import Batch, Params, Task

MAX_STEPS_PER_CALL = 32
MAX_BYTES_PER_CALL = 32 * 2**20
AXIS = "devices"


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState


class Steps(NamedTuple):
    """Several steps' batches: a stack for each shape, and where each step finds its own."""

    stacks: tuple[Batch, ...]
    shape: np.ndarray
    number: np.ndarray


def jit(function: Callable, **options: Any) -> Any:
    """On a CPU, the default preset compiles for a quarter longer and gains nothing here."""
    quick = {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE", "xla_cpu_prefer_vector_width": 512}
    return jax.jit(function, compiler_options=quick if jax.default_backend() == "cpu" else None, **options)


def in_precision(tree: Any, dtype: jnp.dtype) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree)


def train_steps(
    task: Task, dtype: jnp.dtype, axis: str | None, state: State, constants: Any, steps: Steps
) -> tuple[State, jax.Array]:
    """Returns the new state and the summed loss. One program serves every shape, in any order."""

    def gradient(stack: Batch, params: Params, step: jax.Array) -> tuple[jax.Array, Params]:
        batch = jax.tree.map(lambda array: array[step], stack)
        return jax.value_and_grad(lambda p: task.loss(in_precision(p, dtype), constants, batch))(params)

    def train_step(step: jax.Array, carried: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, total = carried
        branches = [functools.partial(gradient, stack) for stack in steps.stacks]
        loss, gradients = lax.switch(steps.shape[step], branches, state.params, step)
        if axis:
            loss, gradients = lax.psum((loss, gradients), axis)
        updates, optimizer = task.optimizer.update(gradients, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, updates), optimizer), total + loss

    return lax.fori_loop(0, steps.number, train_step, (state, jnp.zeros(())))


class Stepper:
    """Holds the state on the devices."""

    def __init__(self, task: Task, state: State, dtype: jnp.dtype) -> None:
        self._shapes = task.shapes
        self._parallel, self._devices = jax.device_count() > 1, jax.local_device_count()
        size_bytes = sum(array.nbytes for array in jax.tree.leaves(task.shapes))
        self.steps_per_call = int(np.clip(MAX_BYTES_PER_CALL // size_bytes, 1, MAX_STEPS_PER_CALL))
        step = functools.partial(train_steps, task, dtype, AXIS if self._parallel else None)
        self.compiled: Any = jax.pmap(step, AXIS, donate_argnums=0) if self._parallel else jit(step, donate_argnums=0)
        place = flax.jax_utils.replicate if self._parallel else jax.device_put
        self._state, self._constants = place(state), place(in_precision(task.constants, dtype))

    def pack(self, batches: Sequence[tuple[int, Batch]]) -> Steps:
        """Up to `steps_per_call` batches, with their rows padded and shared out among this host's devices."""
        devices, capacity = self._devices, self.steps_per_call

        def room(array: np.ndarray) -> np.ndarray:
            return np.zeros((capacity, len(array) + -len(array) % devices, *array.shape[1:]), array.dtype)

        def shared_out(stack: np.ndarray) -> np.ndarray:
            return stack.reshape(capacity, devices, -1, *stack.shape[2:]).swapaxes(0, 1)

        stacks, shape = jax.tree.map(room, tuple(self._shapes)), np.zeros(capacity, np.int32)
        for step, (shape[step], batch) in enumerate(batches):
            for name, array in batch.items():
                stacks[shape[step]][name][step, : len(array)] = array
        number = np.int32(len(batches))
        if not self._parallel:
            return Steps(stacks, shape, np.asarray(number))
        return Steps(jax.tree.map(shared_out, stacks), np.tile(shape, (devices, 1)), np.full(devices, number))

    def run(self, steps: Steps) -> jax.Array:
        """Starts the steps, and returns their summed loss without waiting for it."""
        self._state, loss = self.compiled(self._state, self._constants, steps)
        return loss.addressable_data(0)

    def state(self) -> State:
        """A copy on the host."""
        first = 0 if self._parallel else ...
        return jax.tree.map(lambda array: np.array(array.addressable_data(0))[first], self._state)
