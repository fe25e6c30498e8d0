"""From a path or a table to chunks of rows, whatever the layout."""

import bz2
import contextlib
import dataclasses
import functools
import glob
import gzip
import hashlib
import itertools
import lzma
import os
import re
import urllib.parse
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
from etils import epath

from tulse_jax.core import storage, workdir
from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import tables, text, tracks
from tulse_jax.data.reader.chunk import Chunk
from tulse_jax.data.settings import ReadSettings

Source = Any
"""A path, a glob, or a pandas, Polars or Arrow table."""

FILE_NAME = "the file's name"
_COMPRESSED: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_KINDS = {".plt": "plt", ".gpx": "gpx", ".parquet": "parquet", ".pq": "parquet"}
_KINDS |= dict.fromkeys((".csv", ".tsv", ".txt"), "text")
_BROKEN = (EOFError, UnicodeError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile)


@dataclasses.dataclass(frozen=True)
class File:
    name: PurePosixPath
    """Its path below the input's folder."""
    open_stored: Callable[[], IO[bytes]]

    @property
    def plain_name(self) -> PurePosixPath:
        return self.name.with_suffix("") if self.name.suffix.lower() in _COMPRESSED else self.name

    @property
    def kind(self) -> str | None:
        return _KINDS.get(self.plain_name.suffix.lower())

    @property
    def user(self) -> str:
        """Of a track file: the folder that holds it, or else its own name."""
        folders = [part for part in self.name.parent.parts if part != "Trajectory"]
        return folders[-1] if folders else self.plain_name.stem

    @property
    def part(self) -> str | None:
        """The part of a split that its path names, as in `train.csv` or `test/0.parquet`."""
        words = re.split(r"[\W_\d]+", str(self.name).lower())
        named = [word for word in words if word in ("train", "val", "valid", "validation", "dev", "test")]
        return named[-1] if named else None

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Say which file an error is about."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        except (*_BROKEN, pa.ArrowInvalid, ElementTree.ParseError) as error:
            raise InputError(f"{self.name} is cut short or damaged ({error}). Get it again.") from error

    def open(self) -> IO[bytes]:
        stored = self.open_stored()
        if (decompress := _COMPRESSED.get(self.name.suffix.lower())) is None:
            return stored
        return decompress(stored)


def is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def _walk(folder: epath.Path) -> Iterator[Path]:
    """A work folder inside an input's folder is no part of the input."""
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not workdir.is_ours(epath.Path(parent, name))]
        yield from (Path(parent, name) for name in names)


def files_under(source: str | os.PathLike) -> dict[str, Any]:
    """The files that a path or a glob stands for, by their names below it."""
    path = storage.locate(source)
    if storage.is_remote(path) and path.is_dir():
        found = [folder / name for folder, _, names in path.walk() for name in names]
        return {str(file.relative_to(path)): file for file in found}
    if path.is_dir():
        return {file.relative_to(path).as_posix(): file for file in _walk(path)}
    if path.exists():
        return {path.name: path}
    matches = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not (matches := [match for match in matches if match.is_file()]):
        raise InputError(f"{source} does not exist.")
    root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
    return {match.relative_to(root).as_posix(): match for match in matches}


def _paths(source: str | os.PathLike) -> dict[str, Any]:
    """Name to anything that can be opened like a path."""
    path = storage.locate(source)
    if path.is_dir() or not path.exists():
        return files_under(source)
    if path.suffix.lower() == ".zip":
        with File(PurePosixPath(path.name), lambda: path.open("rb")).blamed():
            archive = zipfile.ZipFile(path.open("rb") if storage.is_remote(path) else path)
        return {i.filename: zipfile.Path(archive, i.filename) for i in archive.infolist() if not i.is_dir()}
    if not storage.is_remote(path) and not Path(path).is_file():
        raise InputError(f"{source} is a pipe or a device, and the input is read twice. Save it to a file.")
    return {path.name: path}


