"""Our side of the benchmark, through the code that the commands run."""

import contextlib
import dataclasses
import itertools
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tulse_jax.core import storage
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies import cnn, tracks
from tulse_jax.dummies.detector import moving_first
from tulse_jax.dummies.settings import DetectorSettings
from tulse_jax.layers.products import operand, product
from tulse_jax.linking.neural.papers import Tulse
from tulse_jax.linking.settings import LinkerSettings
from tulse_jax.training import hosts, loop, weights
from tulse_jax.training.allocator import freed_memory_kept
from tulse_jax.training.compiling import jit
from tulse_jax.training.precision import in_precision
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import MachineSettings, TrainSettings
from tulse_jax.training.step import Stepper

CHECKED_ROWS = 16


class JaxSide:
    def __init__(self, model: str, workdir: str, precision: str, cache: str) -> None:
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        hosts.start(MachineSettings())
        dataset, training = Dataset(storage.locate(workdir) / "data"), TrainSettings(precision=precision)
        self.model: Any
        self.queries: Any
        if model == "tulse":
            self.model = Tulse(dataset, LinkerSettings(), training)
            self.task, self.queries = self.model.task(), dataset.load(["train"])
        else:
            self.model, folder = (cnn.PaperDetector(DetectorSettings(), training), storage.locate(cache) / "sections")
            tracks.write_section_shards(dataset, folder, self.model.settings.max_gap_seconds)
            real = tracks.read_tracks(dataset, folder, "train")
            # Both sides get the same sections ready-made, so that the networks alone are compared.
            task = self.model.task(real, lambda: 0.0)
            self.ready = list(task.batches(0))
            self.task = dataclasses.replace(task, batches=lambda _: iter(self.ready))
            self.queries = self.model.inputs(*moving_first(real.windows())[:2])

        started = time.perf_counter()
        state = jit(lambda: loop.initial_state(self.task, 0))()
        self.params = jax.tree.map(np.array, state.params)
        self.stepper = Stepper(self.task, state)
        self.stepper.compile()
        self.compile_seconds = time.perf_counter() - started
        self.over_all_epochs = contextlib.ExitStack()  # As in the loop.
        self.over_all_epochs.enter_context(freed_memory_kept())
        self.model.arrays |= weights.flatten(self.params)

    def describe(self) -> dict[str, Any]:
        return {
            "compile_seconds": self.compile_seconds,
            "device": jax.devices()[0].device_kind,
            "version": jax.__version__,
        }

    def export(self, path: str) -> None:
        """The weights and data for the twin, and our logits and gradients on one batch, without dropout."""
        if isinstance(self.model, Tulse):
            queries = self.queries
            data = {"tokens": self.model.tokens(queries)[:, 0], "lengths": queries.lengths, "label": queries.user}
            rows = np.argsort(queries.lengths)[np.linspace(0.97 * len(queries), 0, CHECKED_ROWS).astype(int)]
            batch = self.model.training_batch(self.model.sequences(queries), rows, queries.lengths[rows].max(), rows)
            del batch["seed"]
            inputs: tuple = (self.task.constants, batch)
        else:
            data = {name: np.concatenate([batch[name] for _, batch in self.ready]) for name in self.ready[0][1]}
            rows = np.arange(CHECKED_ROWS)
            inputs = (batch := {name: array[rows] for name, array in data.items()},)
        batch["weight"] = np.full(len(rows), 1 / len(rows), np.float32)
        gradients = jit(in_precision(jax.grad(self.task.loss), "float32"))(self.params, self.task.constants, batch)
        logits = jit(in_precision(self.model.network.apply, "float32"))(self.params, *inputs)
        expected = {f"gradient/{name}": array for name, array in weights.flatten(gradients).items()}
        sizes = {
            "steps": self.task.steps_per_epoch,
            "scored": len(rows) if "lengths" in data else self.queries["ft"].size // 14,
        }
        np.savez(Path(path), **self.model.arrays | data | expected | sizes | {"rows": rows, "logits": logits})

    def train(self, steps: int | None = None) -> None:
        for _ in itertools.islice(loop.run_steps(self.task, self.stepper, Progress()), steps):
            pass
        self.stepper.take_loss()

    def infer(self) -> None:
        if isinstance(self.model, Tulse):
            list(self.model.score_in_pieces(self.queries))
        else:
            np.concatenate(self.model.apply_in_pieces(self.queries))

    def peak_flops(self) -> float:
        """Of a large product, the most that this device is seen to do."""
        matrix = in_precision(operand, self.task.precision)(jax.numpy.ones((2048, 2048)))
        multiply, seconds = jit(in_precision(product, self.task.precision)), []
        for _ in range(8):
            started = time.perf_counter()
            multiply(matrix, matrix).block_until_ready()
            seconds.append(time.perf_counter() - started)
        return 2 * 2048**3 / min(seconds)
