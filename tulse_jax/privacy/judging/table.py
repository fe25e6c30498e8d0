"""Counts as the judge holds them: beside the raw data's own, with what each person added to them."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.published import CROWD
from tulse_jax.privacy.tally import Counts, Tally, rows_among

CAPS = (1, 3, 10, 30, 100)
MOSTLY = 0.95
LEAST_BAND_ROWS = 3
LEAST_ROWS_OF_RULE = 20
USUAL_THRESHOLDS = (5, 10, 15, 20, 25, 30, 50, 100)
FITTED = 2
"""The weighing, and its scale."""


def _scaled(by_person: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(factors) @ by_person)


def _weighings(by_person: sparse.csr_array, is_covered: np.ndarray) -> Iterator[sparse.csr_array]:
    """How a table may count a person: in full, once a row, up to a cap, or scaled to one length within its zones."""
    yield by_person
    yield by_person.sign()
    trips = np.maximum(by_person.sum(1), 1)
    yield from (_scaled(by_person, np.minimum(cap / trips, 1)) for cap in CAPS)
    yield _scaled(by_person, 1 / np.sqrt(np.maximum(by_person.power(2) @ is_covered, 1)))


def _threshold(sizes: np.ndarray, is_shown: np.ndarray) -> float:
    """It lies between the largest hidden size and the least shown, whose row would vanish only if it is just there."""
    least = sizes[is_shown].min()
    return least if least in USUAL_THRESHOLDS else min(least, sizes[~is_shown].max(initial=0) + 1)


def _band_value(totals: np.ndarray, values: np.ndarray) -> float:
    """The one number that stands for many different small counts, while the others are exact. Or else zero."""
    inexact = values[(values > 0) & (values != totals)]
    return float(inexact[0]) if len(inexact) >= LEAST_BAND_ROWS and np.ptp(inexact) == 0 else 0.0


@dataclasses.dataclass(frozen=True)
class Table:
    """Over the rows that the raw data has."""

    by_person: sparse.csr_array
    """[people, rows]: the true counts."""
    values: Float[np.ndarray, " rows"]
    """As published, or zero."""
    added: sparse.csr_array
    """[people, rows]: what each adds to the published value, as learned."""
    band_value: float = 0.0

    @classmethod
    def learned(cls, by_person: sparse.csr_array, values: np.ndarray, is_covered: np.ndarray) -> Self:
        if band_value := _band_value(by_person.sum(0), values):
            return cls(by_person, values, by_person, band_value)
        is_published = values > 0

        def fitted(weights: sparse.csr_array) -> tuple[float, sparse.csr_array]:
            totals = weights.sum(0)[is_published]
            slope = totals @ values[is_published] / max(totals @ totals, 1e-9)
            return np.square(slope * totals - values[is_published]).sum(), slope * weights

        return cls(by_person, values, min(map(fitted, _weighings(by_person, is_covered)), key=lambda each: each[0])[1])

    @classmethod
    def of_counts(cls, tally: Tally, counts: Counts) -> Self:
        values = np.bincount(rows_among(tally.keys, counts.keys), counts.values, len(tally.keys) + 1)[:-1]
        zones = slice(counts.shape.zone_columns)
        is_covered = np.asarray(np.isin(tally.keys[:, zones], counts.keys[:, zones]).all(1))
        return cls.learned(tally.by_person, 1.0 * values, is_covered)

    @classmethod
    def of_crowds(cls, case: Case) -> Self | None:
        """Records that many people share are a table of counts, written out."""
        published = case.published
        owners = published.owners_by(published.twin_group, case.people)
        if (np.diff(owners.indptr) >= CROWD // 2)[published.twin_group].mean() < 0.5:
            return None
        signatures, row = np.unique(case.distortion.expected(case.raw).signatures(), return_inverse=True)
        by_person = sparse.csr_array((np.ones(len(row)), (case.raw.user, row)))
        published_row = ragged.find(signatures, published.signature)
        values = np.bincount(published_row, minlength=len(signatures) + 1)[:-1]
        return cls.learned(by_person, 1.0 * values, values > 0) if values.any() else None

    @functools.cached_property
    def people(self) -> np.ndarray:
        """Of each row."""
        return np.bincount(self.by_person.indices, minlength=len(self.values))

    def is_count(self, values: np.ndarray) -> np.ndarray:
        """Those that are neither hidden nor in the band."""
        return (values > 0) & (values != self.band_value)

    @functools.cached_property
    def noise_deviation(self) -> float:
        is_count = self.is_count(self.values)
        values = self.values[is_count]
        # Another tool may put a point on a border into the other zone.
        if np.count_nonzero(values == self.by_person.sum(0)[is_count]) >= MOSTLY * len(values):
            return 0.0
        squared_error = np.square(values - self.added.sum(0)[is_count]).sum()
        # A row or two fit any weighing, and say nothing.
        return float(np.sqrt(squared_error / (len(values) - FITTED)) if len(values) > FITTED else values.mean())

    @property
    def is_exact(self) -> bool:
        return bool(self.values.any()) and self.noise_deviation < 1e-6

    def least_people(self, is_shown: np.ndarray) -> int:
        """That a row needs to be shown so, if the table has such a rule, and else 1."""
        if not is_shown.any():
            return 1
        is_rule = is_shown[self.people >= self.people[is_shown].min()].mean() > MOSTLY
        return int(_threshold(self.people, is_shown)) if is_rule else 1

    @property
    def least_people_of_count(self) -> int:
        return self.least_people(self.is_count(self.values))

    @property
    def _sizes(self) -> np.ndarray:
        return np.where(self.is_count(self.values), self.values, self.added.sum(0))

    def least_size(self, is_shown: np.ndarray) -> float:
        return _threshold(self._sizes, is_shown) if is_shown.any() else np.inf

    def _stays(self, is_shown: np.ndarray, row: np.ndarray, added: np.ndarray) -> np.ndarray:
        """Under the rule on people, or else one on the size of a count."""
        if (least_people := self.least_people(is_shown)) > 1:
            return is_shown[row] & (self.people[row] > least_people)
        return is_shown[row] & (self._sizes[row] - added >= self.least_size(is_shown) - 1e-6)

    def without(self, row: np.ndarray, added: np.ndarray) -> np.ndarray:
        """What rows would show without one of their people, who added so much."""
        stays = [self._stays(is_shown, row, added) for is_shown in (self.is_count(self.values), self.values > 0)]
        return np.select(stays, [np.maximum(self._sizes[row] - added, 0), self.band_value], 0)

    def worlds(self, row: np.ndarray, added: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What rows show with one of their people and without, had any noise been drawn again.

        A threshold on a noisy count tells no more than the count itself, which therefore stays in view.
        """
        if self.is_exact:
            return self.values[row], self.without(row, added)
        is_shown = self.values > 0
        noisy = self.added.sum(0)[row] + self.noise_deviation * random.normal(size=len(row))
        has_rule = is_shown.sum() >= LEAST_ROWS_OF_RULE and self.least_people(is_shown) > 1
        stays = self._stays(is_shown, row, added) if has_rule else is_shown[row]
        least = added.min() / 2
        return is_shown[row] * np.maximum(noisy, least), stays * np.maximum(noisy - added, least)
