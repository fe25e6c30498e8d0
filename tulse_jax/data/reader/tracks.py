"""Layouts with one file for each track: GeoLife's and GPX."""

import itertools
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tulse_jax.data.reader.chunk import CHUNK_ROWS, Chunk

PLT_HEADER_LINES = 6
_PLT_COLUMNS = ["latitude", "longitude", "zero", "altitude", "days", "date", "time"]
_SOURCES = {"user": "folder or file name", "time": "time (UTC)", "latitude": "lat", "longitude": "lon"}


def read_plt(streams: Iterator[IO[bytes]], user: str) -> Iterator[Chunk]:
    """One user's GeoLife files, parsed many at a time: most are too small to be worth a call."""
    bodies: list[bytes] = []
    size_bytes = 0
    for stream in streams:
        with stream:
            for _ in range(PLT_HEADER_LINES):
                stream.readline()
            bodies.append(stream.read())
        size_bytes += len(bodies[-1])
        if size_bytes > 64 * CHUNK_ROWS:
            yield _parse_plt(bodies, user)
            bodies = []
            size_bytes = 0
    if size_bytes:
        yield _parse_plt(bodies, user)


def _parse_plt(bodies: list[bytes], user: str) -> Chunk:
    malformed: list[pa.csv.InvalidRow] = []

    def count_malformed(row: pa.csv.InvalidRow) -> str:
        malformed.append(row)
        return "skip"

    wanted = ["latitude", "longitude", "date", "time"]
    rows = pa.csv.read_csv(
        pa.BufferReader(b"\n".join(bodies)),
        pa.csv.ReadOptions(column_names=_PLT_COLUMNS, use_threads=False),
        pa.csv.ParseOptions(quote_char=False, invalid_row_handler=count_malformed),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
    )
    points = {
        "user": pa.repeat(user, len(rows)),
        "time": pc.binary_join_element_wise(rows["date"], rows["time"], " "),
        "latitude": rows["latitude"],
        "longitude": rows["longitude"],
    }
    return Chunk(pa.table(points), _SOURCES, malformed_rows=len(malformed))


def read_gpx(stream: IO[bytes], user: str) -> Iterator[Chunk]:
    """Track points only: waypoints and routes are plans, not movements."""

    def points() -> Iterator[dict[str, str | None]]:
        for _, element in ElementTree.iterparse(stream):
            if element.tag.rpartition("}")[2] == "trkpt":
                time = element.findtext("{*}time")
                yield {"user": user, "time": time, "latitude": element.get("lat"), "longitude": element.get("lon")}
                element.clear()

    schema = pa.schema(dict.fromkeys(_SOURCES, pa.string()))
    rows = points()
    with stream:
        while batch := list(itertools.islice(rows, CHUNK_ROWS)):
            yield Chunk(pa.Table.from_pylist(batch, schema), _SOURCES, untimed_is_normal=True)
