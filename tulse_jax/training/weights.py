"""A network's weights among a model's other named arrays."""

from typing import Any

from flax import traverse_util

from tulse_jax.training.task import Params

TRANSPOSED_IN_VERSION_1 = {"params/classifier/hidden/kernel": "params/classifier/hidden/weight"}
"""Their names then and now."""


def flatten(params: Params) -> dict[str, Any]:
    """Arrays stay where they are, on a device or on the host."""
    return traverse_util.flatten_dict(params, sep="/")


def unflatten(arrays: dict[str, Any]) -> Params:
    return traverse_util.unflatten_dict({n: a for n, a in arrays.items() if n.startswith("params/")}, sep="/")
