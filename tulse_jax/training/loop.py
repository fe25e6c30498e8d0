"""The training loop. It knows nothing of trajectories."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tulse_jax.core.console import progress_bar, say
from tulse_jax.core.errors import Diverged, InputError
from tulse_jax.core.prefetch import prefetched
from tulse_jax.training import hosts
from tulse_jax.training.allocator import freed_memory_kept
from tulse_jax.training.compiling import jit
from tulse_jax.training.monitor import Monitor
from tulse_jax.training.progress import Progress
from tulse_jax.training.step import State, Stepper
from tulse_jax.training.stopping import Pauses
from tulse_jax.training.task import Task, Variables
lazy from tulse_jax.training.checkpoints import Checkpoints

PREFETCHED_STEPS = 32
"""Handing over one batch between threads can take as long as a small network's step."""


def _is_float(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def initial_state(task: Task, seed: jax.Array | int) -> State:
    variables = task.init(jax.random.key(seed, impl="rbg"))  # Compiles in a fraction of Threefry's time.
    # A weakly typed weight would change its type in the first step, and every shape would be compiled again.
    variables = jax.tree.map(lambda array: array.astype(np.float32) if _is_float(array) else array, variables)
    return State(variables, task.optimizer.init(variables["params"]))


def blended(latest: Variables, average: Variables, share_of_latest: float | jax.Array) -> Variables:
    """A counter is not averaged."""

    def blend(new: jax.Array, old: jax.Array) -> jax.Array:
        return optax.incremental_update(new, old, share_of_latest) if _is_float(new) else new

    return jax.tree.map(blend, latest, average)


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

    def __init__(self, task: Task, checkpoints: Checkpoints | None, monitor: Monitor) -> None:
        self._task = task
        self._settings = settings = task.settings
        self._monitor = monitor
        self._checkpoints = checkpoints
        self._pauses = Pauses(settings.checkpoint_seconds)
        self._blend = jit(blended)

        def fresh(seed: jax.Array | int) -> tuple[State, Variables, Variables]:
            state = initial_state(task, seed)
            return state, state.variables, state.variables

        restored = checkpoints and checkpoints.restore(functools.partial(fresh, settings.seed))
        (state, average, best), self.progress = restored or (jit(fresh)(settings.seed), Progress())
        self._stepper = Stepper(task, state)
        self._average, self.best = jax.device_put((average, best))

        progress = self.progress
        if progress.epochs > task.settings.epochs:
            raise InputError(f"This run has done {progress.epochs} epochs. Ask for as many, or use another --workdir.")
        if progress.hosts != jax.process_count():  # Hosts share out an epoch by their number.
            progress.hosts = jax.process_count()
            progress.restart_epoch()
        if progress.saves:
            further = f" and {progress.step_in_epoch} steps of the next" if progress.step_in_epoch else ""
            say(f"Resuming after epoch {progress.epochs}{further}.")

    def is_finished(self) -> bool:
        progress = self.progress
        settings = self._settings
        is_stale = 0 < settings.patience <= progress.epochs - progress.best_epoch
        is_late = 0 < settings.max_minutes * 60 <= sum(progress.epoch_seconds)
        # A host that went on alone would wait for the others for ever.
        return hosts.on_any_host(progress.epochs >= settings.epochs or is_stale or is_late)[0]

    def run(self) -> None:
        task = self._task
        progress = self.progress
        shapes = "1 shape" if len(task.shapes) == 1 else f"{len(task.shapes)} shapes"
        say(f"Compiling the step in {task.precision} for {shapes} of batch.")
        self._stepper.compile()
        progress.in_bfloat16 = task.precision == "bfloat16"
        # With nowhere to save, a signal need not wait.
        signals = self._pauses.catching_signals() if self._checkpoints else contextlib.nullcontext()
        with signals, freed_memory_kept(), progress_bar() as bar:
            training = bar.add_task("Training", total=task.settings.epochs * task.steps_per_epoch)
            while not self.is_finished():
                self._started = time.perf_counter()
                steps = run_steps(task, self._stepper, progress)
                steps_left = task.steps_per_epoch - progress.step_in_epoch
                for _ in self._monitor.traced(steps, steps_left, lambda: jax.block_until_ready(self._stepper.state())):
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
        if self._checkpoints:
            self._checkpoints.save((self._stepper.state(), self._average, self.best), self.progress)

    def _close_epoch(self) -> None:
        task = self._task
        progress = self.progress
        share_of_latest = 1 - task.averaging if progress.epochs else 1.0
        self._average = self._blend(self._stepper.state().variables, self._average, share_of_latest)
        score = task.evaluate(self._average)
        if score is not None:  # Hosts that each work it out may round apart, and would keep different epochs.
            score = hosts.leaders(score)
        is_best = progress.close_epoch(score)
        if is_best:
            self.best = self._average
        self._monitor.write_curves(progress.curves())
        validation = (
            "" if score is None else f", validation {task.measure} {score:.4f}" + (" (best)" if is_best else "")
        )
        seconds = progress.epoch_seconds[-1]
        epoch = f"{progress.epochs}/{task.settings.epochs}"
        say(f"Epoch {epoch}: loss {progress.losses[-1]:.4f}{validation}, {seconds:.1f} s")
