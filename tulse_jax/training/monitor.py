"""Curves for TensorBoard, and a trace of a few steps."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
from etils import epath

from tulse_jax.core import storage
from tulse_jax.core.extras import optional_library
from tulse_jax.training import hosts

WARM_UP_STEPS = 2
TRACED_STEPS = 5


@dataclasses.dataclass
class Monitor:
    tensorboard: epath.Path | None = None
    profile: epath.Path | None = None
    _epochs_written: int = 0
    _has_traced: bool = False

    def __post_init__(self) -> None:
        if self.tensorboard:  # Fail before the first epoch, and not after it.
            optional_library("tensorboardX", extra="tensorboard")

    def write_curves(self, curves: Mapping[str, Sequence[float | None]]) -> None:
        """The epochs that it has not written yet. The first call replaces what earlier jobs wrote."""
        epochs = max(map(len, curves.values()))
        if self.tensorboard is None or not hosts.is_leader() or epochs <= self._epochs_written:
            return
        if not self._epochs_written:
            for earlier in self.tensorboard.glob("events.out.tfevents.*.tulse"):
                earlier.unlink()
        library = optional_library("tensorboardX", extra="tensorboard")
        with (
            storage.written_locally(self.tensorboard) as folder,
            library.SummaryWriter(os.fspath(folder), filename_suffix=f".{epochs:06d}.tulse") as writer,
        ):
            for (name, values), epoch in itertools.product(curves.items(), range(self._epochs_written, epochs)):
                if values[epoch] is not None:
                    writer.add_scalar(name, values[epoch], epoch + 1)
        self._epochs_written = epochs

    def traced(self, steps: Iterator[None], steps_left: int, wait: Callable[[], object]) -> Iterator[None]:
        """The same steps. The first time, a few of them run under the profiler."""
        if self.profile is not None and not self._has_traced:
            self._has_traced = True
            yield from itertools.islice(steps, WARM_UP_STEPS if steps_left > 2 * WARM_UP_STEPS else 0)
            wait()
            with storage.written_locally(self.profile) as folder, jax.profiler.trace(folder):
                yield from itertools.islice(steps, TRACED_STEPS)
                wait()
        yield from steps
