"""Each detector's settings, and the tables of names. Nothing heavy is imported, so that `--help` is instant."""

import dataclasses

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, setting
from tulse_jax.training.settings import ModelSettings, TrainSettings

DISCRIMINATION = 0.5
"""The paper's."""
GENERATORS = ("mn", "mln", "adtga", "rotation", "random", "segments", "replay")


def listed(names: str) -> list[str]:
    """From text with commas between."""
    return [name for name in names.replace(" ", "").split(",") if name]


def check_generator(name: str, flag: str) -> None:
    """Without importing it."""
    if name not in GENERATORS and ":" not in name:
        raise InputError(f"--{flag}={name} must be one of {', '.join(GENERATORS)}, or module:Class.")


@dataclasses.dataclass(frozen=True)
class GapSettings(Settings):
    max_gap_seconds: float = setting(10.0, "Never resample across a longer gap, in seconds.", least=1, most=600)


@dataclasses.dataclass(frozen=True)
class DetectorSettings(GapSettings, ModelSettings):
    test_on: str = setting("", "Generators of your own to measure it on too, as module:Class, with commas between.")


@dataclasses.dataclass(frozen=True)
class NetworkDetectorSettings(DetectorSettings, TrainSettings):
    train_on: str = setting("", "Further generators to train on, by name or as module:Class, with commas between.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in listed(self.train_on):
            check_generator(name, "train_on")


@dataclasses.dataclass(frozen=True)
class SectionSettings(NetworkDetectorSettings):
    epochs: int = 5
    batch_size: int = 256
    learning_rate: float = 2e-3
    turn_degrees: float = setting(135.0, "Algorithm 3 turns a segment by up to this.", least=0, most=180)
    stretch: float = setting(0.5, "Algorithm 3 changes a length by up to this share.", least=0, most=1)
    discrimination: float = setting(
        DISCRIMINATION, "A track gets the score that over this share of sections reach.", least=0, most=0.99, free=True
    )


@dataclasses.dataclass(frozen=True)
class CnnSettings(SectionSettings):
    filter_banks: str = setting(
        "joint", "Filters span both columns, or each column has its own.", choices=("joint", "separate")
    )


@dataclasses.dataclass(frozen=True)
class CrowdSettings(NetworkDetectorSettings):
    epochs: int = 12
    batch_size: int = 128
    learning_rate: float = 3e-3
    leave_out: str = setting("", "Generators not to train on, with commas between.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(listed(self.leave_out)) - set(GENERATORS):
            raise InputError(f"--leave_out={self.leave_out} must list some of {', '.join(GENERATORS)}.")


DETECTORS: dict[str, tuple[str, type[ModelSettings]]] = {
    "dummy_cnn": ("cnn:CnnDetector", CnnSettings),
    "dummy_detector": ("crowd_detector:CrowdDetector", CrowdSettings),
}
"""Each one's class within this package, which is imported only when used, and its settings."""


@dataclasses.dataclass(frozen=True)
class DetectSettings(GapSettings):
    false_alarm_rate: float = setting(
        0.01, "The share of real tracks that may be flagged, judged from validation users.", least=0, most=1
    )
