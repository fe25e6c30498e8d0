"""What an audit reads: the raw data as `protect` reads it, and any release with its key."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from etils import epath

from tulse_jax.core import tables
from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import InputError
from tulse_jax.data import grid
from tulse_jax.data.load import Whole, loaded
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.columns import has_coordinates
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.reader.tables import as_arrow
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy import release as releasing
from tulse_jax.privacy.judging import key as keys


def _what_was_read(read: Mapping[str, Any], data: Whole) -> dict[str, Any]:
    """Rounded outward, since an extreme coordinate or time is one person's."""
    box = read["bounding_box"]
    return {
        **{name: read[name] for name in ("columns", "rows_read", "dropped")},
        "months": [time[: len("2024-01")] for time in read["time_span"]],
        "bounding_box": box and [math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3])],
        "trips": len(data.trajectories),
        "people": len(data.users) if data.has_users else None,
        "copied_trips": len(data.copies),
    }


@dataclasses.dataclass(frozen=True)
class RawInput:
    source: Source
    reading: ReadSettings
    preparing: DataSettings
    folder: epath.Path

    def read(self, for_noise: bool = False, with_copies: bool = True) -> tuple[Whole, dict[str, Any]]:
        with releasing.opened(self.source, self.reading, self.preparing, self.folder, False, for_noise) as found:
            data = found.whole(with_copies, ties_in_file_order=True)
            described = found.describe()
        if for_noise and (box := self.preparing.box_degrees()):
            trips = data.trajectories
            is_inside = grid.is_in_box(trips.latitude, trips.longitude, box)
            data = data.take(np.logical_or.reduceat(is_inside, trips.offsets[:-1]))
        return data, _what_was_read(described, data)

    def read_for_noise(self, users: pa.Array) -> Trajectories:
        """With the users numbered as given."""
        data, _ = self.read(for_noise=True, with_copies=False)
        user = pc.index_in(data.users, users).to_numpy()[data.trajectories.user]
        return dataclasses.replace(data.trajectories, user=user)


@dataclasses.dataclass(frozen=True)
class ReleaseInput:
    source: Source
    reading: ReadSettings
    key: pa.Table | None

    @classmethod
    def of(cls, source: Source, key: Source | None, reading: ReadSettings) -> "ReleaseInput":
        """The flags that name the raw data's columns serve for the release too, if they fit it."""
        try:
            columns = sources.columns_of(source, reading)
        except InputError:
            reading = ReadSettings.pick(
                {name: value for name, value in reading.changed().items() if "column" not in name}
            )
            columns = sources.columns_of(source, reading)
        if not has_coordinates(columns):
            raise InputError("--release needs coordinates, and has place identifiers. Add each place's centre to it.")
        if key is not None and not sources.is_path(key):
            key = as_arrow(key)
        return cls(
            source, reading, None if key is None else tables.read_table(key, keys.NEEDED, keys.OPTIONAL, complete=False)
        )

    def fingerprints(self) -> dict[str, str | None]:
        key = None if self.key is None else hashlib.sha256(repr(self.key.to_pydict()).encode()).hexdigest()
        return {"release": sources.fingerprint(self.source, self.reading), "key": key}

    def read(self, raw: RawInput) -> tuple[Whole, dict[str, Any]]:
        """Rows that a protection has made equal are all kept."""
        say("The release:")
        with loaded(self.source, self.reading, raw.preparing, raw.folder, False, keeps_duplicates=True) as found:
            release = found.whole(ties_in_file_order=True)
            return release, _what_was_read(found.describe(), release)


def as_the_key_has_it(raw: RawInput, release: Whole, key: pa.Table) -> tuple[Whole, dict[str, Any], keys.Origins]:
    """A key numbers the trips as `protect` cut them, which under noise is in another way."""
    data, read = raw.read()
    origins = keys.by_key(data, release, key)
    if (share := keys.whole_share(data, release, origins)) < 1:
        with silenced():
            other, other_read = raw.read(for_noise=True)
        other_origins = keys.by_key(other, release, key)
        if keys.whole_share(other, release, other_origins) > share:
            return other, other_read, other_origins
    return data, read, origins
