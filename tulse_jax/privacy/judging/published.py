"""A release as the judge holds it: its records, and the truth about each, which only scores the attacks."""

import dataclasses
import functools
import hashlib
from typing import Self

import numpy as np
from jaxtyping import Bool, Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.protecting.records import Protected

CROWD = 10
"""What so many people share exactly singles out nobody."""


@dataclasses.dataclass(frozen=True)
class Published:
    records: Trajectories
    """None is empty. A record's `user` is the person whom it comes from, or -1 where that is unknown."""
    source: Integer[np.ndarray, " records"]
    """The raw trip, or -1 for a dummy or where it is unknown."""
    is_dummy: Bool[np.ndarray, " records"]
    pseudonym: Integer[np.ndarray, " records"] | None
    signature: Integer[np.ndarray, " records"]

    @classmethod
    def of(cls, records: Trajectories, source: np.ndarray, is_dummy: np.ndarray, pseudonym: np.ndarray | None) -> Self:
        """In an order that follows the published values alone, so that no tie is broken by the truth."""
        signature = records.signatures()
        source = np.where(is_dummy, -1, source)
        return cls(records, source, is_dummy, pseudonym, signature).take(np.lexsort((ragged.mix(source), signature)))

    @classmethod
    def of_protected(cls, protected: Protected) -> Self:
        return cls.of(protected.records, protected.source, protected.version > 0, None)

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: np.ndarray) -> Self:
        pseudonym = None if self.pseudonym is None else self.pseudonym[rows]
        return type(self)(
            self.records.take(rows), self.source[rows], self.is_dummy[rows], pseudonym, self.signature[rows]
        )

    @property
    def owner(self) -> Integer[np.ndarray, " records"]:
        return self.records.user

    @property
    def pseudonym_or_owner(self) -> Integer[np.ndarray, " records"]:
        """Where there are no pseudonyms, the ones that each person would have."""
        return self.owner if self.pseudonym is None else self.pseudonym

    @functools.cached_property
    def twin_group(self) -> Integer[np.ndarray, " records"]:
        """0, 1, ... with one number for identical records."""
        return np.unique(self.signature, return_inverse=True)[1]

    @property
    def pseudonym_or_twin_group(self) -> Integer[np.ndarray, " records"]:
        """What a reader of the release can tell apart."""
        return self.twin_group if self.pseudonym is None else self.pseudonym

    def digest(self) -> bytes:
        return hashlib.sha256(np.array([self.signature, self.source, self.pseudonym_or_owner]).data).digest()

    def is_from(self, trips: Bool[np.ndarray, " trips"]) -> Bool[np.ndarray, " records"]:
        return (self.source >= 0) & trips[self.source]

    def owners_by(self, group: Integer[np.ndarray, " records"], people: int) -> sparse.csr_array:
        """[groups, people and more]: how many records each has in each. One of unknown origin is a further person's."""
        is_unknown = self.owner < 0
        owner = np.where(is_unknown, people + np.cumsum(is_unknown) - 1, self.owner)
        shape = group.max(initial=-1) + 1, people + is_unknown.sum()
        return sparse.csr_array((np.ones(len(self), np.int32), (group, owner)), shape)

    def is_in_crowd(self, group: Integer[np.ndarray, " records"], people: int) -> Bool[np.ndarray, " records"]:
        """Whether a crowd of people each have a group of records that is identical to this one's."""
        signature = np.zeros(group.max(initial=-1) + 1, np.int64)
        np.add.at(signature, group, self.signature)
        alike = np.unique(signature, return_inverse=True)[1][group]
        return np.diff(self.owners_by(alike, people).indptr)[alike] >= CROWD
