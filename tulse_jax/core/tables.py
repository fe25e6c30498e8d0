"""Result tables as CSV or Parquet, by the file's ending."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tulse_jax.core import storage
from tulse_jax.core.errors import InputError

_FORMULA = r"(?:[\t\r]|\s*[=+\-@])"
_NUMBER = r"^-\d+$"


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet runs a cell that starts like a formula, quoted or not. A plain number is harmless."""
    if not pa.types.is_string(column.type):
        return column
    escaped = pc.replace_substring_regex(column, f"^('*{_FORMULA})", r"'\1")
    return pc.if_else(pc.match_substring_regex(column, _NUMBER), column, escaped)


def from_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undoes `as_text`, in a column that it could have written. In any other, apostrophes are the users' own."""
    if not pa.types.is_string(column.type):
        return column
    meant = pc.replace_substring_regex(column, f"^'('*{_FORMULA})", r"\1")
    return meant if as_text(meant).equals(column) else column


def evenly_cut(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows, so many at a time. Neither a table nor a file made of these shows how they came."""
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        joined = pa.concat_tables(waiting)
        whole = len(joined) // rows * rows
        yield from (joined.slice(first, rows).combine_chunks() for first in range(0, whole, rows))
        waiting = [joined[whole:]]
    yield from (rest.combine_chunks() for rest in waiting if len(rest))


def write_to(file: IO[bytes], tables: Iterable[pa.Table], ending: str) -> None:
    rest = iter(tables)
    first = next(rest)
    is_csv = ending == ".csv"
    with (pa.csv.CSVWriter if is_csv else pq.ParquetWriter)(file, first.schema) as writer:
        for table in itertools.chain([first], rest):
            writer.write_table(pa.table(list(map(as_text, table.columns)), schema=first.schema) if is_csv else table)
    file.flush()


def write_tables(tables: Iterable[pa.Table], path: os.PathLike | str) -> None:
    """One file from one or more tables of the same schema."""
    target = storage.locate(path)
    with storage.write_whole(target) as file:
        write_to(file, tables, target.suffix)


def _read(path: os.PathLike | str, types: dict[str, pa.DataType]) -> pa.Table:
    source = storage.locate(path)
    with source.open("rb") as file:
        if source.suffix == ".parquet":
            return pq.read_table(file)
        table = pa.csv.read_csv(file, convert_options=pa.csv.ConvertOptions(column_types=types))
    return pa.table(list(map(from_text, table.columns)), table.column_names)


def read_table(
    source: os.PathLike | str | pa.Table,
    types: dict[str, pa.DataType],
    optional: dict[str, pa.DataType] | None = None,
    complete: bool = True,
) -> pa.Table:
    """Some columns of a result table. If it must be `complete`, an empty value is refused."""
    name = "The table" if isinstance(source, pa.Table) else str(source)
    wanted = types | (optional or {})
    with storage.damage_named(name, f"It needs the columns {', '.join(types)}."):
        table = source if isinstance(source, pa.Table) else _read(source, wanted)
        present = {column: kind for column, kind in wanted.items() if column in types or column in table.column_names}
        table = table.select(list(present)).cast(pa.schema(present))
    if complete and any(pc.any(column.is_null(nan_is_null=True)).as_py() for column in table.columns):
        raise InputError(f"{name} has values that are empty or not a number.")
    return table
