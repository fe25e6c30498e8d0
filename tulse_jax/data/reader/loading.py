"""An input's rows into the table `raw`, each value as it could be read."""

import dataclasses
from collections.abc import Iterator

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import tables
from tulse_jax.core.errors import InputError
from tulse_jax.core.prefetch import prefetched
from tulse_jax.data.reader import columns, sources, time_text, values
from tulse_jax.data.reader.choice import listing, spoken
from tulse_jax.data.reader.positions import Places
from tulse_jax.data.reader.sheet import CHUNK_ROWS, SAMPLE_ROWS
from tulse_jax.data.reader.sources import Chunk
from tulse_jax.data.settings import ReadSettings

ROWS_BEFORE_GIVING_UP = 500_000
LEAST_USABLE_SHARE = 0.01
_HAS_SECONDS = r":\d\d:(0[1-9]|[1-5]\d)|^\d{10}"
_USABLE = """
SELECT count(*) FROM raw WHERE lack IS NULL AND "user" IS NOT NULL AND trajectory IS NOT NULL
    AND coalesce(time_us, month_first_us) IS NOT NULL
    AND coalesce(abs(latitude) + abs(longitude) BETWEEN 1e-9 AND 270, true)
"""


@dataclasses.dataclass
class Load:
    columns: dict[str, str]
    suspects: dict[str, str]
    left_out: list[str]
    unused_columns: dict[str, None] = dataclasses.field(default_factory=dict)
    rows: int = 0
    malformed_rows: int = 0
    has_given_up: bool = False


def _places(first: Chunk, settings: ReadSettings) -> Places | None:
    if not settings.places:
        return None
    try:
        wanted = values.typed("station", first.table["station"].combine_chunks())
        return Places.of(sources.one_sheet(settings.places, settings.text_encoding), wanted)
    except InputError as error:
        raise InputError(f"--places={settings.places}: {error}") from error


