"""Measure the privacy of location data. Each function takes a path or a pandas, Polars or Arrow table."""

import importlib
from typing import TYPE_CHECKING, Any

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import setting
from tulse_jax.core.version import VERSION as __version__

if TYPE_CHECKING:
    from tulse_jax.api.audit import audit
    from tulse_jax.api.compare import compare
    from tulse_jax.api.fit import fit
    from tulse_jax.api.model import Model, load
    from tulse_jax.api.prepare import prepare, simulate
    from tulse_jax.api.protect import protect
    from tulse_jax.layers import DummyCnn, Tulse

__all__ = [
    "DummyCnn",
    "InputError",
    "Model",
    "Tulse",
    "__version__",
    "audit",
    "compare",
    "fit",
    "load",
    "prepare",
    "protect",
    "setting",
    "simulate",
]
_MODULES = {
    "api.audit": ("audit",),
    "api.compare": ("compare",),
    "api.fit": ("fit",),
    "api.model": ("Model", "load"),
    "api.prepare": ("prepare", "simulate"),
    "api.protect": ("protect",),
    "layers": ("DummyCnn", "Tulse"),
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command can print its help without waiting for JAX."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
