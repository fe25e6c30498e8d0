"""The jobs that work in a folder, as the commands and the Python functions both do them.

Each imports its heavy libraries only after it has checked its settings.
"""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tulse_jax import storage
from tulse_jax.console import say
from tulse_jax.data.ensure import ensure_prepared
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies.settings import DETECTORS, DetectorSettings
from tulse_jax.errors import InputError
from tulse_jax.linking.settings import LINKERS, CompareSettings, LinkerSettings
from tulse_jax.lock import locked
from tulse_jax.settings import parse_values, refuse_unknown
from tulse_jax.training.settings import MachineSettings, TrainSettings

Folder = str | os.PathLike
_COMMON = (ReadSettings, DataSettings, TrainSettings, MachineSettings)


def _data_settings(
    data: Source | None, workdir: Folder, model: str, settings: dict[str, Any]
) -> tuple[ReadSettings, DataSettings]:
    if model not in LINKERS | DETECTORS:
        raise InputError(f"The model {model!r} is not one of {', '.join(LINKERS | DETECTORS)}.")
    if data is None:
        settings = Dataset(storage.locate(workdir) / "data").manifest["settings"] | settings
    preparing = DataSettings.pick({"split": "by_user"} | settings if model in DETECTORS else settings)
    if (preparing.split == "by_user") != (model in DETECTORS):
        raise InputError("A detector is tested on unseen users, with --split=by_user; a linker cannot be.")
    return ReadSettings.pick(settings), preparing


@contextlib.contextmanager
def _opened(data: Source | None, workdir: Folder, model: str, settings: dict[str, Any]) -> Iterator[Dataset]:
    """The work folder's data. One host holds the lock and prepares it, while the others wait."""
    folder, data_settings = storage.locate(workdir), _data_settings(data, workdir, model, settings)
    from tulse_jax.training import hosts

    def lock_and_prepare(stack: contextlib.ExitStack) -> None:
        stack.enter_context(locked(folder))
        ensure_prepared(data, folder, *data_settings)

    hosts.start(MachineSettings.pick(settings))
    with hosts.led_by_one(lock_and_prepare):
        yield Dataset(folder / "data")


def prepare(data: Source | None, workdir: Folder, model: str = "tulse", **settings: Any) -> dict[str, Any]:
    """Write the shards of a path or a table, and return their manifest. They serve all models of one kind."""
    refuse_unknown(settings, ReadSettings, DataSettings)
    folder, data_settings = storage.locate(workdir), _data_settings(data, workdir, model, settings)
    with locked(folder):
        return ensure_prepared(data, folder, *data_settings).manifest


def train(data: Source | None, workdir: Folder, model: str = "tulse", **settings: Any) -> dict[str, Any]:
    """Prepare if need be, train or resume, and return what `metrics.json` holds.

    The settings are the flags of `launch.train`. With no data, the work folder's shards are used.
    """
    group = DetectorSettings if model in DETECTORS else LinkerSettings
    refuse_unknown(settings, *_COMMON, group)
    training, own = TrainSettings.pick(settings), group.pick(settings)
    with _opened(data, workdir, model, settings) as dataset:
        from tulse_jax.run import Run
        from tulse_jax.training import hosts

        family = importlib.import_module(f"tulse_jax.{'dummies' if model in DETECTORS else 'linking'}.train")
        results = family.train(model, dataset, Run(dataset.folder.parent), training, own)
    if hosts.is_leader():
        family.report(results)
        say(f"Results are in {dataset.folder.parent}")
    return results


def compare(data: Source | None, workdir: Folder, **settings: Any) -> pa.Table:
    """Train several linkers on the same shards, and return their table. The settings are those of `launch.compare`."""
    refuse_unknown(settings, *_COMMON, LinkerSettings, CompareSettings)
    wanted, variants = CompareSettings.pick(settings), {}
    if "seed" in settings:
        raise InputError("A comparison takes --seeds, not --seed.")
    for name in filter(None, wanted.models.replace(" ", "").split(",")):
        model, *pairs = name.split(":")
        if model not in LINKERS:
            raise InputError(f"The model {model!r} is not one of {', '.join(LINKERS)}.")
        variants[name] = model, settings | parse_values(pairs, TrainSettings, LinkerSettings)
    seeds = [parse_values([f"seed={seed}"], TrainSettings)["seed"] for seed in dict.fromkeys(wanted.seeds.split(","))]
    files = dict(pair.partition("=")[::2] for pair in filter(None, wanted.outside.split(",")))
    if not all(files.values()) or set(files) & set(variants):
        raise InputError("Write --outside as name=file, with names that no model has.")
    with _opened(data, workdir, "tulse", settings) as dataset:
        from tulse_jax.linking import compare as comparing

        entries = [comparing.Entry(name, *variant) for name, variant in variants.items()]
        return comparing.compare(dataset, dataset.folder.parent, entries, seeds, files)
