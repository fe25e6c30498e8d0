"""The arrays that layers take. With jaxtyping their annotations carry shapes, which the tests check."""

import jax
import jax.numpy as jnp
import numpy as np

type Array = jax.Array | np.ndarray
"""A layer takes either."""


def without_padding(points: Array, mask: Array) -> jax.Array:
    """Zero there. Padding may hold anything, even NaN, which a product with the mask would let through."""
    return jnp.where(mask[..., None] > 0, points, 0)
