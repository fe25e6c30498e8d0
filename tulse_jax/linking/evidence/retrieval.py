"""The few users worth a closer look, by one sparse product."""

import numpy as np
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data.clock import DAY_SECONDS
from tulse_jax.linking.evidence.gallery import Gallery, Level
from tulse_jax.linking.evidence.marks import Marks

MOST_CANDIDATES = 64
LEVEL_WEIGHTS = {"spot": 0.5, "cell": 1.0, "street": 0.6, "quarter": 0.7, "district": 0.7, "region": 0.5}
FORTNIGHT_WEIGHT = 0.5
FILLER_WEIGHT = 1e-3
USER_BITS = 26
SCORE_BITS = 22


def _fortnight_key(marks: Marks, shift_days: int = 0) -> np.ndarray:
    return ragged.mix(marks.keys["district"], (marks.seconds // DAY_SECONDS + shift_days) // 14)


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

    def candidates(self, marks: Marks, trajectory_index: np.ndarray, dated: np.ndarray, most: int) -> np.ndarray:
        """[trajectories, most], the likeliest first, and -1 where the gallery has too few users."""
        count = trajectory_index[-1] + 1
        lookups = [
            (n, marks.keys[name], np.full(len(trajectory_index), w))
            for n, (name, w) in enumerate(LEVEL_WEIGHTS.items())
        ]
        if dated.any():
            lookups += [(len(lookups), _fortnight_key(marks, days), FORTNIGHT_WEIGHT * dated) for days in (-7, 7)]
        keys = [self._first_rows[n] + ragged.find(self._levels[n].places, key) for n, key, _ in lookups]
        weights = np.concatenate([*(weight for *_, weight in lookups), np.ones(count)]).astype(np.float32)
        rows = np.concatenate([np.tile(trajectory_index, len(lookups)), np.arange(count)])
        columns = np.concatenate([*keys, np.full(count, self._first_rows[-1])])
        scores = sparse.csr_array((weights, (rows, columns)), (count, self._postings.shape[0])) @ self._postings

        # Row, falling score and user in one integer: a plain sort is many times quicker than an indirect one.
        found = np.diff(scores.indptr)
        falling = (np.int32(2**31 - 1) - scores.data.view(np.int32)).astype(np.int64) >> (31 - SCORE_BITS)
        row = np.repeat(np.arange(count), found)
        ordered = np.sort((row << SCORE_BITS | falling) << USER_BITS | scores.indices)
        place = np.arange(most)
        best = ordered.take(scores.indptr[:-1, None] + place, mode="clip") & (2**USER_BITS - 1)
        return np.where(place < found[:, None], best, -1)
