"""XLA allocates a CPU program's scratch memory at every call. Fresh pages can cost more than the program does."""

import contextlib
import ctypes
import platform
import threading
from collections.abc import Iterator

import jax

# The parameters of glibc's mallopt(3).
TRIM_THRESHOLD = -1
TOP_PAD = -2
MMAP_THRESHOLD = -3
MMAP_MAX = -4
THREAD_HEAP_BYTES = 64 * 2**20
KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: 2**31 - 1, TOP_PAD: THREAD_HEAP_BYTES}
USUAL = {MMAP_MAX: 65536, MMAP_THRESHOLD: 32 * 2**20, TRIM_THRESHOLD: 64 * 2**20, TOP_PAD: 128 * 2**10}
"""Where glibc's own tuning ends up in a program that frees large blocks."""

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_in_force = threading.Lock()


def release_freed_memory() -> None:
    if _libc:
        _libc.malloc_trim(0)


@contextlib.contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Inside, glibc keeps freed memory for the next call. The outermost block gives it back."""
    if not _libc or jax.default_backend() != "cpu" or not _in_force.acquire(blocking=False):
        yield
        return
    try:
        for parameter in KEEPING.items():
            _libc.mallopt(*parameter)
        yield
    finally:
        for parameter in USUAL.items():
            _libc.mallopt(*parameter)
        release_freed_memory()
        _in_force.release()
