"""Orbax checkpoints: whole copies of the state, which restore on any number of devices or hosts."""

import contextlib
import dataclasses
import errno
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from tulse_jax.core import storage
from tulse_jax.training.allocator import release_freed_memory
from tulse_jax.training.progress import Progress

FORMAT_VERSION = 2
SPARE_BYTES = 2**20


def _from_version_1(arrays: Any, progress: Progress) -> tuple[Any, Progress]:
    def laid_out(path: tuple, array: np.ndarray) -> np.ndarray:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        return array.T if name.endswith("/transposed_kernel") else array

    progress.restart_epoch()  # Its steps were counted in other batches.
    return jax.tree.map_with_path(laid_out, arrays), progress


class Checkpoints:
    """Keeps the last two, so that damage to the newest costs little. Every host makes the same calls."""

    def __init__(self, folder: epath.Path) -> None:
        storage.make_private_folder(folder)
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        handlers = {
            "arrays": ocp.PyTreeCheckpointHandler(use_compression=False),
            "progress": ocp.JsonCheckpointHandler(),
        }
        self._manager = ocp.CheckpointManager(folder, options=options, item_handlers=handlers)

    def save(self, arrays: Any, progress: Progress) -> None:
        """On an accelerator it returns before the files are written; `close` waits for them."""
        progress.saves += 1
        described = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(arrays)]
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(leaves), progress=ocp.args.JsonSave(described))
        with self._failure_named():
            self._manager.wait_until_finished()
            self._require_room(sum(leaf.nbytes for leaf in leaves))
            release_freed_memory()
            self._manager.save(progress.saves, args=items, force=True)
            if jax.default_backend() == "cpu":  # Writing and training would only share the cores, and add their memory.
                self._manager.wait_until_finished()
                release_freed_memory()

    def _require_room(self, size_bytes: int) -> None:
        """Orbax meets a full disk in background threads, each of which prints a traceback."""
        folder = self._manager.directory
        if not storage.is_remote(folder) and shutil.disk_usage(folder).free < size_bytes + SPARE_BYTES:
            raise OSError(errno.ENOSPC, f"No space left for a checkpoint of {size_bytes / 1e6:.1f} MB in {folder}")

    @contextlib.contextmanager
    def _failure_named(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:  # TensorStore's error for any failed write.
            raise OSError(f"Cannot write in {self._manager.directory}: {str(error).rpartition(': ')[2]}") from error

    def restore(self, make_like: Callable[[], Any]) -> tuple[Any, Progress] | None:
        """The newest, if there is one. `make_like` is only traced, for the tree of the arrays."""
        if (latest := self._manager.latest_step()) is None:
            return None
        folder = self._manager.directory / str(latest)
        like = jax.eval_shape(make_like)
        with storage.damage_named(folder, "Delete that folder, and the run resumes from the save before it."):
            items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), progress=ocp.args.JsonRestore())
            restored = self._manager.restore(latest, args=items)
            version = restored.progress.pop("format_version")
            storage.refuse_newer(folder, version, FORMAT_VERSION)
            arrays = jax.tree.unflatten(jax.tree.structure(like), restored.arrays)
            progress = Progress(**restored.progress)
        return _from_version_1(arrays, progress) if version == 1 else (arrays, progress)

    def close(self) -> None:
        with self._failure_named():
            self._manager.close()
