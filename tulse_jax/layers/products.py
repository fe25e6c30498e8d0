"""Matrix products. Results are float32, and operands are bfloat16 under `jax.default_matmul_precision(BFLOAT16)`."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

BFLOAT16 = "BF16_BF16_F32"
TENSOR_CORE_MULTIPLE = 8
CPU_VECTOR_WIDTH = 16


def operand(values: jax.Array) -> jax.Array:
    """As a product reads them. XLA reaches a CPU's bfloat16 instructions only through such a cast."""
    return values.astype(jnp.bfloat16) if jax.default_matmul_precision.value == BFLOAT16 else values


def contiguous(values: jax.Array) -> jax.Array:
    """For an operand that was transposed. If XLA folds that into a product, a CPU takes a slow float32 kernel."""
    if jax.default_backend() != "cpu":
        return values
    return lax.optimization_barrier(values.ravel()).reshape(values.shape)


def padded_to_multiple(values: jax.Array, multiple: int, axis: int) -> jax.Array:
    padding = [(0, 0)] * values.ndim
    padding[axis] = (0, -values.shape[axis] % multiple)
    return jnp.pad(values, padding)


def widened(values: jax.Array, axis: int) -> jax.Array:
    """With zeros, to a width that tensor cores take."""
    return padded_to_multiple(values, TENSOR_CORE_MULTIPLE, axis)


def product(left: jax.Array, right: jax.Array, transposed: bool = False) -> jax.Array:
    """`left @ right`, or `left @ right.mT`, with the same leading axes. To differentiate it, use `matmul`."""
    rows, depth = left.shape[-2:]
    if (
        transposed
        and jax.default_backend() == "cpu"
        and rows % CPU_VECTOR_WIDTH == 0
        and rows < right.shape[-2] < depth
    ):
        # A CPU repacks the right operand at each product, so that had better be the small one.
        return contiguous(contiguous(product(right, left, transposed=True)).mT)
    left = operand(left)
    leading = tuple(range(left.ndim - 2))
    summed = (left.ndim - 1,), (right.ndim - (1 if transposed else 2),)
    precision = "default" if left.dtype == jnp.bfloat16 else None  # To name the algorithm too would undo the cast.
    return lax.dot_general(left, operand(right), (summed, (leading, leading)), precision, jnp.float32)


def summed_outer_products(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left.mT @ right`, which is the form of a weight's gradient."""
    return product(contiguous(operand(left).mT), right)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(left: jax.Array, right: jax.Array, transposed: bool = False) -> jax.Array:
    """`product`, with gradients that are products of the same precision and speed."""
    return product(left, right, transposed)


def _matmul_forward(left: jax.Array, right: jax.Array, transposed: bool) -> tuple[jax.Array, tuple]:
    operands = operand(left), operand(right)
    return product(*operands, transposed), operands


def _matmul_backward(transposed: bool, operands: tuple, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    left, right = operands
    by_left = product(gradient, right, not transposed)
    by_right = summed_outer_products(gradient, left) if transposed else summed_outer_products(left, gradient)
    return by_left, by_right


matmul.defvjp(_matmul_forward, _matmul_backward)


def project(inputs: jax.Array, weights: jax.Array) -> jax.Array:
    """[..., inputs] times [inputs, outputs]."""
    return matmul(inputs.reshape(-1, len(weights)), weights).reshape(*inputs.shape[:-1], weights.shape[1])
