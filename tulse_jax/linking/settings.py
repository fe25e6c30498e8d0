"""Settings of the linkers, and the table of their names."""

import dataclasses

from tulse_jax.core.settings import Settings, names_in, setting
from tulse_jax.training.settings import TrainSettings

LINKERS = {
    "tulse": ".papers:Tulse",
    "evidence": ".evidence.linker:EvidenceLinker",
    "naive_bayes": ".classical:NaiveBayes",
    "aaf": ".classical:AverageAccessFeature",
    "lcss": ".classical:Lcss",
    "lda": ".classical:Lda",
    "svm": ".classical:Svm",
    "tuler": ".papers:Tuler",
    "tular": ".papers:Tular",
    "tulam": ".papers:Tulam",
    "maintul": ".maintul:MainTul",
}
"""Name to module and class. They are imported only when used."""

_OF_NETWORKS = names_in(TrainSettings) | {"units", "dropout", "averaging", "batching"}
SETTINGS_OF_LINKERS = {
    **dict.fromkeys(("tulse", "tulam"), _OF_NETWORKS | {"encoding", "encoder", "heads"}),
    **dict.fromkeys(("tuler", "tular"), _OF_NETWORKS | {"encoding", "encoder"}),
    **dict.fromkeys(("naive_bayes", "aaf", "lcss", "lda", "svm"), frozenset({"seed"})),
    "maintul": _OF_NETWORKS,
    "evidence": names_in(TrainSettings) | {"dates"},
}
"""Those that each one reads. One that is not listed is taken to read all."""


@dataclasses.dataclass(frozen=True)
class LinkerSettings(Settings):
    encoding: str | None = setting(
        None,
        "What a network sees of a point. Unset: the model's own.",
        choices=("supervised", "access", "dayparting", "one_hot", "word2vec"),
    )
    encoder: str | None = setting(
        None, "A network's sequence encoder. Unset: the model's own.", choices=("bilstm", "lstm", "gru", "transformer")
    )
    units: int | None = setting(None, "Units in each direction of the encoder. Unset: the model's own.", least=1)
    heads: int = setting(6, "Attention heads of TULSE and TULAM.", least=1)
    dropout: float | None = setting(None, "Dropout rate. Unset: the model's own.", least=0, most=0.99)
    averaging: float = setting(
        0.7, "Share of earlier epochs in a network's running average of weights; 0 for none.", least=0, most=0.99
    )
    batching: str = setting(
        "by_length",
        "shuffled is several times slower, and is there to compare with.",
        choices=("by_length", "shuffled"),
    )
    dates: bool = setting(True, "Let the evidence linker use dates. Without, it sees hour and weekday only.")


@dataclasses.dataclass(frozen=True)
class LinkSettings(Settings):
    top_k: int = setting(5, "Users to list for each trajectory.", least=1)
    pool: bool = setting(False, "Give one answer for all the trajectories of each pseudonym.")


@dataclasses.dataclass(frozen=True)
class CompareSettings(Settings):
    models: str = setting(
        "evidence,tulse,naive_bayes",
        "Linkers, with commas between. A variant adds settings after colons, as in tulse:heads=2:dropout=0.5.",
    )
    seeds: str = setting("0", "Training seeds, with commas between.")
    outside: str = setting("", "Other models' rankings to score too, as name=file, with commas between.")
