"""Settings of every model, of the loop, and of the machines."""

import dataclasses

from tulse_jax.core.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ModelSettings(Settings):
    seed: int = setting(0, "Seed of the weights, the batches and dropout.", least=0, most=2**31 - 1)


@dataclasses.dataclass(frozen=True)
class TrainSettings(ModelSettings):
    """Of a model that the loop trains."""

    epochs: int = setting(100, "Passes over the training set.", least=1, free=True)
    batch_size: int = setting(64, "Examples in a step, over all devices.", least=1)
    learning_rate: float = setting(1e-3, "The optimiser's first rate.", least=0)
    patience: int = setting(
        0, "Stop after this many epochs with no better validation; 0 for never.", least=0, free=True
    )
    max_minutes: float = setting(
        0.0, "Stop at the first epoch's end after this much training; 0 for never.", least=0, free=True
    )
    precision: str = setting(
        "auto",
        "Of the operands of a network's products; all else is float32. auto: bfloat16 where it is faster.",
        choices=("auto", "float32", "bfloat16"),
    )
    checkpoint_seconds: float = setting(
        180.0, "Save this often, as well as when training ends or is stopped.", least=0, free=True
    )


@dataclasses.dataclass(frozen=True)
class MonitorSettings(Settings):
    tensorboard: bool = setting(False, "Also write the curves to tensorboard/ in the run's folder.", free=True)
    profile: bool = setting(False, "Trace a few steps to profile/ in the run's folder.", free=True)


@dataclasses.dataclass(frozen=True)
class MachineSettings(Settings):
    multihost: bool = setting(False, "Join the other hosts of a TPU pod or a Slurm job, found automatically.")
    coordinator: str | None = setting(None, "host:port of host 0, to join hosts by hand.")
    hosts: int = setting(1, "Number of hosts, with --coordinator.", least=1)
    host_index: int = setting(0, "This host's number, with --coordinator.", least=0)
    compile_cache: bool = setting(True, "Keep compiled programs in the user's cache folder, when on one host.")
