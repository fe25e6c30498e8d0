"""Detectors that train a Flax network on the common loop, with fresh dummies in every epoch."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Integer

from tulse_jax.core import ragged
from tulse_jax.core.rates import auroc
from tulse_jax.dummies import generators, sections
from tulse_jax.dummies.detector import WINDOWS_AT_ONCE, Detector, FittedDetector, Verdicts, WindowPoints, Windows
from tulse_jax.dummies.generators import Crowd, Generate
from tulse_jax.dummies.settings import NetworkDetectorSettings, SectionSettings, listed
from tulse_jax.dummies.thresholds import scored
from tulse_jax.dummies.tracks import Tracks
from tulse_jax.training import buckets, hosts, precision
from tulse_jax.training.inference import Inference
from tulse_jax.training.method import Context, Weights, apply_in_training
from tulse_jax.training.task import Batch, Task, Variables

EPOCH_TRACKS = 60_000
SCORED_SECTIONS = 320
DUMMY = 0
REAL = 1

Examples = Callable[[Tracks, Crowd, np.random.Generator], Batch]
"""Makes rows of features with a `label` and a `weight`, in a number that depends only on the number of tracks."""


def features_in(batch: Batch) -> Batch:
    return {name: array for name, array in batch.items() if name not in ("label", "weight", "seed")}


@functools.lru_cache(maxsize=8)
def _program(detector: NetworkDetector, arithmetic: str) -> Inference:
    network = detector.build()
    return Inference(lambda variables, features: network.apply(variables, **features, train=False), arithmetic)


@dataclasses.dataclass(frozen=True, eq=False)
class FittedNetwork(Weights, FittedDetector):
    detector: NetworkDetector

    @property
    def network(self) -> nn.Module:
        return self.detector.build()

    def logits(self, features: Batch, rows_at_once: int) -> np.ndarray:
        program = _program(self.detector, precision.resolve(self.detector.precision))
        return program.with_weights(self.variables).in_pieces(features, rows_at_once).astype(np.float64)


@dataclasses.dataclass(frozen=True)
class NetworkDetector(NetworkDetectorSettings, Detector):
    @abc.abstractmethod
    def build(self) -> nn.Module:
        """A module that takes the features and `train` as keywords, and returns logits [rows, ..., classes]."""

    @abc.abstractmethod
    def mixture(self) -> list[tuple[Generate, float]]:
        """The generators that it trains on, and the share of each."""

    def optimizer(self, steps_per_epoch: int) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    def training_dummies(
        self, real: Tracks, crowd: Crowd, random: np.random.Generator
    ) -> tuple[Float[np.ndarray, "tracks points 2"], Integer[np.ndarray, " tracks"]]:
        """One for each track, and the number of its generator."""
        chosen, shares = zip(*self.mixture(), strict=True)
        kind = np.zeros(len(real), np.int64)
        if len(chosen) > 1:
            kind = random.choice(len(chosen), len(real), p=np.divide(shares, sum(shares)))
        dummy = np.empty_like(real.degrees)
        for number in np.unique(kind):
            some = real.take(kind == number)
            dummy[kind == number] = generators.generate(chosen[number], some.degrees, some.user, 1, crowd, random)[:, 0]
        return dummy, kind

    def validation_windows(self, validation: Tracks) -> tuple[WindowPoints, WindowPoints]:
        """Of dummies and of real tracks. The dummies are of the kinds that it trains on, and of no others."""
        real = validation.sample()
        dummies, _ = self.training_dummies(real, validation.crowd(), np.random.default_rng(0))
        return real.windows(real.rewritten(dummies)), real.windows()

    def task(self, examples: Examples, train: Tracks, evaluate: Callable[[Variables], float | None]) -> Task:
        network = self.build()
        crowd = train.crowd()
        host = hosts.this_host()
        pieces = ragged.pieces(min(len(train), EPOCH_TRACKS), WINDOWS_AT_ONCE)
        chances = train.importance() / train.importance().sum()

        def seeded(batch: Batch, *keys: int) -> Batch:
            return batch | {"seed": ragged.mix(self.seed, *keys, np.arange(buckets.rows_in(batch))).astype(np.uint32)}

        def batches(epoch: int) -> Iterator[tuple[int, Batch]]:
            """Each host makes the same dummies, and takes its rows of each batch."""
            random = np.random.default_rng([self.seed, epoch])
            chosen = random.choice(len(train), sum(map(len, pieces)), p=chances)
            for number, piece in enumerate(pieces):
                made = seeded(examples(train.take(chosen[piece]), crowd, random), epoch, number)
                made["weight"] = made["weight"] / self.batch_size
                for rows in buckets.shuffled(buckets.rows_in(made), self.batch_size, host, random):
                    yield 0, {name: array[rows] for name, array in made.items()}

        def loss(variables: Variables, _: None, batch: Batch) -> tuple[jax.Array, Variables]:
            """Each output of a row has its own: a loss on their mixture can collapse to one class."""
            logits, changed = apply_in_training(network, variables, batch, **features_in(batch))
            labels = jnp.broadcast_to(batch["label"], logits.shape[-2::-1]).T
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            return (losses.reshape(*batch["weight"].shape, -1).sum(-1) * batch["weight"]).sum(), changed

        of_one_track = seeded(examples(train.take(slice(1)), crowd, np.random.default_rng(0)))
        rows = np.arange(math.ceil(self.batch_size / host[1])) % buckets.rows_in(of_one_track)
        shape = {name: array[rows] for name, array in of_one_track.items()}
        steps = sum(math.ceil(len(piece) * buckets.rows_in(of_one_track) / self.batch_size) for piece in pieces)
        return Task(
            settings=self,
            init=lambda key: dict(network.init(key, **features_in(shape), train=False)),
            loss=loss,
            optimizer=self.optimizer(steps),
            shapes=[shape],
            batches=batches,
            steps_per_epoch=steps,
            evaluate=evaluate,
            measure="AUROC",
            precision=precision.resolve(self.precision),
        )

    def trained[Fitted: FittedNetwork](
        self, untrained: Fitted, examples: Examples, train: Tracks, validation: Tracks, context: Context
    ) -> Fitted:
        """At the epoch with the best AUROC of single sections, or at the last with no validation tracks."""
        windows = self.validation_windows(validation) if len(validation) else None

        def validation_auroc(variables: Variables) -> float | None:
            if windows is None:
                return None
            dummies, real = windows
            fitted = untrained.with_variables(variables)
            return auroc(scored(fitted.score(dummies).section), scored(fitted.score(real).section))

        variables, _ = context.trainer.run(self.task(examples, train, validation_auroc))
        return untrained.with_variables(variables)


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSections(FittedNetwork):
    detector: SectionDetector

    def section_logits(self, windows: Windows) -> Float[np.ndarray, "windows 5 *outputs 2"]:
        features = self.detector.features(windows.segments.reshape(-1, sections.SECTION_POINTS - 1))
        logits = self.logits(features, SCORED_SECTIONS)
        return logits.reshape(*windows.moving.shape, *logits.shape[1:])

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        return logits[..., DUMMY] - logits[..., REAL]

    @property
    def discrimination(self) -> float:
        return self.detector.discrimination

    def verdicts(self, windows: Windows) -> Verdicts:
        return Verdicts.by_majority(self.log_odds(self.section_logits(windows)), self.discrimination)


@dataclasses.dataclass(frozen=True)
class SectionDetector(SectionSettings, NetworkDetector):
    """It judges each section alone, and trains on the paper's algorithm 3. A subclass writes `build`.

    The logits are [sections, (dummy, real)].
    """

    fitted: ClassVar[type[FittedSections]] = FittedSections

    def features(self, segments: np.ndarray) -> dict[str, Any]:
        """The paper's FT [sections, 7, 2] and RT [sections, 8, 2], from complex segments [sections, 7]."""
        return {"ft": sections.feature_trajectory(segments), "rt": sections.relative_trajectory(segments)}

    def own_generators(self) -> dict[str, Generate]:
        algorithm_3 = functools.partial(generators.segments, turn_degrees=self.turn_degrees, stretch=self.stretch)
        return {"algorithm 3": algorithm_3}

    def mixture(self) -> list[tuple[Generate, float]]:
        chosen = [*self.own_generators().values(), *map(generators.named, listed(self.train_on))]
        return [(generator, 1.0) for generator in chosen]

    def examples(self, real: Tracks, crowd: Crowd, random: np.random.Generator) -> Batch:
        dummy, _ = self.training_dummies(real, crowd, random)
        both = real.half_rewritten([dummy, real.degrees], random)
        segments = sections.segments_of(both).reshape(-1, sections.SECTION_POINTS - 1)
        label = np.repeat(np.array([DUMMY, REAL], np.int32), len(segments) // 2)
        return self.features(segments) | {"label": label, "weight": sections.moves(segments).astype(np.float32)}

    def fit(self, train: Tracks, validation: Tracks, context: Context) -> FittedSections:
        return self.trained(self.fitted(self), self.examples, train, validation, context)
