"""What all commands share: flags made from settings, presets, and errors as one line."""

import dataclasses
import shlex
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tulse_jax.errors import InputError, Preempted
from tulse_jax.settings import Settings, value_type

PRESETS = Path(__file__).parent / "flags"
MAX_FLAGFILE_DEPTH = 10
_DEFINE: dict[type, Callable] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}

Values = dict[str, Any]
"""The flags that were given, by name."""


def _expanded(arguments: Sequence[str], beside: Path, depth: int = 0) -> Iterator[tuple[str, bool]]:
    """Each argument, and whether it came from a flagfile. absl's own reader keeps quotes and comments."""
    rest = iter(arguments)
    for argument in rest:
        name, _, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument, depth > 0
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
        yield from _expanded(words, path.parent, depth + 1)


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


def parse(
    arguments: Sequence[str],
    groups: Sequence[type[Settings]],
    tolerated: Sequence[type[Settings]] = (),
    without: Collection[str] = (),
) -> Values:
    """A flagfile may also hold the `tolerated` settings and those it goes `without`, so presets serve all commands."""
    parser = flags.FlagValues()
    own = {f.name: f for group in groups for f in dataclasses.fields(group) if f.name not in without}
    others = {f.name: f for group in (*tolerated, *groups) for f in dataclasses.fields(group)}
    for name, field in (others | own).items():
        _DEFINE[value_type(field)](name, field.default, field.metadata["help"], flag_values=parser)
    expanded = list(_expanded(arguments, Path()))
    for argument, from_file in expanded:
        name = argument.lstrip("-").partition("=")[0]
        if argument.startswith("--") and not from_file and name in parser and name not in own:
            raise InputError(f"--{name} is not a flag of this command. See --help.")
    try:
        stray = parser(["", *(argument for argument, _ in expanded)])[1:]
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.? ')}. See --help.") from error
    if stray:
        raise InputError(f"Stray argument {stray[0]!r}: flags are written --name=value.")
    values = {name: parser[name].value for name in own if parser[name].present}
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
    tolerated: Sequence[type[Settings]] = (),
    without: Collection[str] = (),
) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"--help", "-h", "--helpfull"} & set(arguments):
        print(_help(description or "", groups, without))
        return
    try:
        job(parse(arguments, groups, tolerated, without))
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
