"""Trajectories of any length in one shape: packs of a fixed number of points and of slots."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
from jaxtyping import Integer

from tulse_jax.core import ragged
from tulse_jax.linking.evidence.gallery import Gallery
from tulse_jax.linking.evidence.marks import Marks
from tulse_jax.linking.evidence.retrieval import Retriever
from tulse_jax.linking.evidence.statistics import View, statistics

PACK_POINTS = 32
PACK_SLOTS = 16
PACKS_AT_ONCE = 32
THREADS = min(8, os.cpu_count() or 1)


def layout(lengths: np.ndarray) -> list[np.ndarray]:
    """Groups of up to PACKS_AT_ONCE packs, each as [packs, slots] of trajectories, with -1 for an empty slot.

    A pack takes the longest trajectories that are left, and fills up with the shortest.
    """
    lengths = np.minimum(lengths, PACK_POINTS)
    order = np.argsort(-lengths, kind="stable")
    sizes = lengths[order].tolist()
    rows = []
    low = 0
    high = len(order)
    while low < high:
        room = PACK_POINTS
        row = list[int]()
        while low < high and len(row) < PACK_SLOTS:
            would_waste_slots = room - sizes[low] < PACK_SLOTS // 2 - len(row)
            if sizes[low] <= room and not (row and would_waste_slots):
                pick = low
                low += 1
            elif sizes[high - 1] <= room:
                high -= 1
                pick = high
            else:
                break
            room -= sizes[pick]
            row.append(pick)
        rows.append(row + [-1] * (PACK_SLOTS - len(row)))
    slots = ragged.take_or(order, np.array(rows, np.int64).reshape(-1, PACK_SLOTS), missing=-1)
    return [slots[first : first + PACKS_AT_ONCE] for first in range(0, len(slots), PACKS_AT_ONCE)]


@dataclasses.dataclass(frozen=True)
class Index:
    gallery: Gallery
    retriever: Retriever


@dataclasses.dataclass(frozen=True)
class Queries:
    marks: Marks
    offsets: np.ndarray
    """Trajectory i has the points from `offsets[i]` up to `offsets[i + 1]`."""
    views: np.ndarray


def fill(
    index: Index, queries: Queries, slots: Integer[np.ndarray, "packs slots"], candidates: int, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """The network's inputs for some packs."""
    pack, slot = np.nonzero(slots >= 0)
    rows = slots[pack, slot]
    firsts = queries.offsets[rows]
    points, lengths = ragged.spread(firsts, queries.offsets[rows + 1] - firsts, PACK_POINTS)
    trajectory_index = np.repeat(np.arange(len(rows)), lengths)
    marks = queries.marks.take(points)
    view = queries.views[rows][trajectory_index]
    found = index.retriever.candidates(marks, trajectory_index, view == View.DATED, candidates)
    asked_about = np.where(found < 0, found[:, :1], found)  # An empty place repeats the first, and is masked later.
    values = statistics(index.gallery, marks, asked_about[trajectory_index], view, names)

    position = pack[trajectory_index], ragged.positions(np.bincount(pack[trajectory_index]))
    packed = np.zeros((len(slots), PACK_POINTS, candidates, len(names)), np.float32)
    packed[position] = values.transpose(1, 2, 0)
    point_slot = np.full((len(slots), PACK_POINTS), -1, np.int32)
    point_slot[position] = slot[trajectory_index]
    users = np.full((*slots.shape, candidates), -1, np.int32)
    users[pack, slot] = found
    return {"statistics": packed, "slot": point_slot, "users": users}
