"""Private, whole-or-absent files, on a local disk or in a bucket."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

from etils import epath

from tulse_jax.core.errors import InputError, MissingKey

SCRATCH = ".tulse-scratch"


def is_remote(path: os.PathLike | str) -> bool:
    return "://" in os.fspath(path)


def locate(path: os.PathLike | str) -> epath.Path:
    """Absolute, as Orbax needs."""
    if not os.fspath(path):
        raise InputError("A path is empty. Write . for the current folder.")
    return epath.Path(path if is_remote(path) else Path(path).expanduser().absolute())


def make_private_folder(folder: epath.Path) -> None:
    if is_remote(folder):
        return
    Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        Path(folder).chmod(0o700)


@contextlib.contextmanager
def write_whole(path: epath.Path) -> Iterator[IO[bytes]]:
    """A file for its owner alone, which takes its name only once it is complete."""
    folder = None if is_remote(path) else path.parent
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".partial-", delete=False) as file:
        try:
            yield file
            file.flush()
            publish(Path(file.name), path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def publish(finished: Path, path: epath.Path) -> None:
    """Give a finished local file its final name."""
    if is_remote(path):
        epath.Path(finished).copy(path, overwrite=True)  # A bucket shows an object only when it is whole.
        return
    with finished.open("r+b") as file:
        os.fsync(file.fileno())
    finished.chmod(0o600)
    finished.replace(path)


def create_empty(path: epath.Path) -> None:
    """Raises FileExistsError. On a local disk, only one of several jobs can succeed."""
    (path if is_remote(path) else Path(path)).touch(exist_ok=False)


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


@contextlib.contextmanager
def damage_named(path: epath.Path | str, mend: str = "Restore it, or use a new --workdir.") -> Iterator[None]:
    """Around the reading of a stored file. Each library has errors of its own for a broken one."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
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
