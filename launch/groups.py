"""The flags of all commands, in groups."""

import dataclasses

from tulse_jax.core.settings import Settings, setting
from tulse_jax.data.published import PUBLISHED
from tulse_jax.data.settings import CitySettings, DataSettings, ReadSettings
from tulse_jax.dummies.settings import DETECTORS, DetectorSettings, DetectSettings
from tulse_jax.linking.settings import LINKERS, CompareSettings, LinkerSettings, LinkSettings
from tulse_jax.privacy.settings import AuditSettings, Protection, ReleaseSettings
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


@dataclasses.dataclass(frozen=True)
class Gallery(Settings):
    gallery: str | None = setting(None, "Labelled trajectories to link against, in place of the training users.")


@dataclasses.dataclass(frozen=True)
class Publishing(Settings):
    input: str | None = setting(None, "The data: a file, a folder, a zip or a glob.")
    output: str | None = setting(None, "The file to write: .csv or .parquet.")
    key: str | None = setting(None, "Also write which identifier is whose to this new file. Never publish it.")


@dataclasses.dataclass(frozen=True)
class Export(Settings):
    workdir: str | None = setting(None, "A work folder with prepared data.")
    output: str | None = setting(None, "The file to write: .csv or .parquet, or .png with --dayparting.")
    dayparting: str | None = setting(None, "Places to draw, as latitude,longitude/latitude,longitude.")


DATA_GROUPS = (Where, DataSettings, ReadSettings, CitySettings)
MODEL_GROUPS = (Model, TrainSettings, LinkerSettings, DetectorSettings, MachineSettings)
ALL_GROUPS = (
    *DATA_GROUPS,
    *MODEL_GROUPS,
    Applying,
    Gallery,
    Publishing,
    Export,
    LinkSettings,
    DetectSettings,
    CompareSettings,
    Protection,
    ReleaseSettings,
    AuditSettings,
)
