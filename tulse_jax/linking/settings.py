"""Each linker's settings, and the table of their names. Nothing heavy is imported, so that `--help` is instant."""

import dataclasses

from tulse_jax.core.settings import Settings, setting
from tulse_jax.training.settings import ModelSettings, TrainSettings


@dataclasses.dataclass(frozen=True)
class SequenceSettings(TrainSettings):
    averaging: float = setting(
        0.7, "Share of earlier epochs in the running average of weights; 0 for none.", least=0, most=0.99
    )
    batching: str = setting(
        "by_length",
        "shuffled is several times slower, and is there to compare with.",
        choices=("by_length", "shuffled"),
    )


@dataclasses.dataclass(frozen=True)
class NetworkSettings(SequenceSettings):
    encoding: str = setting(
        "supervised",
        "What the network sees of a point.",
        choices=("supervised", "access", "dayparting", "one_hot", "word2vec"),
    )


@dataclasses.dataclass(frozen=True)
class SizeSettings(Settings):
    units: int = setting(400, "Units in each direction of the encoder.", least=1)
    dropout: float = setting(0.6, "Dropout rate.", least=0, most=0.99)


@dataclasses.dataclass(frozen=True)
class PaperSettings(SizeSettings, NetworkSettings):
    encoder: str = setting("bilstm", "The sequence encoder.", choices=("bilstm", "lstm", "gru", "transformer"))


@dataclasses.dataclass(frozen=True)
class TulseSettings(PaperSettings):
    heads: int = setting(6, "Attention heads.", least=1)


@dataclasses.dataclass(frozen=True)
class TulamSettings(TulseSettings):
    encoding: str = "one_hot"
    encoder: str = "lstm"


@dataclasses.dataclass(frozen=True)
class TularSettings(PaperSettings):
    encoding: str = "word2vec"
    units: int = 300
    dropout: float = 0.5


@dataclasses.dataclass(frozen=True)
class TulerSettings(TularSettings):
    encoder: str = "lstm"


@dataclasses.dataclass(frozen=True)
class MainTulSettings(SizeSettings, SequenceSettings):
    units: int = 1024
    dropout: float = 0.1
    batch_size: int = 512


@dataclasses.dataclass(frozen=True)
class EvidenceSettings(TrainSettings):
    epochs: int = 3
    batch_size: int | None = None  # type: ignore[assignment]  # Unset, it follows the trajectories' lengths.
    learning_rate: float = 1e-2
    dates: bool = setting(True, "Use dates. Without, it sees hour and weekday only.")
    candidates: int | None = setting(
        None, "Users weighed for each trajectory. Unset: 64, or 24 among more than 10,000.", least=2, most=64
    )
    training_points: int = setting(
        240_000, "Points that its training asks about. An epoch takes up to a sixth as many trajectories.", least=1000
    )


LINKERS: dict[str, tuple[str, type[ModelSettings]]] = {
    "tulse": ("neural.papers:TulseLinker", TulseSettings),
    "evidence": ("evidence.linker:EvidenceLinker", EvidenceSettings),
    "naive_bayes": ("classical.lookup:NaiveBayes", ModelSettings),
    "aaf": ("classical.lookup:AverageAccessFeature", ModelSettings),
    "lcss": ("classical.lookup:Lcss", ModelSettings),
    "lda": ("classical.linear:Lda", ModelSettings),
    "svm": ("classical.linear:Svm", ModelSettings),
    "tuler": ("neural.papers:TulerLinker", TulerSettings),
    "tular": ("neural.papers:TularLinker", TularSettings),
    "tulam": ("neural.papers:TulamLinker", TulamSettings),
    "maintul": ("neural.maintul:MainTulLinker", MainTulSettings),
}
"""Each one's class within this package, which is imported only when used, and its settings."""


@dataclasses.dataclass(frozen=True)
class LinkSettings(Settings):
    top_k: int = setting(5, "Users to list for each trajectory.", least=1)
    pool: bool = setting(False, "Give one answer for all the trajectories of each pseudonym.")
