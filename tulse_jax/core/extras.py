"""Optional libraries."""

import importlib
from types import ModuleType

from tulse_jax.core.errors import InputError


def optional_library(name: str, extra: str = "baselines") -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"This needs {name.partition('.')[0]}. In the project's folder, run: pip install '.[{extra}]'"
        ) from error
