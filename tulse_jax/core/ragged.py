"""Arrays of runs laid end to end, worked on without a Python loop."""

import functools
import math
from collections.abc import Callable

import numpy as np

MOST_TABULATED_KEYS = 2**21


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


def ranges_at(firsts: np.ndarray, lengths: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The run and the value of `ranges(firsts, lengths)[index]`, without making all the others."""
    offsets = offsets_of(lengths)
    run = np.searchsorted(offsets, index, "right") - 1
    return run, firsts[run] + index - offsets[run]


def spread(firsts: np.ndarray, lengths: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Of a run that is too long, items evenly spread from end to end. Also the new lengths."""
    taken = np.minimum(lengths, most)
    stride = np.repeat((lengths - 1) / np.maximum(taken - 1, 1), taken)
    return np.repeat(firsts, taken) + np.rint(positions(taken) * stride).astype(np.int64), taken


def in_full_groups(run: np.ndarray, size: int) -> np.ndarray:
    """The items that are left when each run of equal values is cut down to a multiple of this size."""
    lengths = run_lengths(changes(run))
    return ranges(offsets_of(lengths)[:-1], lengths // size * size)


def rank_within(group: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Each item's rank by key among those of its group, from 0."""
    order = np.lexsort((key, group))
    rank = np.empty(len(order), np.int64)
    rank[order] = positions(run_lengths(changes(group[order])))
    return rank


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorted. `np.unique` hashes them first, which takes fifty times as long where most are distinct."""
    ordered = np.sort(values)
    return ordered[changes(ordered)]


def find(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each key stands, or `len(sorted_keys)` for one that is absent."""
    index = np.searchsorted(sorted_keys, keys)
    if len(sorted_keys):
        index[sorted_keys.take(index, mode="clip") != keys] = len(sorted_keys)
    return index


def finder(sorted_keys: np.ndarray, bound: int) -> Callable[[np.ndarray], np.ndarray]:
    """`find` for keys from 0 up to a bound. Where that is small, a table answers far quicker than a search."""
    if bound > MOST_TABULATED_KEYS:
        return functools.partial(find, sorted_keys)
    table = np.full(bound, len(sorted_keys), np.int32)
    table[sorted_keys] = np.arange(len(sorted_keys))
    return table.take


def take_or(values: np.ndarray, index: np.ndarray, missing: float) -> np.ndarray:
    """`missing` where the index is -1, or one past the end as from `find`."""
    return np.pad(values, (0, 1), constant_values=missing)[index]


def pieces(count: int, most: int) -> list[np.ndarray]:
    """0, 1, ... in as few pieces of even size as hold `most` each."""
    return np.array_split(np.arange(count), max(1, math.ceil(count / most)))


def pieces_of_size(lengths: np.ndarray, items: int) -> list[np.ndarray]:
    """The runs 0, 1, ... in pieces of about so many items."""
    return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(offsets_of(lengths)[:-1] // items)) + 1)


def stride_for(count: int, most: int) -> int:
    """Taking every so-manyth of `count` items leaves at most `most`."""
    return max(1, math.ceil(count / most))


def evenly(count: int, most: int) -> np.ndarray:
    """At most so many of 0, 1, ..., at one stride."""
    return np.arange(0, count, stride_for(count, most))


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
