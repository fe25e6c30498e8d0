"""What an audit reads: the raw data as `protect` reads it, and any release with its key."""

import contextlib
import dataclasses
import hashlib
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from etils import epath

from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import InputError
from tulse_jax.data import grid
from tulse_jax.data.load import Whole, loaded
from tulse_jax.data.reader import columns, sources
from tulse_jax.data.reader.looks import Look, look_of
from tulse_jax.data.reader.sources import Chunk, Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import counts_file, extras
from tulse_jax.privacy.judging import key as keys
from tulse_jax.privacy.judging.counts_file import CountsFile
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.protecting import release as releasing
from tulse_jax.privacy.tally import Counts
from tulse_jax.privacy.usefulness import Purpose

SHARED_SETTINGS = ("timezone", "date_order", "keep", "max_bad_share", "memory_limit_mb")
"""Those that say nothing of the raw data's layout."""


def _what_was_read(read: Mapping[str, Any], data: Whole) -> dict[str, Any]:
    """Rounded outward, since an extreme coordinate or time is one person's."""
    box = read["bounding_box"]
    return {
        **{name: read[name] for name in ("columns", "unused_columns", "rows_read", "dropped")},
        "months": [time[: len("2024-01")] for time in read["time_span"] or ()],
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


class Traced(NamedTuple):
    """The raw data, and a release that has been traced to it."""

    data: Whole
    read: dict[str, Any]
    release: Published | Counts | None
    """None if it could not be."""
    about: dict[str, Any]


def _unused_columns(source: Source, reading: ReadSettings) -> list[str]:
    chunk = sources.first_chunk(source, reading)
    return columns.unused(chunk.names, chunk.columns)


def _also_keeping(reading: ReadSettings, names: list[str]) -> ReadSettings:
    return dataclasses.replace(
        reading, keep=",".join(reading.extra_columns() + [n for n in names if "," not in n]) or None
    )


@dataclasses.dataclass(frozen=True)
class CountsInput:
    source: Source
    file: CountsFile

    def fingerprints(self) -> dict[str, str | None]:
        return {"release": _sha256_of(self.file.table, self.source), "key": None}

    def traced(self, raw: RawInput, purpose: Purpose) -> Traced:
        data, read = raw.read()
        if not data.has_users:
            raise InputError("To judge counts, --input needs a user column (see --user_column).")
        counts, agreement = self.file.counts(data, purpose)
        unused = self.file.unjudged_columns(data, purpose.periods.timezone)
        release_read = {"unused_columns": unused, "repeated_rows": self.file.repeated_rows(data, purpose)}
        return Traced(data, read, counts, {"read": release_read, "agreement": agreement})


def _sha256_of(table: pa.Table, source: Source) -> str:
    if sources.is_path(source):
        return sources.sha256_of(source, ReadSettings())
    return hashlib.sha256(repr(table.to_pydict()).encode()).hexdigest()


@dataclasses.dataclass(frozen=True)
class RecordsInput:
    source: Source
    reading: ReadSettings
    key: pa.Table | None
    key_source: Source | None

    def fingerprints(self) -> dict[str, str | None]:
        key = None if self.key is None else _sha256_of(self.key, self.key_source)
        return {"release": sources.sha256_of(self.source, self.reading), "key": key}

    def traced(self, raw: RawInput, purpose: Purpose) -> Traced:
        """Rows that a protection has made equal are all kept."""
        say("The release:")
        with loaded(self.source, self.reading, raw.preparing, raw.folder, False, keeps_duplicates=True) as found:
            release = found.whole(ties_in_file_order=True)
            release_read = _what_was_read(found.describe(), release)
        say("The raw data:")
        data, read, origins = (*raw.read(), None) if self.key is None else as_the_key_has_it(raw, release, self.key)
        release = extras.with_codes_of(data, release)
        codes = release.trajectories.extras
        release_read["unused_columns"] += [] if codes is None else extras.recoded(release.extra_values, codes.T)
        published, key = keys.published_of(data, release, origins, purpose)
        return Traced(
            data, read, published if (published.source >= 0).any() else None, {"read": release_read, "key": key}
        )


def _reading_that_fits(source: Source, raw: ReadSettings) -> tuple[ReadSettings, Chunk]:
    """The flags that describe the raw data serve for the release too, as far as it needs them."""
    shared = {name: value for name, value in raw.changed().items() if name in SHARED_SETTINGS}
    of_columns = {name: value for name, value in raw.changed().items() if name.endswith("_column")}
    for reading in map(ReadSettings.pick, (shared | of_columns, shared)):
        with contextlib.suppress(InputError):
            chunk = sources.first_chunk(source, reading)
            is_iso = "time" in chunk.columns and re.match(r"\d{4}-\d\d-\d\d[ T]\d\d:", str(chunk.table["time"][0]))
            if columns.has_coordinates(chunk.columns) and (is_iso or not raw.time_format):
                return reading, chunk
    return raw, sources.first_chunk(source, raw)


def _records_input(source: Source, key: Source | None, reading: ReadSettings, raw_extras: list[str]) -> RecordsInput:
    reading, chunk = _reading_that_fits(source, reading)
    roles = chunk.columns
    if "user" not in roles and not columns.names_trajectories(roles):
        reading = dataclasses.replace(reading, trajectory_column="")  # Each row then stands alone.
    elif "trajectory" in roles:
        reading = dataclasses.replace(reading, trajectory_column=roles["trajectory"])  # What it joins is never cut.
    if not columns.has_coordinates(roles):
        raise InputError("--release needs coordinates, and has place identifiers. Locate them with --places.")
    shared = [name for name in _unused_columns(source, reading) if name in raw_extras]
    return RecordsInput(source, _also_keeping(reading, shared), None if key is None else keys.read(key), key)


def release_input(
    source: Source, key: Source | None, raw_source: Source, reading: ReadSettings
) -> tuple[RecordsInput | CountsInput, ReadSettings]:
    """And how to read the raw data: with each further column that the two have in common."""
    raw_extras = _unused_columns(raw_source, reading)
    roles = {}
    with contextlib.suppress(InputError):  # Records may come in layouts that counts never have.
        sheet = sources.one_sheet(source)
        header = [name.strip() for name in sheet.names]
        roles = counts_file.roles_of(
            header,
            raw_extras + reading.extra_columns(),
            lambda name: look_of(sheet.head(header.index(name))) is Look.DAY,
        )
    if not roles:
        records = _records_input(source, key, reading, raw_extras)
        return records, dataclasses.replace(reading, keep=records.reading.keep)
    if key is not None:
        raise InputError("--key would be ignored: the release holds counts, which have no records. Leave it out.")
    for name in set(reading.extra_columns()) - set(header):
        raise InputError(f"--keep={name} is not a column of the release. Leave it out: those that it has are found.")
    shared = [name for name in header if name in raw_extras and name not in roles.values()]
    return CountsInput(source, CountsFile(sources.read_as_it_is(source), roles)), _also_keeping(reading, shared)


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
