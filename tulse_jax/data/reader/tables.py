"""Typed tables: Parquet files, and pandas, Polars or Arrow tables in memory."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import columns
from tulse_jax.data.reader.chunk import CHUNK_ROWS, Chunk
from tulse_jax.data.settings import ReadSettings


def as_arrow(table: Any) -> pa.Table:
    if hasattr(table, "to_wkb"):  # GeoPandas, which trackintel builds on.
        table = table.to_wkb()
    if not hasattr(table, "__arrow_c_stream__"):
        raise InputError(f"Expected a path, or a pandas, Polars or Arrow table, not {type(table).__name__}.")
    try:
        return pa.table(table)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The table has a column of mixed types or a repeated name: {error}") from error


def _chunk(batch: pa.RecordBatch, sources: dict[str, str], names: list[str]) -> Chunk:
    return Chunk(pa.table({role: batch[name] for role, name in sources.items()}), sources, names)


def _sources(names: list[str], settings: ReadSettings) -> dict[str, str]:
    return {role: names[number] for role, number in columns.find_columns(names, settings).items()}


def read_table(table: pa.Table, settings: ReadSettings) -> Iterator[Chunk]:
    sources = _sources(table.column_names, settings)
    for batch in table.to_batches(CHUNK_ROWS):
        yield _chunk(batch, sources, table.column_names)


def read_parquet(stream: IO[bytes], folder_values: dict[str, str], settings: ReadSettings) -> Iterator[Chunk]:
    """`folder_values` are the columns that a partitioned data set keeps in its paths, as in `user=7/`."""
    with stream:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        stored = file.schema_arrow.names
        extra = {name: value for name, value in folder_values.items() if name not in stored}
        sources = _sources([*stored, *extra], settings)
        for batch in file.iter_batches(CHUNK_ROWS, columns=[n for n in stored if n in sources.values()]):
            for name, value in extra.items():
                batch = batch.append_column(name, pa.repeat(value, len(batch)))
            yield _chunk(batch, sources, stored)
