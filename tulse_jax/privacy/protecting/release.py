"""Protected data as a table that gives nothing away by its identifiers, order or format."""

import dataclasses
import hashlib
import secrets
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.data.load import Loaded, Whole, loaded
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.privacy.protecting import counts, layouts, statement
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.records import Protected, Surroundings, applied
from tulse_jax.privacy.settings import ReleaseSettings


@dataclasses.dataclass(frozen=True)
class Release:
    table: pa.Table
    key: pa.Table | None
    """Which identifier is whose. Counts have none."""
    statement: str
    """What was applied, and what stays exact."""


def _identifiers(count: int, secret: bytes) -> pa.Array:
    """From a hash: a random generator's raw output would give away its state, and so the noise."""
    digits = hashlib.shake_256(secret).hexdigest(10 * count).encode()
    # The letter keeps a spreadsheet from reading 12e345 as a number.
    return pa.array(np.char.add(b"x", np.frombuffer(digits, "S20"))).cast(pa.string())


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


def _of_records(
    data: Whole,
    protected: Protected,
    settings: ReleaseSettings,
    secret: bytes,
    random: np.random.Generator,
    timezone: str,
) -> tuple[pa.Table, pa.Table]:
    records, source, version = protected
    names = {"trajectory": _identifiers(len(records), b"trajectory" + secret)}
    if settings.pseudonyms:  # A person's n-th dummies make up one more person.
        versions = version.max() + 1
        pseudonyms = _identifiers(len(data.users) * versions, b"user" + secret)
        names = {"user": pseudonyms.take(records.user * versions + version)} | names
    originals = {
        "original_user": data.users.take(records.user),
        "original_trajectory": data.names.take(source),
        "is_dummy": version > 0,
    }
    order = random.permutation(len(records))
    layout = layouts.of_trips if settings.layout == "trips" else layouts.of_points
    table = layout(records.take(order), {name: column.take(order) for name, column in names.items()}, data, timezone)
    return table, pa.table(names | originals)


def release(data: Whole, chain: Chain, settings: ReleaseSettings, around: Surroundings) -> Release:
    secret = secrets.token_bytes(32) if settings.seed is None else str(settings.seed).encode()
    random = np.random.default_rng(list(hashlib.sha256(b"noise" + secret).digest()))
    real = data.trajectories
    order = np.lexsort((real.signatures(), real.start_us, real.user))  # Names may follow the order of the input's rows.
    protected = applied(real.take(order), chain, random, around)
    protected = protected._replace(source=order[protected.source])
    if chain.counting:
        found = counts.counted(protected.records, chain, around)
        table = layouts.of_counts(found, data.extra_values)
        events = len(found.shape.events(real)[1])
        return Release(table, None, statement.of_counts(table, events, chain, around, data))
    table, key = _of_records(data, protected, settings, secret, random, around.timezone)
    return Release(table, key, statement.of_records(protected, chain, settings, around, data))
