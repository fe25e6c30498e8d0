"""The published networks, each a composition of shared parts."""

import flax.linen as nn

from tulse_jax.layers import pooling
from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.layers.transformer import Transformer
from tulse_jax.linking.neural.network import NetworkLinker, Recipe, SequenceClassifier


def _composed(linker: NetworkLinker, pooled: nn.Module, hidden: int) -> nn.Module:
    recipe = linker.recipe
    if recipe.encoder == "transformer":
        encoder = Transformer(recipe.units)
    else:
        encoder = Recurrent(recipe.units, recipe.encoder.removeprefix("bi"), recipe.encoder == "bilstm")
    classifier = Classifier(linker.users, hidden, recipe.dropout)
    return SequenceClassifier(encoder, pooled, classifier, one_hot=recipe.encoding == "one_hot")


class Tulse(NetworkLinker):
    """Hu et al. 2025."""

    own = Recipe(encoding="supervised", encoder="bilstm", units=400, dropout=0.6)

    def build(self) -> nn.Module:
        return _composed(self, pooling.AttentionPooling(self.settings.heads), 2 * self.recipe.units)


class Tulam(NetworkLinker):
    own = Recipe(encoding="one_hot", encoder="lstm", units=400, dropout=0.6)

    def build(self) -> nn.Module:
        return _composed(self, pooling.FinalQueryPooling(self.settings.heads), 2 * self.recipe.units)


class Tuler(NetworkLinker):
    own = Recipe(encoding="word2vec", encoder="lstm", units=300, dropout=0.5)

    def build(self) -> nn.Module:
        return _composed(self, pooling.FinalState(), 0)


class Tular(NetworkLinker):
    own = Recipe(encoding="word2vec", encoder="bilstm", units=300, dropout=0.5)

    def build(self) -> nn.Module:
        return _composed(self, pooling.ScoredPooling(), 0)
