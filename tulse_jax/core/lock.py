"""One job at a time in a work folder. A dead job's lock never blocks the next."""

import contextlib
from collections.abc import Iterator

import filelock
from etils import epath

from tulse_jax.core import storage
from tulse_jax.core.bucket import BucketPath
from tulse_jax.core.errors import InputError
from tulse_jax.core.lease import Lease
from tulse_jax.core.workdir import LOCK, claim


def _busy(workdir: epath.Path) -> InputError:
    return InputError(f"Another job is using {workdir}. Wait for it, or choose another --workdir.")


@contextlib.contextmanager
def locked(workdir: epath.Path) -> Iterator[None]:
    claim(workdir)
    with _lease(workdir) if isinstance(workdir, BucketPath) else _file_lock(workdir):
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


def _lease(workdir: BucketPath) -> contextlib.AbstractContextManager[None]:
    lease = Lease(workdir / LOCK)
    if not lease.acquire():
        raise _busy(workdir)
    return lease.kept()
