"""Settings of the detectors, and the tables of names."""

import dataclasses

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, names_in, setting
from tulse_jax.training.settings import TrainSettings

DETECTORS = {"dummy_cnn": ".cnn:PaperDetector", "dummy_detector": ".crowd_detector:CrowdDetector"}
SETTINGS_OF_DETECTORS = {
    "dummy_cnn": names_in(TrainSettings) | {"max_gap_seconds", "turn_degrees", "stretch", "filter_banks"},
    "dummy_detector": names_in(TrainSettings) | {"max_gap_seconds", "leave_out"},
}
GENERATORS = ("mn", "mln", "adtga", "rotation", "random", "segments", "replay")


@dataclasses.dataclass(frozen=True)
class GapSettings(Settings):
    max_gap_seconds: float = setting(10.0, "Never resample across a longer gap, in seconds.", least=1, most=600)


@dataclasses.dataclass(frozen=True)
class DetectorSettings(GapSettings):
    turn_degrees: float = setting(135.0, "dummy_cnn: algorithm 3 turns a segment by up to this.", least=0, most=180)
    stretch: float = setting(0.5, "dummy_cnn: algorithm 3 changes a length by up to this share.", least=0, most=1)
    filter_banks: str = setting(
        "joint", "dummy_cnn: filters span both columns, or each column has its own.", choices=("joint", "separate")
    )
    leave_out: str = setting("", "dummy_detector: generators not to train on, with commas between.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.leave_out.split(",")) - {"", *GENERATORS}:
            raise InputError(f"--leave_out={self.leave_out} must list some of {', '.join(GENERATORS)}.")


@dataclasses.dataclass(frozen=True)
class DetectSettings(GapSettings):
    false_alarm_rate: float = setting(
        0.01, "The share of real tracks that may be flagged, judged from validation users.", least=0, most=1
    )
