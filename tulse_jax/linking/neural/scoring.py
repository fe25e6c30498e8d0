"""Sequences of any length, through a ladder of shapes that does not depend on the data."""

import math
from typing import Any

import jax
import numpy as np

from tulse_jax.linking.neural.sequences import Sequences
from tulse_jax.training import buckets
from tulse_jax.training.allocator import freed_memory_kept
from tulse_jax.training.inference import Inference
from tulse_jax.training.task import Batch

CPU_BATCH_POINTS = 2048
ACCELERATOR_BATCH_POINTS = 16_384
POINTS_PER_ROW = 8
"""The least that a row counts for, since each costs a pass through the classifier."""
CPU_LENGTHS_PER_DOUBLING = 4
ACCELERATOR_LENGTHS_PER_DOUBLING = 1
"""There padding costs little, and each length takes as long to compile."""
BATCHES_AT_ONCE = 2
"""While one is between products, the other keeps a CPU's cores busy."""


def scoring_shapes(longest: int, most_rows: int) -> list[buckets.Shape]:
    on_cpu = jax.default_backend() == "cpu"
    per_doubling = CPU_LENGTHS_PER_DOUBLING if on_cpu else ACCELERATOR_LENGTHS_PER_DOUBLING
    doublings = np.arange(math.ceil(math.log2(longest) * per_doubling) + 1) / per_doubling
    ladder = np.unique(np.round(2**doublings).astype(int)).tolist()
    points = CPU_BATCH_POINTS if on_cpu else ACCELERATOR_BATCH_POINTS
    return [buckets.Shape(max(1, min(most_rows, points // max(steps, POINTS_PER_ROW))), steps) for steps in ladder]


def in_batches(inference: Inference, sequences: Sequences, most_rows: int) -> list[tuple[np.ndarray, Any]]:
    """Each batch's rows, and its outputs, which are still on the device and may have further rows."""
    shapes = scoring_shapes(int(sequences.lengths.max(initial=1)), most_rows)
    planned = [
        (shapes[shape], rows) for shape, [rows] in buckets.plan([sequences.lengths], shapes, np.random.default_rng(0))
    ]

    def batch_of(step: tuple[buckets.Shape, np.ndarray]) -> Batch:
        shape, rows = step
        batch = sequences.batch(rows, shape.steps) | {"weight": np.ones(len(rows), np.float32)}
        return buckets.filled(batch, shape.rows)

    inference.compile([batch_of(step) for step in dict(planned).items()])
    with freed_memory_kept():
        outputs = inference.map(batch_of, planned, BATCHES_AT_ONCE)
    return [(rows, of_batch) for (_, rows), of_batch in zip(planned, outputs, strict=True)]


def in_order(batches: list[tuple[np.ndarray, Any]]) -> np.ndarray:
    """One row for each sequence, from `in_batches`."""
    first = batches[0][1]
    result = np.empty((sum(len(rows) for rows, _ in batches), *first.shape[1:]), first.dtype)
    for rows, outputs in batches:
        result[rows] = np.asarray(outputs)[: len(rows)]
    return result