def list_files(source: str | os.PathLike) -> list[File]:
    paths = _paths(source)
    files = [File(PurePosixPath(name), functools.partial(paths[name].open, "rb")) for name in sorted(paths)]
    if len(files) == 1:
        return files
    # Archives and data sets come with notes, markers and the droppings of file managers.
    aside = r"(.*/)?([._].*|(readme|licen[cs]e|changelog|citation)[^/]*|[^/]*_readme\.txt)"
    files = [file for file in files if file.kind and not re.fullmatch(aside, str(file.name).lower())]
    kinds = {file.kind for file in files}
    if "plt" in kinds:  # GeoLife keeps its transport labels in text files beside the tracks.
        return [file for file in files if file.kind == "plt"]
    if not kinds:
        raise InputError(f"{source} holds no CSV, TSV, Parquet, GPX or GeoLife files.")
    if len(kinds) > 1:
        raise InputError(f"{source} mixes {' and '.join(sorted(map(str, kinds)))} files. Choose with a glob.")
    return files


def fingerprint(source: Source, settings: ReadSettings) -> str:
    """Of the content, and of the names where they carry meaning: an input may move."""
    digest = hashlib.sha256()
    if not is_path(source):
        for chunk in read_chunks(source, settings):
            digest.update(repr(chunk.columns).encode())
            for batch in chunk.table.combine_chunks().to_batches():
                digest.update(batch.serialize())
        return digest.hexdigest()
    files = list_files(source)
    for file in files:
        with file.blamed(), file.open_stored() as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
        if len(files) > 1:
            digest.update(os.fsencode(file.name))
    return digest.hexdigest()


def is_split_into_files(files: list[File]) -> bool:
    parts = {file.part for file in files}
    return None not in parts and {"train", "test"} <= parts


def read_chunks(source: Source, settings: ReadSettings) -> Generator[Chunk]:
    if not is_path(source):
        yield from tables.read_table(tables.as_arrow(source), settings)
        return
    files = list_files(source)
    if files[0].kind == "plt":
        for user, group in itertools.groupby(files, lambda file: file.user):
            of_user = list(group)
            with dataclasses.replace(of_user[0], name=of_user[0].name.parent).blamed():
                yield from tracks.read_plt((file.open() for file in of_user), user)
        return
    split_into_files = is_split_into_files(files)
    for file in files:
        with file.blamed():
            for chunk in _read_file(file, settings):
                yield _labelled(chunk, str(file.part)) if split_into_files else chunk


def first_chunk(source: Source, settings: ReadSettings) -> Chunk:
    with contextlib.closing(read_chunks(source, settings)) as chunks:
        return next(chunks, Chunk(pa.table({}), {}))


def columns_of(source: Source, settings: ReadSettings) -> dict[str, str]:
    """Role to the input's name for it, from its first rows alone."""
    return first_chunk(source, settings).columns


def read_as_it_is(source: Source, header_only: bool = False) -> pa.Table:
    """One table that holds no points, such as a key or counts."""
    if not is_path(source):
        return tables.as_arrow(source)
    file, *others = list_files(source)
    if others:
        raise InputError(f"{source} must be one file.")
    with file.blamed():
        if file.kind != "parquet":
            return text.read_as_texts(file.open, 0 if header_only else None)
        with file.open() as stream:
            return pq.read_schema(stream).empty_table() if header_only else pq.read_table(stream)


def sha256_of(source: Source, settings: ReadSettings) -> str:
    """Of one file, what `sha256sum` prints. Of anything else, its fingerprint."""
    if not is_path(source) or not (path := storage.locate(source)).exists() or path.is_dir():
        return fingerprint(source, settings)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


def _read_file(file: File, settings: ReadSettings) -> Iterator[Chunk]:
    if file.kind == "gpx":
        return tracks.read_gpx(file.open(), file.user)
    if file.kind == "parquet":
        pairs = (urllib.parse.unquote(part).partition("=") for part in file.name.parent.parts)
        return tables.read_parquet(file.open(), {name: value for name, is_pair, value in pairs if is_pair}, settings)
    return text.read_text(file.open, settings)


def _labelled(chunk: Chunk, part: str) -> Chunk:
    if "split" in chunk.columns:
        return chunk
    table = chunk.table.append_column("split", pa.repeat(part, len(chunk.table)))
    return dataclasses.replace(chunk, table=table, columns=chunk.columns | {"split": FILE_NAME})
