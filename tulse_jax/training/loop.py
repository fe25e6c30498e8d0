"""The training loop. It knows nothing of trajectories."""

import contextlib
import itertools
import math
import signal
import threading
import time
from collections.abc import Iterator

import jax
import numpy as np
import optax
from etils import epath

from tulse_jax.console import progress_bar, say
from tulse_jax.errors import InputError, Preempted
from tulse_jax.prefetch import prefetched
from tulse_jax.training import hosts
from tulse_jax.training.checkpoints import Checkpoints
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import TrainSettings
from tulse_jax.training.step import State, Stepper, jit
from tulse_jax.training.task import Params, Task


def train(task: Task, settings: TrainSettings, folder: epath.Path) -> tuple[Params, Progress]:
    """Start or resume a run. Returns the weights of its best epoch."""

    def init(seed: jax.Array) -> tuple[State, Params, Params]:
        params = task.init(jax.random.key(seed, impl="rbg"))  # Compiles in a fraction of Threefry's time.
        return State(params, task.optimizer.init(params)), params, params

    with contextlib.closing(Checkpoints(folder)) as checkpoints, _termination() as terminated:
        fresh = jax.device_get(jit(init)(settings.seed))
        (state, average, best), progress = checkpoints.restore(fresh) or (fresh, Progress())
        if progress.epochs > task.epochs:
            raise InputError(f"This run has done {progress.epochs} epochs. Ask for as many, or use another --workdir.")
        if progress.saves:
            say(f"Resuming after epoch {progress.epochs}, step {progress.step_in_epoch}.")
        if progress.hosts != jax.process_count():  # Hosts share out an epoch by their number, so it starts over.
            progress.hosts, progress.step_in_epoch, progress.loss_so_far = jax.process_count(), 0, 0.0
        stepper = Stepper(task, state, hosts.compute_type(settings.precision))
        del fresh, state
        if not _finished(progress, task, settings):
            stepper.run(stepper.pack([])).block_until_ready()  # Compiling is no part of an epoch's time.

        with progress_bar() as bar:
            training = bar.add_task("Training", total=task.epochs * task.steps_per_epoch)
            while not _finished(progress, task, settings):
                saved_at = time.monotonic()
                for _ in run_epoch(task, stepper, progress):
                    bar.update(training, completed=progress.epochs * task.steps_per_epoch + progress.step_in_epoch)
                    due = time.monotonic() - saved_at >= settings.checkpoint_seconds
                    stop, due = hosts.on_any_host(terminated.is_set(), due)
                    if stop or due:
                        checkpoints.save((stepper.state(), average, best), progress)
                        saved_at = time.monotonic()
                    if stop:
                        raise Preempted("Stopped and saved. The same command resumes.")
                state = stepper.state()
                average = optax.incremental_update(state.params, average, 1 - task.averaging * (progress.epochs > 0))
                if _close_epoch(progress, task.evaluate(average), task):
                    best = average
                checkpoints.save((state, average, best), progress)
    return best, progress


def run_epoch(task: Task, stepper: Stepper, progress: Progress) -> Iterator[None]:
    """The rest of an epoch. Yields after each compiled call, with `progress` matching the state."""
    batches = itertools.islice(task.batches(progress.epochs), progress.step_in_epoch, None)
    calls = iter(lambda: list(itertools.islice(batches, stepper.steps_per_call)), [])
    started = time.perf_counter()
    for count, steps in prefetched((len(call), stepper.pack(call)) for call in calls):
        loss = np.asarray(stepper.run(steps)).item()
        if not math.isfinite(loss):
            raise InputError(
                f"The loss became {loss} in epoch {progress.epochs + 1}. The last checkpoint is intact; "
                "try a lower --learning_rate in a new --workdir."
            )
        progress.step_in_epoch += count
        progress.loss_so_far += loss
        progress.seconds_so_far += time.perf_counter() - started
        yield
        started = time.perf_counter()


def _close_epoch(progress: Progress, score: float | None, task: Task) -> bool:
    """Record the epoch, and say whether it is the best so far."""
    is_best = score is None or all(earlier is None or score > earlier for earlier in progress.scores)
    progress.losses.append(progress.loss_so_far / task.steps_per_epoch)
    progress.scores.append(score)
    progress.epoch_seconds.append(progress.seconds_so_far)
    progress.step_in_epoch, progress.loss_so_far, progress.seconds_so_far = 0, 0.0, 0.0
    if is_best:
        progress.best_epoch = progress.epochs
    validation = "" if score is None else f", validation {score:.4f}{' (best)' * is_best}"
    seconds = progress.epoch_seconds[-1]
    say(f"Epoch {progress.epochs}/{task.epochs}: loss {progress.losses[-1]:.4f}{validation}, {seconds:.1f} s")
    return is_best


def _finished(progress: Progress, task: Task, settings: TrainSettings) -> bool:
    stale = 0 < settings.patience <= progress.epochs - progress.best_epoch
    [late] = hosts.on_any_host(0 < settings.max_minutes * 60 <= sum(progress.epoch_seconds))
    return progress.epochs >= task.epochs or stale or late


@contextlib.contextmanager
def _termination() -> Iterator[threading.Event]:
    """Turns SIGTERM into an event. Python allows that only in the main thread."""
    terminated = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: terminated.set())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield terminated
