"""All that the loop knows of a model."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax

from tulse_jax.training.settings import TrainSettings

Params = dict[str, Any]
Variables = dict[str, Any]
"""Flax's collections by name: `params`, and any others, such as `batch_stats`."""
Batch = dict[str, np.ndarray]
"""Arrays whose first axis is shared out among devices. Filler rows repeat others, with a `weight` of 0."""


@dataclasses.dataclass(frozen=True)
class Task:
    settings: TrainSettings
    init: Callable[[jax.Array], Variables]
    loss: Callable[[Variables, Any, Batch], tuple[jax.Array, Variables]]
    """Of the variables, the constants and some rows: a sum over the rows, and the collections that have changed."""
    optimizer: optax.GradientTransformation
    shapes: Sequence[Batch]
    """One host's batch in each shape that will occur."""
    batches: Callable[[int], Iterator[tuple[int, Batch]]]
    """This host's batches in an epoch, each with the index of its shape. The same at every call."""
    steps_per_epoch: int
    """For schedules and the progress bar. An epoch may take a few more or fewer."""
    evaluate: Callable[[Variables], float | None]
    """Of variables on the device. Higher is better. None with no validation set, and the last epoch is then best."""
    precision: str = "float32"
    rows_at_once: Callable[[Batch], float] = lambda _: math.inf
    """How many rows like these a device has room for. It sums the gradients of a larger batch piece by piece."""
    constants: Any = None
    averaging: float = 0.0
    """What is evaluated and kept is a running average of the variables, with this share for earlier epochs."""
    measure: str = "score"
    """The name of what `evaluate` returns."""
