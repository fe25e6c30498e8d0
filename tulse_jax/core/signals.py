"""Requests to stop, for a job that has no work folder in which a later run would clear up."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import NoReturn


def _exit(number: int, _: object) -> NoReturn:
    raise SystemExit(128 + number)


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal that would end the process at once first lets it remove its unfinished files."""
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [each for each in (signal.SIGTERM, signal.SIGHUP) if is_main and signal.getsignal(each) is signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, _exit)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
