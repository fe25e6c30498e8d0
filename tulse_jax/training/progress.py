"""Where a run stands. A checkpoint holds this beside the arrays."""

import dataclasses


@dataclasses.dataclass
class Progress:
    saves: int = 0
    step_in_epoch: int = 0
    hosts: int = 1
    in_bfloat16: bool = False
    began_in_first_release: bool = False
    loss_so_far: float = 0.0
    seconds_so_far: float = 0.0
    best_epoch: int = 0
    losses: list[float] = dataclasses.field(default_factory=list)
    scores: list[float | None] = dataclasses.field(default_factory=list)
    epoch_seconds: list[float] = dataclasses.field(default_factory=list)

    @property
    def epochs(self) -> int:
        return len(self.losses)

    @property
    def seconds(self) -> float:
        return sum(self.epoch_seconds) + self.seconds_so_far

    def curves(self) -> dict[str, list]:
        """A value for each epoch."""
        return {"train_loss": self.losses, "validation_score": self.scores}

    def restart_epoch(self) -> None:
        self.step_in_epoch = 0
        self.loss_so_far = 0.0

    def close_epoch(self, score: float | None) -> bool:
        """Record the epoch, and say whether it is the best so far."""
        is_best = score is None or all(earlier is None or score > earlier for earlier in self.scores)
        self.losses.append(self.loss_so_far / self.step_in_epoch)
        self.scores.append(score)
        self.epoch_seconds.append(self.seconds_so_far)
        self.seconds_so_far = 0.0
        self.restart_epoch()
        if is_best:
            self.best_epoch = self.epochs
        return is_best
