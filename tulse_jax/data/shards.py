"""The stored form of a prepared data set. Reading it needs neither DuckDB nor the raw input."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from etils import epath

from tulse_jax.core import storage, tables
from tulse_jax.core.errors import InputError
from tulse_jax.core.piles import Piles, Room
from tulse_jax.core.settings import declarations
from tulse_jax.data.clock import Timeline
from tulse_jax.data.reader.columns import has_coordinates, timeline_of
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.trajectories import Trajectories

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
USERS = "users.json"
EXTRA_VALUES = "kept_values.parquet"
SHARD_POINTS = 2_000_000
SHARD_TRAJECTORIES = 100_000
ROW_GROUP_TRAJECTORIES = 4096
_MEND = "Delete the work folder's data/manifest.json and run the command again."

Host = tuple[int, int]
"""A host's number, and how many there are."""
ONLY_HOST = (0, 1)


def shard_name(part: str, number: int) -> str:
    return f"{part}-{number:05d}.parquet"


def host_rows(rows: int, host: Host) -> slice:
    number, hosts = host
    return slice(rows * number // hosts, rows * (number + 1) // hosts)


class ShardWriter:
    """Deals trajectories round the shards of one part, so that each shard is a fair sample of it.

    Rows wait in piles. Open Parquet writers would hold a footer for every small piece.
    """

    def __init__(self, scratch: Path, room: Room, part: str, trajectories: int, points: int) -> None:
        count = max(math.ceil(points / SHARD_POINTS), math.ceil(trajectories / SHARD_TRAJECTORIES))
        self.paths = [scratch / shard_name(part, number) for number in range(min(count, trajectories))]
        self._piles = Piles(room, max(1, len(self.paths)))
        self._written = 0

    def write(self, table: pa.Table, rows: np.ndarray) -> None:
        if len(rows):
            self._piles.deal(table.take(rows), (self._written + np.arange(len(rows))) % len(self.paths))
            self._written += len(rows)

    def finish(self) -> None:
        options = {"use_dictionary": ["user"], "write_statistics": False, "write_page_checksum": True}
        for path, table in zip(self.paths, self._piles.drained(), strict=True):
            pq.write_table(table, path, ROW_GROUP_TRAJECTORIES, **options)


def write_extra_values(folder: epath.Path, extra_values: Mapping[str, pa.Table]) -> None:
    """Shards hold the `code` of each value that is carried over, and this file its `text`."""
    if extra_values:
        named = (values.append_column("column", pa.repeat(name, len(values))) for name, values in extra_values.items())
        tables.write_tables(named, folder / EXTRA_VALUES)


class Dataset:
    """A `data` folder."""

    def __init__(self, folder: epath.Path) -> None:
        if not (folder / MANIFEST).exists():
            raise InputError(f"{folder.parent} holds no prepared data. Pass --input, or another --workdir.")
        self.folder = folder
        self.manifest: dict[str, Any] = storage.read_versioned(folder / MANIFEST, FORMAT_VERSION)
        stored = self.manifest["settings"]
        # A default must not stand in for what shaped the shards.
        self.read_settings = ReadSettings.pick(stored | {"timezone": stored["timezone"]})
        self.settings = DataSettings.pick({name: stored[name] for name in declarations(DataSettings)})

    @functools.cached_property
    def users(self) -> pa.Array:
        """Sorted. A user's place here is their index everywhere."""
        return pa.array(storage.read_versioned(self.folder / USERS, FORMAT_VERSION)["users"], pa.string())

    @property
    def has_coordinates(self) -> bool:
        return has_coordinates(self.manifest["columns"])

    @property
    def timeline(self) -> Timeline:
        return timeline_of(self.manifest["columns"])

    @functools.cached_property
    def extra_values(self) -> dict[str, pa.Table]:
        """By the name of each column that is carried over: its distinct `text`, in order of `code`."""
        if not self.read_settings.keep:
            return {}
        types = {"column": pa.string(), "code": pa.int64(), "text": pa.string()}
        values = tables.read_table(self.folder / EXTRA_VALUES, types)
        return {name: values.filter(pc.field("column") == name) for name in pc.unique(values["column"]).to_pylist()}

    def shards(self, part: str) -> range:
        return range(self.manifest["parts"][part]["shards"])

    def file_names(self) -> list[str]:
        of_parts = [shard_name(part, n) for part in self.manifest["parts"] for n in self.shards(part)]
        return [MANIFEST, USERS, *[EXTRA_VALUES] * bool(self.read_settings.keep), *of_parts]

    @contextlib.contextmanager
    def _open(self, part: str, shard: int) -> Iterator[pq.ParquetFile]:
        path = self.folder / shard_name(part, shard)
        with storage.damage_named(path, _MEND), path.open("rb") as stream:
            yield pq.ParquetFile(stream, page_checksum_verification=True)

    def lengths(self, part: str, shard: int) -> np.ndarray:
        """After thinning, without reading the points."""
        with self._open(part, shard) as file:
            return file.read(["length"])["length"].to_numpy()

    def table(self, part: str, shard: int, host: Host = ONLY_HOST) -> pa.Table:
        """A host's rows of one shard, from the row groups that hold them."""
        with self._open(part, shard) as file:
            rows = host_rows(file.metadata.num_rows, host)
            ends = np.cumsum([0, *(file.metadata.row_group(g).num_rows for g in range(file.num_row_groups))])
            groups = np.flatnonzero((ends[1:] > rows.start) & (ends[:-1] < rows.stop))
            if rows.start == rows.stop:
                return file.schema_arrow.empty_table()
            table = file.read_row_groups(groups.tolist(), use_threads=False)
        return table.slice(rows.start - ends[groups[0]], rows.stop - rows.start)

    def trajectories(self, part: str, shard: int, host: Host = ONLY_HOST) -> Trajectories:
        return Trajectories.from_table(self.table(part, shard, host), self.users)

    def load(self, parts: Sequence[str]) -> Trajectories:
        """Thinned, all at once."""
        return Trajectories.join([self.trajectories(part, n).thinned() for part in parts for n in self.shards(part)])
