"""One job at a time in a work folder. A dead job's lock never blocks the next."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from tulse_jax.core import storage
from tulse_jax.core.errors import InputError
from tulse_jax.core.workdir import LOCK, claim

HEARTBEAT_SECONDS = 5.0


def _busy(workdir: epath.Path) -> InputError:
    return InputError(f"Another job is using {workdir}. Wait for it, or choose another --workdir.")


@contextlib.contextmanager
def locked(workdir: epath.Path) -> Iterator[None]:
    claim(workdir)
    with (_lease if storage.is_remote(workdir) else _file_lock)(workdir):
        yield


@contextlib.contextmanager
def _file_lock(workdir: epath.Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(workdir / LOCK, mode=0o600).acquire(blocking=False)
    except filelock.Timeout:
        raise _busy(workdir) from None
    with held:
        storage.remove_leftovers(workdir)
        yield


@contextlib.contextmanager
def _lease(workdir: epath.Path) -> Iterator[None]:
    """Buckets have no locks, so the holder keeps rewriting a file. One that stays still has no holder."""
    path = workdir / LOCK
    done = threading.Event()

    def beat() -> None:
        path.write_text(uuid.uuid4().hex)

    def require_silence(beats: float) -> None:
        before = path.read_text()
        time.sleep(beats * HEARTBEAT_SECONDS)
        if path.exists() and path.read_text() != before:
            raise _busy(workdir)

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            beat()

    if path.exists():
        require_silence(3)
    beat()
    require_silence(0.4)  # Of two jobs that start together, the later writer wins.
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        path.unlink(missing_ok=True)
