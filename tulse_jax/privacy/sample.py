"""Whom the audit tests. Among very many people that is a random sample, who are still sought among everybody."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Bool
from scipy import spatial

from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.recommendation import least_people
from tulse_jax.privacy.settings import AuditSettings

MANY_PEOPLE = 3000
MANY_POINTS = 1_000_000
"""It takes more than both to make the audit sample by itself."""
LEAST_TESTED = 400
TESTED_OVER_LEAST = 5
"""Times the fewest people who could show a release to be within the holder's limit."""
COUNTED_OVER_TESTED = 8
"""Counts are far quicker to attack than records."""
NEIGHBOURHOODS = 4
NEIGHBOURS = 400


def _neighbourhoods(trips: Trajectories, order: np.ndarray) -> np.ndarray:
    """Those who are typically nearest to the first few in a random order of the people."""
    if not trips.has_coordinates:
        return order[: NEIGHBOURHOODS * NEIGHBOURS]
    starts = grid.earth_centered_meters(*trips.start_degrees.T)
    centers = np.stack([np.bincount(trips.user, axis) / np.bincount(trips.user) for axis in starts], -1)
    return spatial.KDTree(centers).query(centers[order[:NEIGHBOURHOODS]], min(NEIGHBOURS, len(order)))[1]


@dataclasses.dataclass(frozen=True)
class Sample:
    is_tested: Bool[np.ndarray, " people"]
    is_trained_on: Bool[np.ndarray, " people"]
    """Whole neighbourhoods, so that a linker meets crowds as dense as the real ones."""

    @classmethod
    def of(cls, trips: Trajectories, settings: AuditSettings) -> Self | None:
        """None where everybody is tested."""
        people = trips.user_count
        usual = max(LEAST_TESTED, TESTED_OVER_LEAST * least_people(settings.max_risk))
        is_large = people > MANY_PEOPLE and len(trips.cell) > MANY_POINTS
        size = settings.tested_people or (usual if is_large else people)
        if size >= people:
            return None
        everybody = np.arange(people)
        order = np.random.default_rng(settings.seed).permutation(people)
        return cls(np.isin(everybody, order[:size]), np.isin(everybody, _neighbourhoods(trips, order[::-1])))

    @property
    def size(self) -> int:
        return int(self.is_tested.sum())

    @property
    def size_for_counts(self) -> int:
        return min(COUNTED_OVER_TESTED * self.size, len(self.is_tested))
