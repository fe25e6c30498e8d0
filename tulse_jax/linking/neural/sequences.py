"""Trajectories as a network reads them."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Integer

from tulse_jax.core import ragged
from tulse_jax.training import buckets
from tulse_jax.training.task import Batch


@dataclasses.dataclass(frozen=True)
class Sequences:
    tokens: Integer[np.ndarray, "points tokens"]
    """With the sequences end to end."""
    lengths: Integer[np.ndarray, " sequences"]
    user: Integer[np.ndarray, " sequences"]

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        return ragged.offsets_of(self.lengths)

    def batch(self, rows: np.ndarray, steps: int) -> Batch:
        return {
            "tokens": buckets.padded(self.tokens, self.offsets, rows, steps),
            "length": self.lengths[rows].astype(np.int32),
            "user": self.user[rows].astype(np.int32),
        }

    def take(self, rows: np.ndarray) -> Sequences:
        points = ragged.ranges(self.offsets[rows], self.lengths[rows])
        return Sequences(self.tokens[points], self.lengths[rows], self.user[rows])

    def distinct(self) -> tuple[Sequences, np.ndarray]:
        """One of each, and for every sequence the number of its equal. They are compared by a hash of 63 bits."""
        running_hash = ragged.offsets_of(ragged.mix(ragged.positions(self.lengths), *self.tokens.T))
        _, firsts, equal = np.unique(np.diff(running_hash[self.offsets]), return_index=True, return_inverse=True)
        return self.take(firsts), equal
