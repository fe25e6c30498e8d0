"""What all commands share: flags made from settings, presets, and errors as one line."""

import dataclasses
import shlex
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from launch.groups import ALL_GROUPS
from tulse_jax.core.errors import InputError, Preempted
from tulse_jax.core.settings import Settings, value_type

PRESETS = Path(__file__).parent / "flags"
MAX_FLAGFILE_DEPTH = 10
_PARSERS: dict[type, Callable] = {
    str: flags.ArgumentParser,
    int: flags.IntegerParser,
    float: flags.FloatParser,
    bool: flags.BooleanParser,
}


class Values(dict[str, Any]):
    """The flags that were given, by name."""

    typed: frozenset[str] = frozenset()
    """Those on the command line. The rest come from flagfiles, which may serve other jobs too."""

    def keywords(self) -> dict[str, Any]:
        """As the library's functions take them."""
        preset = {name: value for name, value in self.items() if name not in self.typed}
        return {name: value for name, value in self.items() if name in self.typed} | {"preset": preset}


class _SingleFlag(flags.Flag):
    """absl keeps the last of two values, and drops the first without a word."""

    def parse(self, argument: str | Any) -> None:
        earlier = self.value
        super().parse(argument)
        if self.present > 1 and self.value != earlier:
            raise InputError(f"--{self.name} is given twice, as {earlier} and as {self.value}. Choose one.")


def _layers(arguments: Sequence[str], beside: Path, depth: int = 0) -> Iterator[list[str]]:
    """The arguments of each flagfile, and last the others. absl's own reader keeps quotes and comments."""
    rest, own = iter(arguments), []
    for argument in rest:
        name, _, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            own.append(argument)
            continue
        value = value or next(rest, "")
        path = next((p for p in (beside / Path(value).expanduser(), PRESETS / value) if p.is_file()), None)
        if path is None or depth > MAX_FLAGFILE_DEPTH:
            presets = ", ".join(sorted(preset.name for preset in PRESETS.glob("*.flags")))
            raise InputError(f"The flagfile {value!r} is missing or includes itself. The presets are: {presets}.")
        try:
            words = shlex.split(path.read_text("utf-8-sig").replace("\\", "\\\\"), comments=True)
        except ValueError as error:
            raise InputError(f"Cannot read the flagfile {path}: {error}.") from error
        yield from _layers(words, path.parent, depth + 1)
    yield own


def _help(description: str, groups: Sequence[type[Settings]], without: Collection[str]) -> str:
    lines = [description.strip(), "", "  --flagfile", "      A file of flags, or a preset by its bare name."]
    for group in groups:
        lines.append("")
        for field in (field for field in dataclasses.fields(group) if field.name not in without):
            choices = f" One of: {', '.join(field.metadata['choices'])}." if field.metadata["choices"] else ""
            lines.append(f"  --{field.name}" + ("" if field.default is None else f"={field.default}"))
            lines.append(
                textwrap.fill(field.metadata["help"] + choices, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
            )
    return "\n".join(lines)


def _parsed(arguments: Sequence[str], fields: dict[str, dataclasses.Field]) -> dict[str, Any]:
    parser = flags.FlagValues()
    for name, field in fields.items():
        kind = value_type(field)
        parser[name] = _SingleFlag(_PARSERS[kind](), flags.ArgumentSerializer(), name, None, "", boolean=kind is bool)
    try:
        stray = parser(["", *arguments])[1:]
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.? ')}. See --help.") from error
    if stray:
        raise InputError(f"Stray argument {stray[0]!r}: flags are written --name=value.")
    return {name: parser[name].value for name in fields if parser[name].present}


def parse(arguments: Sequence[str], groups: Sequence[type[Settings]], without: Collection[str] = ()) -> Values:
    """A flagfile may hold any command's flags. What is typed overrides it, wherever it stands."""
    own = {f.name: f for group in groups for f in dataclasses.fields(group) if f.name not in without}
    known = {f.name: f for group in (*ALL_GROUPS, *groups) for f in dataclasses.fields(group)}
    *presets, typed = (_parsed(layer, known) for layer in _layers(arguments, Path()))
    if foreign := [name for name in typed if name not in own]:
        raise InputError(f"--{foreign[0]} is not a flag of this command. See --help.")
    values = Values({name: value for layer in (*presets, typed) for name, value in layer.items() if name in own})
    values.typed = frozenset(typed)
    for group in groups:
        group.pick(values)
    return values


def take(values: Values, group: type[Settings]) -> Any:
    """These settings, removed from the values."""
    return group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group) if f.name in values})


def required(settings: Settings, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not getattr(settings, name)]:
        raise InputError(f"This command needs {' and '.join(missing)}. See --help.")


def run(
    job: Callable[[Values], object],
    description: str | None,
    groups: Sequence[type[Settings]],
    arguments: Sequence[str] | None = None,
    without: Collection[str] = (),
) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"--help", "-h", "--helpfull"} & set(arguments):
        print(_help(description or "", groups, without))
        return
    try:
        job(parse(arguments, groups, without))
    except InputError as error:
        _stop(f"error: {error}", 2)
    except OSError as error:
        _stop(f"error: {error}. Finished work is kept; run the same command again once that is mended.", 2)
    except Preempted as notice:
        _stop(str(notice), 143)
    except KeyboardInterrupt:
        _stop("Interrupted. Finished work is kept.", 130)


def _stop(message: str, status: int) -> None:
    print("".join(c if c.isprintable() else " " for c in message), file=sys.stderr)
    raise SystemExit(status)
