"""Whose each record of somebody's file is, by its key or by matching."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Integer

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data.load import Whole
from tulse_jax.data.reader import sources
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import recovery, twins
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.judging.recovery import Matches
from tulse_jax.privacy.results import KeyResult
from tulse_jax.privacy.usefulness import Purpose

NEEDED = ("trajectory", "original_user", "original_trajectory")
OPTIONAL = ("user", "is_dummy")


class Origins(NamedTuple):
    """-1 where one is unknown."""

    owner: Integer[np.ndarray, " records"]
    source: Integer[np.ndarray, " records"]
    is_dummy: Bool[np.ndarray, " records"]


def read(source: sources.Source) -> pa.Table:
    """As text."""
    table = sources.read_as_it_is(source)
    table = table.rename_columns([name.lower() for name in table.column_names])
    if missing := [name for name in NEEDED if name not in table.column_names]:
        raise InputError(f"--key needs the columns {', '.join(NEEDED)}, and lacks {missing[0]}.")
    return pa.table({name: table[name].cast(pa.string()) for name in NEEDED + OPTIONAL if name in table.column_names})


def _joined(columns: list) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(pc.utf8_trim_whitespace(each.fill_null("")) for each in columns), "\0")


def _rows_of(wanted: list, among: list) -> np.ndarray:
    return np.array(pc.index_in(_joined(wanted), _joined(among)).fill_null(-1), np.int64)


def _users_of_trips(data: Whole) -> pa.Array:
    return data.users.take(data.trajectories.user)


def by_key(data: Whole, release: Whole, key: pa.Table) -> Origins:
    names = [release.names]
    key_names = [key["trajectory"]]
    if release.has_users and "user" in key.column_names:
        names.append(_users_of_trips(release))
        key_names.append(key["user"])
    row = _rows_of(names, key_names)
    if (row < 0).all():
        raise InputError("--key names none of the release's trajectories. Give this release's own key, or none.")
    first_row = _rows_of(key_names, key_names)
    if not key["original_user"].take(first_row).equals(key["original_user"]):
        raise InputError(
            "--key gives one trajectory to two people. If its numbers restart, it needs a user column too."
        )

    if data.has_users:
        owner = _rows_of([key["original_user"]], [data.users])
        source = _rows_of([key["original_user"], key["original_trajectory"]], [_users_of_trips(data), data.names])
    else:
        owner = source = _rows_of([key["original_trajectory"]], [data.names])
    if (owner[row[row >= 0]] < 0).all():
        raise InputError("--key names nobody who is in --input. Give the data that this release was made from.")
    is_dummy = np.zeros(len(key), bool)
    if "is_dummy" in key.column_names:
        is_dummy = np.array(pc.is_in(pc.utf8_lower(key["is_dummy"]), pa.array(["true", "1"])))
    return Origins(
        ragged.take_or(owner, row, missing=-1),
        ragged.take_or(source, row, missing=-1),
        ragged.take_or(is_dummy, row, missing=False),
    )


def whole_share(data: Whole, release: Whole, origins: Origins) -> float:
    """Of the records, those that are as long as their sources. It falls if the two were cut differently."""
    lengths = ragged.take_or(data.trajectories.lengths, origins.source, missing=0)
    return float((lengths == release.trajectories.lengths).mean())


def _by_majority(owner: np.ndarray, pseudonym: np.ndarray) -> np.ndarray:
    """A record that matches nothing goes with most others of its pseudonym."""
    is_known = owner >= 0
    pairs, votes = np.unique(np.stack([pseudonym, owner])[:, is_known], axis=1, return_counts=True)
    has_majority = 2 * votes > np.bincount(pseudonym[is_known])[pairs[0]]
    main_owner = np.full(pseudonym.max() + 1, -1)
    main_owner[pairs[0, has_majority]] = pairs[1, has_majority]
    return np.where(is_known, owner, main_owner[pseudonym])


def _matched(raw: Trajectories, records: Trajectories, source: np.ndarray, purpose: Purpose) -> Matches:
    """With a source for those records that have none yet, where their nearest trip is one."""
    rest = np.flatnonzero(source < 0)
    if not len(rest):
        return Matches(source, 0.0)
    found = recovery.recovered(raw, records.take(rest), purpose)
    filled = source.copy()
    filled[rest] = found.source
    wrong = found.wrong_share * np.count_nonzero(found.source >= 0)
    return Matches(filled, float(wrong) / max(1, int((filled >= 0).sum())))


def _checked(given: Origins, matched: np.ndarray, raw: Trajectories, alike: np.ndarray) -> tuple[Origins, float | None]:
    """And the share of the matches that confirm the key. `alike` numbers the trips that no record tells apart."""
    matched_owner = ragged.take_or(raw.user, matched, missing=-1)
    is_checked = (matched_owner >= 0) & (given.owner >= 0) & ~given.is_dummy
    has_same_trip = (given.source >= 0) & (alike[matched] == alike[given.source])
    has_same_owner = is_checked & (matched_owner == given.owner)
    is_confirmed = is_checked & (has_same_owner | has_same_trip)
    has_wrong_trips = np.count_nonzero(is_confirmed & has_same_trip) < is_confirmed.sum() / 2
    is_replaced = has_same_owner & ((given.source < 0) | has_wrong_trips)
    kept = np.where(has_wrong_trips and is_confirmed.sum() > is_checked.sum() / 2, -1, given.source)
    is_omitted = given.owner < 0
    origins = Origins(
        np.where(is_omitted, matched_owner, given.owner),
        np.where(is_replaced | is_omitted, matched, kept),
        given.is_dummy,
    )
    return origins, float(is_confirmed.sum() / is_checked.sum()) if is_checked.any() else None


def _kept_identifiers(data: Whole, release: Whole, origins: Origins, alike: np.ndarray) -> list[str]:
    """Those of the release's identifiers that are mostly the raw data's own."""
    kept = {}
    if data.has_users and release.has_users:
        named = _rows_of([_users_of_trips(release)], [data.users])
        kept["user"] = (named >= 0) & (named == origins.owner)
    if data.has_trip_names and release.has_trip_names:
        named = _rows_of([release.names], [data.names])
        kept["trajectory"] = (named >= 0) & (origins.source >= 0) & (alike[named] == alike[origins.source])
    return [role for role, is_kept in kept.items() if is_kept.mean() > 0.5]


def published_of(data: Whole, release: Whole, given: Origins | None, purpose: Purpose) -> tuple[Published, KeyResult]:
    """A given key decides whose each record is. Matching checks it, and stands in for what it lacks or has wrong."""
    raw = data.individuals()
    records = release.trajectories
    pseudonym = records.user if release.has_users else None
    rounded = twins.twins_of(raw, records, purpose)
    alike = rounded.of_trips if rounded else np.arange(len(raw))
    source = twins.sources(rounded, raw.user, pseudonym) if rounded else np.full(len(records), -1)
    matches = _matched(raw, records, source, purpose)
    agreement = None
    if given is None:
        owner = ragged.take_or(raw.user, matches.source, missing=-1)
        owner = owner if pseudonym is None else _by_majority(owner, pseudonym)
        origins = Origins(owner, matches.source, np.zeros(len(records), bool))
    else:
        origins, agreement = _checked(given, matches.source, raw, alike)
    result = KeyResult(
        given=given is not None,
        known_share=float((origins.owner >= 0).mean()),
        unknown_records=int(np.count_nonzero(origins.owner < 0)),
        people=len(np.unique(origins.owner[origins.owner >= 0])),
        wrong_share=matches.wrong_share if given is None else None,
        agreement=agreement,
        kept_identifiers=_kept_identifiers(data, release, origins, alike),
    )
    owned = dataclasses.replace(records, user=origins.owner)
    return Published.of(owned, origins.source, origins.is_dummy, pseudonym), result
