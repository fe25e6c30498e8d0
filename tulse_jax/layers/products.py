"""Matrix products, of float32 or wider. Under `jax.default_matmul_precision(BFLOAT16)`, operands are rounded."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Shaped

from tulse_jax.layers.arrays import Array
from tulse_jax.layers.gradients import with_gradient

BFLOAT16 = "BF16_BF16_F32"
TENSOR_CORE_MULTIPLE = 8
CPU_VECTOR_WIDTH = 16


def operand(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """As a product reads them. XLA reaches a CPU's bfloat16 instructions only through such a cast."""
    return values.astype(jnp.bfloat16) if jax.default_matmul_precision.value == BFLOAT16 else values


def contiguous(values: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    """For an operand that was transposed. If XLA folds that into a product, a CPU takes a slow float32 kernel."""
    if jax.default_backend() != "cpu":
        return values
    return lax.optimization_barrier(values.ravel()).reshape(values.shape)


def padded_to_multiple(values: Array, multiple: int, axis: int) -> jax.Array:
    padding = [(0, 0)] * values.ndim
    padding[axis] = (0, -values.shape[axis] % multiple)
    return jnp.pad(values, padding)


def widened(values: Array, axis: int) -> jax.Array:
    """With zeros, to a width that tensor cores take."""
    return padded_to_multiple(values, TENSOR_CORE_MULTIPLE, axis)


def _is_quicker_swapped(rows: int, columns: int, depth: int) -> bool:
    """A CPU repacks the right operand at each product, so that had better be the small one."""
    return jax.default_backend() == "cpu" and rows % CPU_VECTOR_WIDTH == 0 and rows < columns < depth


def product(
    left: Float[Array, "*leading rows depth"], right: Float[Array, "*leading _ _"], transposed: bool = False
) -> Float[Array, "*leading rows columns"]:
    """`left @ right`, or `left @ right.mT`. `matmul` has quicker gradients."""
    rows, depth = left.shape[-2:]
    if transposed and _is_quicker_swapped(rows, right.shape[-2], depth):
        return contiguous(contiguous(product(right, left, transposed=True)).mT)
    left = operand(left)
    leading = tuple(range(left.ndim - 2))
    summed = (left.ndim - 1,), (right.ndim - (1 if transposed else 2),)
    precision = "default" if left.dtype == jnp.bfloat16 else None  # To name the algorithm too would undo the cast.
    return lax.dot_general(
        left, operand(right), (summed, (leading, leading)), precision, jnp.result_type(left, jnp.float32)
    )


def summed_outer_products(
    left: Float[Array, "*leading rows inputs"], right: Float[Array, "*leading rows outputs"]
) -> Float[Array, "*leading inputs outputs"]:
    """`left.mT @ right`, which is the form of a weight's gradient."""
    return product(contiguous(operand(left).mT), right)


def _forward(transposed: bool, left: Array, right: Array) -> tuple[Array, tuple]:
    operands = operand(left), operand(right)
    return product(*operands, transposed), operands


def _backward(transposed: bool, operands: tuple, gradient: Array) -> tuple[Array, Array]:
    left, right = operands
    by_left = product(gradient, right, not transposed)
    by_right = summed_outer_products(gradient, left) if transposed else summed_outer_products(left, gradient)
    return by_left, by_right


def matmul(
    left: Float[Array, "*leading rows depth"], right: Float[Array, "*leading _ _"], transposed: bool = False
) -> Float[Array, "*leading rows columns"]:
    """`product`, with gradients that are products of the same precision and speed."""
    halves = functools.partial(_forward, transposed), functools.partial(_backward, transposed)
    dtype = jnp.result_type(left, right, jnp.float32)
    return with_gradient(*halves)(jnp.asarray(left, dtype), jnp.asarray(right, dtype))


def project(
    inputs: Float[Array, "*leading inputs"], weights: Float[Array, "inputs outputs"], *_: Any, **__: Any
) -> Float[Array, "*leading outputs"]:
    """It also serves as the `dot_general` of `nn.Dense`."""
    return matmul(inputs.reshape(-1, len(weights)), weights).reshape(*inputs.shape[:-1], weights.shape[1])


def project_narrow(
    inputs: Float[Array, "*leading inputs"], weights: Float[Array, "inputs outputs"], *_: Any, **__: Any
) -> Float[Array, "*leading outputs"]:
    """`project` for many rows and few weights, where transposing the rows would cost more than the product."""
    rows = padded_to_multiple(inputs.reshape(-1, len(weights)), CPU_VECTOR_WIDTH, axis=1)
    return (rows @ padded_to_multiple(weights, CPU_VECTOR_WIDTH, axis=0)).reshape(*inputs.shape[:-1], -1)
