"""What a linker says of some trajectories."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Integer, Real

from tulse_jax.core import ragged
from tulse_jax.layers.arrays import Array

POOLING_FLOOR = 1e-2
"""In pooling, no one trajectory may put a user below this share of an even chance."""


@dataclasses.dataclass(frozen=True)
class Scores:
    """Candidate users of some trajectories. Each row's probabilities add up to 1 at most."""

    users: Integer[np.ndarray, "trajectories candidates"]
    """A user's index, or -1 for an empty place."""
    log_probability: Float[np.ndarray, "trajectories candidates"]
    absent: Float[np.ndarray, " trajectories"] | None = None
    """The probability that the user is none of the known users, from a linker that can tell."""

    @classmethod
    def of_all_users(cls, logits: Real[Array, "trajectories users"]) -> Scores:
        """By a softmax."""
        logits = np.asarray(logits)
        shifted = logits - logits.max(1, keepdims=True).astype(np.float64)
        log_probability = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        return cls(np.broadcast_to(np.arange(logits.shape[1]), logits.shape), log_probability)

    def take(self, rows: np.ndarray) -> Scores:
        return Scores(self.users[rows], self.log_probability[rows], None if self.absent is None else self.absent[rows])

    @classmethod
    def join(cls, parts: Sequence[Scores]) -> Scores:
        users = np.concatenate([part.users for part in parts])
        log_probability = np.concatenate([part.log_probability for part in parts])
        absent = [part.absent for part in parts if part.absent is not None]
        return cls(users, log_probability, np.concatenate(absent) if absent else None)

    def pooled(self, group: np.ndarray, known_users: int) -> Scores:
        """One row for each group 0, 1, ... of trajectories that share a user, taken as independent evidence."""
        listed = self.users >= 0
        floor = POOLING_FLOOR / known_users
        probability = np.exp(self.log_probability.astype(np.float64)) * listed
        unlisted = np.maximum(1 - probability.sum(1), 0) / np.maximum(known_users - listed.sum(1), 1)
        log_ratio = np.log((probability + floor) / (unlisted[:, None] + floor))
        pairs, pair = np.unique((group[:, None] * known_users + self.users)[listed], return_inverse=True)
        row, user = np.divmod(pairs, known_users)
        counts = np.bincount(row)
        users = np.full((len(counts), counts.max()), -1)
        total = np.full((len(counts), counts.max()), -np.inf)
        place = row, ragged.positions(counts)
        users[place] = user
        total[place] = np.bincount(pair, log_ratio[listed])
        with np.errstate(divide="ignore"):  # Users who are never a candidate gain nothing, and keep their share.
            everyone = np.logaddexp(np.logaddexp.reduce(total, axis=1), np.log(known_users - counts))
        absent = None if self.absent is None else np.bincount(group, self.absent) / np.bincount(group)
        return Scores(users, total - everyone[:, None], absent)
