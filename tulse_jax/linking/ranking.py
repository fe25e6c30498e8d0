"""From scores to ranked users."""

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.linking.scores import Scores


def true_rank(scores: Scores, true: np.ndarray) -> np.ndarray:
    """From 1, and behind every equal score. Zero where the true user is no candidate."""
    is_true = (scores.users == true[:, None]) & (scores.users >= 0)
    own = np.where(is_true, scores.log_probability, -np.inf).max(1, keepdims=True)
    return (~(scores.log_probability < own) & (scores.users >= 0)).sum(1) * is_true.any(1)


def top(scores: Scores, k: int, users: pa.Array, last: np.ndarray | None = None) -> tuple[pa.Array, pa.Array]:
    """Lists of the best users and of their probabilities. Ties go by name, but `last` loses them all."""
    falling, k = np.where(scores.users >= 0, -scores.log_probability, np.inf), min(k, scores.users.shape[1])
    tiebreak = scores.users if last is None else np.where(scores.users == last[:, None], len(users), scores.users)
    # Only k are sorted: those above the k-th score, and the first of those that equal it.
    kth = np.partition(falling, k - 1)[:, k - 1 : k]
    chosen = np.argpartition(np.select([falling < kth, falling == kth], [-2, tiebreak], len(users) + 1), k - 1)[:, :k]
    order = np.take_along_axis(chosen, np.lexsort([np.take_along_axis(a, chosen, 1) for a in (tiebreak, falling)]), 1)
    best, log_probability = (np.take_along_axis(each, order, 1) for each in (scores.users, scores.log_probability))
    listed = best >= 0
    offsets = pa.array(ragged.offsets_of(listed.sum(1)), pa.int32())
    return (
        pa.ListArray.from_arrays(offsets, users.take(best[listed])),
        pa.ListArray.from_arrays(offsets, np.exp(log_probability[listed].astype(np.float64))),
    )
