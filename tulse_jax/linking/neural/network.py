"""A linker that classifies whole sequences with a Flax network, on the common loop."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Integer

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data.parts import Shards
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.encodings import Encoding, fit_encoding
from tulse_jax.linking.linker import SCORES_AT_ONCE, Context, FittedClassifier, Linker
from tulse_jax.linking.neural import scoring
from tulse_jax.linking.neural.batches import Batches, Examples
from tulse_jax.linking.neural.sequences import Sequences
from tulse_jax.linking.scores import Scores
from tulse_jax.linking.settings import NetworkSettings, SequenceSettings
from tulse_jax.training import buckets, hosts, precision
from tulse_jax.training.inference import Inference
from tulse_jax.training.method import Weights, apply_in_training
from tulse_jax.training.task import Batch, Task, Variables

MAX_POINTS = 16_384
MAX_TRANSFORMER_POINTS = 2048
MAX_TRANSFORMER_SHAPES = 8  # Each of its programs compiles several times as long.
FEATURES_AT_ONCE = 2**27
"""Over all the points of a batch. A point has a feature for each user."""
DECAY_EPOCHS = 10
DECAY_RATE = 0.8
LEAST_RATE_SHARE = 0.1


def paper_schedule(learning_rate: float, steps_per_epoch: int) -> optax.Schedule:
    """TULSE, section 4.4."""
    return optax.exponential_decay(
        learning_rate,
        DECAY_EPOCHS * steps_per_epoch,
        DECAY_RATE,
        staircase=True,
        end_value=LEAST_RATE_SHARE * learning_rate,
    )


@functools.lru_cache(maxsize=8)
def _program(linker: SequenceLinker, users: int, keys: int, method: str, arithmetic: str) -> Inference:
    """Kept apart from any weights, so that validation in each epoch and later scoring compile only once."""
    network = linker.build(users, keys)

    def outputs(weights: tuple[Variables, Any], batch: Batch) -> Any:
        variables, table = weights
        if method != "logits":
            return network.apply(variables, *linker.inputs(table, batch), method=method)
        logits = network.apply(variables, *linker.inputs(table, batch), train=False)
        own = jnp.take_along_axis(logits, batch["user"][:, None], axis=1)
        is_hit = (logits >= own).sum(1) == 1  # A tie never favours the true user.
        return logits, (is_hit & (batch["weight"] > 0)).sum()

    return Inference(outputs, arithmetic, is_large=True)


@dataclasses.dataclass(frozen=True, eq=False)
class FittedNetwork(Weights, FittedClassifier):
    linker: SequenceLinker
    users: int
    timezone: str
    encoding: Encoding
    trained_in_bfloat16: bool = False

    @property
    def network(self) -> nn.Module:
        return self.linker.build(self.users, len(self.encoding.keys))

    @property
    def _arithmetic(self) -> str:
        """A model that was trained in float32 gives the same answers on every device."""
        return self.linker.arithmetic() if self.trained_in_bfloat16 else "float32"

    @functools.cached_property
    def _scoring_weights(self) -> tuple[Variables, Any]:
        return jax.device_put((self.variables, self.linker.table_for_scoring(self, self._arithmetic)))

    @property
    def _most_rows(self) -> int:
        return max(1, SCORES_AT_ONCE // self.users)

    def _outputs(self, method: str, sequences: Sequences) -> list[tuple[np.ndarray, Any]]:
        self.linker.refuse_long(int(sequences.lengths.max(initial=0)))
        program = _program(self.linker, self.users, len(self.encoding.keys), method, self._arithmetic)
        return scoring.in_batches(program.with_weights(self._scoring_weights), sequences, self._most_rows)

    def sequences(self, trajectories: Trajectories) -> Sequences:
        tokens = self.linker.tokens(self.encoding, trajectories, self.timezone)
        return Sequences(tokens, trajectories.lengths, trajectories.user)

    def score(self, queries: Trajectories) -> Scores:
        distinct, equal = self.sequences(queries).distinct()
        logits = scoring.in_order([(rows, logits) for rows, (logits, _) in self._outputs("logits", distinct)])
        return Scores.of_all_users(logits).take(equal)

    def hits(self, sequences: Sequences) -> int:
        """How many have their own user first. Only the counts leave the devices."""
        pieces = map(sequences.take, ragged.pieces(len(sequences.lengths), self._most_rows))
        return int(sum(jax.device_get([hits for piece in pieces for _, (_, hits) in self._outputs("logits", piece)])))

    def _require(self, method: str) -> None:
        if not self.linker.offers(self.network, method):
            raise InputError(f"The network of {type(self.linker).__name__} has no {method}().")

    def embed(self, trajectories: Trajectories) -> Float[np.ndarray, "trajectories width"]:
        self._require("embed")
        return scoring.in_order(self._outputs("embed", self.sequences(trajectories)))

    def attention(self, trajectories: Trajectories) -> Float[np.ndarray, "points heads"]:
        self._require("attention")
        batches = self._outputs("attention", self.sequences(trajectories))
        weights = np.empty((len(trajectories.cell), batches[0][1].shape[1]), np.float32)
        for rows, of_batch in batches:
            by_step = np.asarray(of_batch)[: len(rows)].swapaxes(1, 2)
            lengths = trajectories.lengths[rows]
            is_point = np.arange(by_step.shape[1]) < lengths[:, None]
            weights[ragged.ranges(trajectories.offsets[rows], lengths)] = by_step[is_point]
        return weights


@dataclasses.dataclass(frozen=True)
class SequenceLinker(SequenceSettings, Linker):
    """A subclass writes `encode` and `build`, and may replace any other step."""

    fitted: ClassVar[type[FittedNetwork]] = FittedNetwork

    @abc.abstractmethod
    def encode(self, train: Shards, context: Context) -> Encoding: ...

    @abc.abstractmethod
    def build(self, users: int, cells: int) -> nn.Module:
        """A module that takes `inputs` and the keyword `train`, and returns logits [batch, users]."""

    def tokens(
        self, encoding: Encoding, trajectories: Trajectories, timezone: str
    ) -> Integer[np.ndarray, "points tokens"]:
        return encoding.tokens(trajectories)

    def inputs(self, table: Any, batch: Batch) -> tuple:
        """Points [batch, steps, features], which are zero on padding, and a boolean mask [batch, steps]."""
        mask = jnp.arange(batch["tokens"].shape[1]) < batch["length"][:, None]
        return jnp.where(mask[..., None], table[batch["tokens"]].sum(2), 0), mask

    def optimizer(self, steps_per_epoch: int) -> optax.GradientTransformation:
        return optax.adam(paper_schedule(self.learning_rate, steps_per_epoch))

    def training_logits(
        self, network: nn.Module, variables: Variables, table: Any, batch: Batch
    ) -> tuple[Any, Variables]:
        return apply_in_training(network, variables, batch, *self.inputs(table, batch))

    def losses(self, logits: Any, user: Any) -> Float[jax.Array, " batch"]:
        """TULSE, equation 13."""
        return optax.softmax_cross_entropy_with_integer_labels(logits, user)

    def examples(self, train: Shards, as_sequences: Callable[[Trajectories], Sequences]) -> Examples:
        return Examples(train, as_sequences)

    @property
    def has_transformer(self) -> bool:
        return False

    def arithmetic(self) -> str:
        """What `precision` comes to on this machine."""
        return precision.resolve(self.precision)

    def rows_at_once(self, batch: Batch) -> float:
        return math.inf

    def table_for_scoring(self, fitted: FittedNetwork, arithmetic: str) -> Any:
        return fitted.encoding.table

    def offers(self, network: nn.Module, method: str) -> bool:
        return hasattr(network, method)

    def refuse_long(self, points: int) -> None:
        if points > (limit := MAX_TRANSFORMER_POINTS if self.has_transformer else MAX_POINTS):
            raise InputError(
                f"A trajectory has {points:,} points after thinning, and this model takes {limit:,}. "
                "Use --model=evidence, a larger --cell_meters, or shorter trajectories (--max_hours)."
            )

    def untrained(self, train: Shards, context: Context) -> FittedNetwork:
        """With its encoding, and no weights yet."""
        self.refuse_long(max(context.longest_query, *(int(train.lengths(n).max()) for n in range(len(train)))))
        in_bfloat16 = self.arithmetic() == "bfloat16"
        return self.fitted(self, context.users, context.timezone, self.encode(train, context), in_bfloat16)

    def task(self, untrained: FittedNetwork, train: Shards, validation: Shards) -> Task:
        network = untrained.network
        max_shapes = MAX_TRANSFORMER_SHAPES if self.has_transformer else buckets.MAX_SHAPES
        batches = Batches(self.examples(train, untrained.sequences), self, max_shapes)
        held_out = Examples(validation, untrained.sequences)
        tokens_per_point = untrained.sequences(Trajectories.join([])).tokens.shape[1]
        one_point = Sequences(np.zeros((1, tokens_per_point), np.int32), np.ones(1, np.int32), np.zeros(1, np.int32))

        features = untrained.encoding.table.shape[1]

        def rows_at_once(batch: Batch) -> float:
            return min(self.rows_at_once(batch), max(1, FEATURES_AT_ONCE // (features * batch["tokens"].shape[1])))

        def init(key: jax.Array) -> Variables:
            """From one point, since no weight depends on a batch's shape."""
            table = jnp.zeros((1, features))
            variables = network.init(key, *self.inputs(table, one_point.batch(np.zeros(1, int), 1)), train=False)
            return dict(variables)

        def loss(variables: Variables, table: jax.Array, batch: Batch) -> tuple[jax.Array, Variables]:
            logits, changed = self.training_logits(network, variables, table, batch)
            return (self.losses(logits, batch["user"]) * batch["weight"]).sum(), changed

        def validation_accuracy(variables: Variables) -> float | None:
            fitted = untrained.with_variables(variables)
            hits = count = 0
            for shard in range(len(validation)):
                sequences = held_out.sequences(shard, hosts.this_host(), epoch=0)
                hits += fitted.hits(sequences)
                count += len(sequences.lengths)
            hits, count = hosts.total(hits, count)
            return hits / count if count else None

        return Task(
            settings=self,
            init=init,
            loss=loss,
            optimizer=self.optimizer(batches.steps_per_epoch),
            shapes=batches.in_each_shape(one_point),
            batches=batches.of_epoch,
            steps_per_epoch=batches.steps_per_epoch,
            evaluate=validation_accuracy,
            measure="ACC@1",
            precision=self.arithmetic(),
            rows_at_once=rows_at_once,
            constants=untrained.encoding.table,
            averaging=self.averaging,
        )

    def fit(self, train: Shards, validation: Shards, context: Context) -> FittedNetwork:
        untrained = self.untrained(train, context)
        variables, progress = context.trainer.run(self.task(untrained, train, validation))
        return untrained.with_variables(variables, trained_in_bfloat16=progress.in_bfloat16)


@dataclasses.dataclass(frozen=True)
class NetworkLinker(NetworkSettings, SequenceLinker):
    """Its points come from the `encoding` that the settings name. A subclass writes `build`."""

    def encode(self, train: Shards, context: Context) -> Encoding:
        return fit_encoding(self.encoding, train, context, self.seed)
