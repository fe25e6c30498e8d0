"""Typed tables: Parquet files, and pandas, Polars or Arrow tables in memory."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader.sheet import CHUNK_ROWS, SAMPLE_ROWS, Rows, Sheet


def plain_column(column: pa.Array) -> pa.Array:
    """Lists and structs as JSON, and the many types of text and of bytes as one each."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain_column(column.storage)
    if pa.types.is_dictionary(kind):
        return plain_column(column.dictionary).take(column.indices)
    if pa.types.is_nested(kind):
        return pa.array([None if v is None else json.dumps(v, default=str) for v in column.to_pylist()], pa.string())
    if kind in (pa.large_binary(), pa.binary_view()):
        return column.cast(pa.binary())
    return column.cast(pa.string()) if kind in (pa.string_view(), pa.null()) else column


def _as_texts(column: pa.Array) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode() if value.isascii() and value[:1].isalpha() else value.hex()
        return "" if value is None else str(value).removesuffix(".0")

    column = plain_column(column)
    is_temporal = pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type)
    return [text(value) for value in (column.cast(pa.string()) if is_temporal else column).to_pylist()]


def _one_piece(column: pa.ChunkedArray) -> pa.Array:
    """The same bytes, however the table was cut into chunks."""
    pieces = [plain_column(piece) for piece in column.chunks or [pa.array([], column.type)]]
    return pa.concat_arrays(pieces)


def _from_pandas(series: Any) -> pa.ChunkedArray:
    try:
        return pa.chunked_array([pa.array(series, from_pandas=True)])
    except pa.ArrowException, TypeError, OverflowError:  # Values of mixed types, or Shapely's.
        return pa.chunked_array([pa.array(np.where(series.isna(), None, series.map(str)), pa.string())])


def _columns_of(table: Any) -> tuple[list[str], Callable[[int], pa.ChunkedArray]]:
    """A column is converted only when it is wanted, so an unused one may hold anything."""
    if hasattr(table, "iloc"):
        named_levels = [name for name in table.index.names if name is not None and name not in table.columns]
        frame = table.to_wkb() if hasattr(table, "to_wkb") else table  # GeoPandas, which trackintel builds on.
        frame = frame.reset_index(named_levels) if named_levels else frame
        return [str(name) for name in frame.columns], lambda number: _from_pandas(frame.iloc[:, number])
    if hasattr(table, "to_series"):
        return table.columns, lambda number: pa.chunked_array(_from_polars(table.to_series(number)))
    if not hasattr(table, "__arrow_c_stream__"):
        raise InputError(f"Expected a path, or a pandas, Polars or Arrow table, not {type(table).__name__}.")
    arrow = pa.table(table)
    return arrow.column_names, arrow.column


def _from_polars(series: Any) -> Any:
    return [pa.array(map(str, series), pa.string())] if series.dtype.is_object() else series


def read_table(table: Any) -> Sheet:
    names, convert = _columns_of(table)
    column = functools.cache(convert)

    def rows(numbers: list[int]) -> Iterator[Rows]:
        for start in range(0, len(column(numbers[0])), CHUNK_ROWS):
            yield Rows({number: _one_piece(column(number).slice(start, CHUNK_ROWS)) for number in numbers})

    return Sheet(names, lambda number: _as_texts(_one_piece(column(number)[:SAMPLE_ROWS])), rows)


def read_parquet(open_bytes: Callable[[], IO[bytes]]) -> Sheet:
    def batches(rows: int, numbers: list[int]) -> Iterator[pa.RecordBatch]:
        with open_bytes() as stream:
            file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            yield from file.iter_batches(rows, columns=[names[number] for number in sorted(set(numbers))])

    def head(number: int) -> list[str]:
        return _as_texts(next(batches(SAMPLE_ROWS, [number]))[0])

    def rows(numbers: list[int]) -> Iterator[Rows]:
        for batch in batches(CHUNK_ROWS, numbers):
            yield Rows({number: plain_column(batch[names[number]]) for number in numbers})

    with open_bytes() as stream:
        metadata = pq.read_metadata(stream)
    names = metadata.schema.to_arrow_schema().names
    return Sheet(names, functools.cache(head), rows, is_empty=not metadata.num_rows)
