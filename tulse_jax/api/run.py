"""The folder of one trained model: what it is tied to, and what it holds."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from etils import epath

from tulse_jax.core import storage
from tulse_jax.core.console import say
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, refuse_changed
from tulse_jax.core.version import FIRST_RELEASE, code_version
from tulse_jax.data.shards import Dataset
from tulse_jax.training import hosts
from tulse_jax.training.progress import Progress
from tulse_jax.training.settings import TrainSettings

FORMAT_VERSION = 1
ARRAYS_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Run:
    folder: epath.Path

    @property
    def checkpoints(self) -> epath.Path:
        return self.folder / "checkpoints"

    @property
    def data(self) -> epath.Path:
        """Its own, or that of the comparison that it is a part of."""
        own, shared = self.folder / "data", self.folder.parent.parent / "data"
        return shared if self.folder.parent.name == "runs" and not own.exists() and shared.exists() else own

    def description(self) -> dict[str, Any]:
        """`model`, `settings`, and the fingerprint of the data."""
        if not (self.folder / "run.json").exists():
            raise InputError(f"{self.folder} holds no trained model. Run launch.train with this --workdir first.")
        return storage.read_versioned(self.folder / "run.json", FORMAT_VERSION)

    def settings_for(self, dataset: Dataset) -> dict[str, Any]:
        """Those of the trained model, which must have been trained on this data."""
        stored = self.description()
        refuse_changed(_identity(dataset), stored["data"], dataset.folder)
        return stored["settings"]

    def begin(
        self, model: str, dataset: Dataset, training: TrainSettings, own: Settings, used: Collection[str] | None
    ) -> dict[str, Any] | None:
        """Tie the folder to the settings that the model uses, or refuse. Returns the metrics of a finished run."""
        binding = training.binding() | own.binding()
        settings = {"model": model} | {name: value for name, value in binding.items() if not used or name in used}
        data = _identity(dataset)
        started, finished = hosts.on_any_host(*((self.folder / n).exists() for n in ("run.json", "metrics.json")))
        if not started:
            if finished:
                raise InputError(f"{self.folder} holds a metrics.json that is not ours. Choose another --workdir.")
            self._describe({"format_version": FORMAT_VERSION, "settings": settings, "data": data, "code": []})
            return None
        stored = self.description()
        # A setting that is newer than the folder stands there at its default.
        known = TrainSettings.pick(stored["settings"]).binding() | type(own)().binding() | stored["settings"]
        refuse_changed(known | stored["data"], settings | data, self.folder)
        metrics = storage.read_versioned(self.folder / "metrics.json", FORMAT_VERSION) if finished else None
        # 0.1.0 stored the rules for stopping even for a model that has none.
        if metrics is None or (metrics["stopping"] != _stopping(training) and (not used or "epochs" in used)):
            self._describe(stored)
            return None
        if (code := self.code()) != [code_version()]:
            say(f"This run was made by version {' and '.join(code)}, not by {code_version()}. It is reused as it is.")
        return metrics

    def code(self) -> list[str]:
        """Every version that has worked on it."""
        return self.description().get("code", [FIRST_RELEASE])

    def _describe(self, description: dict[str, Any]) -> None:
        code = dict.fromkeys([*description.get("code", [FIRST_RELEASE]), code_version()])
        if hosts.is_leader():
            storage.make_private_folder(self.folder)
            storage.write_json(self.folder / "run.json", description | {"code": list(code)})

    def finish(
        self, metrics: Mapping[str, Any], dataset: Dataset, training: TrainSettings, progress: Progress | None
    ) -> dict[str, Any]:
        """`metrics.json` comes last, and marks the run as finished."""
        from tulse_jax.reporting import figures

        history = progress or Progress()
        content = {
            "format_version": FORMAT_VERSION,
            "simulated": dataset.settings.simulated,
            "stopping": _stopping(training),
            "best_epoch": history.best_epoch,
            "epoch_seconds": history.epoch_seconds,
            "capped": 0 < training.max_minutes * 60 <= sum(history.epoch_seconds),
            **metrics,
        }
        if hosts.is_leader():
            if progress:
                curve = figures.learning_curve(progress, title(metrics["model"], dataset))
                figures.save(curve, self.folder / "learning_curve.png")
            storage.write_json(self.folder / "metrics.json", content)
        return content

    def save_arrays(self, arrays: Mapping[str, Any]) -> None:
        """Called by the leader alone. Until `finish`, the run counts as unfinished."""
        (self.folder / "metrics.json").unlink(missing_ok=True)
        with storage.write_whole(self.folder / "model.npz") as file:
            np.savez(file, allow_pickle=False, format_version=ARRAYS_VERSION, **arrays)

    def load_arrays(self) -> dict[str, np.ndarray]:
        path = self.folder / "model.npz"
        if not path.exists():
            raise InputError(f"Training in {self.folder} has not finished. Run its launch.train command again.")
        mend = "Delete metrics.json beside it, and run the launch.train command again."
        with storage.damage_named(path, mend), path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        storage.refuse_newer(path, int(arrays.pop("format_version", 1)), ARRAYS_VERSION)
        return arrays


def _identity(dataset: Dataset) -> dict[str, Any]:
    return {"input": dataset.manifest["fingerprint"], **dataset.manifest["settings"]}


def _stopping(training: TrainSettings) -> dict[str, Any]:
    return {name: getattr(training, name) for name in ("epochs", "patience", "max_minutes")}


def title(text: str, dataset: Dataset) -> str:
    return f"{text} (simulated data)" if dataset.settings.simulated else text
