"""What every format yields: named columns, whose meaning is decided elsewhere."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from tulse_jax.core.errors import InputError

CHUNK_ROWS = 200_000
SAMPLE_ROWS = 500
MAX_COLUMNS = 2000
MAX_LINE_BYTES = 2**20
MAX_TITLE_ROWS = 100
DOCUMENT_SHARE_OF_MEMORY = 1 / 50
"""A document that is parsed whole can take many times its size."""


class Rows(NamedTuple):
    columns: dict[int, pa.Array]
    """By their number in the sheet, as text or in the types that the source gave them."""
    malformed: int = 0


@dataclasses.dataclass(frozen=True)
class Sheet:
    names: Sequence[str]
    head: Callable[[int], list[str]]
    """A column's first values, as text."""
    rows: Callable[[list[int]], Iterator[Rows]]
    """Of the columns with these numbers."""
    is_empty: bool = False
    remark: str = ""
    """What else may explain a missing column."""

    def __post_init__(self) -> None:
        refuse_too_wide(len(self.names))

    @classmethod
    def of_texts(cls, names: Sequence[str], lines: Sequence[Sequence[str]]) -> Self:
        def rows(numbers: list[int]) -> Iterator[Rows]:
            for start in range(0, len(lines), CHUNK_ROWS):
                chunk = lines[start : start + CHUNK_ROWS]
                yield Rows({number: pa.array([line[number] for line in chunk], pa.string()) for number in numbers})

        return cls(names, lambda number: [line[number] for line in lines[:SAMPLE_ROWS]], rows, not lines)

    def with_constants(self, values: dict[str, str]) -> Self:
        """Further columns that a file's path gives."""
        own = len(self.names)
        constants = dict(enumerate(values.values(), own))

        def head(number: int) -> list[str]:
            return [constants[number]] if number in constants else self.head(number)

        def rows(numbers: list[int]) -> Iterator[Rows]:
            for columns, malformed in self.rows([number for number in numbers if number < own] or [0]):
                length = len(next(iter(columns.values())))
                yield Rows(columns | {n: pa.repeat(constants[n], length) for n in numbers if n >= own}, malformed)

        return dataclasses.replace(self, names=[*self.names, *values], head=head, rows=rows)

    def as_table(self) -> pa.Table:
        numbers = list(range(len(self.names)))
        pieces = list(self.rows(numbers))
        if any(piece.malformed for piece in pieces):
            raise InputError("This is not a table with a header, and as many values in each row.")
        columns = [pa.chunked_array([piece.columns[n] for piece in pieces] or [[]]) for n in numbers]
        return pa.table(columns, names=[name.strip() for name in self.names])


def quickly_cast(column: pa.Array, *kinds: pa.DataType) -> pa.Array:
    """Arrow reads clean values several times faster than the SQL, which gets the rest."""
    for kind in kinds:
        with contextlib.suppress(pa.ArrowInvalid):
            column[:1].cast(kind)  # Failing on a whole column is slow.
            return column.cast(kind)
    return column


def refuse_too_wide(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"It has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Save only those that matter.")


def line_too_long() -> InputError:
    return InputError(f"A line is over {MAX_LINE_BYTES:,} bytes, or a quote is never closed. Mend it.")


def document_bytes(memory_limit_mb: int) -> int:
    return int(memory_limit_mb * DOCUMENT_SHARE_OF_MEMORY * 2**20)


def document_too_large(memory_limit_mb: int) -> InputError:
    return InputError(
        f"It is read whole, and is over the {document_bytes(memory_limit_mb) >> 20:,} MB that fit in "
        f"--memory_limit_mb={memory_limit_mb}. Raise that, or save it as CSV, JSON Lines or Parquet."
    )
