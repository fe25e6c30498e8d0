"""All that the loop knows of a model."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax

Params = Any
Batch = dict[str, np.ndarray]
"""Arrays whose first axis is shared out among devices. Rows of zeros are padding and must cost nothing."""


@dataclasses.dataclass(frozen=True)
class Task:
    init: Callable[[jax.Array], Params]
    loss: Callable[[Params, Any, Batch], jax.Array]
    """Of the weights, the constants and some rows. A sum over rows, so that devices' losses add up."""
    optimizer: optax.GradientTransformation
    shapes: Sequence[Batch]
    """One host's batch in each shape that will occur."""
    batches: Callable[[int], Iterator[tuple[int, Batch]]]
    """This host's batches in an epoch, each with the index of its shape. The same at every call."""
    steps_per_epoch: int
    """For schedules and the progress bar. An epoch may take a few more or fewer."""
    epochs: int
    evaluate: Callable[[Params], float | None]
    """Of weights on the device. Higher is better. None with no validation set, and the last epoch is then best."""
    precision: str = "float32"
    rows_at_once: Callable[[Batch], float] = lambda _: math.inf
    """How many rows like these a device has room for. It sums the gradients of a larger batch piece by piece."""
    constants: Any = None
    averaging: float = 0.0
    """What is evaluated and kept is a running average of the weights, with this share for earlier epochs."""