def _points(chunks: Iterator[Chunk], settings: ReadSettings) -> Iterator[tuple[int, Chunk]]:
    """And how many rows each was made from. Small files go to the database together."""
    first = None
    places = None
    waiting: list[Chunk] = []
    rows = 0
    for chunk in chunks:
        first = first or chunk
        _refuse_other_roles(chunk, first)
        chunk = dataclasses.replace(chunk, suspects=dict(chunk.suspects.items() & first.suspects.items()))
        if len(chunk.table):
            places = places or _places(chunk, settings)
        if waiting and (rows >= CHUNK_ROWS // 4 or not _is_alike(chunk, waiting[0])):
            yield rows, _together(waiting, settings, places)
            waiting = []
            rows = 0
        waiting.append(chunk)
        rows += len(chunk.table) + chunk.malformed_rows
    if waiting:
        yield rows, _together(waiting, settings, places)


def _is_alike(chunk: Chunk, other: Chunk) -> bool:
    return (chunk.names, chunk.kind, chunk.table.schema) == (other.names, other.kind, other.table.schema)


def _together(chunks: list[Chunk], settings: ReadSettings, places: Places | None) -> Chunk:
    table = pa.concat_tables(chunk.table for chunk in chunks)
    whole = dataclasses.replace(chunks[0], table=table, malformed_rows=sum(chunk.malformed_rows for chunk in chunks))
    return dataclasses.replace(whole, table=values.points_table(whole, settings, places)) if len(table) else whole


def _refuse_other_roles(chunk: Chunk, first: Chunk) -> None:
    for role in sorted(chunk.columns.keys() ^ first.columns.keys()):
        has, lacks = (first, chunk) if role in first.columns else (chunk, first)
        raise InputError(f"Only some files have a {spoken(role)} column: {has.where} does, and {lacks.where} does not.")


def _refuse_without_user(chunk: Chunk, needs_user: bool) -> None:
    if "user" not in chunk.columns and (needs_user or not columns.names_trajectories(chunk.columns)):
        flags = "--user_column" if needs_user else "--user_column or --trajectory_column"
        by_file = ", or pass --user_from=file if each file is one person's" * (chunk.kind != "table")
        without = " With no users, there is nothing to train on, count or tell apart." * needs_user
        raise InputError(f"Found no user column; name it with {flags}{by_file}.{without} {listing(chunk.names)}")


def _may_repeat(chunk: Chunk) -> bool:
    """Whether two trips can be alike in all that is read of them, and still be two."""
    roles = chunk.columns
    has_no_minutes = not {"time", "clock", "minute"} & roles.keys()
    if has_no_minutes or not columns.timeline_of(roles).is_linear:
        return True
    has_seconds = pc.match_substring_regex(chunk.table["time"][:SAMPLE_ROWS].cast(pa.string()), _HAS_SECONDS)
    return "user" not in roles and not pc.any(has_seconds).as_py()


def _undo_escapes(database: duckdb.DuckDBPyConnection, role: str) -> None:
    """Those of `tables.as_text`, which can be told from other apostrophes only in the whole column."""
    if not database.execute(f"""SELECT 1 FROM raw WHERE starts_with("{role}", '''') LIMIT 1""").fetchall():
        return
    written = database.sql(f'SELECT DISTINCT "{role}" FROM raw').to_arrow_table()[0]
    meant = tables.from_text(written)
    database.register("escapes", pa.table({"written": written, "meant": meant}).filter(pc.not_equal(written, meant)))
    database.execute(f'UPDATE raw SET "{role}" = meant FROM escapes WHERE "{role}" = written')


def _begin(database: duckdb.DuckDBPyConnection, first: Chunk) -> None:
    database.execute(values.MACROS + time_text.MACROS + values.TABLE)
    for role in columns.extras_among(first.columns):
        database.execute(f"ALTER TABLE raw ADD {role} VARCHAR")
    for role in first.suspects:
        database.execute(f"ALTER TABLE raw ADD {role} UBIGINT")


def _insert(
    database: duckdb.DuckDBPyConnection, chunk: Chunk, settings: ReadSettings, first_number: int | None
) -> None:
    database.register("chunk", chunk.table)
    for side in ("", "end_") if columns.has_ends(chunk.columns) else ("",):
        try:
            database.execute(f"INSERT INTO raw BY NAME {values.select_points(chunk, settings, side, first_number)}")
        except duckdb.InvalidInputException as error:
            raise InputError(f"Cannot read the values: {str(error).splitlines()[0]}") from error
    database.unregister("chunk")


def _is_hopeless(database: duckdb.DuckDBPyConnection, rows: int) -> bool:
    [(usable,)] = database.execute(_USABLE).fetchall()
    return usable < LEAST_USABLE_SHARE * rows


def load(
    database: duckdb.DuckDBPyConnection,
    source: sources.Source,
    settings: ReadSettings,
    needs_user: bool,
    keeps_duplicates: bool,
) -> Load:
    reading = sources.Reading(source, settings)
    found = None
    is_text = False
    for rows, chunk in prefetched(_points(reading.chunks(), settings)):
        if found is None:
            _refuse_without_user(chunk, needs_user)
            _begin(database, chunk)
            found = Load(chunk.columns, chunk.suspects, reading.left_out)
        if len(chunk.table):
            _insert(database, chunk, settings, found.rows if keeps_duplicates or _may_repeat(chunk) else None)
        is_text |= chunk.kind == "text"
        found.unused_columns |= dict.fromkeys(columns.unused(chunk.names, chunk.columns))
        found.malformed_rows += chunk.malformed_rows
        found.rows += rows
        has_just_enough = found.rows - rows < ROWS_BEFORE_GIVING_UP <= found.rows
        if has_just_enough and settings.max_bad_share < 1 and _is_hopeless(database, found.rows):
            found.has_given_up = True
            break
    if found is None:
        raise InputError(sources.EMPTY)
    if is_text:
        for role in found.columns.keys() & {"user", "trajectory", *columns.extras_among(found.columns)}:
            _undo_escapes(database, role)
    return found
