"""Private, whole-or-absent files, on a local disk or in a bucket."""

import contextlib
import errno
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

from etils import epath

from tulse_jax.core import bucket
from tulse_jax.core.bucket import BucketPath
from tulse_jax.core.errors import InputError, MissingKey, Unreachable

SCRATCH = ".tulse-scratch"
_FAULTS_OF_ACCESS = (errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE)


def is_remote(path: os.PathLike | str) -> bool:
    return "://" in os.fspath(path)


def locate(path: os.PathLike | str) -> epath.Path:
    """Absolute, as Orbax needs."""
    if not os.fspath(path):
        raise InputError("A path is empty. Write . for the current folder.")
    if is_remote(path):
        if not re.match(rf"{bucket.SCHEME}[\w.-]+(/|$)", os.fspath(path)):
            raise InputError(f"{path} is neither a local path nor gs://BUCKET/PATH. Copy it to one of those.")
        return BucketPath(os.fspath(path))
    local = epath.Path(Path(path).expanduser().absolute())
    if is_remote(local):
        raise InputError(f"The path library would take {path} for {local}. Reach it through a symbolic link.")
    return local


def files_in(folder: epath.Path) -> dict[str, epath.Path]:
    """At any depth, by their names below it."""
    found = folder.files() if isinstance(folder, BucketPath) else filter(Path.is_file, Path(folder).rglob("*"))
    names = (file.relative_to(folder).as_posix() for file in found)
    return {name: folder / name for name in names}


def make_private_folder(folder: epath.Path) -> None:
    if is_remote(folder):
        return
    Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        Path(folder).chmod(0o700)


@contextlib.contextmanager
def write_whole(path: epath.Path) -> Iterator[IO[bytes]]:
    """A file for its owner alone, which takes its name only once it is complete."""
    descriptor, name = tempfile.mkstemp(dir=None if is_remote(path) else path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "w+b") as file:
            yield file
        publish(Path(name), path)  # Windows renames no open file.
    finally:
        Path(name).unlink(missing_ok=True)


def publish(finished: Path, path: epath.Path) -> None:
    """Give a finished local file its final name."""
    if isinstance(path, BucketPath):
        path.upload(finished)
        return
    with finished.open("r+b") as file:
        os.fsync(file.fileno())
    finished.chmod(0o600)
    finished.replace(path)


@contextlib.contextmanager
def written_locally(folder: epath.Path) -> Iterator[Path]:
    """For a library that writes files by itself. A bucket gets them afterwards, and so needs no second client."""
    if not is_remote(folder):
        make_private_folder(folder)
        yield Path(folder)
        return
    with scratch_folder(None) as scratch:
        yield scratch
        for name in files_in(locate(scratch)):
            publish(scratch / name, folder / name)


def copy(source: epath.Path, target: Path) -> None:
    """A file or a folder, to a new local path."""
    if not is_remote(source):
        (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
        return
    for name, file in (files_in(source) or {"": source}).items():
        if ".." in Path(name).parts:  # An object may have any name.
            raise InputError(f"{file} has a name that leads out of its folder. Delete it.")
        (target / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with file.open("rb") as stream, write_whole(locate(target / name)) as copied:
            shutil.copyfileobj(stream, copied)


def claim(path: epath.Path) -> None:
    """Take a name that is free, or raise FileExistsError. Only one of several jobs can succeed."""
    if not isinstance(path, BucketPath):
        Path(path).touch(exist_ok=False)
        return
    mark = uuid.uuid4().bytes  # A write that arrived, but whose answer did not, is repeated and then refused.
    if not path.replace_generation(bucket.ABSENT, mark) and path.read_bytes() != mark:
        raise FileExistsError(path)


def write_json(path: epath.Path, content: Any) -> None:
    with write_whole(path) as file:
        file.write(json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")


class _Stored(dict):
    """An object of a stored JSON file, which names that file when it lacks a key."""

    path = ""

    def __missing__(self, key: str) -> NoReturn:
        raise MissingKey(f"{self.path} has no {key!r}, so it may be damaged. Restore it, or use a new --workdir.")


def read_versioned(path: epath.Path, format_version: int) -> dict[str, Any]:
    def stored(content: dict[str, Any]) -> _Stored:
        named = _Stored(content)
        named.path = str(path)
        return named

    with damage_named(path):
        content = json.loads(path.read_bytes(), object_hook=stored)
        found = int(content["format_version"])
    refuse_newer(path, found, format_version)
    return content


def refuse_newer(path: epath.Path, found: int, format_version: int) -> None:
    if found > format_version:
        raise InputError(
            f"{path} has format version {found}, and this release reads up to {format_version}. Upgrade tulse-jax."
        )


def raise_fault_of_access(error: BaseException | None) -> None:
    """If one led to this error. Some readers, such as zipfile, call a file broken when they cannot get at it."""
    while error is not None:
        if isinstance(error, Unreachable) or (isinstance(error, OSError) and error.errno in _FAULTS_OF_ACCESS):
            raise error from None
        error = error.__cause__ or error.__context__


@contextlib.contextmanager
def damage_named(path: epath.Path | str, mend: str = "Restore it, or use a new --workdir.") -> Iterator[None]:
    """Around the reading of a stored file. Each library has errors of its own for a broken one."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise_fault_of_access(error)
        raise InputError(f"{path} is damaged or missing ({type(error).__name__}). {mend}") from error


@contextlib.contextmanager
def scratch_folder(workdir: epath.Path | None) -> Iterator[Path]:
    """Room for spill files: inside a local, writable work folder, or else in private temporary space."""
    parent = workdir if workdir is not None and os.access(workdir, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=parent, prefix=SCRATCH) as name:
        yield Path(name)


def remove_leftovers(workdir: epath.Path) -> None:
    """What a killed job left behind. Only the holder of the lock may call this."""
    for folder in Path(workdir).glob(f"{SCRATCH}*"):
        shutil.rmtree(folder)
    for file in Path(workdir).glob(".partial-*"):
        file.unlink()
