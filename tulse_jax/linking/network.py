"""A linker that classifies whole sequences: encoding, encoder, pooling, classifier, on the common loop."""

import abc
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath

from tulse_jax.data import ragged
from tulse_jax.data.shards import Host, host_rows
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.errors import InputError
from tulse_jax.linking import encodings, evaluation
from tulse_jax.linking.linker import Linker
from tulse_jax.linking.scores import Scores
from tulse_jax.training import buckets, hosts, weights
from tulse_jax.training.progress import Progress
from tulse_jax.training.step import in_precision, jit
from tulse_jax.training.task import Batch, Params, Task

MAX_POINTS = 16_384
MAX_TRANSFORMER_POINTS = 2048
SCORED_POINTS = 2048
SCORED_ROWS = 256


class SequenceClassifier(nn.Module):
    encoder: nn.Module
    pooling: nn.Module
    classifier: nn.Module

    def __call__(self, table: jax.Array, batch: Batch) -> jax.Array:
        points = table[batch["tokens"].swapaxes(0, 1)].sum(2)
        mask = (jnp.arange(len(points))[:, None] < batch["length"]).astype(table.dtype)
        outputs, final = self.encoder(points, mask)
        return self.classifier(self.pooling(outputs, final, mask), batch.get("seed"))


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
        self._placed: list[Any] = []

    @functools.cached_property
    def network(self) -> nn.Module:
        """Built once the encoding is known."""
        return self.build()

    @functools.cached_property
    def _apply(self) -> Any:
        return jit(self.network.apply)

    @abc.abstractmethod
    def build(self) -> nn.Module:
        """A module that takes the table and a batch, and returns logits."""

    def _refuse_long(self, lengths: np.ndarray) -> None:
        whole_attention = self.recipe.encoder == "transformer" or self.own.encoding == "index"
        if lengths.max(initial=0) > (limit := MAX_TRANSFORMER_POINTS if whole_attention else MAX_POINTS):
            raise InputError(
                f"A trajectory has {lengths.max():,} points after thinning, and this model takes {limit:,}. "
                "Use --model=evidence, a larger --cell_meters, or shorter trajectories (--max_hours)."
            )

    def tokens(self, trajectories: Trajectories) -> np.ndarray:
        return encodings.tokens(self.arrays, trajectories)

    def loss(self, params: Params, table: jax.Array, batch: Batch) -> jax.Array:
        """TULSE, equation 13."""
        logits = self.network.apply(params, table, batch)
        return (optax.softmax_cross_entropy_with_integer_labels(logits, batch["user"]) * batch["weight"]).sum()

    def fit(self, checkpoints: epath.Path) -> Progress:
        from tulse_jax.training.loop import train  # Orbax is slow to import, and scoring does without it.

        params, progress = train(self.task(), self.training, checkpoints)
        self.set_params(params)
        return progress

    def set_params(self, params: Params) -> None:
        self.arrays |= weights.flatten(params)
        self._placed = []

    def task(self) -> Task:
        histogram = np.zeros(MAX_POINTS + 1, np.int64)
        for part in ("test", "validation", "train"):
            for shard in self.dataset.shards(part):
                self._refuse_long(lengths := self.dataset.lengths(part, shard))
                histogram += np.bincount(lengths, minlength=len(histogram)) * (part == "train")
        self.arrays |= encodings.fit_encoding(self.recipe.encoding, self.dataset, self.training.seed)
        choose = buckets.choose_shapes if self.settings.batching == "by_length" else buckets.shuffled_shapes
        shapes = choose(histogram, self.recipe.batch_size)
        self.arrays["steps"] = np.array([shape.steps for shape in shapes])
        host, shards = hosts.this_host(), self.dataset.shards("train")

        @functools.lru_cache(maxsize=1)  # Most data sets have one shard, which is then read once.
        def load(shard: int) -> tuple[Trajectories, np.ndarray]:
            trajectories = self.dataset.trajectories("train", shard, host).thinned()
            return trajectories, self.tokens(trajectories)

        def batches(epoch: int) -> Iterator[tuple[int, Batch]]:
            random = np.random.default_rng([self.training.seed, epoch])
            for shard in random.permutation(len(shards)):
                planned, (trajectories, tokens) = self._plan(shard, shapes, host, random), load(shard)
                for step in random.permutation(len(planned)):
                    shape, rows = planned[step]
                    seeds = ragged.mix(self.training.seed, epoch, shard, host[0], rows)
                    yield shape, self.training_batch(trajectories, tokens, rows, shapes[shape].steps, seeds)

        def evaluate(params: Params) -> float | None:
            self.set_params(params)
            return evaluation.validation_accuracy(self)

        steps = sum(len(self._plan(shard, shapes, host, np.random.default_rng(0))) for shard in shards)
        sample = self.dataset.trajectories("train", 0).take(np.arange(1)).thinned()
        examples = [
            self.training_batch(sample, self.tokens(sample), rows, shape.steps, rows)
            for shape in shapes
            for rows in [np.zeros(buckets.rows_per_host(shape, host[1]), np.int64)]
        ]
        table = self.arrays["table"]
        return Task(
            init=lambda key: self.network.init(key, jnp.zeros((1, table.shape[1])), examples[0]),
            loss=self.loss,
            optimizer=optax.adam(paper_schedule(self.recipe.learning_rate, steps)),
            shapes=examples,
            batches=batches,
            steps_per_epoch=steps,
            epochs=self.recipe.epochs,
            evaluate=evaluate,
            constants=table,
            averaging=self.settings.averaging,
        )

    def _plan(
        self, shard: int, shapes: list[buckets.Shape], host: Host, random: np.random.Generator
    ) -> list[tuple[int, np.ndarray]]:
        """Every host plans for all, from the lengths alone, and so takes the same steps in the same shapes."""
        lengths = self.dataset.lengths("train", shard)
        by_host = [lengths[host_rows(len(lengths), (number, host[1]))] for number in range(host[1])]
        planned = buckets.plan(by_host, shapes, random, by_length=self.settings.batching == "by_length")
        return [(shape, rows[host[0]]) for shape, rows in planned]

    def training_batch(
        self, trajectories: Trajectories, tokens: np.ndarray, rows: np.ndarray, steps: int, seeds: np.ndarray
    ) -> Batch:
        return _batch(trajectories, tokens, rows, steps) | {
            "user": trajectories.user[rows].astype(np.int32),
            # Over the full size, so that a trajectory weighs the same in a small batch as in a full one.
            "weight": np.full(len(rows), 1 / self.recipe.batch_size, np.float32),
            "seed": seeds.astype(np.uint32),
        }

    def score(self, queries: Trajectories) -> Scores:
        self._refuse_long(queries.lengths)
        if not self._placed:
            dtype = hosts.compute_type(self.training.precision)
            inputs = in_precision((weights.unflatten(self.arrays), self.arrays["table"]), dtype)
            self._placed = [jax.device_put(inputs, device) for device in jax.local_devices()]
        # The shapes depend on the model alone, so that compiled programs serve every later input.
        trained = self.arrays["steps"]
        ladder = np.concatenate([trained, 2 ** np.arange(int(trained[-1]).bit_length(), 15)])
        rung, tokens = np.searchsorted(ladder, queries.lengths), self.tokens(queries)
        pending: list[tuple[np.ndarray, jax.Array]] = []
        for index in np.unique(rung):
            members, steps = np.flatnonzero(rung == index), int(ladder[index])
            size = int(np.clip(SCORED_POINTS // steps, 1, SCORED_ROWS))
            for rows in np.split(members, np.arange(size, len(members), size)):
                batch = _batch(queries, tokens, np.resize(rows, size), steps)
                pending.append((rows, self._apply(*self._placed[len(pending) % len(self._placed)], batch)))
        logits = np.empty((len(queries), self.users), np.float32)
        for rows, result in pending:
            logits[rows] = np.asarray(result)[: len(rows)]
        return Scores.of_all_users(logits)


def _batch(trajectories: Trajectories, tokens: np.ndarray, rows: np.ndarray, steps: int) -> Batch:
    return {
        "tokens": buckets.padded(tokens, trajectories.offsets, rows, steps),
        "length": trajectories.lengths[rows].astype(np.int32),
    }
