"""Protected data as a table that gives nothing away by its identifiers, order or format."""

import dataclasses
import hashlib
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.core.piles import Piles
from tulse_jax.core.tables import evenly_cut
from tulse_jax.data.load import Loaded, loaded
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.privacy.protecting import counts, identifiers, layouts, statement
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.raw import Raw
from tulse_jax.privacy.protecting.records import Protected, Surroundings, applied_in_pieces
from tulse_jax.privacy.settings import ReleaseSettings

ROWS_AT_ONCE = 2**19
"""Whatever the input and the memory limit, so that a file's row groups tell nothing of either."""


@dataclasses.dataclass(frozen=True)
class Release:
    tables: Iterator[pa.Table]
    key: Iterator[pa.Table] | None
    """Which identifier is whose, if that was asked. Counts have none."""
    rows: int
    records: int | None
    statement: str
    """What was applied, and what stays exact."""


def opened(
    source: Source,
    reading: ReadSettings,
    preparing: DataSettings,
    scratch_in: epath.Path | None,
    needs_user: bool,
    for_noise: bool,
) -> AbstractContextManager[Loaded]:
    """Epsilon holds only if nothing but the noise sees a true position: no cut, box or search for duplicates."""
    if for_noise:
        preparing = dataclasses.replace(preparing, stay_hours=0)
    return loaded(source, reading, preparing, scratch_in, needs_user, boxed=not for_noise, keeps_duplicates=for_noise)


def _by_rank(pile: pa.Table) -> pa.Table:
    """The sort is stable, so a trajectory's points keep their order."""
    return pile.drop_columns("rank").take(np.argsort(pile["rank"].to_numpy(), kind="stable"))


def _of_records(
    pieces: Iterable[Protected],
    raw: Raw,
    chain: Chain,
    settings: ReleaseSettings,
    around: Surroundings,
    secret: bytes,
    with_key: bool,
) -> Release:
    """In the order of their identifiers, which is random over the whole release."""
    versions = chain.versions
    layout = layouts.of_trips if settings.layout == "trips" else layouts.of_points
    kept_columns = layouts.KeptColumns(raw.extra_values)
    key = identifiers.Key(raw, versions) if with_key else None
    piles = Piles(raw.room.holding(raw.points * versions))
    rows = 0
    numbered = 0
    real_points = 0
    for piece in pieces:
        records, _, version = piece
        own = identifiers.drawn(numbered + np.arange(len(records)), b"trajectory" + secret)
        names = {"trajectory": identifiers.spelled(own)}
        if settings.pseudonyms:  # A person's n-th dummies make up one more person.
            people = identifiers.drawn(records.user * versions + version, b"user" + secret, versions)
            names = {"user": identifiers.spelled(people)} | names
        if key:
            key.add(piece, names)
        rank = pa.array(identifiers.leading_bits(own))
        table = layout(records, names | {"rank": rank}, raw.timeline, around.timezone)
        piles.deal_by_hash(kept_columns.noted(table), table["rank"].to_numpy())
        rows += len(table)
        numbered += len(records)
        real_points += int(records.lengths[version == 0].sum())
    return Release(
        evenly_cut(kept_columns.spelled(map(_by_rank, piles.drained())), ROWS_AT_ONCE),
        evenly_cut(key.tables(), ROWS_AT_ONCE) if key else None,
        rows,
        numbered,
        statement.of_records(real_points, numbered // versions, chain, settings, around, raw),
    )


def _of_counts(pieces: Iterable[Protected], raw: Raw, chain: Chain, around: Surroundings) -> Release:
    kept_columns = layouts.KeptColumns(raw.extra_values)
    tables = raw.room.store()
    rows = 0
    total = 0
    for found in counts.counted_in_pieces((piece.records for piece in pieces), chain, around, raw.room):
        tables.append(kept_columns.noted(layouts.of_counts(found)))
        rows += len(found.values)
        total += int(found.values.sum())
    said = statement.of_counts(total, chain, around, raw)
    return Release(evenly_cut(kept_columns.spelled(tables), ROWS_AT_ONCE), None, rows, None, said)


def release(raw: Raw, chain: Chain, settings: ReleaseSettings, around: Surroundings, with_key: bool) -> Release:
    # Two chains must not share noise or identifiers, or the one would undo the other.
    secret = secrets.token_bytes(32) if settings.seed is None else f"{settings.seed} {chain}".encode()
    random = np.random.default_rng(list(hashlib.sha256(b"noise" + secret).digest()))
    pieces = applied_in_pieces(raw.pieces, chain, random, around, raw.room)
    if chain.counting:
        return _of_counts(pieces, raw, chain, around)
    return _of_records(pieces, raw, chain, settings, around, secret, with_key)
