"""A network's weights among a model's other named arrays."""

import numpy as np
from flax import traverse_util

from tulse_jax.training.task import Params


def flatten(params: Params) -> dict[str, np.ndarray]:
    return {name: np.asarray(array) for name, array in traverse_util.flatten_dict(params, sep="/").items()}


def unflatten(arrays: dict[str, np.ndarray]) -> Params:
    return traverse_util.unflatten_dict({n: a for n, a in arrays.items() if n.startswith("params/")}, sep="/")
