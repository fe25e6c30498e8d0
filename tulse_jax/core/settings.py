"""Frozen dataclasses whose fields carry their own help and bounds, so that each is written once."""

import dataclasses
import math
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Self

from tulse_jax.core.errors import InputError


def setting(
    default: Any,
    help: str,
    *,
    least: float = -math.inf,
    most: float = math.inf,
    choices: tuple[str, ...] = (),
    free: bool = False,
) -> Any:
    """A field. A `free` one may differ between two runs in one work folder."""
    metadata = {"help": help, "least": least, "most": most, "choices": choices, "free": free}
    return dataclasses.field(default=default, metadata=metadata)


def value_type(field: dataclasses.Field) -> Any:
    """The type of a field, less its `| None`."""
    return next(iter(typing.get_args(field.type)), field.type)


@dataclasses.dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, rules, kind = getattr(self, field.name), field.metadata, value_type(field)
            if value is None and field.default is None:
                continue
            said = f"--{field.name}={value}"
            if not isinstance(value, (int, float) if kind is float else kind):
                raise InputError(f"{said} must be of type {kind.__name__}.")
            if rules["choices"] and value not in rules["choices"]:
                raise InputError(f"{said} must be one of {', '.join(rules['choices'])}.")
            if kind in (int, float) and not (math.isfinite(value) and value >= rules["least"]):
                raise InputError(f"{said} must be a finite number of at least {rules['least']:g}.")
            if kind in (int, float) and value > rules["most"]:
                raise InputError(f"{said} must be at most {rules['most']:g}.")

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """These settings, out of a mapping that may hold others too."""
        return cls(**{f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values})

    def binding(self) -> dict[str, Any]:
        """The values that a work folder is tied to."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if not f.metadata["free"]}


def names_in(*groups: type[Settings]) -> set[str]:
    return {field.name for group in groups for field in dataclasses.fields(group)}


def refuse_unknown(values: Iterable[str], *groups: type[Settings]) -> None:
    if unknown := sorted(set(values) - names_in(*groups)):
        raise InputError(f"Unknown setting for this job: {', '.join(unknown)}.")


def in_effect(
    named: Mapping[str, Any], preset: Mapping[str, Any] | None, unused: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The settings of a job. `unused` says why each of some would have no effect on it.

    To name one of those is an error. A preset may hold them, since it serves other jobs too.
    """
    unused = unused or {}
    for name in named:
        if name in unused:
            raise InputError(f"--{name} would be ignored: {unused[name]}. Leave it out.")
    return {name: value for name, value in (preset or {}).items() if name not in unused} | dict(named)


def unique_pairs(texts: Iterable[str]) -> dict[str, str]:
    """From texts such as `heads=2`."""
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice, as {pairs[name]} and as {value}. Choose one.")
    return pairs


def refuse_changed(stored: Mapping[str, Any], wanted: Mapping[str, Any], folder: object) -> None:
    changes = [f"--{k}={stored.get(k)}, not {v}" for k, v in wanted.items() if stored.get(k) != v]
    if changes:
        raise InputError(f"{folder} was made with {'; '.join(changes)}. Choose another --workdir.")


def parse_values(pairs: Iterable[str], *groups: type[Settings]) -> dict[str, Any]:
    """From texts such as `heads=2`."""
    texts = unique_pairs(pairs)
    refuse_unknown(texts, *groups)
    kinds = {field.name: value_type(field) for group in groups for field in dataclasses.fields(group)}
    truths = {"true": True, "false": False}
    try:
        return {
            name: truths[text.lower()] if kinds[name] is bool else kinds[name](text) for name, text in texts.items()
        }
    except (KeyError, ValueError):
        raise InputError(f"A value in {texts} is not of its setting's type.") from None
