"""A lock in a bucket. Its holder keeps rewriting an object, and one that stays still has no holder.

Every write names the generation that it replaces, so of two jobs that race only one succeeds.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

from tulse_jax.core import bucket
from tulse_jax.core.bucket import BucketPath

HEARTBEAT_SECONDS = 5.0
SILENT_BEATS = 6
"""After so many, another job may take over."""
TRUSTED_BEATS = 2
"""After so many, the holder must renew before it writes. The rest are for that write to arrive in."""


class Lease:
    def __init__(self, path: BucketPath) -> None:
        self._path = path
        self._holder = uuid.uuid4().hex.encode()
        self._renewed_at = 0.0  # By the wall clock, which runs on while a machine is suspended.

    def _own_generation(self) -> int | None:
        generation = self._path.generation()
        with contextlib.suppress(FileNotFoundError):
            return generation if self._path.read_bytes() == self._holder else None
        return None

    def _write(self, generation: int) -> bool:
        started = time.time()
        # A write that arrived, but whose answer did not, is repeated and then refused.
        is_held = self._path.replace_generation(generation, self._holder) or self._own_generation() is not None
        if is_held:
            self._renewed_at = started
        return is_held

    def acquire(self) -> bool:
        generation = self._path.generation()
        for _ in range(SILENT_BEATS):
            if generation == bucket.ABSENT:
                break
            time.sleep(HEARTBEAT_SECONDS)
            before = generation
            if (generation := self._path.generation()) not in (before, bucket.ABSENT):
                return False
        return self._write(generation)

    def _renew(self) -> None:
        generation = self._own_generation()
        if generation is None or not self._write(generation):
            raise OSError(f"Another job has taken over {self._path.parent}, so this one has stopped writing there")

    def _require_held(self) -> None:
        if abs(time.time() - self._renewed_at) > TRUSTED_BEATS * HEARTBEAT_SECONDS:
            self._renew()

    def _release(self) -> None:
        with contextlib.suppress(OSError):  # It runs out by itself.
            if generation := self._own_generation():
                self._path.unlink_generation(generation)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Meanwhile, nothing in its folder is written or deleted unless it is certain to be held."""
        done = threading.Event()

        def keep_beating() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError):  # The next beat may succeed. If none does, the next write says why.
                    self._renew()

        heart = threading.Thread(target=keep_beating, daemon=True)
        heart.start()
        try:
            with bucket.guarded(self._path.parent, self._require_held):
                yield
        finally:
            done.set()
            heart.join()
            self._release()
