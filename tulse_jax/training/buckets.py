"""Batches of sequences of like length, in a few shapes chosen to waste the least."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.shards import Host, host_rows
from tulse_jax.training.task import Batch

MAX_SHAPES = 16
CANDIDATES_PER_E_FOLD = 25
"""The lengths that a shape may have are about 4% apart."""
POINTS_PER_ROW = 256
"""A batch holds at most this many points for each row of a full one, so long sequences come fewer at a time."""


@dataclasses.dataclass(frozen=True)
class Shape:
    rows: int
    steps: int


def shape_cost_points() -> int:
    """A shape must save this much padding in an epoch, so that a run of twenty repays its compiling."""
    return 1000 if jax.default_backend() == "cpu" else 10_000


def choose_shapes(histogram: np.ndarray, batch_size: int, most: int = MAX_SHAPES) -> list[Shape]:
    """The shapes, shortest first, that pad the fewest points. `histogram[n]` counts sequences of length n."""
    lengths = np.flatnonzero(histogram)
    size_class = np.floor(np.log(lengths) * CANDIDATES_PER_E_FOLD)
    lengths = lengths[np.roll(ragged.changes(size_class), -1)]  # The longest of each class.
    below = np.concatenate([[0], np.cumsum(histogram)[lengths]])
    members = below[None, 1:] - below[:, None]  # [first candidate, last candidate]
    cost = np.where(members > 0, members * lengths.astype(float), np.inf)
    best = np.concatenate([[0], np.full(len(lengths), np.inf)])
    choices = []
    for _ in range(min(most, len(lengths))):
        total = best[:, None] + cost
        if best[-1] - total[:, -1].min() < shape_cost_points():
            break
        choices.append(total.argmin(0))
        best = np.concatenate([[0], total.min(0)])
    shapes = []
    last = len(lengths) - 1
    for choice in reversed(choices):
        if last >= 0:
            steps = int(lengths[last])
            count = int(members[choice[last], last])
            room = max(1, min(batch_size, batch_size * POINTS_PER_ROW // steps))
            batches = math.ceil(count / room)
            evened = math.ceil(count / batches)  # So that a few batches are all full.
            shapes.append(Shape(evened if count < 4 * room else room, steps))
            last = choice[last] - 1
    return shapes[::-1]


def shuffled_shapes(histogram: np.ndarray, batch_size: int, most: int = MAX_SHAPES) -> list[Shape]:
    """A shuffled batch is as long as the longest of its sequences."""
    longest = np.diff((np.cumsum(histogram) / histogram.sum()) ** batch_size, prepend=0)
    counts = np.ceil(longest * histogram.sum()).astype(np.int64)
    return [Shape(batch_size, shape.steps) for shape in choose_shapes(counts, batch_size, most)]


def plan(
    lengths: Sequence[np.ndarray], shapes: Sequence[Shape], random: np.random.Generator, by_length: bool = True
) -> list[tuple[int, list[np.ndarray]]]:
    """Steps that cover each host's sequences once: a shape, and the rows of each host.

    Longest first, so the room that is left in a shape's last batch goes to shorter sequences.
    """
    classes = [np.searchsorted([shape.steps for shape in shapes], of_host) for of_host in lengths]
    orders = [np.lexsort((random.random(len(each)), -each * by_length)) for each in classes]
    planned = []
    done = 0
    most_rows = max(rows_per_host(shape, len(lengths)) for shape in shapes)
    while done < max(map(len, orders)):
        coming = [each[order[done : done + most_rows]] for each, order in zip(classes, orders, strict=True)]
        shape = int(np.concatenate(coming).max())
        rows = rows_per_host(shapes[shape], len(lengths))
        planned.append((shape, [order[done : done + rows] for order in orders]))
        done += rows
    return planned


def rows_per_host(shape: Shape, hosts: int) -> int:
    return math.ceil(shape.rows / hosts)


def padded(values: np.ndarray, offsets: np.ndarray, rows: np.ndarray, steps: int) -> np.ndarray:
    """[rows, steps, ...]. Past a sequence's end stand other values, which its length must mask."""
    return values.take(offsets[rows, None] + np.arange(steps), axis=0, mode="clip")


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def filled(batch: Batch, rows: int) -> Batch:
    """To so many rows. The new ones weigh nothing, and repeat the others, so as not to skew a batch's statistics."""
    count = rows_in(batch)
    if count == rows:
        return batch
    result = {name: np.resize(array, (rows, *array.shape[1:])) for name, array in batch.items()}
    if "weight" in result:
        result["weight"][count:] = 0
    return result


def shuffled(count: int, batch_size: int, host: Host, random: np.random.Generator) -> Iterator[np.ndarray]:
    """A host's rows of each batch of one shape. All hosts draw alike, and a share of the last batch may be empty."""
    for rows in np.split(random.permutation(count), np.arange(batch_size, count, batch_size)):
        yield rows[host_rows(len(rows), host)]
