"""Classes named as `module:Class`. Pass only names that the user gave, and never one that a folder holds."""

import functools
import importlib
import re

from tulse_jax.core.errors import InputError

INSTANCE = "()"
"""Follows the name of a class that was handed over as an instance."""

_passed_in: dict[str, type] = {}
"""Classes that a program handed over itself. One that a notebook or a function defines cannot be imported."""


def name_of(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__name__}"
    _passed_in[name] = kind
    return name


def split_variant(text: str) -> tuple[str, list[str]]:
    """A name, and the settings that follow it after colons, as in `module:Class:heads=2`."""
    name, *pairs = re.split(r":(?=\w+=)", text)
    return name.removesuffix(INSTANCE), pairs


def is_instance(variant: str) -> bool:
    name, _ = split_variant(variant)
    return variant.startswith(name + INSTANCE)


def imported[Base](name: str, base: type[Base], role: str) -> type[Base]:
    module, _, attribute = name.partition(":")
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        raise InputError(f"Write a {role} of your own as module:Class, not as {name}.")
    try:
        found = _passed_in.get(name) or functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import {name}: {error}. Its package must be installed or on PYTHONPATH.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} is not a subclass of a {role}.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"{name} must define {', '.join(missing)}.")
    return found
