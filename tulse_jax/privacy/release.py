"""Protected data as a table that gives nothing away by its identifiers, order or format."""

import hashlib
import secrets

import numpy as np
import pyarrow as pa

from tulse_jax.data import clock
from tulse_jax.data.load import Whole
from tulse_jax.privacy import mechanisms
from tulse_jax.privacy.settings import Protection, ReleaseSettings


def _identifiers(count: int, secret: bytes) -> pa.Array:
    """From a hash: a random generator's raw output would give away its state, and so the noise."""
    digits = hashlib.shake_256(secret).hexdigest(10 * count).encode()
    # The letter keeps a spreadsheet from reading 12e345 as a number.
    return pa.array(np.char.add(b"x", np.frombuffer(digits, "S20"))).cast(pa.string())


def release(
    data: Whole, protection: Protection, settings: ReleaseSettings, suspicion: mechanisms.Suspicion | None
) -> tuple[pa.Table, pa.Table]:
    """The points to publish, and the key to their identifiers."""
    secret = secrets.token_bytes(32) if settings.seed is None else str(settings.seed).encode()
    random = np.random.default_rng(list(hashlib.sha256(b"noise" + secret).digest()))
    real, copies = data.trajectories, 1
    if protection.mechanism == "dummies":
        protected, copies = (mechanisms.with_dummies(real, protection, real, random, suspicion), protection.k + 1)
    else:
        protected = mechanisms.protect(real, protection, random)

    source, version = np.divmod(np.arange(len(protected)), copies)
    names = {"trajectory": _identifiers(len(protected), b"trajectory" + secret)}
    if settings.pseudonyms:  # A person's n-th dummies make up one more person.
        names = {
            "user": _identifiers(len(data.users) * copies, b"user" + secret).take(protected.user * copies + version)
        } | names
    key = pa.table(
        names
        | {
            "original_user": data.users.take(protected.user),
            "original_trajectory": data.names.take(source),
            "is_dummy": version > 0,
        }
    )

    # Points with one time go by position: their true order would undo some of a coarser clock.
    place = random.permutation(len(protected))
    order = np.lexsort((protected.longitude, protected.latitude, protected.time_us, place[protected.owner]))
    columns = {name: column.take(protected.owner[order]) for name, column in names.items()}
    columns["time"] = pa.array(protected.time_us[order], clock.UTC_TIMESTAMP)
    points = pa.table(columns | {"latitude": protected.latitude[order], "longitude": protected.longitude[order]})
    return points, key.filter(protected.lengths > 0)
