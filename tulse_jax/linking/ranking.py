"""From scores to ranked users."""

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.linking.scores import Scores


def true_rank(scores: Scores, true: np.ndarray) -> np.ndarray:
    """From 1, and behind every equal score. Zero where the true user is no candidate."""
    is_true = (scores.users == true[:, None]) & (scores.users >= 0)
    own = np.where(is_true, scores.log_probability, -np.inf).max(1, keepdims=True)
    is_no_worse = (scores.log_probability >= own) & (scores.users >= 0)
    return np.where(is_true.any(1), is_no_worse.sum(1), 0)


def top(scores: Scores, k: int, users: pa.Array, last: np.ndarray | None = None) -> tuple[pa.Array, pa.Array]:
    """Lists of the best users and of their probabilities. Ties go by name, but `last` loses them all."""
    falling = np.where(scores.users >= 0, -scores.log_probability, np.inf)
    k = min(k, scores.users.shape[1])
    tiebreak = scores.users if last is None else np.where(scores.users == last[:, None], len(users), scores.users)
    # Only k are sorted: those above the k-th score, and the first of those that equal it.
    kth = np.partition(falling, k - 1)[:, k - 1 : k]
    priority = np.select([falling < kth, falling == kth], [-2, tiebreak], len(users) + 1)
    chosen = np.argpartition(priority, k - 1)[:, :k]
    sort_keys = [np.take_along_axis(key, chosen, 1) for key in (tiebreak, falling)]
    order = np.take_along_axis(chosen, np.lexsort(sort_keys), 1)
    best, log_probability = (np.take_along_axis(each, order, 1) for each in (scores.users, scores.log_probability))
    listed = best >= 0
    offsets = pa.array(ragged.offsets_of(listed.sum(1)), pa.int32())
    return (
        pa.ListArray.from_arrays(offsets, users.take(best[listed])),
        pa.ListArray.from_arrays(offsets, np.exp(log_probability[listed].astype(np.float64))),
    )
