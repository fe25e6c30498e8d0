"""Arrays of runs laid end to end, worked on without a Python loop."""

import math

import numpy as np


def changes(*keys: np.ndarray) -> np.ndarray:
    """True at the first item, and wherever a key differs from the one before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def run_lengths(starts: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(starts), append=len(starts))


def first_of_run(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each item, the value at the start of its run."""
    return np.repeat(values[starts], run_lengths(starts), axis=0)


def positions(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... within each run."""
    return ranges(np.zeros(len(lengths), np.int64), lengths)


def ranges(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """first, first + 1, ... for each run."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(firsts - offsets[:-1], lengths)


def rank_within(group: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Each item's rank by key among those of its group, from 0."""
    order = np.lexsort((key, group))
    rank = np.empty(len(order), np.int64)
    rank[order] = positions(run_lengths(changes(group[order])))
    return rank


def find(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each key stands, or `len(sorted_keys)` for one that is absent."""
    index = np.searchsorted(sorted_keys, keys)
    if len(sorted_keys):
        index[sorted_keys.take(index, mode="clip") != keys] = len(sorted_keys)
    return index


def pieces(count: int, most: int) -> list[np.ndarray]:
    """0, 1, ... in as few pieces of even size as hold `most` each."""
    return np.array_split(np.arange(count), max(1, math.ceil(count / most)))


def stride_for(count: int, most: int) -> int:
    """Taking every so-manyth of `count` items leaves at most `most`."""
    return max(1, math.ceil(count / most))


def mix(*keys: np.ndarray | int) -> np.ndarray:
    """A 63-bit hash of integer keys (SplitMix64's finaliser), the same on every machine."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = state + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(multiplier)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(1)).view(np.int64)
