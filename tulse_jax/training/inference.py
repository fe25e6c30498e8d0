"""Batched inference. Batches come in fixed shapes, so that compiled programs serve every later input."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np

from tulse_jax.training import buckets
from tulse_jax.training.compiling import compile_side_by_side, jit
from tulse_jax.training.precision import in_precision
from tulse_jax.training.task import Batch


class Inference:
    """A function of some weights and a batch. Copies with other weights share its compiled programs."""

    def __init__(self, function: Callable[[Any, Batch], Any], precision: str, is_large: bool = False) -> None:
        self._function = jit(in_precision(function, precision), is_large)
        self._compiled: set[tuple] = set()
        self._weights_by_device: list[Any] = []

    def with_weights(self, weights: Any) -> Self:
        placed = copy.copy(self)
        placed._weights_by_device = [jax.device_put(weights, device) for device in jax.local_devices()]
        return placed

    def compile(self, batches: Sequence[Batch]) -> None:
        """Side by side, those of their shapes that are new."""
        by_shape = {tuple(array.shape for array in batch.values()): batch for batch in batches}
        if new := [batch for shape, batch in by_shape.items() if shape not in self._compiled]:
            compile_side_by_side(self._function, [(self._weights_by_device[0], batch) for batch in new])
            self._compiled.update(by_shape)

    def map[Item](self, batch_of: Callable[[Item], Batch], items: Sequence[Item], threads: int = 1) -> list[Any]:
        """The outputs for each item's batch, still on the device that it was dealt to."""

        def outputs(number: int) -> Any:
            weights = self._weights_by_device[number % len(self._weights_by_device)]
            return self._function(weights, batch_of(items[number]))

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(outputs, range(len(items))))

    def in_pieces(self, batch: Batch, rows: int) -> np.ndarray:
        """The output for a batch of any size, from pieces of so many rows."""
        count = buckets.rows_in(batch)

        def piece(first: int) -> Batch:
            return buckets.filled({name: array[first : first + rows] for name, array in batch.items()}, rows)

        return np.concatenate(jax.device_get(self.map(piece, range(0, count, rows))))[:count]
