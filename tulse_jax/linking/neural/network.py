"""A linker that classifies whole sequences: encoding, encoder, pooling, classifier, on the common loop."""

import abc
import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath

from tulse_jax.core import ragged
from tulse_jax.data.shards import Host
from tulse_jax.data.shards import host_rows
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.core.errors import InputError
from tulse_jax.layers.sequence_classifier import SequenceClassifier as SequenceClassifier
from tulse_jax.linking.neural import encodings
from tulse_jax.linking.neural.inference import Inference
from tulse_jax.linking.linker import Linker
from tulse_jax.linking.scores import Scores
from tulse_jax.linking.neural.sequences import Sequences
from tulse_jax.training import buckets
from tulse_jax.training import hosts
from tulse_jax.training import precision
from tulse_jax.training import weights
from tulse_jax.training.progress import Progress
from tulse_jax.training.task import Batch
from tulse_jax.training.task import Params
from tulse_jax.training.task import Task

MAX_POINTS = 16_384
MAX_TRANSFORMER_POINTS = 2048
MAX_TRANSFORMER_SHAPES = 8  # Each of its programs compiles several times as long.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A model's own values of the settings that are left unset."""

    encoding: str
    encoder: str
    units: int
    dropout: float
    epochs: int = 100
    batch_size: int = 64
    learning_rate: float = 1e-3


def paper_schedule(learning_rate: float, steps_per_epoch: int) -> optax.Schedule:
    """TULSE, section 4.4: times 0.8 every 10 epochs, down to a tenth."""
    return optax.exponential_decay(
        learning_rate, 10 * steps_per_epoch, 0.8, staircase=True, end_value=learning_rate / 10
    )


