"""What every detector is. A score is the log odds of a dummy; a window is up to five sections in a row."""

import abc
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np
import optax
from etils import epath

from tulse_jax.data.shards import host_rows
from tulse_jax.dummies import sections
from tulse_jax.dummies.generators import Crowd
from tulse_jax.dummies.settings import DETECTORS
from tulse_jax.dummies.settings import DetectorSettings
from tulse_jax.dummies.tracks import Tracks
from tulse_jax.core.errors import Diverged
from tulse_jax.core.prefetch import prefetched
from tulse_jax.training import hosts
from tulse_jax.training import precision
from tulse_jax.training import weights
from tulse_jax.training.compiling import jit
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import TrainSettings
from tulse_jax.training.task import Batch
from tulse_jax.training.task import Params
from tulse_jax.training.task import Task

TRACKS_AT_ONCE = 4096
EPOCH_TRACKS = 60_000


@dataclasses.dataclass(frozen=True)
class Verdicts:
    """Both are [windows, 5]. The sections that move come first, and NaN stands for the rest."""

    section: np.ndarray
    """The score of each section alone."""
    leading: np.ndarray
    """The score of the first 1, 2, ... sections together."""


@dataclasses.dataclass
class Detector(abc.ABC):
    settings: DetectorSettings
    training: TrainSettings
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    section_false_alarms: ClassVar[float]
    """The rate that its threshold is set for when it is measured."""
    epochs: ClassVar[int]
    batch_size: ClassVar[int]
    learning_rate: ClassVar[float]
    scored_windows: ClassVar[int] = 512

    def __post_init__(self) -> None:
        self.network = self.build()
        self._precision = precision.resolve(self.training.precision)
        self._apply = jit(precision.in_precision(self.network.apply, self._precision))

    @abc.abstractmethod
    def build(self) -> nn.Module: ...

    @abc.abstractmethod
    def inputs(self, degrees: np.ndarray, segments: np.ndarray) -> Batch:
        """For windows [windows, 5, 8, 3]."""

    @abc.abstractmethod
    def verdicts(self, outputs: np.ndarray, moving: np.ndarray) -> Verdicts: ...

    @abc.abstractmethod
    def training_dummies(
        self, real: Tracks, crowd: Crowd, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """One for each track, and the number of its kind."""

    @abc.abstractmethod
    def examples(self, real: Tracks, crowd: Crowd, random: np.random.Generator) -> Batch:
        """Training rows with a `weight`, in a number that depends only on the number of tracks."""

    @abc.abstractmethod
    def loss(self, params: Params, _: None, batch: Batch) -> jax.Array: ...

    def prepare(self, train: Tracks) -> None:  # noqa: B027
        """Count whatever the network needs beside its weights."""

    def schedule(self, rate: float, steps_per_epoch: int) -> optax.ScalarOrSchedule:
        return rate

    def apply_in_pieces(self, batch: Batch) -> list[np.ndarray]:
        """The network's outputs, in pieces of one size, so that one compiled program serves."""
        size, count = self.scored_windows, len(next(iter(batch.values())))
        params = jax.device_put(weights.unflatten(self.arrays))
        pieces = [
            self._apply(
                params, {name: np.resize(a[first : first + size], (size, *a.shape[1:])) for name, a in batch.items()}
            )
            for first in range(0, count, size)
        ]
        return [np.asarray(piece)[: count - number * size] for number, piece in enumerate(pieces)]

    def outputs(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's outputs, and which sections move, with those sections first."""

        def prepared(first: int) -> tuple[Batch, np.ndarray]:
            degrees, segments, moving = moving_first(windows[first : first + TRACKS_AT_ONCE])
            return self.inputs(degrees, segments), moving

        results, masks = [], []
        for batch, moving in prefetched(map(prepared, range(0, len(windows), TRACKS_AT_ONCE))):
            results += self.apply_in_pieces(batch)
            masks.append(moving)
        return np.concatenate(results).astype(np.float64), np.concatenate(masks)

    def score(self, windows: np.ndarray) -> Verdicts:
        outputs, moving = self.outputs(windows)
        if not np.isfinite(outputs[moving]).all():
            raise Diverged("The detector gave scores that are NaN. Train it again, with a lower --learning_rate.")
        found = self.verdicts(outputs, moving)
        return Verdicts(np.where(moving, found.section, np.nan), np.where(moving, found.leading, np.nan))

    def trajectory_scores(self, found: Verdicts, trajectory: np.ndarray) -> np.ndarray:
        """From the windows of trajectories 0, 1, ...: their mean, weighted by the sections in each."""
        counts = np.isfinite(found.section).sum(1)
        whole = found.leading[np.arange(len(counts)), counts - 1]
        return np.bincount(trajectory, whole * counts) / np.bincount(trajectory, counts)

    def task(self, train: Tracks, evaluate: Callable[[], float | None]) -> Task:
        self.prepare(train)
        crowd, host = Crowd.of_tracks(train.degrees, train.user), hosts.this_host()
        size, count = self.training.batch_size or self.batch_size, min(len(train), EPOCH_TRACKS)

        chances = train.importance() / train.importance().sum()

        def batches(epoch: int) -> Iterator[tuple[int, Batch]]:
            random = np.random.default_rng([self.training.seed, epoch])
            # Fresh dummies every epoch. Each host makes the same ones, and takes its rows of each batch.
            for chosen in np.array_split(random.choice(len(train), count, p=chances), -(-count // TRACKS_AT_ONCE)):
                examples = self.examples(train.take(chosen), crowd, random)
                examples["weight"] /= size
                order = random.permutation(len(examples["weight"]))
                for rows in np.split(order, np.arange(size, len(order), size)):
                    yield (0, {name: array[rows[host_rows(len(rows), host)]] for name, array in examples.items()})

        def with_params(params: Params) -> float | None:
            self.arrays |= weights.flatten(params)
            return evaluate()

        sample = self.examples(train.take(slice(1)), crowd, np.random.default_rng(0))
        shape = {name: np.resize(array, (-(-size // host[1]), *array.shape[1:])) for name, array in sample.items()}
        pieces = np.array_split(np.arange(count), -(-count // TRACKS_AT_ONCE))
        steps = sum(-(-len(piece) * len(sample["weight"]) // size) for piece in pieces)
        rate = self.learning_rate if self.training.learning_rate is None else self.training.learning_rate
        return Task(
            init=functools.partial(self.network.init, batch=shape),
            loss=self.loss,
            optimizer=optax.adam(self.schedule(rate, steps)),
            shapes=[shape],
            batches=batches,
            steps_per_epoch=steps,
            epochs=self.training.epochs or self.epochs,
            evaluate=with_params,
            precision=self._precision,
        )

    def fit(self, train: Tracks, evaluate: Callable[[], float | None], checkpoints: epath.Path) -> Progress:
        from tulse_jax.training import loop  # Orbax is slow to import
        from tulse_jax.training import and scoring does without it.

        params, progress = loop.train(self.task(train, evaluate), self.training, checkpoints)
        self.arrays |= weights.flatten(params)
        return progress


def moving_first(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions, segments and whether each section moves, with those that do at the front of their window."""
    segments = sections.segments_of(windows)
    moving = sections.moves(segments)
    order = np.arange(len(windows))[:, None], np.argsort(~moving, axis=1, kind="stable")
    return windows[order], segments[order], moving[order]


def detector_class(name: str) -> type[Detector]:
    module, _, attribute = DETECTORS[name].partition(":")
    return getattr(importlib.import_module(module, __package__), attribute)
