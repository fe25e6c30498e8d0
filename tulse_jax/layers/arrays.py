"""Types for annotations. With jaxtyping they carry shapes, which the tests check at every call."""

import jax
import numpy as np

Array = jax.Array | np.ndarray
"""A layer takes either."""
