"""Formats with one file for each track, and columns that are fixed: GeoLife's and GPX."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO
from xml.parsers import expat

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader.sheet import CHUNK_ROWS, MAX_LINE_BYTES, Rows, line_too_long
from tulse_jax.data.reader.text import BLOCK_BYTES, Malformed

COLUMNS = {"user": "folder or file name", "time": "time (UTC)", "latitude": "lat", "longitude": "lon"}
"""By role, in the order of their numbers."""
PLT_HEADER_LINES = 6
PLT_BYTES_AT_ONCE = 64 * CHUNK_ROWS
_PLT_COLUMNS = ["latitude", "longitude", "zero", "altitude", "days", "date", "time"]
GPX_SPARE_BYTES = 16 * 2**20
GPX_BYTES_PER_POINT = 4096
"""Beyond these, a file is mostly something else than tracks."""


def _blocks_of_lines(stream: IO[bytes]) -> Iterator[bytes]:
    def line() -> bytes:
        if len(found := stream.readline(MAX_LINE_BYTES)) >= MAX_LINE_BYTES:
            raise line_too_long()
        return found

    with stream:
        for _ in range(PLT_HEADER_LINES):
            line()
        while block := stream.read(MAX_LINE_BYTES):
            yield block + line()


def read_plt(streams: Iterable[IO[bytes]], user: str) -> Iterator[Rows]:
    """One user's GeoLife files, parsed many at a time: most are too small to be worth a call."""
    blocks: list[bytes] = []
    size_bytes = 0
    for block in (block for stream in streams for block in _blocks_of_lines(stream)):
        blocks.append(block)
        size_bytes += len(block)
        if size_bytes > PLT_BYTES_AT_ONCE:
            yield _parse_plt(blocks, user)
            blocks = []
            size_bytes = 0
    if size_bytes:
        yield _parse_plt(blocks, user)


def _parse_plt(blocks: list[bytes], user: str) -> Rows:
    malformed = Malformed()
    wanted = ["latitude", "longitude", "date", "time"]
    try:
        rows = pa.csv.read_csv(
            pa.BufferReader(b"\n".join(blocks)),
            pa.csv.ReadOptions(column_names=_PLT_COLUMNS, use_threads=False, block_size=2 * PLT_BYTES_AT_ONCE),
            pa.csv.ParseOptions(quote_char=False, invalid_row_handler=malformed),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
        )
    except pa.ArrowInvalid as error:
        raise malformed.explained(error) from None
    latitude, longitude, date, time = (column.combine_chunks() for column in rows.columns)
    columns = [pa.repeat(user, len(rows)), pc.binary_join_element_wise(date, time, " "), latitude, longitude]
    return Rows(dict(enumerate(columns)), malformed.taken())


class _TrackPoints:
    """Handlers for expat, which builds no tree. Waypoints and routes are plans, and not movements."""

    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.points: list[tuple[str | None, str | None, str | None]] = []
        self._position: dict[str, str] | None = None
        self._time: list[str] = []

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("trkpt"):
            self._position = attributes
        elif self._position is not None and not self._time and tag.rpartition(":")[2] == "time":
            self.parser.CharacterDataHandler = self._time.append

    def _end(self, tag: str) -> None:
        self.parser.CharacterDataHandler = None
        if tag.endswith("trkpt") and self._position is not None:
            time = "".join(self._time).strip() or None
            self.points.append((time, self._position.get("lat"), self._position.get("lon")))
            self._position = None
            self._time.clear()

    def taken(self, user: str) -> Rows:
        columns = [pa.array(values, pa.string()) for values in zip(*self.points, strict=True)]
        self.points = []
        return Rows(dict(enumerate([pa.repeat(user, len(columns[0])), *columns])))


def _decoded(stream: IO[bytes], text_encoding: str | None) -> Iterator[bytes | str]:
    """Expat itself knows no encoding of several bytes but Unicode's, so not Shift_JIS."""
    blocks = iter(lambda: stream.read(BLOCK_BYTES), b"")
    first = next(blocks, b"").lstrip()
    declared = re.match(rb"<\?xml[^>]*encoding=[\"']([\w.-]+)", first)
    encoding = text_encoding or (declared and declared[1].decode())
    blocks = itertools.chain([first], blocks)
    try:
        # Names and notes play no part, so a byte of theirs that the encoding lacks does not either.
        yield from codecs.iterdecode(blocks, encoding, "replace") if encoding else blocks
    except LookupError:
        raise UnicodeError from None


def read_gpx(stream: IO[bytes], user: str, text_encoding: str | None) -> Iterator[Rows]:
    found = _TrackPoints()
    size_bytes = 0
    points = 0
    with stream:
        for block in _decoded(stream, text_encoding):
            found.parser.Parse(block)
            size_bytes += len(block)
            points += len(found.points)
            if size_bytes > GPX_SPARE_BYTES + GPX_BYTES_PER_POINT * points:
                raise InputError(
                    f"Its first {size_bytes >> 20} MB hold only {points:,} track points. "
                    "Waypoints and routes are not read: save the tracks alone."
                )
            if found.points:
                yield found.taken(user)
    found.parser.Parse(b"", True)
    if found.points:
        yield found.taken(user)
