"""A sequence network's answers, in batches of fixed shapes, so that compiled programs serve every later input."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tulse_jax.layers.sequence_classifier import SequenceClassifier
from tulse_jax.linking.neural.sequences import Sequences
from tulse_jax.training import buckets
from tulse_jax.training.allocator import freed_memory_kept
from tulse_jax.training.compiling import compile_side_by_side, jit
from tulse_jax.training.precision import in_precision
from tulse_jax.training.task import Batch, Params

CPU_BATCH_POINTS = 2048
ACCELERATOR_BATCH_POINTS = 16_384
POINTS_PER_ROW = 8
"""The least that a row counts for, since each costs a pass through the classifier."""
LENGTHS_PER_DOUBLING = 4
BATCHES_AT_ONCE = 2
"""While one is between products, the other keeps a CPU's cores busy."""


def scoring_shapes(longest: int) -> list[buckets.Shape]:
    doublings = np.arange(math.ceil(math.log2(longest) * LENGTHS_PER_DOUBLING) + 1) / LENGTHS_PER_DOUBLING
    ladder = np.unique(np.round(2**doublings).astype(int)).tolist()
    points = CPU_BATCH_POINTS if jax.default_backend() == "cpu" else ACCELERATOR_BATCH_POINTS
    return [buckets.Shape(max(1, points // max(steps, POINTS_PER_ROW)), steps) for steps in ladder]


class Inference:
    def __init__(self, network: nn.Module, tokens_per_point: int, longest: int, precision: str) -> None:
        def answer(params: Params, table: Any, batch: Batch) -> tuple[jax.Array, jax.Array]:
            logits = network.apply(params, table, batch)
            own = jnp.take_along_axis(logits, batch["user"][:, None], axis=1)
            is_hit = (logits >= own).sum(1) == 1  # A tie never favours the true user.
            return logits, (is_hit & (batch["length"] > 0)).sum()

        def table_for_scoring(params: Params, table: jax.Array) -> Any:
            return network.apply(params, table, tokens_per_point, method="table_for_scoring")

        self._answer = jit(in_precision(answer, precision), is_large=True)
        self._table_for_scoring = jit(in_precision(table_for_scoring, precision))
        self._shapes = scoring_shapes(longest)
        self._network = network
        self._compiled: set[int] = set()

    def use(self, params: Params, table: Any) -> None:
        if type(self._network) is SequenceClassifier:  # A subclass may do more with the table.
            table = self._table_for_scoring(params, table)
        self._weights = [jax.device_put((params, table), device) for device in jax.local_devices()]

    def _start(self, sequences: Sequences) -> list[tuple[np.ndarray, jax.Array, jax.Array]]:
        """Each batch's rows, and its logits and number of hits on the device that it was dealt to."""
        planned = buckets.plan([sequences.lengths], self._shapes, np.random.default_rng(0))

        def arguments(number: int) -> tuple:
            shape, [rows] = planned[number]
            batch = sequences.batch(rows, self._shapes[shape].steps)
            filled = {name: buckets.filled(array, self._shapes[shape].rows) for name, array in batch.items()}
            return *self._weights[number % len(self._weights)], filled

        new = {shape: number for number, (shape, _) in enumerate(planned) if shape not in self._compiled}
        if new:
            compile_side_by_side(self._answer, [arguments(number) for number in new.values()])
            self._compiled.update(new)
        with freed_memory_kept(), ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
            answers = pool.map(lambda number: self._answer(*arguments(number)), range(len(planned)))
            return [(rows, logits, hits) for (_, [rows]), (logits, hits) in zip(planned, answers, strict=True)]

    def logits(self, sequences: Sequences, users: int) -> np.ndarray:
        logits = np.empty((len(sequences.lengths), users), np.float32)
        for rows, of_batch, _ in self._start(sequences):
            logits[rows] = np.asarray(of_batch)[: len(rows)]
        return logits

    def hits(self, sequences: Sequences) -> int:
        """How many sequences have their own user first. Only the counts leave the devices."""
        return int(sum(jax.device_get([hits for _, _, hits in self._start(sequences)])))
