"""Where a run stands. A checkpoint holds this beside the arrays."""

import dataclasses


@dataclasses.dataclass
class Progress:
    saves: int = 0
    step_in_epoch: int = 0
    hosts: int = 1
    loss_so_far: float = 0.0
    seconds_so_far: float = 0.0
    best_epoch: int = 0
    losses: list[float] = dataclasses.field(default_factory=list)
    scores: list[float | None] = dataclasses.field(default_factory=list)
    epoch_seconds: list[float] = dataclasses.field(default_factory=list)

    @property
    def epochs(self) -> int:
        return len(self.losses)
