"""Whether a command may write a file. It is asked before the work, and goes by what paths lead to."""

import contextlib
import fnmatch
import glob
import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from etils import epath

from tulse_jax.core import storage, tables
from tulse_jax.core.errors import InputError
from tulse_jax.core.workdir import holding
from tulse_jax.data import shards
from tulse_jax.data.reader import files, sources
from tulse_jax.data.settings import ReadSettings

TABLE_ENDINGS = (".csv", ".parquet")
KEY_COLUMN = "original_user"
HEADER_BYTES = 200


def _resolved(path: os.PathLike | str) -> epath.Path:
    located = storage.locate(path)
    return located if storage.is_remote(located) else epath.Path(Path(located).resolve())


def _is_same(first: epath.Path, second: epath.Path) -> bool:
    """Of resolved paths. Names that differ only in case count as one, as they do on many disks."""
    if storage.is_remote(first) or storage.is_remote(second):
        return first == second
    if first.exists() and second.exists():
        return Path(first).samefile(Path(second))
    return os.fspath(first).casefold() == os.fspath(second).casefold()


def _matches(path: epath.Path, pattern: epath.Path) -> bool:
    if "**" not in pattern.parts and len(path.parts) != len(pattern.parts):
        return False
    return fnmatch.fnmatch(os.fspath(path), os.fspath(pattern).replace("**/", "*"))


def _is_part_of(target: epath.Path, source: str) -> bool:
    """Whether the input holds this file, or would once it is written."""
    root = _resolved(source)
    if any(_is_same(place, root) for place in (target, *target.parents)):
        return True
    if glob.has_magic(source) and not root.exists() and _matches(target, root):
        return True
    return target.exists() and any(_is_same(target, _resolved(file)) for file in files.files_under(source).values())


def _is_key(path: epath.Path) -> bool:
    with path.open("rb") as file:
        if path.suffix != ".parquet":
            return KEY_COLUMN.encode() in file.readline(HEADER_BYTES)
        try:
            return KEY_COLUMN in pq.read_schema(file).names
        except pa.ArrowInvalid:
            return False


def _was_prepared_from(path: epath.Path, workdir: str) -> bool:
    folder = storage.locate(workdir)
    manifests = [data / shards.MANIFEST for data in (folder / "data", folder.parent.parent / "data")]
    known = [
        shards.Dataset(manifest.parent).manifest for manifest in manifests if holding(manifest) and manifest.exists()
    ]
    inputs = {part for manifest in known for part in manifest["fingerprint"].split(sources.PLACES_SEPARATOR)}
    return bool(inputs) and sources.fingerprint(path, ReadSettings()) in inputs


def check(
    output: str, *inputs: str | None, workdir: str | None = None, endings: tuple[str, ...] = TABLE_ENDINGS
) -> None:
    """An output may replace an earlier one, but no input, no file of a work folder, and no release's key."""
    target = _resolved(output)
    if storage.locate(output).suffix not in endings:
        raise InputError(f"The output {output} must end in {' or '.join(endings)}.")
    if not storage.is_remote(target) and not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist.")
    if target.is_dir():
        raise InputError(f"The output {output} is a folder. Choose another.")
    for source in filter(None, inputs):
        if _is_part_of(target, source):
            raise InputError(f"The output {output} would overwrite or join the input {source}. Choose another.")
    if folder := holding(target) or holding(storage.locate(output)):
        raise InputError(f"The output {output} would overwrite or join the files of the work folder {folder}.")
    if workdir and target.exists() and _was_prepared_from(target, workdir):
        raise InputError(f"The output {output} is the input that {workdir} was made from. Choose another.")
    if target.exists() and _is_key(target):
        raise InputError(f"{output} is the key of an earlier release, and cannot be made again. Choose another name.")


def check_key(key: str, release: str, source: str | None) -> None:
    """A key replaces nothing at all."""
    if _is_same(_resolved(key), _resolved(release)):
        raise InputError(f"--key and --output are both {release}, so the key would be lost. Choose two files.")
    check(key, source)
    if _resolved(key).exists():
        raise InputError(f"{key} exists, and a key never replaces a file. Choose another --key.")


def _claimed(key: epath.Path) -> epath.Path:
    """Another job may have taken the name since it was checked."""
    try:
        storage.claim(key)
    except FileExistsError:
        raise InputError(f"{key} exists, and a key never replaces a file. Choose another.") from None
    return key


def write_release(
    release: Iterable[pa.Table], output: str, key: Iterable[pa.Table] | None, key_output: str | None
) -> None:
    """Neither takes its name until both are whole, and the key first, so that no release is ever without its key."""
    target = storage.locate(output)
    claimed = None
    try:
        with storage.write_whole(target) as file:
            tables.write_to(file, release, target.suffix)
            if key is not None and key_output:
                with storage.write_whole(key_target := storage.locate(key_output)) as key_file:
                    tables.write_to(key_file, key, key_target.suffix)
                    claimed = _claimed(key_target)
    except OSError:
        if claimed:  # A key with no release would stop the same command from running again.
            with contextlib.suppress(OSError):
                claimed.unlink()
        raise
