"""A `lax.scan` over the second axis of its arrays, which on an accelerator takes several steps at each turn."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tulse_jax.layers.arrays import Array

ACCELERATOR_STEPS_PER_TURN = 8
"""A turn launches kernels of its own, to count, read and write. A GPU spends longer on those than on one step."""


def _read(first: Array | int, count: int, offset: int, array: Array, steps_back: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(array, first - steps_back, count, axis=1, allow_negative_indices=False)[:, offset]


def _write(first: Array | int, history: Array, *values: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(history, jnp.stack(values, 1), first, axis=1, allow_negative_indices=False)


def scan_later_steps(
    step: Callable[[Any, Callable], tuple[Any, Any]], carry: Any, history: Any, reverse: bool = False
) -> tuple[Any, Any]:
    """Every step but the first. `step(carry, read)` returns the next carry, and its values for the history.

    `read(array)` is an array at that step, and `read(array, steps_back=1)` at the one before.
    """
    order = slice(None, None, -1 if reverse else 1)

    def turn(count: int, carried: tuple, first: Array | int) -> tuple[tuple, None]:
        carry, history = carried
        values = []
        for offset in range(count)[order]:
            carry, of_step = step(carry, functools.partial(_read, first, count, offset))
            values.append(of_step)
        return (carry, jax.tree.map(functools.partial(_write, first), history, *values[order])), None

    steps = jax.tree.leaves(history)[0].shape[1]
    per_turn = 1 if jax.default_backend() == "cpu" else ACCELERATOR_STEPS_PER_TURN
    odd_steps = (steps - 1) % per_turn
    carried = carry, history
    if odd_steps:
        carried, _ = turn(odd_steps, carried, steps - odd_steps if reverse else 1)
    if steps > per_turn:
        firsts = jnp.arange(1, steps - odd_steps, per_turn) + (0 if reverse else odd_steps)
        carried, _ = lax.scan(functools.partial(turn, per_turn), carried, firsts, reverse=reverse)
    return carried
