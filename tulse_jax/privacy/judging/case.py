"""What all attackers start from."""

import dataclasses
from typing import Self

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import smoothing
from tulse_jax.privacy.judging.distortion import SAME_METERS, Distortion, Pairs, paired_points
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.usefulness import Purpose


@dataclasses.dataclass(frozen=True)
class Case:
    raw: Trajectories
    people: int
    published: Published
    """With as much of any noise taken out as a rolling mean can."""
    pairs: Pairs
    distortion: Distortion
    """From the raw data to that."""
    as_published: Distortion
    """From the raw data to the release as it stands."""
    timezone: str
    seed: int

    @classmethod
    def of(cls, raw: Trajectories, published: Published, purpose: Purpose, seed: int) -> Self:
        pairs = paired_points(raw, published.records, published.source)
        distortion = as_published = Distortion.learned(raw, published.records, pairs, purpose)
        if distortion.noise_meters > SAME_METERS:
            records = smoothing.denoised(raw, published)
            if records is not published.records:
                published = dataclasses.replace(published, records=records)
                distortion = Distortion.learned(raw, records, pairs, purpose)
        return cls(raw, raw.user_count, published, pairs, distortion, as_published, purpose.periods.timezone, seed)

    @classmethod
    def of_unprotected(cls, raw: Trajectories, published: Published, timezone: str, seed: int) -> Self:
        """For linking alone, which also takes places that have no coordinates."""
        no_points = np.zeros(0, int)
        return cls(
            raw, raw.user_count, published, Pairs(no_points, no_points), Distortion(), Distortion(), timezone, seed
        )

    def without_dummies(self) -> Self:
        """With only the records that are known to be somebody's own."""
        is_real = (self.published.owner >= 0) & ~self.published.is_dummy
        if is_real.all():
            return self
        real = self.published.take(is_real)
        return dataclasses.replace(self, published=real, pairs=paired_points(self.raw, real.records, real.source))

    def some_of_each(self, person: np.ndarray, most_each: int, most_in_all: int) -> np.ndarray:
        """A random sample of some items, with one at least of each person."""
        counts = np.bincount(person)
        affordable = (each for each in range(most_each, 1, -1) if np.minimum(counts, each).sum() <= most_in_all)
        shuffled_rank = ragged.rank_within(person, ragged.mix(self.seed, np.arange(len(person))))
        return np.flatnonzero(shuffled_rank < next(affordable, 1))
