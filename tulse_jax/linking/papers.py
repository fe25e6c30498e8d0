"""The published networks, each a composition of shared parts."""

import flax.linen as nn

from tulse_jax.layers.classifier import Classifier
from tulse_jax.layers.pooling import AttentionPooling
from tulse_jax.layers.recurrent import Recurrent
from tulse_jax.linking.network import NetworkLinker, Recipe, SequenceClassifier


def _encoder(recipe: Recipe) -> nn.Module:
    return Recurrent(
        recipe.units, recipe.encoder.removeprefix("bi"), bidirectional=recipe.encoder == "bilstm"
    )


class Tulse(NetworkLinker):
    """Hu et al. 2025."""

    own = Recipe(encoding="supervised", encoder="bilstm", units=400, dropout=0.6)

    def build(self) -> nn.Module:
        classifier = Classifier(self.users, 2 * self.recipe.units, self.recipe.dropout)
        return SequenceClassifier(_encoder(self.recipe), AttentionPooling(self.settings.heads), classifier)
