"""The published networks, each a composition of shared parts."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from tulse_jax.layers import pooling
from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.lookup import Lookup, SparseTable
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.layers.sequence_classifier import SequenceClassifier
from tulse_jax.layers.transformer import Transformer
from tulse_jax.linking.neural.network import FittedNetwork, NetworkLinker
from tulse_jax.linking.settings import PaperSettings, TulamSettings, TularSettings, TulerSettings, TulseSettings
from tulse_jax.training import precision
from tulse_jax.training.compiling import jit
from tulse_jax.training.method import apply_in_training
from tulse_jax.training.task import Batch, Variables


@functools.lru_cache(maxsize=8)
def _table_projector(network: nn.Module, arithmetic: str) -> Callable:
    project = functools.partial(network.apply, tokens_per_point=1, method="projected_table")
    return jit(precision.in_precision(project, arithmetic))


@dataclasses.dataclass(frozen=True)
class PaperLinker(PaperSettings, NetworkLinker):
    """Its network is a `SequenceClassifier`, which takes points by lookup, and dropout by a seed for each row."""

    def composed(self, users: int, pooled: nn.Module, hidden: int) -> SequenceClassifier:
        encoder = Transformer(self.units) if self.has_transformer else Recurrent(self.units, self.encoder)
        return SequenceClassifier(encoder, pooled, Classifier(users, hidden, self.dropout))

    @property
    def has_transformer(self) -> bool:
        return self.encoder == "transformer"

    def arithmetic(self) -> str:
        return precision.resolve(self.precision, self.units)

    def inputs(self, table: Any, batch: Batch) -> tuple:
        mask = jnp.arange(batch["tokens"].shape[1]) < batch["length"][:, None]
        return Lookup(table, batch["tokens"], is_one_hot=self.encoding == "one_hot"), mask

    def training_logits(
        self, network: nn.Module, variables: Variables, table: Any, batch: Batch
    ) -> tuple[Any, Variables]:
        return apply_in_training(network, variables, batch, *self.inputs(table, batch), seeds=batch["seed"])

    def table_for_scoring(self, fitted: FittedNetwork, arithmetic: str) -> Any:
        if self.encoding == "one_hot" or isinstance(fitted.encoding.table, SparseTable):
            return fitted.encoding.table
        return _table_projector(fitted.network, arithmetic)(fitted.variables, fitted.encoding.table)

    def offers(self, network: nn.Module, method: str) -> bool:
        return hasattr(network.pooling if method == "attention" else network, method)


@dataclasses.dataclass(frozen=True)
class TulseLinker(TulseSettings, PaperLinker):
    """Hu et al. 2025. With its own encoder, its `params` are those of `layers.Tulse`."""

    def build(self, users: int, cells: int) -> nn.Module:
        return self.composed(users, pooling.AttentionPooling(self.heads), hidden=2 * self.units)


@dataclasses.dataclass(frozen=True)
class TulamLinker(TulamSettings, PaperLinker):
    def build(self, users: int, cells: int) -> nn.Module:
        return self.composed(users, pooling.FinalQueryPooling(self.heads), hidden=2 * self.units)


@dataclasses.dataclass(frozen=True)
class TulerLinker(TulerSettings, PaperLinker):
    def build(self, users: int, cells: int) -> nn.Module:
        return self.composed(users, pooling.FinalState(), hidden=0)


@dataclasses.dataclass(frozen=True)
class TularLinker(TularSettings, PaperLinker):
    def build(self, users: int, cells: int) -> nn.Module:
        return self.composed(users, pooling.ScoredPooling(), hidden=0)
