"""Frozen dataclasses whose fields carry their own help and bounds, so that each is written once."""

import dataclasses
import math
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Self

from tulse_jax.errors import InputError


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


def refuse_unknown(values: Mapping[str, Any], *groups: type[Settings]) -> None:
    known = {field.name for group in groups for field in dataclasses.fields(group)}
    if unknown := sorted(set(values) - known):
        raise InputError(f"Unknown setting for this job: {', '.join(unknown)}.")


def refuse_changed(stored: Mapping[str, Any], wanted: Mapping[str, Any], folder: object) -> None:
    changes = [f"--{k}={stored.get(k)}, not {v}" for k, v in wanted.items() if stored.get(k) != v]
    if changes:
        raise InputError(f"{folder} was made with {'; '.join(changes)}. Choose another --workdir.")


def parse_values(pairs: Iterable[str], *groups: type[Settings]) -> dict[str, Any]:
    """From texts such as `heads=2`."""
    texts = dict(pair.partition("=")[::2] for pair in pairs)
    refuse_unknown(texts, *groups)
    kinds = {field.name: value_type(field) for group in groups for field in dataclasses.fields(group)}
    truths = {"true": True, "false": False}
    try:
        return {
            name: truths[text.lower()] if kinds[name] is bool else kinds[name](text) for name, text in texts.items()
        }
    except (KeyError, ValueError):
        raise InputError(f"A value in {texts} is not of its setting's type.") from None
