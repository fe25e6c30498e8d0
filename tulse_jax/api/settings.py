"""The settings that say what a job works on, and the groups that each kind of job takes."""

import dataclasses

from tulse_jax.core.settings import Settings, setting
from tulse_jax.data.published import PUBLISHED
from tulse_jax.data.settings import CitySettings, DataSettings, ReadSettings
from tulse_jax.dummies.settings import DETECTORS, DetectSettings
from tulse_jax.linking.settings import LINKERS, LinkSettings
from tulse_jax.privacy.settings import AuditSettings, Protection, ReleaseSettings
from tulse_jax.training.settings import MachineSettings, MonitorSettings

PATHS = ("input", "output", "workdir", "gallery", "key", "release", "detector", "zones")
"""An empty one is more likely an unset variable than the current folder."""


@dataclasses.dataclass(frozen=True)
class SourceSettings(Settings):
    input: str | None = setting(None, "The data: a file, a folder, a zip or a glob.")
    dataset: str | None = setting(None, "The data to use without --input.", choices=(*PUBLISHED, "simulated"))


@dataclasses.dataclass(frozen=True)
class FolderSettings(Settings):
    workdir: str | None = setting(None, "The work folder. Unset: one in runs/, named for the settings.")


@dataclasses.dataclass(frozen=True)
class ModelChoice(Settings):
    model: str = setting("tulse", f"What to train. One of: {', '.join([*LINKERS, *DETECTORS])}, or module:Class.")


@dataclasses.dataclass(frozen=True)
class CompareSettings(Settings):
    models: str = setting(
        "evidence,tulse,naive_bayes",
        "Linkers, or else detectors, by name or as module:Class, with commas between. A variant adds settings after "
        "colons, as in tulse:heads=2:dropout=0.5.",
    )
    seeds: str | None = setting(None, "Training seeds, with commas between. Unset: 0, or each split's own seed.")
    split_seeds: str | None = setting(None, "Seeds of several splits, with commas between, in place of --split_seed.")
    outside: str = setting("", "Other models' rankings to score too, as name=file, with commas between.")


@dataclasses.dataclass(frozen=True)
class ApplyFiles(Settings):
    workdir: str = setting("", "The work folder of a trained model.")
    model: str | None = setting(None, "Its module:Class, if it comes from your own package.")
    input: str = setting("", "Trajectories, with a trajectory column, a pseudonym, or both.")
    output: str = setting("", "The file to write: .csv or .parquet.")


@dataclasses.dataclass(frozen=True)
class GalleryFile(Settings):
    gallery: str | None = setting(None, "Labelled trajectories to link against, in place of the training users.")


@dataclasses.dataclass(frozen=True)
class OutputFile(Settings):
    output: str = setting("", "The file to write: .csv or .parquet.")


@dataclasses.dataclass(frozen=True)
class ReleaseFiles(OutputFile):
    input: str = setting("", "The data: a file, a folder, a zip or a glob.")
    key: str | None = setting(None, "Also write which identifier is whose to this new file. Never publish it.")


@dataclasses.dataclass(frozen=True)
class JudgedFiles(Settings):
    release: str | None = setting(None, "A file that was made from --input for publishing, by any tool, to be judged.")
    key: str | None = setting(
        None, "Its trajectory, original_user and original_trajectory, as protect writes them. Unset: found by matching."
    )


@dataclasses.dataclass(frozen=True)
class ExportFiles(Settings):
    workdir: str = setting("", "A work folder with prepared data.")
    output: str = setting("", "The file to write: .csv or .parquet, or .png with --dayparting.")
    dayparting: str | None = setting(None, "Places to draw, as latitude,longitude/latitude,longitude.")


DATA_GROUPS = (SourceSettings, DataSettings, ReadSettings, CitySettings)
RUNNING_GROUPS = (MonitorSettings, MachineSettings)
MODEL_GROUPS = tuple(dict.fromkeys(settings for _, settings in (LINKERS | DETECTORS).values()))
ALL_GROUPS = (
    *DATA_GROUPS,
    *RUNNING_GROUPS,
    *MODEL_GROUPS,
    FolderSettings,
    ModelChoice,
    CompareSettings,
    GalleryFile,
    ReleaseFiles,
    JudgedFiles,
    ExportFiles,
    LinkSettings,
    DetectSettings,
    Protection,
    ReleaseSettings,
    AuditSettings,
)
