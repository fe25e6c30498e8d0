"""Optional libraries."""

import importlib
from types import ModuleType

from tulse_jax.core.errors import InputError


def baseline_library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"This needs {name.partition('.')[0]}. In the project's folder, run: pip install '.[baselines]'"
        ) from error
