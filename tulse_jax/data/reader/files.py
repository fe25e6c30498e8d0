"""The files of an input. Each is read, or named as left out, or stops the run."""

import bz2
import contextlib
import dataclasses
import functools
import glob
import gzip
import itertools
import lzma
import os
import re
import urllib.parse
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, NamedTuple
from xml.parsers import expat

import pyarrow as pa
from etils import epath

from tulse_jax.core import storage, workdir
from tulse_jax.core.bucket import BucketPath
from tulse_jax.core.errors import InputError

TRACK_KINDS = ("plt", "gpx")
_COMPRESSED: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SUFFIXES = {
    "plt": ".plt",
    "gpx": ".gpx",
    "parquet": ".parquet .pq .geoparquet",
    "excel": ".xlsx .xlsm .xlsb .xls .ods",
    "json": ".json .geojson",
    "json lines": ".jsonl .ndjson .geojsonl",
}
_FOREIGN = {
    "KML": ".kml .kmz",
    "TCX": ".tcx",
    "FIT": ".fit",
    "GeoPackage": ".gpkg",
    "OwnTracks": ".rec",
    "Shapefile": ".shp .dbf",
    "NMEA": ".nmea",
    "SQLite": ".sqlite .db",
    "Feather": ".feather .arrow",
    "pickle": ".pkl .pickle",
    "HDF5": ".h5 .hdf5",
}
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".zst")
_NO_POINTS = (
    r"(.*/)?(\..*|~\$.*|__macosx/.*|_(success|started.*|committed.*|(common_)?metadata|temporary/.*|delta_log/.*))"
    r"|(.*/)?(readme([\W_][^/.]*)?(\.txt)?|([^/]*[-_ ])?(readme|licen[cs]e|changelog|citation|copying|notice)(\.txt)?)"
    r"|(.*/)?(thumbs\.db|desktop\.ini|datapackage\.json|(md5|sha\d+)sums(\.txt)?)"
    r"|.*\.(md|rst|pdf|docx?|rtf|html?|png|jpe?g|gif|svg|py|r|sh|ipynb|cff|bib|ya?ml|toml|flags|md5|sha\d+|crc)"
)
_BROKEN = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    pa.ArrowInvalid,
    expat.ExpatError,
)
_PART_WORDS = ("train", "val", "valid", "validation", "dev", "test")


def _named_by(suffix: str, table: dict[str, str]) -> str | None:
    return next((name for name, suffixes in table.items() if suffix in suffixes.split()), None)


def foreign(name: str) -> InputError:
    return InputError(f"This is {name}, which is not read. Convert it to CSV or GPX, or leave it out with a glob.")


@dataclasses.dataclass(frozen=True)
class File:
    name: PurePosixPath
    """Its path below the input's folder."""
    open_stored: Callable[[], IO[bytes]]

    @property
    def plain_name(self) -> PurePosixPath:
        return self.name.with_suffix("") if self.name.suffix.lower() in _COMPRESSED else self.name

    @property
    def suffix(self) -> str:
        return self.plain_name.suffix.lower()

    @property
    def kind(self) -> str:
        return _named_by(self.suffix, _SUFFIXES) or "text"

    @property
    def part(self) -> str | None:
        """The part of a split that its path names, as in `train.csv` or `test/0.parquet`."""
        named = [word for word in re.split(r"[\W_\d]+", str(self.name).lower()) if word in _PART_WORDS]
        return named[-1] if named else None

    @property
    def folder_values(self) -> dict[str, str]:
        """The columns that a partitioned data set keeps in its paths, as in `user=7/`."""
        pairs = (urllib.parse.unquote(part).partition("=") for part in self.name.parent.parts)
        return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, is_pair, value in pairs if is_pair}

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Say which file an error is about."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        except UnicodeError as error:
            raise InputError(f"{self.name} is in another encoding. Name it, as in --text_encoding=gbk.") from error
        except _BROKEN as error:
            storage.raise_fault_of_access(error)
            raise InputError(f"{self.name} is cut short or damaged ({str(error)[:200]}). Get it again.") from error

    def open(self) -> IO[bytes]:
        stored = self.open_stored()
        if (decompress := _COMPRESSED.get(self.name.suffix.lower())) is None:
            return stored
        return decompress(stored)


class Listing(NamedTuple):
    files: list[File]
    left_out: list[str]


def _walk(folder: epath.Path) -> Iterator[Path]:
    """A work folder inside an input's folder is no part of the input."""

    def stop(error: OSError) -> None:
        raise error

    for parent, subfolders, names in os.walk(folder, onerror=stop, followlinks=True):
        subfolders[:] = [name for name in subfolders if not workdir.is_ours(epath.Path(parent, name))]
        yield from (Path(parent, name) for name in names)


