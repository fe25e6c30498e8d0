"""Dropout and the dense head."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from tulse_jax.layers.products import project
from tulse_jax.layers.recurrent import fan_in_uniform


def dropout(values: jax.Array, rate: float, seeds: jax.Array | None, layer: int) -> jax.Array:
    """Each row's mask comes from its own seed, so it is the same on any number of devices.

    An integer hash (MurmurHash3's finaliser) fuses into the arithmetic around it; Threefry does not.
    """
    if seeds is None or rate == 0:
        return values
    count = values[0].size
    bits = seeds[:, None] + (jnp.arange(count, dtype=jnp.uint32) + (layer << 24)) * jnp.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return jnp.where(bits.reshape(values.shape) >= jnp.uint32(rate * 2**32), values / (1 - rate), 0)


def dense(values: jax.Array, width: int, name: str) -> jax.Array:
    """Call inside a compact module."""
    init = fan_in_uniform(values.shape[-1])
    product = lambda inputs, kernel, *_, **__: project(inputs, kernel)  # noqa: E731
    return nn.Dense(width, kernel_init=init, bias_init=init, dot_general=product, name=name)(values)


class Classifier(nn.Module):
    classes: int
    hidden: int
    """Zero for a single dense layer."""
    dropout: float

    @nn.compact
    def __call__(self, features: jax.Array, seeds: jax.Array | None) -> jax.Array:
        if self.hidden:
            features = nn.relu(dense(dropout(features, self.dropout, seeds, 0), self.hidden, "hidden"))
        return dense(dropout(features, self.dropout, seeds, 1), self.classes, "logits").astype(jnp.float32)
