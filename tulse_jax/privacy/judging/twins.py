"""Tracing a release that only rounds. Its records have no nearest trip, but each has raw trips that round to it."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import distortion
from tulse_jax.privacy.usefulness import Purpose

LEAST_EXPLAINED = 0.5
DECIMALS = 5


class Twins(NamedTuple):
    """Equal numbers for the trips and the records that look alike once the trips are rounded."""

    of_trips: Integer[np.ndarray, " trips"]
    of_records: Integer[np.ndarray, " records"]

    def is_explained(self) -> np.ndarray:
        """Whether a record stands as often as its twins among the trips, as it would not in other people's data."""
        values, group, published = np.unique(self.of_records, return_inverse=True, return_counts=True)
        raw = np.bincount(ragged.find(values, self.of_trips), minlength=len(values) + 1)[:-1]
        return (raw == published)[group]


def _ends(trips: Trajectories) -> np.ndarray:
    return np.stack([trips.offsets[:-1], trips.offsets[1:] - 1])


def _place_keys(degrees: np.ndarray) -> np.ndarray:
    """Of both ends."""
    return ragged.mix(*np.rint(degrees * 10**DECIMALS).astype(np.int64).T.reshape(4, -1))


def twins_of(raw: Trajectories, records: Trajectories, purpose: Purpose) -> Twins | None:
    """Under the rounding that explains most records, if one explains half."""
    ends = _ends(raw)
    before = raw.degrees_at(ends.ravel())
    before_us = raw.time_us[ends.ravel()]
    own_ends = _ends(records)
    place_rules, time_rules = distortion.roundings(records, purpose)
    places = [_place_keys(rule(before).reshape(2, -1, 2).transpose(1, 0, 2)) for rule in place_rules]
    times = [ragged.mix(*rule(before_us, np.tile(raw.start_us, 2)).reshape(2, -1)) for rule in time_rules]
    has_only_ends = records.lengths.max() <= 2
    raw_rest, own_rest = (
        ragged.mix(np.minimum(each.lengths, 2) if has_only_ends else each.lengths, *each.extras_at(each.offsets[:-1]).T)
        for each in (raw, records)
    )
    own_places = _place_keys(records.degrees_at(own_ends).transpose(1, 0, 2))
    of_records = ragged.mix(own_places, ragged.mix(*records.time_us[own_ends]), own_rest)
    tries = (Twins(ragged.mix(place, time, raw_rest), of_records) for place, time in itertools.product(places, times))
    best = max(tries, key=lambda twins: twins.is_explained().mean())
    return best if best.is_explained().mean() >= LEAST_EXPLAINED else None


def _likeliest_people(twins: Twins, person: np.ndarray, pseudonym: np.ndarray) -> np.ndarray:
    """For each record, the person whose trips are most like those of its pseudonym."""
    _, group = np.unique(np.concatenate(twins), return_inverse=True)

    def profiles(owner: np.ndarray, groups: np.ndarray) -> sparse.csr_array:
        counts = sparse.csr_array(
            (1 / np.sqrt(np.bincount(group))[groups], (owner, groups)), (owner.max() + 1, group.max() + 1)
        )
        return sparse.csr_array(sparse.diags_array(1 / np.sqrt(counts.power(2).sum(1) + 1e-12)) @ counts)

    people = profiles(person, group[: len(person)]).T.tocsr()
    pseudonyms = profiles(pseudonym, group[len(person) :])
    pieces = ragged.pieces(pseudonyms.shape[0], max(1, 10**7 // people.shape[1]))
    return np.concatenate([(pseudonyms[rows] @ people).toarray().argmax(1) for rows in pieces])[pseudonym]


def _paired(of_trips: np.ndarray, of_records: np.ndarray) -> np.ndarray:
    """The n-th record with a number gets the n-th trip with it, or -1."""
    trips, records = (ragged.mix(each, ragged.rank_within(each, each)) for each in (of_trips, of_records))
    order = np.argsort(trips)
    return ragged.take_or(order, ragged.find(trips[order], records), missing=-1)


def sources(twins: Twins, person: np.ndarray, pseudonym: np.ndarray | None) -> Integer[np.ndarray, " records"]:
    """Equal records may take their twins in any order, unless pseudonyms tell them apart."""
    if pseudonym is None:
        return np.where(twins.is_explained(), _paired(*twins), -1)
    likeliest = _likeliest_people(twins, person, pseudonym)
    return _paired(ragged.mix(twins.of_trips, person), ragged.mix(twins.of_records, likeliest))
