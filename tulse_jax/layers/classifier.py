"""Dropout and the dense head."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from tulse_jax.layers.products import matmul, project, widened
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


def dense_product(inputs: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """For the `dot_general` of `nn.Dense`."""
    return project(inputs, kernel)


def _widened_product(inputs: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    return project(inputs, widened(kernel, axis=1))[..., : kernel.shape[1]]


def dense(values: jax.Array, width: int, name: str, product: Callable = dense_product) -> jax.Array:
    """Call inside a compact module."""
    init = fan_in_uniform(values.shape[-1])
    return nn.Dense(width, kernel_init=init, bias_init=init, dot_general=product, name=name)(values)


class NarrowingDense(nn.Module):
    """A dense layer from many inputs. Its kernel is [outputs, inputs], which a CPU multiplies without repacking."""

    width: int

    @nn.compact
    def __call__(self, values: jax.Array) -> jax.Array:
        init = fan_in_uniform(values.shape[-1])
        kernel = self.param("transposed_kernel", init, (self.width, values.shape[-1]))
        return matmul(values, kernel, transposed=True) + self.param("bias", init, (self.width,))


class Classifier(nn.Module):
    classes: int
    hidden: int
    """Zero for a single dense layer."""
    dropout: float

    @nn.compact
    def __call__(self, features: jax.Array, seeds: jax.Array | None) -> jax.Array:
        if self.hidden:
            features = nn.relu(NarrowingDense(self.hidden, name="hidden")(dropout(features, self.dropout, seeds, 0)))
        return dense(dropout(features, self.dropout, seeds, 1), self.classes, "logits", _widened_product)
