"""Measure the privacy of location data. Each function takes a path or a pandas, Polars or Arrow table."""

import importlib
from typing import TYPE_CHECKING, Any

from tulse_jax.core.errors import InputError

if TYPE_CHECKING:
    from tulse_jax.api.jobs import compare, prepare
    from tulse_jax.api.model import Model, fit, load
    from tulse_jax.api.privacy import audit, protect

__all__ = ["InputError", "Model", "audit", "compare", "fit", "load", "prepare", "protect"]
_HOMES = {"Model": "model", "fit": "model", "load": "model", "prepare": "jobs", "compare": "jobs"}
_HOMES |= {"audit": "privacy.jobs", "protect": "privacy.jobs"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command can print its help without waiting for JAX."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
