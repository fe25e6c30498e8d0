"""Where the data comes from and where the work goes, for the commands that train."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from launch import command
from tulse_jax.data.published import PUBLISHED, fetch
from tulse_jax.data.settings import CitySettings, DataSettings, ReadSettings
from tulse_jax.dummies.settings import DETECTORS, DetectorSettings
from tulse_jax.errors import InputError
from tulse_jax.linking.settings import LINKERS, LinkerSettings
from tulse_jax.settings import Settings, setting
from tulse_jax.training.settings import MachineSettings, TrainSettings


@dataclasses.dataclass(frozen=True)
class Where(Settings):
    input: str | None = setting(None, "The data: a file, a folder, a zip or a glob.")
    dataset: str | None = setting(None, "The data to use without --input.", choices=(*PUBLISHED, "simulated"))
    workdir: str | None = setting(None, "The work folder. Unset: one in runs/, named for the settings.")


@dataclasses.dataclass(frozen=True)
class Model(Settings):
    model: str = setting("tulse", "What to train.", choices=(*LINKERS, *DETECTORS))


@dataclasses.dataclass(frozen=True)
class Applying(Settings):
    workdir: str | None = setting(None, "The work folder of a trained model.")
    input: str | None = setting(None, "Trajectories, with a trajectory column, a pseudonym, or both.")
    output: str | None = setting(None, "The file to write: .csv or .parquet.")


DATA_GROUPS = (Where, DataSettings, ReadSettings, CitySettings)
MODEL_GROUPS = (Model, TrainSettings, LinkerSettings, DetectorSettings, MachineSettings)


def source_and_workdir(values: command.Values, purpose: str) -> tuple[Any, str]:
    """Removes the flags that it uses. The source is None where the work folder's shards are to serve."""
    where, city = command.take(values, Where), command.take(values, CitySettings)
    free = {f.name for group in (*DATA_GROUPS, *MODEL_GROUPS) for f in dataclasses.fields(group) if f.metadata["free"]}
    identity = repr(
        (where.input or where.dataset, city, sorted(item for item in values.items() if item[0] not in free))
    )
    stem = Path(where.input or where.dataset or "").name.partition(".")[0]
    workdir = where.workdir or f"runs/{stem}-{purpose}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    if where.input:
        return where.input, workdir
    if where.dataset == "simulated":
        from tulse_jax.data.simulate import simulated_table

        values["simulated"] = True
        return simulated_table(city), workdir
    from tulse_jax import storage

    if where.workdir and (storage.locate(workdir) / "data" / "manifest.json").exists():
        return None, workdir
    if where.dataset:
        return fetch(PUBLISHED[where.dataset]), workdir
    raise InputError("Pass --input, or a preset such as --flagfile=demo.flags.")
