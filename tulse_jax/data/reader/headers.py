"""Which of a file's first lines names its columns."""

import re
from collections.abc import Sequence

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import columns
from tulse_jax.data.reader.sheet import refuse_too_wide
from tulse_jax.data.settings import ReadSettings

Lines = Sequence[Sequence[str]]
_VALUE = r" *-?\d[\d.,:/TZ+ -]*"


def _count_values(cells: Sequence[str]) -> int:
    return sum(re.fullmatch(_VALUE, cell) is not None for cell in cells)


def likeliest_header(lines: Lines, settings: ReadSettings) -> tuple[int, int]:
    """Its number, and how many of its names are known. Without two, it is the first line of the table's width."""
    widths = [sum(bool(cell.strip()) for cell in cells) for cells in lines]
    if not any(widths):
        raise InputError("The file is empty.")
    refuse_too_wide(max(map(len, lines)))
    known = [
        columns.count_known([cell for cell in cells if not re.fullmatch(_VALUE, cell)], settings) for cells in lines
    ]
    if max(known) >= 2:
        return known.index(max(known)), max(known)
    usual = sorted(filter(None, widths))[sum(map(bool, widths)) // 2]
    return next(number for number, width in enumerate(widths) if width >= min(usual, 3)), max(known)


def refuse_values_as_names(cells: Sequence[str]) -> None:
    if 2 * _count_values(cells) >= len(cells):
        raise InputError(
            f"It has no header: its first row is {[cell[:30] for cell in cells[:12]]}. Name each of the {len(cells)} "
            "columns in their order, as in --columns=user,time,latitude,longitude, where an empty name skips one."
        )


def first_row_of_values(lines: Lines, names: Sequence[str]) -> int | None:
    """Under --columns. Titles and a header of its own are passed over."""
    is_row = (len(cells) == len(names) and bool(re.search(r"\d", "".join(cells))) for cells in lines)
    rows = [number for number, fits in enumerate(is_row) if fits]
    return next((number for number in rows if _count_values(lines[number])), None)


def wrong_count_of_names(lines: Lines, names: Sequence[str]) -> InputError:
    last = next((cells for cells in reversed(lines) if any(cells)), [])
    return InputError(f"--columns has {len(names)} names, and a row has {len(last)} values: {str(list(last))[:200]}.")
