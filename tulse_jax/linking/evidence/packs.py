"""Trajectories of any length in one shape: packs of a fixed number of points and of slots."""

import os

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.linking.evidence.gallery import Gallery
from tulse_jax.linking.evidence.marks import Marks
from tulse_jax.linking.evidence.retrieval import Retriever
from tulse_jax.linking.evidence.statistics import View, statistics

PACK_POINTS = 32
PACK_SLOTS = 16
PACKS_AT_ONCE = 32
THREADS = min(8, os.cpu_count() or 1)


def spread_points(firsts: np.ndarray, lengths: np.ndarray, most: int = PACK_POINTS) -> tuple[np.ndarray, np.ndarray]:
    """Of a trajectory that is too long, points evenly spread from end to end. Also the new lengths."""
    taken = np.minimum(lengths, most)
    stride = np.repeat((lengths - 1) / np.maximum(taken - 1, 1), taken)
    return np.repeat(firsts, taken) + np.rint(ragged.positions(taken) * stride).astype(np.int64), taken


def layout(lengths: np.ndarray) -> list[np.ndarray]:
    """Groups of up to PACKS_AT_ONCE packs, each as [packs, slots] of trajectories, with -1 for an empty slot.

    A pack takes the longest trajectories that are left, and fills up with the shortest.
    """
    lengths = np.minimum(lengths, PACK_POINTS)
    order = np.argsort(-lengths, kind="stable")
    sizes, rows, low, high = lengths[order].tolist(), [], 0, len(order)
    while low < high:
        room, row = PACK_POINTS, list[int]()
        while low < high and len(row) < PACK_SLOTS:
            crowding = room - sizes[low] < PACK_SLOTS // 2 - len(row)
            if sizes[low] <= room and not (row and crowding):
                pick, low = low, low + 1
            elif sizes[high - 1] <= room:
                pick = high = high - 1
            else:
                break
            room -= sizes[pick]
            row.append(pick)
        rows.append(row + [-1] * (PACK_SLOTS - len(row)))
    slots = np.append(order, -1)[np.array(rows, np.int64).reshape(-1, PACK_SLOTS)]
    return [slots[first : first + PACKS_AT_ONCE] for first in range(0, len(slots), PACKS_AT_ONCE)]


def fill(
    gallery: Gallery,
    retriever: Retriever,
    marks: Marks,
    offsets: np.ndarray,
    views: np.ndarray,
    slots: np.ndarray,
    candidates: int,
) -> dict[str, np.ndarray]:
    """The network's inputs for some packs. Trajectory i has the points from offsets[i] to offsets[i + 1]."""
    pack, slot = np.nonzero(slots >= 0)
    rows = slots[pack, slot]
    points, lengths = spread_points(offsets[rows], offsets[rows + 1] - offsets[rows])
    owner = np.repeat(np.arange(len(rows)), lengths)
    asked, view = marks.take(points), views[rows][owner]
    found = retriever.candidates(asked, owner, view == View.DATED, candidates)
    values = statistics(gallery, asked, np.where(found < 0, found[:, :1], found)[owner], view)

    position = pack[owner], ragged.positions(np.bincount(pack[owner]))
    packed = np.zeros((len(slots), PACK_POINTS, *values.shape[2:], len(values)), np.float32)
    packed[position] = values.transpose(1, 2, 0)
    point_slot = np.full((len(slots), PACK_POINTS), -1, np.int32)
    point_slot[position] = slot[owner]
    users = np.full((*slots.shape, found.shape[1]), -1, np.int32)
    users[pack, slot] = found
    return {"statistics": packed, "slot": point_slot, "users": users}
