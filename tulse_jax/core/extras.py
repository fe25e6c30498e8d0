"""Optional libraries."""

import importlib
from types import ModuleType

from tulse_jax.core.errors import InputError


def optional_library(name: str, extra: str = "baselines") -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        library = name.partition(".")[0]
        command = "./install_gensim" if library == "gensim" else f"pip install '.[{extra}]'"
        raise InputError(f"This needs {library}. In the project's folder, run: {command}") from error
