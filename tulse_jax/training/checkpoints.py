"""Orbax checkpoints: whole copies of the state, which restore on any number of devices or hosts."""

import dataclasses
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from tulse_jax import storage
from tulse_jax.errors import InputError
from tulse_jax.training.progress import Progress

FORMAT_VERSION = 1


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
        """Returns before the files are written; `close` waits for them."""
        progress.saves += 1
        described = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(arrays)]
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(leaves), progress=ocp.args.JsonSave(described))
        self._manager.save(progress.saves, args=items, force=True)

    def restore(self, like: Any) -> tuple[Any, Progress] | None:
        if (latest := self._manager.latest_step()) is None:
            return None
        folder = self._manager.directory / str(latest)
        with storage.damage_named(folder, "Delete that folder, and the run resumes from the save before it."):
            items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), progress=ocp.args.JsonRestore())
            restored = self._manager.restore(latest, args=items)
            if restored.progress.pop("format_version") > FORMAT_VERSION:
                raise InputError(f"{folder} is of a newer format. Upgrade tulse-jax.")
            return jax.tree.unflatten(jax.tree.structure(like), restored.arrays), Progress(**restored.progress)

    def close(self) -> None:
        self._manager.close()
