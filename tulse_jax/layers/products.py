"""Matrix products whose gradients are laid out for XLA's quickest kernels."""

import jax
from jax import lax


def weight_gradient(inputs: jax.Array, gradient: jax.Array) -> jax.Array:
    """The barrier keeps the transpose apart: folded into the product, it selects a slower CPU kernel."""
    transposed = lax.optimization_barrier(inputs.reshape(-1, inputs.shape[-1]).T)
    return transposed @ gradient.reshape(-1, gradient.shape[-1])


@jax.custom_vjp
def project(inputs: jax.Array, weights: jax.Array) -> jax.Array:
    return inputs @ weights


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    inputs, weights = saved
    return gradient @ weights.T, weight_gradient(inputs, gradient)


project.defvjp(lambda inputs, weights: (inputs @ weights, (inputs, weights)), _backward)
