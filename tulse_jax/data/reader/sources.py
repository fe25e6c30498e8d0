"""From a path or a table to chunks of rows whose columns have roles, whatever the format."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tulse_jax.core import storage
from tulse_jax.core import tables as results
from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import columns, documents, tables, text, tracks, workbooks
from tulse_jax.data.reader.choice import PATH
from tulse_jax.data.reader.files import TRACK_KINDS, File, list_files
from tulse_jax.data.reader.owners import owners_of
from tulse_jax.data.reader.sheet import Rows, Sheet
from tulse_jax.data.settings import ReadSettings

Source = Any
"""A path, a glob, or a pandas, Polars or Arrow table."""

FILE_NAME = "the file's name"
EACH_ROW = "a trajectory of its own"
SHEET = ", sheet "
EMPTY = "The input is empty, or has no rows of data."
PLACES_SEPARATOR = "+"
_SETTINGS_OF_KINDS = {"columns": ("text", "excel"), "text_encoding": ("text", "json", "json lines", "gpx")}


@dataclasses.dataclass(frozen=True)
class Chunk:
    table: pa.Table
    """Columns named by role, as text or in the types that the source gave them."""
    columns: dict[str, str]
    """Role to the source's own name for it."""
    names: Sequence[str] = ()
    """All the source's columns."""
    malformed_rows: int = 0
    kind: str = "table"
    """Of file."""
    suspects: dict[str, str] = dataclasses.field(default_factory=dict)
    """Like `columns`, for those that may hold the user."""
    where: str = ""


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def _sheets(file: File, settings: ReadSettings) -> Iterator[tuple[str, Sheet | None]]:
    """By name, with None for one that can hold no points."""
    if file.kind == "excel":
        yield from ((f"{file.name}{SHEET}{n}", sheet) for n, sheet in workbooks.read_workbook(file.open, settings))
    elif file.kind == "parquet":
        yield str(file.name), tables.read_parquet(file.open)
    elif file.kind == "text":
        yield str(file.name), text.read_text(file.open, settings)
    else:
        yield str(file.name), documents.read_json(file.open, settings, file.kind == "json lines")


def _refuse_ignored(kinds: set[str], settings: ReadSettings) -> None:
    ignored = [name for name, served in _SETTINGS_OF_KINDS.items() if kinds.isdisjoint(served)]
    if kinds == {"table"}:
        ignored.append("user_from")
    if settings.user_from == "sheet" and kinds != {"excel"}:
        ignored.append("user_from")
    if not kinds.isdisjoint(TRACK_KINDS):
        ignored += ["keep", "places", "step_seconds", "axis_order"]
    for name in (name for name in ignored if getattr(settings, name)):
        raise InputError(f"--{name} would be ignored: it is not for this kind of input. Leave it out.")


class Reading:
    """One pass over an input."""

    def __init__(self, source: Source, settings: ReadSettings) -> None:
        self._source = source
        self._settings = settings
        self._files, self.left_out = list_files(source, settings.places) if is_path(source) else ([], [])
        self._roles: dict[tuple[str, ...], tuple[dict[str, int], dict[str, int]]] = {}
        _refuse_ignored({file.kind for file in self._files} or {"table"}, settings)

    def _of_sheet(self, sheet: Sheet, kind: str, where: str) -> Iterator[Chunk]:
        """Files with one header get their roles once, and so all alike."""
        header = tuple(sheet.names)
        if header not in self._roles:
            try:
                self._roles[header] = columns.find_roles(sheet, self._settings)
            except InputError as error:
                raise InputError(f"In sheet {where.rpartition(SHEET)[2]}: " * (kind == "excel") + str(error)) from None
        roles, suspects = self._roles[header]
        named, suspected = ({role: header[n].strip() for role, n in each.items()} for each in (roles, suspects))
        if self._settings.trajectory_column == "" and "user" not in roles and not columns.names_trajectories(roles):
            named["row"] = EACH_ROW
        for rows in sheet.rows(list((roles | suspects).values())):
            table = pa.table({role: rows.columns[number] for role, number in (roles | suspects).items()})
            yield Chunk(table, named, header, rows.malformed, kind, suspected, where)

    def _of_tables(self, file: File, owner: str | None) -> Iterator[Chunk]:
        for where, sheet in _sheets(file, self._settings):
            if sheet is None or sheet.is_empty:
                self.left_out.append(where)
                continue
            if self._settings.user_from == "sheet":
                owner = where.rpartition(SHEET)[2]
            from_path = {name: value for name, value in file.folder_values.items() if name not in sheet.names}
            yield from self._of_sheet(
                sheet.with_constants(from_path | ({PATH: owner} if owner else {})), file.kind, where
            )

    def _of_tracks(self, files: list[File], owner: str) -> Iterator[Chunk]:
        def chunk(rows: Rows) -> Chunk:
            table = pa.table(list(rows.columns.values()), names=list(tracks.COLUMNS))
            return Chunk(table, tracks.COLUMNS, malformed_rows=rows.malformed, kind=files[0].kind)

        if files[0].kind == "plt":
            yield from map(chunk, tracks.read_plt((file.open() for file in files), owner))
            return
        has_points = False
        for rows in tracks.read_gpx(files[0].open(), owner, self._settings.text_encoding):
            has_points = True
            yield chunk(rows)
        if not has_points:
            self.left_out.append(str(files[0].name))

    def chunks(self) -> Generator[Chunk]:
        files = self._files
        if not files:
            yield from self._of_sheet(tables.read_table(self._source), "table", "")
            return
        are_tracks = files[0].kind in TRACK_KINDS
        user_from = self._settings.user_from or ("folder" if are_tracks else None)
        owners = dict(zip(files, owners_of(files, user_from), strict=True)) if user_from else {}
        parts = {file.part for file in files}
        is_split_into_files = None not in parts and {"train", "test"} <= parts

        def read_together(file: File) -> object:
            return (owners[file], file.part) if file.kind == "plt" else file

        for _, group in itertools.groupby(files, read_together):
            file, *others = group
            with (dataclasses.replace(file, name=file.name.parent) if others else file).blamed():
                owner = owners.get(file)
                for chunk in (
                    self._of_tracks([file, *others], str(owner)) if are_tracks else self._of_tables(file, owner)
                ):
                    yield _labelled(chunk, str(file.part)) if is_split_into_files else chunk


