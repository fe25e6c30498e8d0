"""What linkers and detectors have in common: `method.fit(train, validation, context)` returns a fitted value."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.core
import flax.linen as nn
import jax

from tulse_jax.core.records import Record
from tulse_jax.training.settings import ModelSettings
from tulse_jax.training.task import Batch, Variables
from tulse_jax.training.trainer import Trainer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    trainer: Trainer = dataclasses.field(default_factory=Trainer)
    """Runs the loop. It decides where checkpoints and curves go, so a method knows no folder."""


@dataclasses.dataclass(frozen=True)
class Method(ModelSettings, abc.ABC):
    """A frozen dataclass whose fields are its settings."""

    fitted: ClassVar[type[Record]]
    """The class of what `fit` returns, by which a stored model is read."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Weights(Record):
    """The part of a fitted value that belongs to a Flax network."""

    params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    state: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The other collections, such as `batch_stats`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("params", "state"):
            object.__setattr__(self, name, flax.core.freeze(getattr(self, name)))

    @property
    def variables(self) -> Variables:
        """As the network's `apply` takes them, in plain dicts that are the caller's own."""
        return {"params": flax.core.unfreeze(self.params), **flax.core.unfreeze(self.state)}

    def with_variables(self, variables: Variables, **others: Any) -> Any:
        state = {name: collection for name, collection in variables.items() if name != "params"}
        return dataclasses.replace(self, params=variables["params"], state=state, **others)


def apply_in_training(
    network: nn.Module, variables: Variables, batch: Batch, *arguments: Any, **keywords: Any
) -> tuple[Any, Variables]:
    """With `train=True`, a key for dropout, and the collections beside `params` free to change, which it returns."""
    rngs = {"dropout": jax.random.key(batch["seed"][0])}
    mutable = [name for name in variables if name != "params"]
    return network.apply(variables, *arguments, **keywords, train=True, rngs=rngs, mutable=mutable)
