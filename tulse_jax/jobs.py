"""Preparing and training, as the commands and the Python functions both do them."""

import importlib
import os
from typing import Any

from tulse_jax import storage
from tulse_jax.console import say
from tulse_jax.data.ensure import ensure_prepared
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.dummies.settings import DETECTORS, DetectorSettings
from tulse_jax.errors import InputError
from tulse_jax.linking.settings import LINKERS, LinkerSettings
from tulse_jax.lock import locked
from tulse_jax.settings import refuse_unknown
from tulse_jax.training.settings import MachineSettings, TrainSettings

Folder = str | os.PathLike


def with_split_for(model: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {"split": "by_user"} | settings if model in DETECTORS else settings


def prepare(data: Source | None, workdir: Folder, model: str = "tulse", **settings: Any) -> dict[str, Any]:
    """Write the shards of a path or a table, and return their manifest. They serve all models of one kind."""
    settings = with_split_for(model, settings)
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
    if model not in LINKERS | DETECTORS:
        raise InputError(f"--model={model} is not one of {', '.join(LINKERS | DETECTORS)}.")
    group = DetectorSettings if model in DETECTORS else LinkerSettings
    refuse_unknown(settings, ReadSettings, DataSettings, TrainSettings, MachineSettings, group)
    training, own = TrainSettings.pick(settings), group.pick(settings)
    settings = with_split_for(model, settings)
    folder = storage.locate(workdir)
    if data is None:
        from tulse_jax.data.shards import Dataset

        settings = Dataset(folder / "data").manifest["settings"] | settings
    reading, preparing = ReadSettings.pick(settings), DataSettings.pick(settings)
    if (preparing.split == "by_user") != (model in DETECTORS):
        raise InputError("A detector is tested on unseen users, with --split=by_user; a linker cannot be.")

    family = importlib.import_module(f"tulse_jax.{'dummies' if model in DETECTORS else 'linking'}.train")
    from tulse_jax.run import Run, opened
    from tulse_jax.training import hosts

    hosts.start(MachineSettings.pick(settings))
    with opened(data, folder, reading, preparing) as dataset:
        results = family.train(model, dataset, Run(folder), training, own)
    if hosts.is_leader():
        family.report(results)
        say(f"Results are in {folder}")
    return results
