"""Dropout and the dense head."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float, Integer

from tulse_jax.layers.arrays import Array
from tulse_jax.layers.dense import NarrowingDense, dense, widened_product

GOLDEN_RATIO_BITS = 0x9E3779B9
MURMUR_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
"""The shifts and multipliers of MurmurHash3's finaliser."""
VALUES_PER_LAYER = 2**24


def dropout(
    values: Float[Array, " batch *shape"], rate: float, seeds: Integer[Array, " batch"] | None, layer: int
) -> Float[Array, " batch *shape"]:
    """Each row's mask is hashed from its own seed. A hash fuses into the arithmetic around it; Threefry does not."""
    if seeds is None or rate == 0:
        return values
    counter = jnp.arange(values[0].size, dtype=jnp.uint32) + layer * VALUES_PER_LAYER
    bits = seeds.astype(jnp.uint32)[:, None] + counter * jnp.uint32(GOLDEN_RATIO_BITS)
    for shift, multiplier in MURMUR_ROUNDS:
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    is_kept = bits.reshape(values.shape) >= jnp.uint32(rate * 2**32)
    return jnp.where(is_kept, values / (1 - rate), 0)


class Classifier(nn.Module):
    """Dropout is on when `apply` gets `rngs={"dropout": key}`, unless `train` is False.

    `seeds`, one for each row, stand in for that key, and give the same masks on any number of devices.
    """

    classes: int
    hidden: int
    """Zero for a single dense layer."""
    dropout: float

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "batch features"],
        seeds: Integer[Array, " batch"] | None = None,
        train: bool | None = None,
    ) -> Float[Array, "batch {self.classes}"]:
        if not 0 <= self.dropout < 1:
            raise ValueError(f"The dropout rate must be at least 0 and under 1, not {self.dropout}.")
        if train is False or self.dropout == 0 or self.is_initializing():
            seeds = None
        elif seeds is None and self.has_rng("dropout"):
            seeds = jax.random.bits(self.make_rng("dropout"), (len(features),), jnp.uint32)
        elif seeds is None and train:
            raise ValueError('With train=True, apply needs rngs={"dropout": key}.')

        if self.hidden:
            features = dropout(features, self.dropout, seeds, layer=0)
            features = nn.relu(NarrowingDense(self.hidden, name="hidden")(features))
        features = dropout(features, self.dropout, seeds, layer=1)
        return dense(features, self.classes, "logits", widened_product)