class NetworkLinker(Linker):
    own: ClassVar[Recipe]

    def __post_init__(self) -> None:
        super().__post_init__()
        given = dataclasses.asdict(self.settings) | dataclasses.asdict(self.training)
        names = (field.name for field in dataclasses.fields(Recipe))
        self.recipe = dataclasses.replace(self.own, **{n: given[n] for n in names if given[n] is not None})
        self._precision = precision.resolve(self.training.precision, self.recipe.units)
        self._weights_are_placed = False
        # Most data sets have one shard of each part, which is then read once.
        self._shard = functools.lru_cache(maxsize=2)(self._read_shard)

    @functools.cached_property
    def network(self) -> nn.Module:
        """Built once the encoding is known."""
        return self.build()

    @functools.cached_property
    def _inference(self) -> Inference:
        # A model that was trained in float32 gives the same answers on every device.
        scoring = self._precision if self.arrays.get("trained_in_bfloat16") else "float32"
        return Inference(self.network, self._tokens_per_point, MAX_POINTS, scoring)

    @property
    def _tokens_per_point(self) -> int:
        return self.tokens(Trajectories.join([])).shape[1]

    def _initial_params(self, key: jax.Array) -> Params:
        """From one point, since no weight depends on a batch's shape."""
        one, rows = np.ones(1, np.int32), np.zeros(1, np.int32)
        point = Sequences(np.zeros((1, self._tokens_per_point), np.int32), lengths=one, user=rows)
        return self.network.init(key, jnp.asarray(self.arrays["table"][-1:]), self.training_batch(point, rows, 1, rows))

    @abc.abstractmethod
    def build(self) -> nn.Module:
        """A module that takes the table and a batch, and returns logits."""

    @property
    def has_transformer(self) -> bool:
        return self.recipe.encoder == "transformer"

    def _refuse_long(self, lengths: np.ndarray) -> None:
        if lengths.max(initial=0) > (limit := MAX_TRANSFORMER_POINTS if self.has_transformer else MAX_POINTS):
            raise InputError(
                f"A trajectory has {lengths.max():,} points after thinning, and this model takes {limit:,}. "
                "Use --model=evidence, a larger --cell_meters, or shorter trajectories (--max_hours)."
            )

    def tokens(self, trajectories: Trajectories) -> np.ndarray:
        return encodings.tokens(self.arrays, trajectories)

    def sequences(self, trajectories: Trajectories) -> Sequences:
        return Sequences(self.tokens(trajectories), trajectories.lengths, trajectories.user)

    def _read_shard(self, part: str, shard: int, host: Host) -> Sequences:
        return self.sequences(self.dataset.trajectories(part, shard, host).thinned())

    def training_sequences(self, shard: int, host: Host, epoch: int) -> Sequences:
        return self._shard("train", shard, host)

    def training_lengths(self, shard: int, epoch: int) -> np.ndarray:
        """Of all hosts' `training_sequences`."""
        return self.dataset.lengths("train", shard)

    def training_histogram(self, trajectories_by_length: np.ndarray) -> np.ndarray:
        """What the shapes of training are chosen for. No epoch has a longer sequence."""
        return trajectories_by_length

    def rows_at_once(self, batch: Batch) -> float:
        return math.inf

    def loss(self, params: Params, table: jax.Array, batch: Batch) -> jax.Array:
        """TULSE, equation 13."""
        logits = self.network.apply(params, table, batch)
        return (optax.softmax_cross_entropy_with_integer_labels(logits, batch["user"]) * batch["weight"]).sum()

    def fit(self, checkpoints: epath.Path) -> Progress:
        from tulse_jax.training.loop import train  # Orbax is slow to import
        from tulse_jax.training.loop import and scoring does without it.

        params, progress = train(self.task(), self.training, checkpoints)
        self.set_params(params)
        self.arrays["trained_in_bfloat16"] = np.array(progress.in_bfloat16)
        return progress

    def set_params(self, params: Params) -> None:
        self.arrays |= weights.flatten(params)
        self._weights_are_placed = False

    def task(self) -> Task:
        histogram = np.zeros(MAX_POINTS + 1, np.int64)
        for part in ("test", "validation", "train"):
            for shard in self.dataset.shards(part):
                self._refuse_long(lengths := self.dataset.lengths(part, shard))
                histogram += np.bincount(lengths, minlength=len(histogram)) * (part == "train")
        self.arrays |= encodings.fit_encoding(self.recipe.encoding, self.dataset, self.training.seed)
        self.arrays["trained_in_bfloat16"] = np.array(self._precision == "bfloat16")
        shapes = self._shapes_for(self.training_histogram(histogram))
        host, shards = hosts.this_host(), self.dataset.shards("train")

        def batches(epoch: int) -> Iterator[tuple[int, Batch]]:
            random = np.random.default_rng([self.training.seed, epoch])
            for shard in random.permutation(len(shards)).tolist():
                planned = self._plan(shard, epoch, shapes, random)
                sequences = self.training_sequences(shard, host, epoch)
                for step in random.permutation(len(planned)):
                    shape, rows = planned[step]
                    seeds = ragged.mix(self.training.seed, epoch, shard, host[0], rows)
                    yield shape, self.training_batch(sequences, rows, shapes[shape].steps, seeds)

        def evaluate(params: Params) -> float | None:
            self.set_params(params)
            return self.validation_accuracy()

        steps = sum(len(self._plan(shard, 0, shapes, np.random.default_rng(0))) for shard in shards)
        sample = self.sequences(self.dataset.trajectories("train", 0).take(np.arange(1)).thinned())
        examples = [
            self.training_batch(sample, rows, shape.steps, rows)
            for shape in shapes
            for rows in [np.zeros(buckets.rows_per_host(shape, host[1]), np.int64)]
        ]
        return Task(
            init=self._initial_params,
            loss=self.loss,
            optimizer=optax.adam(paper_schedule(self.recipe.learning_rate, steps)),
            shapes=examples,
            batches=batches,
            steps_per_epoch=steps,
            epochs=self.recipe.epochs,
            evaluate=evaluate,
            precision=self._precision,
            rows_at_once=self.rows_at_once,
            constants=self.arrays["table"],
            averaging=self.settings.averaging,
        )

    def _shapes_for(self, histogram: np.ndarray) -> list[buckets.Shape]:
        choose = buckets.choose_shapes if self.settings.batching == "by_length" else buckets.shuffled_shapes
        most = MAX_TRANSFORMER_SHAPES if self.has_transformer else buckets.MAX_SHAPES
        return choose(histogram, self.recipe.batch_size, most)

    def _plan(
        self, shard: int, epoch: int, shapes: list[buckets.Shape], random: np.random.Generator
    ) -> list[tuple[int, np.ndarray]]:
        """Every host plans for all, from the lengths alone, and so takes the same steps in the same shapes."""
        lengths, (own, count) = self.training_lengths(shard, epoch), hosts.this_host()
        by_host = [lengths[host_rows(len(lengths), (number, count))] for number in range(count)]
        planned = buckets.plan(by_host, shapes, random, by_length=self.settings.batching == "by_length")
        return [(shape, rows[own]) for shape, rows in planned]

    def training_batch(self, sequences: Sequences, rows: np.ndarray, steps: int, seeds: np.ndarray) -> Batch:
        return sequences.batch(rows, steps) | {
            # Over the full size, so that a trajectory weighs the same in a small batch as in a full one.
            "weight": np.full(len(rows), 1 / self.recipe.batch_size, np.float32),
            "seed": seeds.astype(np.uint32),
        }

    def _ready_inference(self) -> Inference:
        if not self._weights_are_placed:
            params = weights.unflatten(self.arrays)
            if any(name.endswith("hidden/kernel") for name in self.arrays):
                params = weights.from_version_1(params, jax.eval_shape(self._initial_params, jax.random.key(0)))
            self._inference.use(params, self.arrays["table"])
            self._weights_are_placed = True
        return self._inference

    def validation_accuracy(self) -> float | None:
        hits = count = 0
        for shard in self.dataset.shards("validation"):
            sequences = self._shard("validation", shard, hosts.this_host())
            hits += self._ready_inference().hits(sequences)
            count += len(sequences.lengths)
        hits, count = hosts.total(hits, count)
        return hits / count if count else None

    def score(self, queries: Trajectories) -> Scores:
        self._refuse_long(queries.lengths)
        distinct, equal = self.sequences(queries).distinct()
        return Scores.of_all_users(self._ready_inference().logits(distinct, self.users)).take(equal)
