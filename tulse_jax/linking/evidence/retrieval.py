"""The few users worth a closer look, by one sparse product."""

import numpy as np
from jaxtyping import Bool, Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data.clock import DAY_SECONDS
from tulse_jax.linking.evidence.gallery import Gallery, Level
from tulse_jax.linking.evidence.marks import Marks

MOST_CANDIDATES = 64
LEVEL_WEIGHTS = {"spot": 0.5, "cell": 1.0, "street": 0.6, "quarter": 0.7, "district": 0.7, "region": 0.5}
FORTNIGHT_DAYS = 14
FORTNIGHT_WEIGHT = 0.5
FILLER_WEIGHT = 1e-3
USER_BITS = 26
SCORE_BITS = 22


def _fortnight_key(marks: Marks, shift_days: int = 0) -> np.ndarray:
    return ragged.mix(marks.keys["district"], (marks.seconds // DAY_SECONDS + shift_days) // FORTNIGHT_DAYS)


def best_columns(scores: sparse.csr_array, most: int) -> np.ndarray:
    """[rows, most], best first, and -1 where a row has too few. The scores are positive float32."""
    # Row, falling score and column go into one integer, as a plain sort is far quicker than an indirect one.
    counts = np.diff(scores.indptr)
    row = np.repeat(np.arange(len(counts)), counts)
    # The bits of positive floats sort as the floats do.
    falling = (np.iinfo(np.int32).max - scores.data.view(np.int32)).astype(np.int64) >> (31 - SCORE_BITS)
    ordered = np.sort((row << SCORE_BITS | falling) << USER_BITS | scores.indices)
    rank = np.arange(most)
    best = np.append(ordered, 0).take(scores.indptr[:-1, None] + rank, mode="clip") & (2**USER_BITS - 1)
    return np.where(rank < counts[:, None], best, -1)


class Retriever:
    def __init__(self, gallery: Gallery, dates: bool) -> None:
        self._levels = [gallery.levels[name] for name in LEVEL_WEIGHTS]
        if dates:
            user = np.repeat(np.arange(gallery.users), gallery.points)
            self._levels.append(Level(_fortnight_key(gallery.marks), user, gallery.marks, gallery.points, False))
        # One last row fills the list with the busiest users when the places suggest too few.
        busiest = np.argsort(-gallery.points, kind="stable")[: min(MOST_CANDIDATES, np.count_nonzero(gallery.points))]
        filler = sparse.csr_array(
            (np.full(len(busiest), FILLER_WEIGHT), (np.zeros_like(busiest), busiest)), (1, gallery.users)
        )
        blocks = [level.postings() for level in self._levels]
        self._first_rows = ragged.offsets_of(np.array([block.shape[0] for block in blocks]))
        self._postings = sparse.vstack([*blocks, filler], "csr", np.float32)

    def _scores(self, marks: Marks, trajectory_index: np.ndarray, is_dated: np.ndarray) -> sparse.csr_array:
        """[trajectories, users]: the weighted sum of the postings of each trajectory's places."""
        count = trajectory_index[-1] + 1
        rows = []
        columns = []
        weights = []

        def look_up(level: int, key: np.ndarray, weight: np.ndarray | float) -> None:
            rows.append(trajectory_index)
            columns.append(self._first_rows[level] + ragged.find(self._levels[level].places, key))
            weights.append(np.broadcast_to(weight, key.shape))

        for level, (name, weight) in enumerate(LEVEL_WEIGHTS.items()):
            look_up(level, marks.keys[name], weight)
        if is_dated.any():
            for shift_days in (-FORTNIGHT_DAYS // 2, FORTNIGHT_DAYS // 2):
                look_up(len(LEVEL_WEIGHTS), _fortnight_key(marks, shift_days), FORTNIGHT_WEIGHT * is_dated)
        rows.append(np.arange(count))
        columns.append(np.full(count, self._first_rows[-1]))
        weights.append(np.ones(count))
        entries = np.concatenate(weights, dtype=np.float32), (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array(entries, (count, self._postings.shape[0])) @ self._postings

    def candidates(
        self,
        marks: Marks,
        trajectory_index: Integer[np.ndarray, " points"],
        is_dated: Bool[np.ndarray, " points"],
        most: int,
    ) -> Integer[np.ndarray, "trajectories {most}"]:
        """The likeliest first, and -1 where the gallery has too few users."""
        return best_columns(self._scores(marks, trajectory_index, is_dated), most)