def _walk_bucket(folder: BucketPath) -> list[BucketPath]:
    """The same, from one listing."""
    found = folder.files()
    work_folders = workdir.below(folder, found)
    return [file for file in found if work_folders.isdisjoint(file.parents)]


def _matches(pattern: epath.Path) -> dict[str, Any]:
    root = type(pattern)(*itertools.takewhile(lambda part: not glob.has_magic(part), pattern.parts))
    if root == pattern:
        return {}
    found: Iterable[PurePath]
    if isinstance(root, BucketPath):
        found = root.glob(str(pattern.relative_to(root)))
    else:
        found = [Path(name) for name in glob.glob(str(pattern), recursive=True) if Path(name).is_file()]  # noqa: PTH207
    return {match.relative_to(root).as_posix(): match for match in found}


def files_under(source: str | os.PathLike) -> dict[str, Any]:
    """The files that a path or a glob stands for, by their names below it."""
    path = storage.locate(source)
    if path.is_dir():
        found = _walk_bucket(path) if isinstance(path, BucketPath) else _walk(path)
        return {file.relative_to(path).as_posix(): file for file in found}
    if path.exists():
        if not storage.is_remote(path) and not Path(path).is_file():
            raise InputError(f"{source} is a pipe or a device, and the input is read twice. Save it to a file.")
        return {path.name: path}
    if not (matches := _matches(path)):
        raise InputError(f"{source} does not exist.")
    return matches


def _members(archive: File, below: PurePosixPath) -> list[File]:
    with archive.blamed():
        entries = [entry for entry in _last_archive(archive).infolist() if not entry.is_dir()]
        if any(entry.flag_bits & 1 for entry in entries):
            raise InputError("It needs a password. Unpack it first.")
    return [File(below / entry.filename, functools.partial(_open_member, archive, entry)) for entry in entries]


@functools.lru_cache(1)
def _last_archive(archive: File) -> zipfile.ZipFile:
    """A folder may hold more archives than a process can have open."""
    return zipfile.ZipFile(archive.open())


def _open_member(archive: File, entry: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return _last_archive(archive).open(entry)
    except NotImplementedError as error:
        raise InputError(f"{error}. Unpack it first.") from error


def _holds_no_points(file: File) -> bool:
    return re.fullmatch(_NO_POINTS, str(file.plain_name).lower(), re.DOTALL) is not None


def _unpacked(source: str | os.PathLike, beside: str | None) -> Iterator[File]:
    paths = files_under(source)
    is_one_file = storage.locate(source).is_file()
    for name, path in paths.items():
        file = File(PurePosixPath(name), functools.partial(path.open, "rb"))
        if beside and not is_one_file and os.path.realpath(path) == os.path.realpath(storage.locate(beside)):
            continue
        if file.suffix == ".zip" and (is_one_file or not _holds_no_points(file)):
            yield from _members(file, PurePosixPath() if is_one_file else file.name)
        else:
            yield file


def _refuse_unread(file: File) -> None:
    with file.blamed():
        if name := _named_by(file.suffix, _FOREIGN):
            raise foreign(name)
        if file.suffix in _ARCHIVES:
            raise InputError("Of archives, only a zip is read, and none inside another. Unpack it.")


def _refuse_mixed(files: list[File], source: str | os.PathLike) -> None:
    kinds = {file.kind for file in files}
    if len(kinds) > 1 and not kinds.isdisjoint(TRACK_KINDS):
        examples = " and ".join(str(next(file.name for file in files if file.kind == kind)) for kind in sorted(kinds))
        raise InputError(f"{source} mixes {' and '.join(sorted(kinds))} files, such as {examples}. Choose with a glob.")
    seen: dict[PurePosixPath, File] = {}
    for file in files if len(kinds) > 1 else ():
        if (other := seen.setdefault(file.plain_name.with_suffix(""), file)).kind != file.kind:
            raise InputError(f"{other.name} and {file.name} may hold the same points. Choose with a glob.")


def list_files(source: str | os.PathLike, beside: str | None = None) -> Listing:
    """`beside` is a file that belongs to the input without being part of it."""
    found = sorted(_unpacked(source, beside), key=lambda file: str(file.name))
    is_geolife = any(file.kind == "plt" for file in found)
    files = []
    left_out = []
    for file in found:
        is_note = _holds_no_points(file) or (is_geolife and file.name.name == "labels.txt")
        if is_note and len(found) > 1:
            left_out.append(str(file.name))
        else:
            _refuse_unread(file)
            files.append(file)
    if not files:
        raise InputError(f"{source} holds no file that could have points.")
    _refuse_mixed(files, source)
    return Listing(files, left_out)
