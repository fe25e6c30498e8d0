"""Immutable values, and their form as named arrays, which is how a fitted model is stored without pickles."""

import dataclasses
import enum
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import KINDS, Settings

Arrays = dict[str, np.ndarray]
ITEM = "#"
"""Starts the name of a list's item."""


def _read_only(value: Any) -> Any:
    if type(value) is dict:
        return {name: _read_only(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """A frozen dataclass whose arrays are read-only too.

    Its fields hold arrays, numbers, text, enums, dataclasses, and dicts or lists of those. A field for the method that
    was fitted is stored apart, with the run's settings.
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _read_only(getattr(self, field.name)))


def _children(value: Any) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple) and not any(all(isinstance(item, kind) for item in value) for kind in KINDS):
        return {f"{ITEM}{number}": item for number, item in enumerate(value)}
    return value if isinstance(value, Mapping) else None


def _unstorable(path: tuple[str, ...]) -> InputError:
    return InputError(
        f"The fitted model's {'/'.join(path)} cannot be stored as it is. Keep NumPy's own types, numbers, text, "
        "annotated dataclasses, and dicts by name or lists of those."
    )


def to_arrays(value: Any, path: tuple[str, ...] = ()) -> Arrays:
    if value is None or isinstance(value, Settings):
        return {}
    children = _children(value)
    if children is not None and all(isinstance(name, str) and "/" not in name for name in children):
        parts = (to_arrays(child, (*path, name)) for name, child in children.items())
        return {name: array for part in parts for name, array in part.items()}
    array = np.asarray(value.value if isinstance(value, enum.Enum) else value)
    if array.dtype.kind in "OV":  # Objects would need a pickle, and NumPy's files do not know bfloat16.
        raise _unstorable(path)
    return {"/".join(path): array}


def _nested(arrays: Arrays) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *parents, last = name.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = array
    return tree


def _field(hint: Any, field: dataclasses.Field, stored: Mapping[str, Any], method: Settings) -> Any:
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    kind = options[0]
    if isinstance(kind, type) and issubclass(kind, Settings):
        return method
    if field.name in stored:
        return _rebuilt(kind, stored[field.name], method)
    if type(None) in options:
        return None
    if field.default is not dataclasses.MISSING:
        return field.default
    if (typing.get_origin(kind) or kind) in (dict, Mapping):
        return {}
    raise InputError(f"The stored model has no {field.name}, so another class made it.")


def _rebuilt(kind: Any, stored: Any, method: Settings) -> Any:
    container = typing.get_origin(kind) or kind
    item_kind = next(reversed([hint for hint in typing.get_args(kind) if hint is not ...]), Any)
    if isinstance(stored, np.ndarray):
        if container in (list, tuple) or isinstance(kind, enum.EnumType):
            return container(stored.tolist())
        return stored.tolist() if container in KINDS else stored
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{f.name: _field(hints[f.name], f, stored, method) for f in dataclasses.fields(kind)})
    if stored.keys() == {f"{ITEM}{number}" for number in range(len(stored))}:
        items = [_rebuilt(item_kind, stored[f"{ITEM}{number}"], method) for number in range(len(stored))]
        return tuple(items) if container is tuple else items
    return {name: _rebuilt(item_kind, item, method) for name, item in stored.items()}


def from_arrays(kind: type, arrays: Arrays, method: Settings) -> Any:
    """The annotations of `kind` say what each array was."""
    return _rebuilt(kind, _nested(arrays), method)


def _require_same(value: Any, back: Any, path: tuple[str, ...]) -> None:
    """In structure. An array or a number is stored exactly, though a number may come back as an array of one."""
    children = _children(value)
    if (
        value is None
        or isinstance(value, Settings | enum.Enum)
        or (children is None and isinstance(value, list | tuple))
    ):
        is_same = type(value) is type(back) and value == back
    elif children is None:
        is_same = back is not None and _children(back) is None
    else:
        is_same = isinstance(back, Mapping) if isinstance(value, Mapping) else type(value) is type(back)
    if not is_same:
        raise _unstorable(path)
    returned = _children(back) or {}
    for name, child in (children or {}).items():
        _require_same(child, returned.get(name), (*path, name))


def stored_form(value: Record, method: Settings) -> Arrays:
    """`to_arrays`, which refuses a value that would come back as anything else."""
    fields = {field.name for field in dataclasses.fields(value)}
    if loose := sorted(set(vars(value)) - fields - set(dir(type(value)))):
        raise InputError(f"{type(value).__name__} must be a frozen dataclass, or its {loose[0]} would not be saved.")
    arrays = to_arrays(value)
    _require_same(value, from_arrays(type(value), arrays, method), ())
    return arrays
