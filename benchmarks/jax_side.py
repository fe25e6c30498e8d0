"""Our side of the benchmark, through the code that the commands run."""

import contextlib
import dataclasses
import itertools
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tulse_jax.api.train import context_of
from tulse_jax.core import records, storage
from tulse_jax.data.parts import InMemory, OnDisk
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies import tracks
from tulse_jax.dummies.cnn import CnnDetector
from tulse_jax.dummies.detector import Windows
from tulse_jax.dummies.network import SCORED_SECTIONS
from tulse_jax.dummies.sections import SECTION_POINTS
from tulse_jax.layers.products import operand, product
from tulse_jax.linking.linker import score_in_pieces
from tulse_jax.linking.neural.batches import training_batch
from tulse_jax.linking.neural.papers import TulseLinker
from tulse_jax.training import hosts, loop
from tulse_jax.training.allocator import freed_memory_kept
from tulse_jax.training.compiling import jit
from tulse_jax.training.precision import in_precision
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import MachineSettings
from tulse_jax.training.step import Stepper
from tulse_jax.training.trainer import Trainer

CHECKED_ROWS = 16


class JaxSide:
    def __init__(self, model: str, workdir: str, precision: str, cache: str) -> None:
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        hosts.start(MachineSettings())
        dataset = Dataset(storage.locate(workdir) / "data")
        self.is_tulse = model == "tulse"
        untrained: Any
        self.queries: Any
        if self.is_tulse:
            linker = TulseLinker(precision=precision)
            train = OnDisk(dataset, "train")
            untrained = linker.untrained(train, context_of(dataset, Trainer()))
            self.task = linker.task(untrained, train, InMemory())
            self.queries = train.load()
        else:
            detector = CnnDetector(precision=precision)
            folder = storage.locate(cache) / "sections"
            tracks.write_section_shards(dataset, folder, detector.max_gap_seconds)
            real = tracks.read_tracks(dataset, folder, "train")
            untrained = detector.fitted(detector)
            # Both sides get the same sections ready-made, so that the networks alone are compared.
            task = detector.task(detector.examples, real, lambda _: 0.0)
            self.ready = list(task.batches(0))
            self.task = dataclasses.replace(task, batches=lambda _: iter(self.ready))
            self.queries = detector.features(Windows.of(real.windows()).segments.reshape(-1, SECTION_POINTS - 1))

        started = time.perf_counter()
        state = jit(lambda: loop.initial_state(self.task, 0))()
        self.fitted = untrained.with_variables(jax.tree.map(np.array, state.variables))
        self.stepper = Stepper(self.task, state)
        self.stepper.compile()
        self.compile_seconds = time.perf_counter() - started
        self.over_all_epochs = contextlib.ExitStack()  # As in the loop.
        self.over_all_epochs.enter_context(freed_memory_kept())

    def describe(self) -> dict[str, Any]:
        return {
            "compile_seconds": self.compile_seconds,
            "device": jax.devices()[0].device_kind,
            "version": jax.__version__,
        }

    def export(self, path: str) -> None:
        """The weights and data for the twin, and our logits and gradients on one batch, without dropout."""
        fitted = self.fitted
        if self.is_tulse:
            sequences = fitted.sequences(self.queries)
            data = {"tokens": sequences.tokens[:, 0], "lengths": sequences.lengths, "label": sequences.user}
            data["table"] = fitted.encoding.table
            rows = np.argsort(sequences.lengths)[np.linspace(0.97 * len(self.queries), 0, CHECKED_ROWS).astype(int)]
            batch = training_batch(sequences, rows, int(sequences.lengths[rows].max()), rows, CHECKED_ROWS)
            inputs = fitted.linker.inputs(jax.numpy.asarray(data["table"]), batch)
            without_dropout = dataclasses.replace(fitted, linker=dataclasses.replace(fitted.linker, dropout=0.0))
            loss = without_dropout.linker.task(without_dropout, InMemory(self.queries), InMemory()).loss
        else:
            data = {name: np.concatenate([batch[name] for _, batch in self.ready]) for name in self.ready[0][1]}
            rows = np.arange(CHECKED_ROWS)
            batch = {name: array[rows] for name, array in data.items()}
            batch["weight"] = np.full(len(rows), 1 / len(rows), np.float32)
            inputs = batch["ft"], batch["rt"]
            loss = self.task.loss
        gradient_of = jit(in_precision(jax.grad(loss, has_aux=True), "float32"))
        gradients, _ = gradient_of(fitted.variables, self.task.constants, batch)
        logits = jit(in_precision(lambda variables: fitted.network.apply(variables, *inputs), "float32"))(
            fitted.variables
        )
        sizes = {"steps": self.task.steps_per_epoch, "scored": len(rows if self.is_tulse else self.queries["ft"])}
        expected = {"gradient": gradients, "rows": rows, "logits": logits}
        arrays: dict[str, Any] = records.to_arrays(fitted.variables | data | expected | sizes)
        np.savez(Path(path), **arrays)

    def train(self, steps: int | None = None) -> None:
        for _ in itertools.islice(loop.run_steps(self.task, self.stepper, Progress()), steps):
            pass
        self.stepper.take_loss()

    def infer(self) -> None:
        if self.is_tulse:
            list(score_in_pieces(self.fitted, self.queries, self.fitted.users))
        else:
            self.fitted.logits(self.queries, SCORED_SECTIONS)

    def peak_flops(self) -> float:
        """Of a large product, the most that this device is seen to do."""
        matrix = in_precision(operand, self.task.precision)(jax.numpy.ones((2048, 2048)))
        multiply = jit(in_precision(product, self.task.precision))
        seconds = []
        for _ in range(8):
            started = time.perf_counter()
            multiply(matrix, matrix).block_until_ready()
            seconds.append(time.perf_counter() - started)
        return 2 * 2048**3 / min(seconds)
