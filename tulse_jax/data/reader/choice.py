"""Giving a sheet's columns their roles, one after another. Flags come first, and a doubt is a question."""

import re
import shlex
from collections.abc import Sequence
from typing import NoReturn

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import declarations
from tulse_jax.data.reader import looks, names
from tulse_jax.data.reader.looks import Look
from tulse_jax.data.reader.sheet import Sheet
from tulse_jax.data.settings import ReadSettings

PATH = "the file's path"
FLAGGED_ROLES = [name.removesuffix("_column") for name in declarations(ReadSettings) if name.endswith("_column")]


def called(wanted: str, header: Sequence[str]) -> list[int]:
    exact = [i for i, name in enumerate(header) if wanted and name.strip() == wanted]
    return exact or [i for i, name in enumerate(header) if wanted and name.strip().lower() == wanted.lower()]


def listing(header: Sequence[str]) -> str:
    return f"The columns are: {', '.join(repr(name.strip()[:40]) for name in header[:40])}."


def column_flag(role: str, name: str) -> str:
    """As a shell takes it."""
    return f"--{role}_column={shlex.quote(name)}"


def flags_of(settings: ReadSettings) -> dict[str, str]:
    """By role, the column that a flag names. An empty name says that there is none."""
    given = {role: getattr(settings, f"{role}_column") for role in FLAGGED_ROLES}
    if settings.user_from:
        given["user"] = PATH
    return {role: name for role, name in given.items() if name is not None}


class Choice:
    def __init__(self, sheet: Sheet, settings: ReadSettings) -> None:
        self.sheet = sheet
        self.settings = settings
        self.flags = flags_of(settings)
        self.roles: dict[str, int] = {}
        self._looks: dict[int, Look | None] = {}
        for role, flagged in self.flags.items():
            wanted = flagged
            scope, _, within = wanted.partition(",")
            if role in names.SCOPES and within and not called(wanted, sheet.names):
                self.take(f"{role}_scope", called(scope, sheet.names), role)
                wanted = within if f"{role}_scope" in self.roles else wanted
            if wanted and not self.take(role, called(wanted, sheet.names)):
                self.refuse(f"--{role}_column={wanted} is not a column.")

    def name(self, number: int) -> str:
        return self.sheet.names[number].strip()

    def values(self, number: int) -> list[str]:
        return looks.filled(self.sheet.head(number))

    def look(self, number: int) -> Look | None:
        if number not in self._looks:
            self._looks[number] = looks.look_of(self.sheet.head(number))
        return self._looks[number]

    def look_in(self, role: str) -> Look | None:
        return self.look(self.roles[role]) if role in self.roles else None

    def free(self, *wanted: Look) -> list[int]:
        """The columns that have no role yet, and one of these looks if any is given."""
        numbers = [number for number in range(len(self.sheet.names)) if number not in self.roles.values()]
        return [number for number in numbers if self.name(number) and (not wanted or self.look(number) in wanted)]

    def matching(self, tiers: names.Tiers, *wanted: Look | None) -> list[int]:
        free = self.free()
        by_tier = ([n for n in free if re.fullmatch(tier, names.plain(self.name(n)))] for tier in tiers)
        return next(filter(None, ([n for n in tier if not wanted or self.look(n) in wanted] for tier in by_tier)), [])

    def is_declined(self, role: str) -> bool:
        return self.flags.get(role) == ""

    def take(self, role: str, numbers: list[int], flag: str = "") -> bool:
        """Whether the role now has a column. One that it had already stays."""
        if role not in self.roles and numbers and not self.is_declined(role):
            if len(numbers) > 1:
                choices = " and ".join(repr(self.name(number)) for number in numbers[:6])
                raise InputError(f"{choices} could each be the {spoken(role)}. Choose with --{flag or role}_column.")
            self.roles[role] = numbers[0]
        return role in self.roles

    def flag_for(self, role: str, number: int) -> str:
        return column_flag(role, self.name(number))

    def recast(self, role: str, new_role: str) -> None:
        self.roles[new_role] = self.roles.pop(role)

    def refuse(self, cause: str) -> NoReturn:
        raise InputError(" ".join(filter(None, [cause, self.sheet.remark, listing(self.sheet.names)])))

    def require(self, role: str) -> None:
        if role not in self.roles:
            self.refuse(f"Found no {spoken(role)} column; name it with --{role}_column.")


def spoken(role: str) -> str:
    return role.replace("_", " ")
