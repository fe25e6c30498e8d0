"""The folder of one trained model: what it is tied to, who worked on it, and what it holds."""

import dataclasses
import datetime
import importlib.metadata
import platform
import shlex
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from tulse_jax.api import migrations
from tulse_jax.api.methods import Choice, is_same_model
from tulse_jax.core import storage
from tulse_jax.core.console import say
from tulse_jax.core.errors import InputError
from tulse_jax.core.records import Arrays
from tulse_jax.core.settings import Settings, declarations, refuse_changed
from tulse_jax.core.version import FIRST_RELEASE
from tulse_jax.data.shards import Dataset
from tulse_jax.training import hosts
from tulse_jax.training.settings import ModelSettings

FORMAT_VERSION = 1
ARRAYS_VERSION = 3
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy", "pyarrow")


def invocation(settings: Settings, code: str) -> dict[str, Any]:
    """What it takes to repeat this job."""
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": shlex.join(sys.orig_argv),
        "code": code,
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in LIBRARIES},
        "devices": [device.device_kind for device in jax.devices()],
        "hosts": jax.process_count(),
        "settings": dataclasses.asdict(settings),
    }


def stopping(settings: ModelSettings) -> dict[str, Any]:
    """The settings that may change in a work folder, and that change the model when they do."""
    free = [name for name, declared in declarations(type(settings)).items() if declared.free]
    return {name: getattr(settings, name) for name in free if name != "checkpoint_seconds"}


def _identity(dataset: Dataset) -> dict[str, Any]:
    return {"input": dataset.manifest["fingerprint"], **dataset.manifest["settings"]}


@dataclasses.dataclass(frozen=True)
class Run:
    folder: epath.Path

    @property
    def data(self) -> epath.Path:
        """Its own, or that of the comparison that it is a part of."""
        own = self.folder / "data"
        shared = self.folder.parent.parent / "data"
        return shared if self.folder.parent.name == "runs" and not own.exists() and shared.exists() else own

    def description(self) -> dict[str, Any]:
        """What `run.json` holds."""
        if not (self.folder / "run.json").exists():
            if run := next(self.folder.glob("runs/*/run.json"), None):
                raise InputError(f"{self.folder} holds a comparison. Name one of its runs, such as {run.parent}.")
            raise InputError(f"{self.folder} holds no trained model. Run launch.train with this --workdir first.")
        return storage.read_versioned(self.folder / "run.json", FORMAT_VERSION)

    def settings(self) -> dict[str, Any]:
        """Of the last job that trained it."""
        description = self.description()
        return description["settings"] | self._invocations(description)[-1].get("settings", {})

    def metrics(self) -> dict[str, Any]:
        return storage.read_versioned(self.folder / "metrics.json", FORMAT_VERSION)

    def code(self) -> list[str]:
        """Every version that has worked on it."""
        return list(dict.fromkeys(each["code"] for each in self._invocations(self.description())))

    def _invocations(self, description: Mapping[str, Any]) -> list[dict[str, Any]]:
        return description.get("invocations", [{"code": FIRST_RELEASE}])

    def require_data(self, dataset: Dataset) -> None:
        refuse_changed(_identity(dataset), self.description()["data"], dataset.folder)

    def begin(self, choice: Choice, dataset: Dataset) -> dict[str, Any] | None:
        """Tie the folder to this model and data, or refuse. Returns the metrics if that very run has finished."""
        settings = {"model": choice.name} | choice.settings.binding()
        description: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "data": _identity(dataset),
            "invocations": [],
        }
        started, finished = hosts.on_any_host(*((self.folder / name).exists() for name in ("run.json", "metrics.json")))
        if finished and not started:
            raise InputError(f"{self.folder} holds a metrics.json that is not ours. Choose another --workdir.")
        if started:
            description = self.description()
            stored = description["settings"]
            if not is_same_model(stored["model"], choice.name):
                refuse_changed(stored, {"model": choice.name}, self.folder)
            # A setting that the folder lacks, or left to the model, stands there at its default.
            resolved = type(choice.settings).pick(stored).binding()
            refuse_changed(resolved | description["data"], choice.settings.binding() | _identity(dataset), self.folder)
        if finished:
            metrics = self.metrics()
            if stopping(type(choice.settings).pick(metrics["stopping"])) == stopping(choice.settings):
                if (code := self.code()) != [choice.code()]:
                    say(f"This run is reused, though version {' and '.join(code)} made it, not {choice.code()}.")
                return metrics
        invocations = [*self._invocations(description), invocation(choice.settings, choice.code())]
        with hosts.meeting():
            if hosts.is_leader():
                storage.make_private_folder(self.folder)
                storage.write_json(self.folder / "run.json", description | {"invocations": invocations})
        return None

    def save_arrays(self, arrays: Arrays) -> None:
        """Until `finish`, the run counts as unfinished."""
        (self.folder / "metrics.json").unlink(missing_ok=True)
        with storage.write_whole(self.folder / "model.npz") as file:
            np.savez(file, allow_pickle=False, **arrays | {"format_version": np.array(ARRAYS_VERSION)})

    def finish(self, metrics: Mapping[str, Any]) -> None:
        """`metrics.json` comes last, and marks the run as finished."""
        storage.write_json(self.folder / "metrics.json", metrics)

    def load_arrays(self, method: ModelSettings, dataset: Dataset) -> Arrays:
        """In today's layout."""
        path = self.folder / "model.npz"
        if not path.exists():
            raise InputError(f"Training in {self.folder} has not finished. Run its launch.train command again.")
        mend = "Delete metrics.json beside it, and run the launch.train command again."
        with storage.damage_named(path, mend), path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        version = int(arrays.pop("format_version", 1))
        storage.refuse_newer(path, version, ARRAYS_VERSION)
        return migrations.migrated(arrays, version, method, dataset)
