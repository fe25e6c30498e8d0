"""A method's way into the loop."""

import contextlib
import dataclasses

import jax
from etils import epath

from tulse_jax.core.console import say
from tulse_jax.training import hosts
from tulse_jax.training.loop import Training
from tulse_jax.training.monitor import Monitor
from tulse_jax.training.progress import Progress
from tulse_jax.training.task import Task, Variables
lazy from tulse_jax.training.checkpoints import Checkpoints  # Orbax is slow to import.


@dataclasses.dataclass
class Trainer:
    """With no folder for checkpoints, it writes nothing, and cannot resume."""

    checkpoints: epath.Path | None = None
    monitor: Monitor = dataclasses.field(default_factory=Monitor)
    history: list[Progress] = dataclasses.field(default_factory=list)
    """Of each task that it has run."""
    stepping_seconds: float = 0.0
    """Spent on steps here, and not by an earlier job that it resumed."""

    def resumes_first_release(self) -> bool:
        """Whether version 0.1.0 began the run, so that the network must be as it was then."""
        if self.checkpoints is None:
            return False
        with contextlib.closing(Checkpoints(self.checkpoints)) as checkpoints:
            return checkpoints.progress().began_in_first_release

    def run(self, task: Task) -> tuple[Variables, Progress]:
        """Start or resume. Returns the variables of the best epoch."""
        if not self.history:
            say(f"Devices: {hosts.devices_in_use()}")
        with contextlib.ExitStack() as stack:
            checkpoints = None
            if self.checkpoints is not None:
                folder = self.checkpoints / f"stage-{len(self.history) + 1}" if self.history else self.checkpoints
                checkpoints = stack.enter_context(contextlib.closing(Checkpoints(folder)))
            training = Training(task, checkpoints, self.monitor)
            earlier_seconds = training.progress.seconds
            if not training.is_finished():
                training.run()
            if checkpoints:
                checkpoints.flush()
        self.stepping_seconds += training.progress.seconds - earlier_seconds
        self.history.append(training.progress)
        return jax.device_get(training.best), training.progress
