"""From a job's input to the shards in its work folder."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from etils import epath

from tulse_jax.api import methods
from tulse_jax.api.methods import ModelLike
from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.settings import DATA_GROUPS, ModelChoice, SourceSettings
from tulse_jax.core import storage
from tulse_jax.core.console import silenced
from tulse_jax.core.errors import InputError
from tulse_jax.core.lock import locked
from tulse_jax.core.settings import declarations
from tulse_jax.core.workdir import claim, is_ours
from tulse_jax.data import shards, usage
from tulse_jax.data.ensure import ensure_prepared
from tulse_jax.data.published import PUBLISHED, fetch
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import CitySettings, DataSettings, ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.data.simulate import simulated_table
from tulse_jax.training.settings import MachineSettings
lazy from tulse_jax.training import hosts

Folder = str | os.PathLike


def is_prepared(folder: epath.Path) -> bool:
    return is_ours(folder) and (folder / "data" / shards.MANIFEST).exists()


def source_of(data: Source | None, options: Options, has_shards: bool = False) -> tuple[Source | None, Options]:
    """What the call gives, or else what the settings name. None where the work folder's shards are to serve."""
    where = options.pick(SourceSettings)
    if data is not None:
        options = options.without({"input": "the call gives the data"})
    elif "input" in options.named or "dataset" not in options.named:
        data = where.input
    if data is not None or where.dataset != "simulated":
        options = options.without(dict.fromkeys(declarations(CitySettings), "it shapes --dataset=simulated"))
    if data is not None:
        return data, options.without({"dataset": "--input names the data"})
    if where.dataset == "simulated":
        return simulated_table(options.pick(CitySettings)), options.with_defaults({"simulated": True})
    # A preset's data set need not be downloaded again. One that is named must be what the shards were made from.
    if has_shards and "dataset" not in options.named:
        return None, options
    if where.dataset:
        return fetch(PUBLISHED[where.dataset]), options
    raise InputError("Pass --input, or a preset such as --flagfile=demo.flags.")


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The shards that a folder is to hold."""

    folder: epath.Path
    source: Source | None
    reading: ReadSettings
    settings: DataSettings

    @classmethod
    def of(cls, folder: epath.Path, source: Source | None, options: Options, for_detector: bool) -> Preparation:
        """From what `source_of` returns."""
        manifest = Dataset(folder / "data").manifest if source is None else None
        if manifest:
            options = options.with_defaults(manifest["settings"])
        if for_detector:
            options = options.with_defaults({"split": "by_user"})
        reading = options.pick(ReadSettings)
        settings = options.pick(DataSettings)
        if (settings.split == "by_user") != for_detector:
            raise InputError("A detector is tested on unseen users, with --split=by_user; a linker cannot be.")
        columns = manifest["columns"] if manifest else sources.columns_of(source, reading)
        options.without(usage.unused_in_preparing(settings, columns))
        return cls(folder, source, reading, settings)

    def ensure(self) -> Dataset:
        claim(self.folder)
        return ensure_prepared(self.source, self.folder, self.reading, self.settings)


@contextlib.contextmanager
def opened(workdir: epath.Path, preparations: Sequence[Preparation], machines: MachineSettings) -> Iterator[None]:
    """One host holds the lock and prepares the data, while the others wait."""

    def lock_and_prepare(stack: contextlib.ExitStack) -> None:
        stack.enter_context(locked(workdir))
        for preparation in preparations:
            preparation.ensure()

    hosts.start(machines)
    with hosts.led_by_one(lock_and_prepare):
        yield


def prepare(
    data: Source | None,
    workdir: Folder,
    model: ModelLike | None = None,
    *,
    preset: PresetLike = None,
    split: str | None = None,
    split_seed: int | None = None,
    test_per_user: int | None = None,
    cell_meters: float | None = None,
    bounding_box: Sequence[float] | str | None = None,
    timezone: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Cut location data into trajectories, split them, and write Parquet shards. Returns their manifest.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow table. None takes the data that the preset names.
        workdir: A new or empty folder, or a work folder.
        model: The shards serve all linkers, or else all detectors. Unset: linkers.
        preset: A flagfile, a shipped one such as "gowalla", or a dict. Keywords override it.
        split: balanced (the default), chronological, temporal, given or none.
        split_seed: Seed of the split (0).
        test_per_user: Test trajectories of each user (12).
        cell_meters: Side of a grid cell (200).
        bounding_box: West, south, east and north, in degrees.
        timezone: Of times that have none, and of the hour of day ("UTC").
        quiet: Print nothing.
        **settings: Any other flag of `tulse prepare --help`.

    >>> import tulse_jax
    >>> manifest = tulse_jax.prepare(tulse_jax.simulate(users=5), "work", test_per_user=4, quiet=True)
    >>> manifest["users"], manifest["parts"]["test"]["trajectories"]
    (5, 20)
    """
    common = {"split": split, "split_seed": split_seed, "test_per_user": test_per_user, "cell_meters": cell_meters}
    options = Options.of(settings | common | {"bounding_box": bounding_box, "timezone": timezone}, preset)
    options.only(*DATA_GROUPS)
    for_detector = methods.is_detector(methods.as_variant(model or options.pick(ModelChoice).model))
    folder = storage.locate(workdir)
    preparation = Preparation.of(folder, *source_of(data, options, is_prepared(folder)), for_detector)
    with silenced(quiet), locked(folder):
        return preparation.ensure().manifest


def simulate(
    *,
    users: int | None = None,
    points_per_user: int | None = None,
    days: int | None = None,
    sampling: str | None = None,
    city_seed: int | None = None,
    preset: PresetLike = None,
) -> pa.Table:
    """A simulated city, with the columns user, time, latitude and longitude.

    Args:
        users: People (60).
        points_per_user: Rows of each (200).
        days: Days covered (365).
        sampling: checkins (the default), or gps for a point every 5 s.
        city_seed: Seed of the city (0).
        preset: A flagfile, a shipped one such as "demo_dummies", or a dict. Keywords override it.

    >>> import tulse_jax
    >>> tulse_jax.simulate(users=3, points_per_user=10).shape
    (30, 4)
    """
    values = {"users": users, "points_per_user": points_per_user, "days": days, "sampling": sampling}
    return simulated_table(Options.of(values | {"city_seed": city_seed}, preset).pick(CitySettings))
