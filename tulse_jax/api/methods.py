"""From a model's name to its class and settings. Ours are imported only when they are used."""

import dataclasses
import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tulse_jax.api.settings import (
    DATA_GROUPS,
    MODEL_GROUPS,
    RUNNING_GROUPS,
    CompareSettings,
    FolderSettings,
    ModelChoice,
)
from tulse_jax.core import plugins
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import declarations, parse_variant, variant_name
from tulse_jax.core.version import code_version, source_hash
from tulse_jax.dummies.settings import DETECTORS, DetectorSettings, listed
from tulse_jax.linking.settings import LINKERS
from tulse_jax.training.settings import ModelSettings, MonitorSettings, TrainSettings
lazy from tulse_jax.training.method import Method

BUILT_IN = {
    **{name: (f"tulse_jax.linking.{path}", settings) for name, (path, settings) in LINKERS.items()},
    **{name: (f"tulse_jax.dummies.{path}", settings) for name, (path, settings) in DETECTORS.items()},
}
_NAME_OF_PATH = {path: name for name, (path, _) in BUILT_IN.items()}

ModelLike = Any
"""A name, `module:Class`, or a linker's or a detector's class or instance."""


def variants_in(models: str) -> list[str]:
    return list(dict.fromkeys(listed(models)))


def as_variant(model: ModelLike) -> str:
    return model if isinstance(model, str) else variant_name(model)


def name_in(variant: str) -> str:
    name, _ = plugins.split_variant(variant)
    return _NAME_OF_PATH.get(name, name)


def is_outside(variant: str) -> bool:
    return ":" in name_in(variant)


def method_class(variant: str) -> type[Method]:
    """It imports what the name says, so that must come from the user."""
    name = name_in(variant)
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name][0].partition(":")
        return getattr(importlib.import_module(module), attribute)
    if not is_outside(name):
        raise InputError(f"--model={name} must be one of {', '.join(BUILT_IN)}, or module:Class.")
    kind = plugins.imported(name, Method, "Linker or a Detector")  # type: ignore[type-abstract]
    if not hasattr(kind, "fitted"):
        raise InputError(f"{name} must name the class that its fit returns, as in `fitted = MyFitted`.")
    taken = declarations(*DATA_GROUPS, *RUNNING_GROUPS, FolderSettings, ModelChoice, CompareSettings)
    if clashing := sorted(declarations(kind).keys() & taken.keys()):
        raise InputError(f"{name} has a setting {clashing[0]}, and so have the commands. Rename it.")
    return kind


def settings_class(variant: str) -> type[ModelSettings]:
    name = name_in(variant)
    return BUILT_IN[name][1] if name in BUILT_IN else method_class(name)


def is_detector(variant: str) -> bool:
    return issubclass(settings_class(variant), DetectorSettings)


def unused_by(variant: str) -> dict[str, str]:
    """The settings of other models, and why this one would ignore each."""
    group = settings_class(variant)
    others = declarations(*MODEL_GROUPS).keys() - declarations(group).keys()
    if not issubclass(group, TrainSettings):
        others |= declarations(MonitorSettings).keys()
    return dict.fromkeys(others, f"{name_in(variant)} has no such setting")


def own_values(variant: str) -> dict[str, Any]:
    """The settings that follow its name. An instance has all of its own, but for a seed that it leaves to the job."""
    group = settings_class(variant)
    defaults = dataclasses.asdict(group()) if plugins.is_instance(variant) else {}
    defaults.pop("seed", None)
    return defaults | parse_variant(plugins.split_variant(variant)[1], group, name_in(variant))


def is_same_model(stored: str, named: str) -> bool:
    """A class of the user's may have moved, and in 0.1.0 it had a bare name."""
    if stored in BUILT_IN or named in BUILT_IN:
        return stored == named
    return ":" not in stored or stored.rpartition(":")[2] == named.rpartition(":")[2]


@dataclasses.dataclass(frozen=True)
class Choice:
    """A model with all its settings resolved."""

    name: str
    settings: ModelSettings

    @classmethod
    def of(cls, variant: str, values: Mapping[str, Any]) -> Choice:
        return cls(name_in(variant), settings_class(variant).pick({**values, **own_values(variant)}))

    @property
    def is_detector(self) -> bool:
        return isinstance(self.settings, DetectorSettings)

    def code(self) -> str:
        """Our version, and for a class of the user's a hash of the file that defines it."""
        file = getattr(sys.modules.get(type(self.settings).__module__), "__file__", None)
        if self.name in BUILT_IN or file is None or not Path(file).is_file():
            return code_version()
        return f"{code_version()}+{source_hash([Path(file)])}"

    def method(self) -> Any:
        return method_class(self.name)(**dataclasses.asdict(self.settings))
