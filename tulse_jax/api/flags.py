"""Flags and flagfiles as values. The commands read both, and the functions take a flagfile as their `preset`."""

import dataclasses
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from tulse_jax.api import methods
from tulse_jax.api.settings import ALL_GROUPS, PATHS
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Declaration, Settings, declarations

PRESETS = Path(__file__).parents[2] / "launch" / "flags"
MAX_FLAGFILE_DEPTH = 10
_PARSERS: dict[type, Callable] = {
    str: flags.ArgumentParser,
    int: flags.IntegerParser,
    float: flags.FloatParser,
    bool: flags.BooleanParser,
}


@dataclasses.dataclass(frozen=True)
class Preset:
    """Values that may be for other commands and models too."""

    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    shipped: frozenset[str] = frozenset()
    """The names of those that come from our own flagfiles, and not from the user's."""


class _Layer(NamedTuple):
    arguments: list[str]
    is_shipped: bool


class _SingleFlag(flags.Flag):
    """absl keeps the last of two values, and drops the first without a word."""

    def parse(self, argument: str | Any) -> None:
        earlier = self.value
        super().parse(argument)
        if self.present > 1 and self.value != earlier:
            raise InputError(f"--{self.name} is given twice, as {earlier} and as {self.value}. Choose one.")
        if self.name in PATHS and not self.value:
            raise InputError(f"--{self.name} is empty. Give it a path, or leave it out.")


def _layers(arguments: Sequence[str], beside: Path, depth: int = 0) -> Iterator[_Layer]:
    """The arguments of each flagfile, and last the others. absl's own reader keeps quotes and comments."""
    rest = iter(arguments)
    own = []
    for argument in rest:
        name, _, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            own.append(argument)
            continue
        value = value or next(rest, "")
        path = next((path for path in (beside / Path(value).expanduser(), PRESETS / value) if path.is_file()), None)
        if path is None or depth > MAX_FLAGFILE_DEPTH:
            presets = ", ".join(sorted(preset.name for preset in PRESETS.glob("*.flags")))
            raise InputError(f"The flagfile {value!r} is missing or includes itself. The presets are: {presets}.")
        try:
            words = shlex.split(path.read_text("utf-8-sig").replace("\\", "\\\\"), comments=True)
        except ValueError as error:
            raise InputError(f"Cannot read the flagfile {path}: {error}.") from error
        yield from _layers(words, path.parent, depth + 1)
    yield _Layer(own, is_shipped=depth > 0 and beside.resolve() == PRESETS.resolve())


def _parsed(arguments: Sequence[str], known: Mapping[str, Declaration], skips_unknown: bool = False) -> dict[str, Any]:
    parser = flags.FlagValues()
    for name, declared in known.items():
        parser[name] = _SingleFlag(
            _PARSERS[declared.kind](), flags.ArgumentSerializer(), name, None, "", boolean=declared.kind is bool
        )
    try:
        _, *stray = parser(["", *arguments], known_only=skips_unknown)
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.? ')}. See --help.") from error
    if stray and not skips_unknown:
        raise InputError(f"Stray argument {stray[0]!r}: flags are written --name=value.")
    return {name: parser[name].value for name in known if parser[name].present}


def outside_groups(arguments: Sequence[str]) -> list[type[Settings]]:
    """The settings of the `module:Class` models that these arguments name."""
    naming = {name: Declaration(name, str, None) for name in ("model", "models")}
    found = [_parsed(layer.arguments, naming, skips_unknown=True) for layer in _layers(arguments, Path())]
    variants = [variant for values in found for text in values.values() for variant in methods.variants_in(text)]
    return [methods.settings_class(variant) for variant in variants if methods.is_outside(variant)]


def parse(arguments: Sequence[str], further_groups: Sequence[type[Settings]] = ()) -> tuple[dict[str, Any], Preset]:
    """What is typed, and what the flagfiles hold. Those may hold any command's flags."""
    known = declarations(*ALL_GROUPS, *further_groups)
    *flagfiles, typed = _layers(arguments, Path())
    values: dict[str, Any] = {}
    shipped: set[str] = set()
    for layer in flagfiles:
        found = _parsed(layer.arguments, known)
        if "mechanism" in values and found.get("mechanism", values["mechanism"]) != values["mechanism"]:
            raise InputError(f"--mechanism is given twice, as {values['mechanism']} and as {found['mechanism']}.")
        values |= found
        shipped = shipped | set(found) if layer.is_shipped else shipped - set(found)
    return _parsed(typed.arguments, known), Preset(values, frozenset(shipped))
