"""Dense layers, which start as PyTorch's do, since the papers' models did."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from tulse_jax.layers.arrays import Array
from tulse_jax.layers.products import matmul, project, widened


def fan_in_uniform(fan_in: int) -> Callable:
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -1, 1) / fan_in**0.5


def widened_product(inputs: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """For a layer whose width the data decides."""
    return project(inputs, widened(kernel, axis=1))[..., : kernel.shape[1]]


def dense(
    values: Float[Array, "*leading inputs"], width: int, name: str, product: Callable = project
) -> Float[Array, "*leading {width}"]:
    """Call inside a compact module."""
    init = fan_in_uniform(values.shape[-1])
    return nn.Dense(width, kernel_init=init, bias_init=init, dot_general=product, name=name)(values)


class NarrowingDense(nn.Module):
    """A dense layer from many inputs. Its kernel is [outputs, inputs], which a CPU multiplies without repacking."""

    width: int

    @nn.compact
    def __call__(self, values: Float[Array, "batch inputs"]) -> Float[Array, "batch {self.width}"]:
        init = fan_in_uniform(values.shape[-1])
        kernel = self.param("transposed_kernel", init, (self.width, values.shape[-1]))
        return matmul(values, kernel, transposed=True) + self.param("bias", init, (self.width,))