def _labelled(chunk: Chunk, part: str) -> Chunk:
    if "split" in chunk.columns:
        return chunk
    table = chunk.table.append_column("split", pa.repeat(part, len(chunk.table)))
    return dataclasses.replace(chunk, table=table, columns=chunk.columns | {"split": FILE_NAME})


def _digest(file: File) -> bytes:
    with file.blamed(), file.open_stored() as stream:
        return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]


def fingerprint(source: Source, settings: ReadSettings) -> str:
    """Of the content, and of the names where they carry meaning: an input may move. That of --places follows."""
    digest = hashlib.sha256()
    if is_path(source):
        files = list_files(source, settings.places).files
        for file in files:
            digest.update(_digest(file))
            if len(files) > 1:
                digest.update(os.fsencode(file.name))
    else:
        for chunk in Reading(source, settings).chunks():
            digest.update(repr(chunk.columns).encode())
            for batch in chunk.table.drop_columns(list(chunk.suspects)).to_batches():
                digest.update(batch.serialize())
    of_places = [fingerprint(settings.places, ReadSettings())] if settings.places else []
    return PLACES_SEPARATOR.join([digest.hexdigest(), *of_places])


def sha256_of(source: Source, settings: ReadSettings) -> str:
    """Of one file, what `sha256sum` prints. Of anything else, its fingerprint."""
    if not is_path(source) or not (path := storage.locate(source)).exists() or path.is_dir():
        return fingerprint(source, settings)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


def first_chunk(source: Source, settings: ReadSettings) -> Chunk:
    with contextlib.closing(Reading(source, settings).chunks()) as chunks:
        if (chunk := next(chunks, None)) is None:
            raise InputError(EMPTY)
        return chunk


def columns_of(source: Source, settings: ReadSettings) -> dict[str, str]:
    """Role to the input's name for it, from its first rows alone."""
    return first_chunk(source, settings).columns


def one_sheet(source: Source, text_encoding: str | None = None) -> Sheet:
    """A table that holds no points, such as a key, counts or places."""
    if not is_path(source):
        return tables.read_table(source)
    file, *others = list_files(source).files
    with file.blamed():
        is_table = not others and file.kind not in TRACK_KINDS
        found = _sheets(file, ReadSettings(text_encoding=text_encoding)) if is_table else ()
        sheets = [sheet for _, sheet in found if sheet]
        if len(sheets) != 1:
            raise InputError("This must be one table, in one file.")
    return sheets[0]


def read_as_it_is(source: Source) -> pa.Table:
    sheet = one_sheet(source)
    if not is_path(source):
        return sheet.as_table()
    [file] = list_files(source).files
    with file.blamed():
        table = sheet.as_table()
    return pa.table(list(map(results.from_text, table.columns)), table.column_names) if file.kind == "text" else table
