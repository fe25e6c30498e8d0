"""What all attackers start from."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Bool, Integer

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import smoothing
from tulse_jax.privacy.judging.distortion import SAME_METERS, Distortion, Pairs, paired_points
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.sample import Sample
from tulse_jax.privacy.usefulness import Purpose


def _tested(raw: Trajectories, sample: Sample | None) -> np.ndarray:
    return sample.is_tested if sample else np.ones(raw.user_count, bool)


@dataclasses.dataclass(frozen=True)
class Case:
    raw: Trajectories
    is_tested: Bool[np.ndarray, " people"]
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
    def of(cls, raw: Trajectories, published: Published, purpose: Purpose, sample: Sample | None, seed: int) -> Self:
        pairs = paired_points(raw, published.records, published.source)
        distortion = as_published = Distortion.learned(raw, published.records, pairs, purpose)
        if distortion.noise_meters > SAME_METERS:
            records = smoothing.denoised(raw, published)
            if records is not published.records:
                published = dataclasses.replace(published, records=records)
                distortion = Distortion.learned(raw, records, pairs, purpose)
        return cls(
            raw, _tested(raw, sample), published, pairs, distortion, as_published, purpose.periods.timezone, seed
        )

    @classmethod
    def of_unprotected(
        cls, raw: Trajectories, published: Published, timezone: str, sample: Sample | None, seed: int
    ) -> Self:
        """For linking alone, which also takes places that have no coordinates."""
        no_points = np.zeros(0, int)
        return cls(
            raw,
            _tested(raw, sample),
            published,
            Pairs(no_points, no_points),
            Distortion(),
            Distortion(),
            timezone,
            seed,
        )

    @property
    def people(self) -> int:
        return len(self.is_tested)

    def is_asked(self, *groupings: Integer[np.ndarray, " records"]) -> Bool[np.ndarray, " records"]:
        """The tested people's records, and the rest of any group that holds one. None may be of unknown origin."""
        is_own = self.is_tested[self.published.owner]
        return np.any([is_own, *(np.isin(group, group[is_own]) for group in groupings)], 0)

    def without_dummies(self) -> Self:
        """With only the records that are known to be somebody's own."""
        is_real = (self.published.owner >= 0) & ~self.published.is_dummy
        if is_real.all():
            return self
        real = self.published.take(is_real)
        return dataclasses.replace(self, published=real, pairs=paired_points(self.raw, real.records, real.source))

    def some_trips_of_each(self, most_each: int, most_in_all: int) -> Integer[np.ndarray, " trips"]:
        """A random sample, with one at least of each tested person."""
        trips = np.flatnonzero(self.is_tested[self.raw.user])
        person = self.raw.user[trips]
        counts = np.bincount(person)
        affordable = (each for each in range(most_each, 1, -1) if np.minimum(counts, each).sum() <= most_in_all)
        return trips[ragged.rank_within(person, ragged.mix(self.seed, trips)) < next(affordable, 1)]
