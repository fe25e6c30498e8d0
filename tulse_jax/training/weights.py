"""A network's weights among a model's other named arrays."""

from typing import Any

from flax import traverse_util

from tulse_jax.training.task import Params

TRANSPOSED = "/transposed_kernel"
"""Version 1 stored each of these the other way round, as a `kernel`."""


def flatten(params: Params) -> dict[str, Any]:
    """Arrays stay where they are, on a device or on the host."""
    return traverse_util.flatten_dict(params, sep="/")


def unflatten(arrays: dict[str, Any]) -> Params:
    return traverse_util.unflatten_dict({n: a for n, a in arrays.items() if n.startswith("params/")}, sep="/")


def from_version_1(params: Params, like: Params) -> Params:
    stored = flatten(params)

    def found(name: str) -> Any:
        return stored[name] if name in stored else stored[name.replace(TRANSPOSED, "/kernel")].T

    return unflatten({name: found(name) for name in flatten(like)})
