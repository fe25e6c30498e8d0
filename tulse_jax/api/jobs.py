"""The jobs that work in a folder, as the commands and the Python functions both do them.

Each imports its heavy libraries only after it has checked its settings.
"""

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tulse_jax.core import storage
from tulse_jax.core.console import say
from tulse_jax.core.errors import InputError
from tulse_jax.core.lock import locked
from tulse_jax.core.settings import in_effect, names_in, parse_values, refuse_unknown, unique_pairs
from tulse_jax.core.workdir import COMPARISON_FILES, holding
from tulse_jax.data import usage
from tulse_jax.data.ensure import ensure_prepared
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies.settings import DETECTORS, SETTINGS_OF_DETECTORS, DetectorSettings
from tulse_jax.linking.settings import LINKERS, SETTINGS_OF_LINKERS, CompareSettings, LinkerSettings
from tulse_jax.training.settings import MachineSettings, TrainSettings

Folder = str | os.PathLike
Preset = Mapping[str, Any] | None
_COMMON = (ReadSettings, DataSettings, TrainSettings, MachineSettings)


def _unused_by(model: str) -> dict[str, str]:
    """The settings of other models."""
    if model not in LINKERS | DETECTORS:
        raise InputError(f"The model {model!r} is not one of {', '.join(LINKERS | DETECTORS)}.")
    used = {**SETTINGS_OF_LINKERS, **SETTINGS_OF_DETECTORS}.get(model, names_in(TrainSettings, LinkerSettings))
    others = names_in(TrainSettings, LinkerSettings, DetectorSettings) - used
    return dict.fromkeys(others, f"{model} has no such setting")


def _data_settings(
    data: Source | None, workdir: Folder, model: str, settings: dict[str, Any], preset: Preset
) -> tuple[ReadSettings, DataSettings]:
    _unused_by(model)
    values = in_effect(settings, preset)
    if data is None:
        manifest = Dataset(storage.locate(workdir) / "data").manifest
        values = manifest["settings"] | values
    reading = ReadSettings.pick(values)
    preparing = DataSettings.pick({"split": "by_user"} | values if model in DETECTORS else values)
    if (preparing.split == "by_user") != (model in DETECTORS):
        raise InputError("A detector is tested on unseen users, with --split=by_user; a linker cannot be.")
    columns = manifest["columns"] if data is None else sources.columns_of(data, reading)
    in_effect(settings, preset, usage.unused_in_preparing(preparing, columns))
    return reading, preparing


@contextlib.contextmanager
def _opened(
    data: Source | None, workdir: Folder, model: str, settings: dict[str, Any], preset: Preset
) -> Iterator[Dataset]:
    """The work folder's data. One host holds the lock and prepares it, while the others wait."""
    folder, data_settings = storage.locate(workdir), _data_settings(data, workdir, model, settings, preset)
    from tulse_jax.training import hosts

    def lock_and_prepare(stack: contextlib.ExitStack) -> None:
        stack.enter_context(locked(folder))
        ensure_prepared(data, folder, *data_settings)

    hosts.start(MachineSettings.pick(in_effect(settings, preset)))
    with hosts.led_by_one(lock_and_prepare):
        yield Dataset(folder / "data")


def prepare(
    data: Source | None, workdir: Folder, model: str = "tulse", preset: Preset = None, **settings: Any
) -> dict[str, Any]:
    """Write the shards of a path or a table, and return their manifest. They serve all models of one kind."""
    refuse_unknown(settings, ReadSettings, DataSettings)
    folder, data_settings = storage.locate(workdir), _data_settings(data, workdir, model, settings, preset)
    with locked(folder):
        return ensure_prepared(data, folder, *data_settings).manifest


def train(
    data: Source | None, workdir: Folder, model: str = "tulse", preset: Preset = None, **settings: Any
) -> dict[str, Any]:
    """Prepare if need be, train or resume, and return what `metrics.json` holds.

    The settings are the flags of `launch.train`. With no data, the work folder's shards are used.
    """
    values = in_effect(settings, preset, _unused_by(model))
    group = DetectorSettings if model in DETECTORS else LinkerSettings
    refuse_unknown(settings, *_COMMON, group)
    training, own = TrainSettings.pick(values), group.pick(values)
    with _opened(data, workdir, model, settings, preset) as dataset:
        from tulse_jax.api.run import Run
        from tulse_jax.training import hosts

        family = importlib.import_module(f"tulse_jax.{'dummies' if model in DETECTORS else 'linking'}.train")
        results = family.train(model, dataset, Run(dataset.folder.parent), training, own)
    if hosts.is_leader():
        family.report(results)
        say(f"Results are in {dataset.folder.parent}")
    return results


def _variants(models: str, settings: dict[str, Any], preset: Preset) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each one's model and settings. A setting for all of them must reach at least one."""
    variants = {}
    unused = dict.fromkeys(names_in(TrainSettings, LinkerSettings), "none of --models would take it")
    for name in filter(None, models.replace(" ", "").split(",")):
        model, *pairs = name.split(":")
        if model not in LINKERS:
            raise InputError(f"The model {model!r} is not one of {', '.join(LINKERS)}.")
        own = parse_values(pairs, TrainSettings, LinkerSettings)
        ignored = _unused_by(model) | {"seed": "a comparison takes --seeds"}
        variants[name] = model, in_effect(own, in_effect(settings, preset), ignored)
        unused = {other: reason for other, reason in unused.items() if other in ignored or other in own}
    in_effect(settings, preset, unused | {"seed": "a comparison takes --seeds"})
    return variants


def compare(data: Source | None, workdir: Folder, preset: Preset = None, **settings: Any) -> pa.Table:
    """Train several linkers on the same shards, and return their table. The settings are those of `launch.compare`."""
    refuse_unknown(settings, *_COMMON, LinkerSettings, CompareSettings)
    values = in_effect(settings, preset)
    wanted = CompareSettings.pick(values)
    variants = _variants(wanted.models, settings, preset)
    seeds = dict.fromkeys(parse_values([f"seed={seed}"], TrainSettings)["seed"] for seed in wanted.seeds.split(","))
    files = unique_pairs(filter(None, wanted.outside.split(",")))
    if not all(files.values()) or set(files) & set(variants):
        raise InputError("Write --outside as name=file, with names that no model has.")
    for path in files.values():
        if storage.locate(path).name in COMPARISON_FILES and holding(storage.locate(path)):
            raise InputError(f"The table would overwrite {path}. Move that file.")
    with _opened(data, workdir, "tulse", settings, preset) as dataset:
        from tulse_jax.api import compare as comparing

        if not dataset.shards("test"):
            raise InputError("A comparison needs a test set, and --split=none has none. Use another --workdir.")
        entries = [comparing.Entry(name, *variant) for name, variant in variants.items()]
        return comparing.compare(dataset, dataset.folder.parent, entries, list(seeds), files)
