"""Excel and OpenDocument workbooks."""

import datetime
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

lazy import python_calamine

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import headers, names
from tulse_jax.data.reader.sheet import (
    MAX_TITLE_ROWS,
    SAMPLE_ROWS,
    Sheet,
    document_bytes,
    document_too_large,
    refuse_too_wide,
)
from tulse_jax.data.settings import ReadSettings

UNPACKED_PER_DOCUMENT_BYTE = 8
"""A workbook's XML is far wordier than what is kept of it."""
BYTES_PER_CELL = 4
EXACT_DIGITS = 15


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}" if abs(cell) < 10**EXACT_DIGITS else f"{cell:.5E}"  # Excel has lost its last digits.
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


def _refuse_too_large(content: bytes, limit_mb: int) -> None:
    """Before it is parsed into a grid that reaches its farthest cell."""
    if len(content) > document_bytes(limit_mb):
        raise document_too_large(limit_mb)
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(entry.file_size for entry in archive.infolist()) > UNPACKED_PER_DOCUMENT_BYTE * document_bytes(limit_mb):
        raise document_too_large(limit_mb)
    for entry in archive.infolist():
        for letters, rows in re.findall(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', archive.open(entry).read(4096)):
            width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
            refuse_too_wide(width)
            if width * int(rows) * BYTES_PER_CELL > document_bytes(limit_mb):
                raise document_too_large(limit_mb)


def _may_hold_points(lines: list[list[str]]) -> bool:
    """Unlike notes and lists of users, by having a time or a coordinate, or else the names of a trajectory's places."""
    cells = [cell for cells in lines[:SAMPLE_ROWS] for cell in cells]
    is_named = (
        any(re.fullmatch(names.POINT[role][0], names.plain(c)) for c in cells) for role in ("trajectory", "place")
    )
    return any(re.match(r"-?\d+[.:/-]\d|\d{10}", cell) for cell in cells) or all(is_named)


def _sheet(lines: list[list[str]], settings: ReadSettings) -> Sheet:
    titles = lines[:MAX_TITLE_ROWS]
    if given := settings.column_names():
        if (first := headers.first_row_of_values(titles, given)) is None:
            raise headers.wrong_count_of_names(titles, given)
        return Sheet.of_texts(given, lines[first:])
    number, known = headers.likeliest_header(titles, settings)
    if known < 2:
        headers.refuse_values_as_names(lines[number])
    return Sheet.of_texts(lines[number], lines[number + 1 :])


def read_workbook(open_bytes: Callable[[], IO[bytes]], settings: ReadSettings) -> Iterator[tuple[str, Sheet | None]]:
    with open_bytes() as stream:
        content = stream.read(document_bytes(settings.memory_limit_mb) + 1)
    _refuse_too_large(content, settings.memory_limit_mb)
    try:
        workbook = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in workbook.sheet_names:
            lines = [
                [_text(cell) for cell in cells]
                for cells in workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
            ]
            is_aside = len(workbook.sheet_names) > 1 and not _may_hold_points(lines)
            yield name, _sheet(lines, settings) if any(map(any, lines)) and not is_aside else None
    except python_calamine.CalamineError as error:
        raise InputError(f"This workbook is damaged, or needs a password ({error}).") from error
