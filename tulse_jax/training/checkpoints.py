"""Orbax checkpoints: whole copies of the state, which restore on any number of devices or hosts."""

import contextlib
import dataclasses
import errno
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from tulse_jax.core import storage
from tulse_jax.core.errors import InputError
from tulse_jax.training import hosts, saves
from tulse_jax.training.allocator import release_freed_memory
from tulse_jax.training.progress import Progress

FORMAT_VERSION = 2
SPARE_BYTES = 2**20


def _from_version_1(arrays: Any) -> Any:
    def laid_out(path: tuple, array: np.ndarray) -> np.ndarray:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        return array.T if name.endswith("/transposed_kernel") else array

    return jax.tree.map_with_path(laid_out, arrays)


def _progress_from(version: int, stored: dict[str, Any]) -> Progress:
    progress = Progress(**stored)
    if version == 1:
        progress.began_in_first_release = True
        progress.restart_epoch()  # Its steps were counted in other batches.
    return progress


def _checkpointer() -> ocp.Checkpointer:
    """Each host holds all of the state, so Orbax need wait for no other."""
    host = jax.process_index()
    alone = {"multiprocessing_options": ocp.options.MultiprocessingOptions(host, active_processes={host})}
    handler = ocp.CompositeCheckpointHandler(
        composite_options=ocp.CompositeOptions(**alone),
        arrays=ocp.PyTreeCheckpointHandler(use_compression=False, **alone),
        progress=ocp.JsonCheckpointHandler(**alone),
    )
    return ocp.Checkpointer(handler, **alone)


def _require_room(folder: epath.Path, size_bytes: int) -> None:
    """Orbax meets a full disk in background threads, each of which prints a traceback."""
    if shutil.disk_usage(folder).free < size_bytes + SPARE_BYTES:
        raise OSError(errno.ENOSPC, f"No space left for a checkpoint of {size_bytes / 1e6:.1f} MB in {folder}")


def _writes_in_background() -> bool:
    """On a CPU, writing and training would only share the cores, and add their memory."""
    return jax.default_backend() != "cpu"


class Checkpoints:
    """Every host makes the same calls. The leader alone writes."""

    def __init__(self, folder: epath.Path) -> None:
        storage.make_private_folder(folder)
        self._folder = folder
        self._checkpointer = _checkpointer()
        self._writer = ThreadPoolExecutor(1)
        self._writing: list[Future] = []

    def save(self, arrays: Any, progress: Progress) -> None:
        """On an accelerator it returns before the files are written; `flush` and `close` wait for them."""
        progress.saves += 1
        described = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
        with hosts.meeting():
            if hosts.is_leader():
                self._wait()
                leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(arrays)]
                self._writing.append(self._writer.submit(self._write, leaves, described))
            if not _writes_in_background():
                self._wait()
                release_freed_memory()

    def _write(self, leaves: list[np.ndarray], described: dict[str, Any]) -> None:
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(leaves), progress=ocp.args.JsonSave(described))
        with saves.adding(self._folder / str(described["saves"])) as local:
            _require_room(local.parent, sum(leaf.nbytes for leaf in leaves))
            release_freed_memory()
            try:
                self._checkpointer.save(local, args=items)
            except ValueError as error:  # TensorStore's error for any failed write.
                raise OSError(f"Cannot write in {local.parent}: {str(error).rpartition(': ')[2]}") from error

    def _wait(self) -> None:
        while self._writing:
            self._writing.pop().result()

    def flush(self) -> None:
        """Every host learns whether the last save succeeded."""
        with hosts.meeting():
            self._wait()

    def _newest(self) -> epath.Path | None:
        with hosts.meeting():
            number = max((int(save.name) for save in saves.finished(self._folder)), default=0)
        if hosts.on_any_host(number != hosts.leaders(number))[0]:
            raise InputError(f"The hosts see different checkpoints in {self._folder}. Give a --workdir that all share.")
        return self._folder / str(number) if number else None

    @contextlib.contextmanager
    def _reading(self, save: epath.Path, **items: Any) -> Iterator[tuple[int, Progress, Any]]:
        mend = "Delete that folder, and the run resumes from the save before it."
        with hosts.meeting(), saves.reading(save) as local, storage.damage_named(save, mend):
            wanted = ocp.args.Composite(progress=ocp.args.JsonRestore(), **items)
            restored = self._checkpointer.restore(local, args=wanted)
            version = restored.progress.pop("format_version")
            storage.refuse_newer(save, version, FORMAT_VERSION)
            yield version, _progress_from(version, restored.progress), restored

    def progress(self) -> Progress:
        """Of the newest, without its arrays."""
        if (save := self._newest()) is None:
            return Progress()
        with self._reading(save) as (_, progress, _):
            return progress

    def restore(self, make_like: Callable[[], Any]) -> tuple[Any, Progress] | None:
        """The newest, if there is one. `make_like` is only traced, for the tree of the arrays."""
        if (save := self._newest()) is None:
            return None
        like = jax.eval_shape(make_like)
        with self._reading(save, arrays=ocp.args.PyTreeRestore()) as (version, progress, restored):
            arrays = jax.tree.unflatten(jax.tree.structure(like), restored.arrays)
        return _from_version_1(arrays) if version == 1 else arrays, progress

    def close(self) -> None:
        with self._writer, self._checkpointer:
            self._wait()
