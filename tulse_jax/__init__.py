"""Measure the privacy of location data. Each function takes a path or a pandas, Polars or Arrow table."""

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import setting
from tulse_jax.core.version import VERSION as __version__

# On first use, so that a command can print its help without waiting for JAX.
lazy from tulse_jax.api.audit import audit
lazy from tulse_jax.api.compare import compare
lazy from tulse_jax.api.fit import fit
lazy from tulse_jax.api.model import Model, load
lazy from tulse_jax.api.prepare import prepare, simulate
lazy from tulse_jax.api.protect import protect
lazy from tulse_jax.layers import DummyCnn, Tulse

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
