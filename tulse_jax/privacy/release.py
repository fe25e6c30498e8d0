"""Protected data as a table that gives nothing away by its identifiers, order or format."""

import dataclasses
import hashlib
import secrets
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.core.errors import TooLittleData
from tulse_jax.data import clock, grid
from tulse_jax.data.load import Loaded, Whole, loaded
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy import dummy_sets, mechanisms, statement
from tulse_jax.privacy.settings import Protection, ReleaseSettings


@dataclasses.dataclass(frozen=True)
class Release:
    points: pa.Table
    key: pa.Table
    """Which identifier is whose."""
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


def applied(
    real: Trajectories,
    protection: Protection,
    random: np.random.Generator,
    timezone: str,
    box_degrees: tuple[float, float, float, float] | None = None,
    filter_detector: dummy_sets.DummyScorer | None = None,
) -> Trajectories:
    """Each trajectory, which may be emptied, followed by any dummies. The box is for the protected points."""
    if protection.mechanism == "dummies":
        protected = dummy_sets.with_dummies(real, protection, real, random, filter_detector)
    else:
        protected = mechanisms.protect(real, protection, random, timezone)
    if box_degrees:
        protected = protected.only_points(grid.is_in_box(protected.latitude, protected.longitude, box_degrees))
    if not protected.lengths.any():
        mend = "Widen --bounding_box" if box_degrees else "Lower --min_users or raise --meters"
        raise TooLittleData(f"This protection leaves no point to publish. {mend}.")
    return protected


def release(
    data: Whole,
    protection: Protection,
    settings: ReleaseSettings,
    timezone: str,
    box_degrees: tuple[float, float, float, float] | None = None,
    filter_detector: dummy_sets.DummyScorer | None = None,
) -> Release:
    secret = secrets.token_bytes(32) if settings.seed is None else str(settings.seed).encode()
    random = np.random.default_rng(list(hashlib.sha256(b"noise" + secret).digest()))
    real = data.trajectories
    protected = applied(real, protection, random, timezone, box_degrees, filter_detector)

    versions = len(protected) // len(real)
    source, version = np.divmod(np.arange(len(protected)), versions)
    names = {"trajectory": _identifiers(len(protected), b"trajectory" + secret)}
    if settings.pseudonyms:  # A person's n-th dummies make up one more person.
        pseudonyms = _identifiers(len(data.users) * versions, b"user" + secret)
        names = {"user": pseudonyms.take(protected.user * versions + version)} | names
    originals = {
        "original_user": data.users.take(protected.user),
        "original_trajectory": data.names.take(source),
        "is_dummy": version > 0,
    }
    key = pa.table(names | originals).filter(protected.lengths > 0)

    order = random.permutation(len(protected))
    shuffled = protected.take(order)
    columns = {name: column.take(order[shuffled.trajectory_index]) for name, column in names.items()}
    columns["time"] = pa.array(shuffled.time_us, clock.UTC_TIMESTAMP)
    points = pa.table(columns | {"latitude": shuffled.latitude, "longitude": shuffled.longitude})
    return Release(points, key, statement.of(real, protected, protection, settings, timezone, data.has_users))
