"""What all commands share: flags made from settings, their help, and errors as one line."""

import dataclasses
import hashlib
import sys
import textwrap
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from tulse_jax.api import flags, methods
from tulse_jax.api.options import Options
from tulse_jax.api.settings import ALL_GROUPS, MODEL_GROUPS, FolderSettings, SourceSettings
from tulse_jax.core.errors import InputError, Preempted
from tulse_jax.core.settings import Declaration, Settings, declarations
from tulse_jax.core.version import code_version
from tulse_jax.data.settings import CitySettings

HELP_WIDTH = 100
HELP_INDENT = " " * 6


@dataclasses.dataclass(frozen=True)
class Command:
    description: str | None
    groups: Sequence[type[Settings]]
    trains: bool = False
    """Whether it also takes the settings of models."""
    without: Collection[str] = ()

    def _own(self, outside: Sequence[type[Settings]]) -> dict[str, Declaration]:
        groups = (*self.groups, *MODEL_GROUPS, *outside) if self.trains else self.groups
        return {name: declared for name, declared in declarations(*groups).items() if name not in self.without}

    def _outside_groups(self, arguments: Sequence[str]) -> list[type[Settings]]:
        return flags.outside_groups([argument for argument in arguments if argument not in _ASKING_FOR_HELP])

    def parse(self, arguments: Sequence[str]) -> Options:
        """What is typed overrides a flagfile, wherever it stands."""
        outside = self._outside_groups(arguments)
        own = self._own(outside)
        typed, preset = flags.parse(arguments, (*self.groups, *outside))
        if foreign := [name for name in typed if name not in own]:
            raise InputError(f"--{foreign[0]} is not a flag of this command. See --help.")
        relevant = {name: value for name, value in preset.values.items() if name in own}
        options = Options(typed, dataclasses.replace(preset, values=relevant))
        for group in self.groups:
            options.pick(group)
        return options

    def help(self, arguments: Sequence[str]) -> str:
        lines = [
            (self.description or "").strip(),
            "",
            "  --flagfile",
            f"{HELP_INDENT}A file of flags, or a preset by its bare name.",
        ]
        for group in self.groups:
            lines.append("")
            lines += [_entry(declared) for name, declared in declarations(group).items() if name not in self.without]
        if self.trains:
            models: dict[str, Any] = {name: settings for name, (_, settings) in methods.BUILT_IN.items()}
            models |= {group.__name__: group for group in self._outside_groups(arguments)}
            lines += ["", "Settings of models, with each one's default:", ""]
            lines += [
                _entry(declared, _defaults(name, models))
                for name, declared in declarations(*models.values()).items()
                if name not in self.without
            ]
        return "\n".join(lines)

    def run(self, job: Callable[[Options], object], arguments: Sequence[str] | None = None) -> None:
        arguments = sys.argv[1:] if arguments is None else arguments
        try:
            if _ASKING_FOR_HELP & set(arguments):
                sys.stdout.write(self.help(arguments) + "\n")  # In one piece, since `| head` stops reading.
            elif "--version" in arguments:
                print(f"tulse-jax {code_version()}")
            else:
                job(self.parse(arguments))
        except InputError as error:
            _stop(f"error: {error}", 2)
        except OSError as error:
            _stop(f"error: {error}. Finished work is kept; run the same command again once that is mended.", 2)
        except Preempted as notice:
            _stop(str(notice), 143)
        except KeyboardInterrupt:
            _stop("Interrupted. Finished work is kept.", 130)


_ASKING_FOR_HELP = frozenset({"--help", "-h", "--helpfull"})


def _defaults(name: str, models: dict[str, Any]) -> str:
    by_default: dict[str, list[str]] = {}
    for model, group in models.items():
        if declared := declarations(group).get(name):
            by_default.setdefault("unset" if declared.default in (None, "") else str(declared.default), []).append(
                model
            )
    described = (
        f"{default} for {'all' if len(some) == len(models) else ', '.join(some)}"
        for default, some in by_default.items()
    )
    return f" Default: {'; '.join(described)}."


def _entry(declared: Declaration, defaults: str = "") -> str:
    value = "" if declared.default in (None, "") or defaults else f"={declared.default}"
    choices = f" One of: {', '.join(declared.choices)}." if declared.choices else ""
    text = textwrap.fill(
        (declared.help + choices + defaults).strip(),
        HELP_WIDTH,
        initial_indent=HELP_INDENT,
        subsequent_indent=HELP_INDENT,
    )
    return f"  --{declared.name}{value}\n{text}"


def _stop(message: str, status: int) -> None:
    print("".join(c if c.isprintable() else " " for c in message), file=sys.stderr)
    raise SystemExit(status)


def take[Group: Settings](options: Options, group: type[Group], *required: str) -> tuple[Group, Options]:
    """These settings, and the options that are left."""
    taken = options.pick(group)
    if missing := [f"--{name}" for name in required if not getattr(taken, name)]:
        raise InputError(f"This command needs {' and '.join(missing)}. See --help.")
    named = {name: value for name, value in options.named.items() if name not in declarations(group)}
    return taken, Options(named, options.preset)


def take_workdir(options: Options, purpose: str, *outside: type[Settings]) -> tuple[str, Options]:
    """Unless one is given, a folder in runs/ that is named for the data and the settings."""
    folder, rest = take(options, FolderSettings)
    source = options.pick(SourceSettings)
    free = {name for name, declared in declarations(*ALL_GROUPS, *outside).items() if declared.free}
    left_out = (
        free
        | declarations(FolderSettings, SourceSettings, CitySettings).keys()
        | {"models", "seeds", "split_seeds", "outside"}
    )
    binding = sorted((name, value) for name, value in options.values.items() if name not in left_out)
    identity = repr((source.input or source.dataset, options.pick(CitySettings), binding))
    stem = Path(source.input or source.dataset or "").name.partition(".")[0]
    return folder.workdir or f"runs/{stem}-{purpose}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}", rest


def named_model(options: Options) -> str | None:
    """For opening a work folder. One of ours in a flagfile is for training, and says nothing of the folder."""
    model = options.values.get("model")
    return model if model and ("model" in options.named or methods.is_outside(model)) else None
