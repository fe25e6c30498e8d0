"""Preparing and training, as the commands and the Python functions both do them."""

import os
from typing import Any

from tulse_jax import storage
from tulse_jax.console import say
from tulse_jax.data.ensure import ensure_prepared
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.linking.settings import LINKERS, LinkerSettings
from tulse_jax.lock import locked
from tulse_jax.errors import InputError
from tulse_jax.settings import refuse_unknown
from tulse_jax.training.settings import MachineSettings, TrainSettings

Folder = str | os.PathLike


def prepare(data: Source, workdir: Folder, **settings: Any) -> dict[str, Any]:
    """Write the shards of a path or a table, and return their manifest."""
    refuse_unknown(settings, ReadSettings, DataSettings)
    folder, reading, preparing = (
        storage.locate(workdir),
        ReadSettings.pick(settings),
        DataSettings.pick(settings),
    )
    with locked(folder):
        return ensure_prepared(data, folder, reading, preparing).manifest


def train(data: Source | None, workdir: Folder, model: str = "tulse", **settings: Any) -> dict[str, Any]:
    """Prepare if need be, train or resume, and return what `metrics.json` holds.

    The settings are the flags of `launch.train`. With no data, the work folder's shards are used.
    """
    refuse_unknown(settings, ReadSettings, DataSettings, TrainSettings, LinkerSettings, MachineSettings)
    if model not in LINKERS:
        raise InputError(f"--model={model} is not one of {', '.join(LINKERS)}.")
    training, own = TrainSettings.pick(settings), LinkerSettings.pick(settings)
    folder = storage.locate(workdir)
    if data is None:
        from tulse_jax.data.shards import Dataset

        settings = Dataset(folder / "data").manifest["settings"] | settings
    reading, preparing = ReadSettings.pick(settings), DataSettings.pick(settings)

    from tulse_jax.linking import train as linking
    from tulse_jax.run import Run, opened
    from tulse_jax.training import hosts

    hosts.start(MachineSettings.pick(settings))
    with opened(data, folder, reading, preparing) as dataset:
        results = linking.train_linker(model, dataset, Run(folder), training, own)
    if hosts.is_leader():
        linking.report(results)
        say(f"Results are in {folder}")
    return results
