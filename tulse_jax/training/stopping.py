"""When training pauses to save or to stop. All hosts must pause after the same step, and none may wait to find out."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from tulse_jax.core.errors import Preempted
from tulse_jax.training import hosts

STEPS_BETWEEN_VOTES = 8


class Pauses:
    def __init__(self, checkpoint_seconds: float) -> None:
        self._checkpoint_seconds = checkpoint_seconds
        self._last_due = time.monotonic()
        self._signal: int | None = None
        self._steps = 0
        self._last_vote: Any = np.zeros(2)

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """SIGTERM and Ctrl-C wait for a checkpoint; a second Ctrl-C does not. Python allows it in the main thread."""

        def note(number: int, _: object) -> None:
            if number == self._signal == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
            yield

    def _wishes(self) -> tuple[bool, bool]:
        is_due = time.monotonic() - self._last_due >= self._checkpoint_seconds
        if is_due:
            self._last_due = time.monotonic()
        return is_due, self._signal is not None

    def after_step(self) -> tuple[bool, bool]:
        """Whether a checkpoint is due, and whether to stop."""
        if jax.process_count() == 1:
            return self._wishes()
        self._steps += 1
        if self._steps % STEPS_BETWEEN_VOTES:
            return False, False
        # The vote before this one is several steps old, so the devices have work while it is read.
        counted = self._last_vote
        self._last_vote = hosts.start_sum(np.array(self._wishes()))
        is_due, must_stop = (np.asarray(counted).ravel() > 0).tolist()
        return is_due, must_stop

    def is_signalled(self) -> bool:
        """On any host. It waits for them."""
        return hosts.on_any_host(self._signal is not None)[0]

    def interruption(self) -> BaseException:
        if self._signal == signal.SIGINT:
            return KeyboardInterrupt()
        return Preempted("Stopped and saved. The same command resumes.")
