"""PyTorch's side of the benchmark. Its batches are made and put on the device before any clock starts."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks import twins
from benchmarks.cuda_graphs import Recorded
from benchmarks.measure import TRIAL_STEPS

TULSE_DROPOUT = 0.6
BATCH_SIZES = {"tulse": 64, "dummy_cnn": 256}
INFERENCE_POINTS = (1024, 4096, 16384) if torch.cuda.is_available() else (1024, 4096)


class TorchSide:
    def __init__(self, model: str, path: str, precision: str, tuning: dict[str, bool]) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.backends.cudnn.allow_tf32 = False
        torch.set_flush_denormal(True)  # As XLA does.
        self.data = dict(np.load(path))
        self.is_tulse = model == "tulse"
        self.plain = tuning.get("plain", False)
        self.twin = (twins.Tulse if self.is_tulse else twins.DummyCnn)(self.data, twins.Tuning(**tuning)).to(
            self.device
        )
        graphs = self.twin.tuning.graphs
        self.precision = lambda: torch.autocast(self.device.type, torch.bfloat16, precision == "bfloat16", not graphs)
        self.optimizer = torch.optim.Adam(self.twin.parameters(), fused=not self.plain, capturable=graphs)
        self.step = Recorded(self._step) if graphs else self._step
        self.logits = Recorded(self.twin) if graphs else self.twin
        self.disagreement = self._disagreement()

        random = np.random.default_rng(0)
        order = random.permutation(len(self.data["label"]))
        if self.is_tulse and not self.plain:
            order = order[np.argsort(self.data["lengths"][order], kind="stable")]
        training = (
            self._cut(order, BATCH_SIZES[model]) if not self.plain else np.array_split(order, int(self.data["steps"]))
        )
        self.batches = [self._batch(training[number]) for number in random.permutation(len(training))]
        scored = order if self.is_tulse else np.resize(order, int(self.data["scored"]))
        self.inference = [self._batch(rows) for rows in training]
        started = time.perf_counter()
        self._train(self.batches if graphs else self.batches[: 2 if self.plain else TRIAL_STEPS])
        if not self.plain:
            choices = [[self._batch(rows) for rows in self._cut(scored, 1024, points)] for points in INFERENCE_POINTS]
            self._infer([batch for choice in choices for batch in choice] if graphs else choices[0][::4])
            self.compile_seconds = time.perf_counter() - started
            self.inference = min(choices, key=lambda batches: self._seconds(self._infer, batches))

    def _cut(self, order: np.ndarray, most_rows: int, most_points: int | None = None) -> list[np.ndarray]:
        """Batches of rows in order of length. A training batch ends early only to spare a long tail its padding."""
        if not self.is_tulse:
            size = most_points // 4 if most_points else most_rows
            return np.split(order, np.arange(size, len(order) - size + 1, size))[: len(order) // size]
        lengths = self.data["lengths"][order]
        cuts = []
        first = 0
        for row, length in enumerate(lengths):
            padded = (row + 1 - first) * length
            wasted = padded - lengths[first : row + 1].sum()
            if row > first and (row - first == most_rows or padded > (most_points or np.inf) or wasted > 400):
                cuts.append(first := row)
        return np.split(order, cuts)

    def _batch(self, rows: np.ndarray) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
        def placed(array: np.ndarray) -> torch.Tensor:
            return torch.tensor(array, device=self.device)

        if self.is_tulse:  # As cuDNN packs them.
            rows = rows[np.argsort(-self.data["lengths"][rows], kind="stable")]
        label = placed(self.data["label"][rows].astype(np.int64))
        if not self.is_tulse:
            return (placed(self.data["ft"][rows]), placed(self.data["rt"][rows])), label[:, None].expand(-1, 2)
        lengths = self.data["lengths"][rows]
        index = (np.cumsum(self.data["lengths"])[rows] - lengths)[:, None] + np.arange(lengths.max())
        tokens = self.data["tokens"].take(index, mode="clip").astype(np.int64)
        return (placed(tokens), placed(np.arange(lengths.max()) < lengths[:, None]), torch.tensor(lengths)), label

    def _disagreement(self) -> float:
        """The largest difference from our logits and gradients, relative to the largest value of each."""
        inputs, label = self._batch(self.data["rows"])
        logits = self.twin(*inputs)
        (functional.cross_entropy(logits, label, reduction="sum") / len(label)).backward()
        found = {f"gradient/params/{n}": g for n, g in self.twin.by_name(lambda weight: weight.grad).items()}
        found["logits"] = logits if self.is_tulse else logits.transpose(1, 2)
        return max(
            float(np.abs(t.detach().cpu().numpy() - self.data[n]).max() / np.abs(self.data[n]).max())
            for n, t in found.items()
        )

    def _step(self, label: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        with self.precision():
            loss = functional.cross_entropy(self.twin(*inputs, rate=TULSE_DROPOUT), label)
        # A batch of single points leaves the recurrent weights out, and Adam then skips them: a gift to the twin.
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def _train(self, batches: Iterable) -> None:
        losses = [self.step(label, *inputs) for inputs, label in batches]
        losses[-1].item()

    def _infer(self, batches: Iterable) -> None:
        self.twin.eval()
        with torch.inference_mode(), self.precision():
            torch.cat([self.logits(*inputs) for inputs, _ in batches]).cpu()
        self.twin.train()

    @staticmethod
    def _seconds(work: Any, batches: list) -> float:
        started = time.perf_counter()
        work(batches)
        return time.perf_counter() - started

    def describe(self) -> dict[str, Any]:
        return {
            "compile_seconds": getattr(self, "compile_seconds", 0.0),
            "disagreement": self.disagreement,
            "version": torch.__version__,
            "steps": len(self.batches),
        }

    def train(self) -> None:
        self._train(self.batches)

    def infer(self) -> None:
        self._infer(self.inference)

    def adam_seconds(self) -> float:
        """Of one fused step on all weights: the memory traffic that no implementation avoids."""
        for weight in self.twin.parameters():
            weight.grad = torch.ones_like(weight)

        def steps(numbers: list) -> None:
            for _ in numbers:
                self.optimizer.step()
            next(self.twin.parameters()).flatten()[0].item()

        return min(self._seconds(steps, list(range(10))) for _ in range(5)) / 10
