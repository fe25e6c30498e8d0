"""A chain of protections as `--mechanism` writes it, and the orders in which a step would break another's promise."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import declarations, parse_variant
from tulse_jax.privacy.settings import COUNTS, MECHANISMS, MOST_DUMMIES, ZONED, Protection

STRENGTHS = tuple(name for name in declarations(Protection) if name != "mechanism")
COMPARE_PEOPLE = ("rare_places", "min_people")
_SPLIT_CROWDS = ("noise", "trim", "cap", "dummies")


def _own_settings(text: str) -> tuple[str, dict[str, Any]]:
    name, *pairs = (part.strip() for part in text.split(":"))
    if name not in MECHANISMS:
        raise InputError(f"Each step of --mechanism must be one of {', '.join(MECHANISMS)}, and {name!r} is not.")
    given = parse_variant(pairs, Protection, name)
    for setting in given.keys() - MECHANISMS[name].keys():
        takes = ", ".join(MECHANISMS[name]) or "none"
        raise InputError(f"{setting} would be ignored: it is not a setting of {name}, which has {takes}.")
    return name, given


def _divides(part: float, whole: float) -> bool:
    return math.isclose(whole / part, round(whole / part), rel_tol=1e-3)


def _open_to(setting: str, steps: list[tuple[str, dict[str, Any]]]) -> list[str]:
    return [name for name, given in steps if setting in MECHANISMS[name] and setting not in given]


def unused_strengths(text: str) -> dict[str, str]:
    """The flags that no step leaves open, and why."""
    steps = [_own_settings(each) for each in text.split(",")]
    reason = f"--mechanism={text} has no such setting, or gives it already"
    return {setting: reason for setting in STRENGTHS if not _open_to(setting, steps)}


@dataclasses.dataclass(frozen=True)
class Chain:
    steps: tuple[Protection, ...]

    @classmethod
    def parsed(cls, text: str, flags: Mapping[str, Any] | None = None) -> Chain:
        """A strength among the flags goes to the one step that leaves it open."""
        steps = [_own_settings(each) for each in text.split(",")]
        strengths = {name: value for name, value in (flags or {}).items() if name in STRENGTHS}
        for setting, value in strengths.items():
            if len(takers := _open_to(setting, steps)) > 1:
                raise InputError(
                    f"--{setting} could be for {' or '.join(takers)}. Write it as in {takers[0]}:{setting}={value}."
                )

        def step(name: str, given: dict[str, Any]) -> Protection:
            own = {setting: value for setting, value in strengths.items() if setting in MECHANISMS[name]}
            return Protection(name, **own | given)

        return cls(tuple(step(*each) for each in steps))

    def __post_init__(self) -> None:
        names = self.names
        for name in {*COUNTS, "dummies"}.intersection(names[:-1]):
            raise InputError(f"{name} must be the last step of --mechanism.")
        after_crowds = names[names.index("min_people") :] if "min_people" in names else ()
        for name in set(_SPLIT_CROWDS).intersection(after_crowds):
            raise InputError(f"After {name}, fewer people would share a record than min_people promises. Reorder them.")
        for step in self.steps:
            if step.mechanism == "dummies" and (step.k or 0) > MOST_DUMMIES:
                raise InputError(f"--k={step.k} must be at most {MOST_DUMMIES}.")
            if step.mechanism == "min_people" and step.k == 1:
                raise InputError("min_people needs a k of at least 2.")
        self._check_periods()
        if self.counting:
            self._check_counting(self.counting)

    def _check_periods(self) -> None:
        """A time must not be labelled more finely than it is still known."""
        lengths = [step.hours for step in self.steps if step.hours]
        for before, after in itertools.pairwise(lengths):
            if not _divides(before, after):
                raise InputError(
                    f"After rounding to {before:g} hours, a period of {after:g} must be a multiple of that."
                )
        for hours in (hours for hours in lengths if "no_dates" in self.names and not _divides(hours, 24)):
            raise InputError(f"With no_dates, a period must divide 24 hours, and {hours:g} does not.")

    def _check_counting(self, last: Protection) -> None:
        if (last.min_people is None) == (last.epsilon is None):
            raise InputError(
                f"{last.mechanism} needs either min_people or epsilon, as in {last.mechanism}:min_people=10."
            )
        if last.delta is not None and last.epsilon is None:
            raise InputError("delta would be ignored: it belongs to epsilon. Leave it out.")
        if last.average_below is not None and last.average_below <= (last.min_people or math.inf):
            raise InputError("average_below would be ignored: it needs a min_people that is smaller.")
        for name in set(COMPARE_PEOPLE).intersection(self.names if last.epsilon else ()):
            raise InputError(f"epsilon would not hold after {name}, by which one person changes what others add.")

    def __str__(self) -> str:
        def pairs(step: Protection) -> str:
            values = {name: getattr(step, name) for name in MECHANISMS[str(step.mechanism)]}
            texts = {name: str(value).removesuffix(".0") for name, value in values.items() if value is not None}
            return "".join(f":{name}={text.replace(':', '%3A')}" for name, text in texts.items())

        return ",".join(f"{step.mechanism}{pairs(step)}" for step in self.steps)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(str(step.mechanism) for step in self.steps)

    @property
    def counting(self) -> Protection | None:
        """The last step, if it makes a table of counts."""
        return self.steps[-1] if self.names[-1] in COUNTS else None

    @property
    def versions(self) -> int:
        """Of each record: itself and its dummies."""
        return 1 + (self.steps[-1].k or 0) if self.names[-1] == "dummies" else 1

    @property
    def takes_polygons(self) -> bool:
        return any(step.mechanism in ZONED and step.meters is None for step in self.steps)

    @property
    def needs_users(self) -> bool:
        by_person = {*COMPARE_PEOPLE, *COUNTS, "cap", "trim"}
        return any(step.mechanism in by_person or step.generator == "replay" for step in self.steps)

    def with_ends(self) -> Chain:
        """For one row a trip."""
        if "ends" in self.names:
            return self
        place = len(self.steps) - (self.names[-1] == "dummies")
        return Chain((*self.steps[:place], Protection("ends"), *self.steps[place:]))
