"""The training loop. It knows nothing of trajectories."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator

import jax
import numpy as np
import optax
from etils import epath

from tulse_jax.core.console import progress_bar, say
from tulse_jax.core.errors import Diverged, InputError
from tulse_jax.core.prefetch import prefetched
from tulse_jax.training import hosts
from tulse_jax.training.allocator import freed_memory_kept
from tulse_jax.training.checkpoints import Checkpoints
from tulse_jax.training.compiling import jit
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import TrainSettings
from tulse_jax.training.step import State, Stepper
from tulse_jax.training.stopping import Pauses
from tulse_jax.training.task import Params, Task

PREFETCHED_STEPS = 32
"""Handing over one batch between threads can take as long as a small network's step."""


def train(task: Task, settings: TrainSettings, folder: epath.Path) -> tuple[Params, Progress]:
    """Start or resume a run. Returns the weights of its best epoch."""
    with contextlib.closing(Checkpoints(folder)) as checkpoints:
        training = Training(task, settings, checkpoints)
        if not training.is_finished():
            training.run()
    return jax.device_get(training.best), training.progress


def initial_state(task: Task, seed: jax.Array | int) -> State:
    params = task.init(jax.random.key(seed, impl="rbg"))  # Compiles in a fraction of Threefry's time.
    # A weakly typed weight would change its type in the first step, and every shape would be compiled again.
    params = jax.tree.map(lambda weight: weight.astype(np.float32), params)
    return State(params, task.optimizer.init(params))


def run_steps(task: Task, stepper: Stepper, progress: Progress) -> Iterator[None]:
    """The rest of an epoch. Yields once each step is started, and never waits for one."""
    batches = itertools.islice(task.batches(progress.epochs), progress.step_in_epoch, None)
    packed = itertools.starmap(stepper.pack, batches)
    groups = iter(lambda: list(itertools.islice(packed, PREFETCHED_STEPS)), [])
    for pieces in itertools.chain.from_iterable(prefetched(groups)):
        stepper.run(pieces)
        progress.step_in_epoch += 1
        yield


class Training:
    """A run under way. Its state, its running average of weights and its best weights stay on the device."""

    def __init__(self, task: Task, settings: TrainSettings, checkpoints: Checkpoints) -> None:
        self._task = task
        self._settings = settings
        self._checkpoints = checkpoints
        self._pauses = Pauses(settings.checkpoint_seconds)
        self._blend = jit(optax.incremental_update)

        def fresh(seed: jax.Array | int) -> tuple[State, Params, Params]:
            state = initial_state(task, seed)
            return state, state.params, state.params

        restored = checkpoints.restore(functools.partial(fresh, settings.seed))
        (state, average, best), self.progress = restored or (jit(fresh)(settings.seed), Progress())
        self._stepper = Stepper(task, state)
        self._average, self.best = jax.device_put((average, best))

        progress = self.progress
        if progress.epochs > task.epochs:
            raise InputError(f"This run has done {progress.epochs} epochs. Ask for as many, or use another --workdir.")
        if progress.hosts != jax.process_count():  # Hosts share out an epoch by their number.
            progress.hosts = jax.process_count()
            progress.restart_epoch()
        if progress.saves:
            say(f"Resuming after epoch {progress.epochs}, step {progress.step_in_epoch}.")

    def is_finished(self) -> bool:
        progress, settings = self.progress, self._settings
        is_stale = 0 < settings.patience <= progress.epochs - progress.best_epoch
        [is_late] = hosts.on_any_host(0 < settings.max_minutes * 60 <= sum(progress.epoch_seconds))
        return progress.epochs >= self._task.epochs or is_stale or is_late

    def run(self) -> None:
        task, progress = self._task, self.progress
        shapes = "1 shape" if len(task.shapes) == 1 else f"{len(task.shapes)} shapes"
        say(f"Compiling the step in {task.precision} for {shapes} of batch.")
        self._stepper.compile()
        progress.in_bfloat16 = task.precision == "bfloat16"
        with self._pauses.catching_signals(), freed_memory_kept(), progress_bar() as bar:
            training = bar.add_task("Training", total=task.epochs * task.steps_per_epoch)
            while not self.is_finished():
                self._started = time.perf_counter()
                for _ in run_steps(task, self._stepper, progress):
                    bar.update(training, completed=progress.epochs * task.steps_per_epoch + progress.step_in_epoch)
                    self._pause_if_asked()
                self._catch_up()
                self._close_epoch()
            self._save()
            if self._pauses.is_signalled():
                raise self._pauses.interruption()

    def _pause_if_asked(self) -> None:
        is_due, must_stop = self._pauses.after_step()
        if is_due or must_stop:
            self._catch_up()
            self._save()
            self._started = time.perf_counter()
        if must_stop:
            raise self._pauses.interruption()

    def _catch_up(self) -> None:
        """Wait for the steps that were started, and record their loss and time."""
        loss = self._stepper.take_loss()
        if not math.isfinite(loss):
            raise Diverged(
                f"The loss became {loss} in epoch {self.progress.epochs + 1}. No checkpoint holds that state; "
                "try a lower --learning_rate in a new --workdir."
            )
        self.progress.loss_so_far += loss
        self.progress.seconds_so_far += time.perf_counter() - self._started

    def _save(self) -> None:
        self._checkpoints.save((self._stepper.state(), self._average, self.best), self.progress)

    def _close_epoch(self) -> None:
        task, progress = self._task, self.progress
        share_of_latest = 1 - task.averaging if progress.epochs else 1.0
        self._average = self._blend(self._stepper.state().params, self._average, share_of_latest)
        score = task.evaluate(self._average)
        is_best = progress.close_epoch(score)
        if is_best:
            self.best = self._average
        validation = "" if score is None else f", validation {score:.4f}{' (best)' * is_best}"
        seconds = progress.epoch_seconds[-1]
        say(f"Epoch {progress.epochs}/{task.epochs}: loss {progress.losses[-1]:.4f}{validation}, {seconds:.1f} s")
