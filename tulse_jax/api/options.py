"""A job's settings as the user gave them. One that is named must take effect, while a preset may serve other jobs."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tulse_jax.api import flags, methods
from tulse_jax.api.flags import Preset
from tulse_jax.api.settings import ALL_GROUPS, CompareSettings, ModelChoice
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, refuse_unknown

PresetLike = str | os.PathLike | Mapping[str, Any] | Preset | None
"""A flagfile, a shipped one by its bare name, or a dict of settings."""


def _as_preset(preset: PresetLike, further_groups: Iterable[type[Settings]]) -> Preset:
    if preset is None:
        return Preset()
    if isinstance(preset, Mapping):
        naming = {name: preset.get(name) for name in ("model", "models")}
        variants = [ModelChoice.pick(naming).model, *methods.variants_in(CompareSettings.pick(naming).models)]
        refuse_unknown(preset, *ALL_GROUPS, *further_groups, *map(methods.settings_class, variants))
        return Preset(dict(preset))
    if isinstance(preset, Preset):
        return preset
    name = os.fspath(preset)
    arguments = [f"--flagfile={name}.flags" if (flags.PRESETS / f"{name}.flags").is_file() else f"--flagfile={name}"]
    return flags.parse(arguments, [*flags.outside_groups(arguments), *further_groups])[1]


@dataclasses.dataclass(frozen=True)
class Options:
    named: Mapping[str, Any]
    preset: Preset = dataclasses.field(default_factory=Preset)

    @classmethod
    def of(
        cls, named: Mapping[str, Any], preset: PresetLike = None, further_groups: Iterable[type[Settings]] = ()
    ) -> Options:
        """None stands for a setting that was left out."""
        return cls(
            {name: value for name, value in named.items() if value is not None}, _as_preset(preset, further_groups)
        )

    @property
    def values(self) -> dict[str, Any]:
        return {**self.preset.values, **self.named}

    def pick[Group: Settings](self, group: type[Group]) -> Group:
        return group.pick(self.values)

    def only(self, *groups: type[Settings]) -> None:
        refuse_unknown(self.named, *groups)

    def without(self, unused: Mapping[str, str]) -> Options:
        """`unused` says why each of some settings would have no effect. To name one of those is an error."""
        for name in self.named.keys() & unused.keys():
            raise InputError(f"--{name} would be ignored: {unused[name]}. Leave it out.")
        kept = {name: value for name, value in self.preset.values.items() if name not in unused}
        return Options(self.named, dataclasses.replace(self.preset, values=kept))

    def with_defaults(self, defaults: Mapping[str, Any]) -> Options:
        return Options(self.named, dataclasses.replace(self.preset, values={**defaults, **self.preset.values}))
