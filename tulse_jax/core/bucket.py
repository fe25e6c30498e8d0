"""Paths in Google Cloud Storage. Every request goes through gcsfs's JSON client, whatever else is installed."""

import contextlib
import functools
import io
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Self

from etils import epath
lazy from gcsfs.core import GCSFileSystem
lazy from gcsfs.retry import GenerationMismatchError

from tulse_jax.core.errors import Unreachable

SCHEME = "gs://"
ABSENT = 0
"""The generation of an object that does not exist."""

_GUARDS: dict[BucketPath, Callable[[], None]] = {}


@functools.cache
def _client_of(emulator: str) -> GCSFileSystem:
    """The package's default class would add a gRPC client."""
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # It would ask a metadata server where this runs.
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs a traceback for each error that it raises.
    # A cached listing would hide what another host has written since.
    make = functools.partial(GCSFileSystem, use_listings_cache=False, skip_instance_cache=True)
    if emulator in ("", "default"):
        return make()
    return make(token="anon", endpoint_url=emulator if "://" in emulator else f"http://{emulator}")


def _client() -> GCSFileSystem:
    return _client_of(os.environ.get("STORAGE_EMULATOR_HOST", ""))


@contextlib.contextmanager
def _asking(path: BucketPath) -> Iterator[Any]:
    """gcsfs passes on the errors of three other libraries, and most of those are no OSError."""
    try:
        yield _client()
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{path} or its bucket does not exist") from error
    except FileExistsError, MemoryError:
        raise
    except Exception as error:
        raise Unreachable(f"Cannot reach {path}: {' '.join(str(error).split()) or type(error).__name__}") from error


class _Download(io.RawIOBase):
    """An ordinary stream, whose errors are those of `_asking`."""

    def __init__(self, path: BucketPath, file: IO[bytes]) -> None:
        self._path = path
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except ValueError as error:  # As for a local file: zipfile tries a place before the start of a short one.
            raise OSError(str(error)) from error

    def readinto(self, buffer: Any) -> int:
        with _asking(self._path):
            content = self._file.read(len(buffer))
        memoryview(buffer)[: len(content)] = content
        return len(content)

    def close(self) -> None:
        self._file.close()
        super().close()


@contextlib.contextmanager
def guarded(folder: BucketPath, guard: Callable[[], None]) -> Iterator[None]:
    """`guard` runs before each change below the folder, and raises to forbid it."""
    _GUARDS[folder] = guard
    try:
        yield
    finally:
        _GUARDS.pop(folder, None)


class BucketPath(epath.Path):
    """etils's own class hands its work to TensorFlow where that is installed, and publishes half an upload."""

    def __str__(self) -> str:
        return super().__str__().replace("gs:/", SCHEME, 1)

    __fspath__ = __str__

    @property
    def parent(self) -> Self:
        """A bucket is its own parent, so that a walk upwards never leads into another one."""
        return super().parent if len(self.parts) > 2 else self

    def _info(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError), _asking(self) as client:
            return client.info(str(self))
        return {}

    def exists(self) -> bool:
        return bool(self._info())

    def is_dir(self) -> bool:
        return self._info().get("type") == "directory"

    def generation(self) -> int:
        """It changes with every write."""
        return int(self._info().get("generation", ABSENT))

    def _listed(self, entries: Any, *types: str) -> list[Self]:
        """Some tools mark a folder with an empty object, whose name ends in a slash."""
        names = (entry["name"] for entry in entries if entry["type"] in types and not entry["name"].endswith("/"))
        return [path for name in names if (path := type(self)(SCHEME + name)) != self]

    def iterdir(self) -> Iterator[Self]:
        """Nothing, if there is no such folder."""
        with contextlib.suppress(FileNotFoundError), _asking(self) as client:
            return iter(self._listed(client.ls(str(self), detail=True), "file", "directory"))
        return iter([])

    def files(self) -> list[Self]:
        """At any depth."""
        with _asking(self) as client:
            found = self._listed(client.find(str(self), detail=True).values(), "file")
        # Below an empty folder, gcsfs finds the neighbours whose names begin with the folder's.
        return [path for path in found if path.is_relative_to(self)]

    def glob(self, pattern: str) -> Iterator[Self]:
        """Of files."""
        with contextlib.suppress(FileNotFoundError), _asking(self) as client:
            return iter(self._listed(client.glob(str(self / pattern), detail=True).values(), "file"))
        return iter([])

    def open(self, mode: str = "r", encoding: str | None = None, errors: str | None = None, **_: Any) -> IO[Any]:
        if mode not in ("r", "rb"):
            raise io.UnsupportedOperation(f"{self} can only be written whole.")
        with _asking(self) as client:
            stream = io.BufferedReader(_Download(self, client.open(str(self), "rb")))
        return stream if mode == "rb" else io.TextIOWrapper(stream, encoding or "utf-8", errors)

    def read_bytes(self) -> bytes:
        """In one request, and so of one generation."""
        with _asking(self) as client:
            return client.cat_file(str(self))

    def _ask_guards(self) -> None:
        for guard in filter(None, map(_GUARDS.get, self.parents)):
            guard()

    def upload(self, source: Path) -> None:
        """The size is declared first, so the bucket shows the object only when all of it has come."""
        self._ask_guards()
        with _asking(self) as client:
            client.put_file(os.fspath(source), str(self))

    def write_bytes(self, data: bytes) -> int:
        self._ask_guards()
        with _asking(self) as client:
            client.pipe_file(str(self), data)
        return len(data)

    def replace_generation(self, generation: int, data: bytes) -> bool:
        """Write only if the object is still of that generation, and say whether it was."""
        with _asking(self) as client, contextlib.suppress(FileExistsError, GenerationMismatchError):
            client.pipe_file(str(self), data, if_generation_match=generation)
            return True
        return False

    def unlink_generation(self, generation: int) -> None:
        """Delete only if the object is still of that generation."""
        _, bucket, *names = self.parts
        with _asking(self) as client, contextlib.suppress(FileExistsError, FileNotFoundError):
            client.call("DELETE", "b/{}/o/{}", bucket, "/".join(names), ifGenerationMatch=generation)

    def unlink(self, missing_ok: bool = False) -> None:
        self._ask_guards()
        with contextlib.suppress(*[FileNotFoundError] * missing_ok), _asking(self) as client:
            client.rm_file(str(self))

    def rmtree(self, missing_ok: bool = True) -> None:
        for path in self.files():
            path.unlink(missing_ok=True)
