"""The numbered folders that hold checkpoints, on a disk or in a bucket, and which of them may be deleted.

Orbax only ever sees a local folder. In a bucket, its clean-up takes any folder without its mark for a failed save.
"""

import contextlib
import re
from collections.abc import Iterator

from etils import epath

from tulse_jax.core import storage
from tulse_jax.core.bucket import BucketPath
from tulse_jax.core.errors import InputError

KEPT = 2
"""So that damage to the newest costs little."""
BEGUN = "_CHECKPOINT_METADATA"
FINISHED = "commit_success.txt"
"""Two of Orbax's files. In a bucket, the first is uploaded first and deleted last, and the second the other way."""
UNFINISHED_ON_DISK = "[0-9]*.orbax-checkpoint-tmp*"


def _numbered(folder: epath.Path) -> list[epath.Path]:
    paths = [path for path in folder.iterdir() if re.fullmatch("[1-9][0-9]*", path.name)]
    return sorted(paths, key=lambda path: int(path.name))


def _is_finished(save: epath.Path) -> bool:
    """On a disk, a save takes its number by a rename."""
    return (save / FINISHED).exists() if storage.is_remote(save) else save.is_dir()


def finished(folder: epath.Path) -> list[epath.Path]:
    """Oldest first."""
    return list(filter(_is_finished, _numbered(folder)))


def _in_upload_order(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (name != BEGUN, name == FINISHED))


def _delete(save: epath.Path) -> None:
    if not isinstance(save, BucketPath):
        return save.rmtree()
    for name in reversed(_in_upload_order(list(storage.files_in(save)))):
        (save / name).unlink(missing_ok=True)


def _unfinished(folder: epath.Path) -> list[epath.Path]:
    if not storage.is_remote(folder):
        return list(folder.glob(UNFINISHED_ON_DISK))
    return [save for save in _numbered(folder) if not _is_finished(save) and (save / BEGUN).exists()]


@contextlib.contextmanager
def adding(save: epath.Path) -> Iterator[epath.Path]:
    """Yields the local path that Orbax is to make. Older saves go only once this one is whole."""
    for unfinished in _unfinished(save.parent):
        _delete(unfinished)
    if save.exists():
        raise InputError(f"{save} is no checkpoint, and one needs that name. Move it, and run the command again.")
    if storage.is_remote(save):
        with storage.scratch_folder(None) as scratch:
            local = storage.locate(scratch / save.name)
            yield local
            for name in _in_upload_order(list(storage.files_in(local))):
                storage.publish(scratch / save.name / name, save / name)
    else:
        yield save
    for old in finished(save.parent)[:-KEPT]:
        _delete(old)


@contextlib.contextmanager
def reading(save: epath.Path) -> Iterator[epath.Path]:
    """Yields a local path."""
    if not storage.is_remote(save):
        yield save
        return
    with storage.scratch_folder(None) as scratch:
        storage.copy(save, scratch / save.name)
        yield storage.locate(scratch / save.name)
