"""A trained model as a Python object. It is a view of a work folder, which holds all that it needs."""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from tulse_jax.api import jobs
from tulse_jax.api.run import FORMAT_VERSION, Run
from tulse_jax.core import storage
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import refuse_unknown
from tulse_jax.core.workdir import MODEL_FILES, PICTURES, claim, is_ours
from tulse_jax.data import shards, usage
from tulse_jax.data.load import loaded
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies import detect
from tulse_jax.dummies.detector import Detector
from tulse_jax.dummies.settings import DETECTORS, DetectSettings
from tulse_jax.dummies.train import load_detector
from tulse_jax.linking import link
from tulse_jax.linking.linker import Linker
from tulse_jax.linking.settings import LinkSettings
from tulse_jax.linking.train import load_linker
from tulse_jax.training import hosts
from tulse_jax.training.settings import MachineSettings


class Model:
    def __init__(self, workdir: jobs.Folder) -> None:
        self.workdir = storage.locate(workdir)
        self._run = Run(self.workdir)
        self.name: str = self._run.description()["settings"]["model"]
        self._dataset = Dataset(self._run.data)
        hosts.start(MachineSettings())

    @property
    def metrics(self) -> dict[str, Any]:
        return storage.read_versioned(self.workdir / "metrics.json", FORMAT_VERSION)

    @functools.cached_property
    def linker(self) -> Linker:
        if self.name in DETECTORS:
            raise InputError(f"{self.workdir} holds {self.name}, which detects dummies. Linking needs a linker.")
        return load_linker(self._run, self._dataset)

    @functools.cached_property
    def detector(self) -> Detector:
        if self.name not in DETECTORS:
            raise InputError(f"{self.workdir} holds {self.name}, a linker. Train --model=dummy_detector to detect.")
        return load_detector(self._run, self._dataset)

    def _reading(self, settings: dict[str, Any]) -> ReadSettings:
        """The zone is the model's, since its hours of the day are; column names belong to each file."""
        return ReadSettings.pick({"timezone": self._dataset.read_settings.timezone} | settings)

    def link_in_pieces(self, data: Source, gallery: Source | None = None, **settings: Any) -> Iterator[pa.Table]:
        """As a generator, it keeps the model alive, and with it a temporary work folder."""
        refuse_unknown(settings, ReadSettings, LinkSettings)
        yield from link.link(self.linker, data, gallery, self._reading(settings), LinkSettings.pick(settings))

    def link(self, data: Source, gallery: Source | None = None, **settings: Any) -> pa.Table:
        """The likeliest users of each trajectory. The settings are the flags of `launch.link`."""
        return pa.concat_tables(self.link_in_pieces(data, gallery, **settings))

    def detect_in_pieces(self, data: Source, **settings: Any) -> Iterator[pa.Table]:
        refuse_unknown(settings, ReadSettings, DetectSettings)
        detector = self.detector
        wanted = DetectSettings.pick({"max_gap_seconds": detector.settings.max_gap_seconds} | settings)
        with loaded(data, self._reading(settings), self._dataset.settings, self.workdir, needs_user=False) as source:
            yield from detect.detect(detector, source, wanted)

    def detect(self, data: Source, **settings: Any) -> pa.Table:
        """A verdict for each trajectory. The settings are the flags of `launch.detect`."""
        return pa.concat_tables(self.detect_in_pieces(data, **settings))

    def save(self, folder: os.PathLike | str) -> None:
        """Copy the model and its data to a new local folder, which is as sensitive as the data."""
        target = Path(folder).expanduser().absolute()
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{folder} exists already. Save to a new folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with storage.scratch_folder(storage.locate(target.parent)) as scratch:
            copy = storage.locate(scratch / "copy")
            claim(copy)
            storage.make_private_folder(copy / "data")
            for name in self._dataset.file_names():
                shutil.copy2(self._dataset.folder / name, copy / "data")
            for path in (self.workdir / name for name in (*MODEL_FILES, *PICTURES)):
                if path.exists():
                    (shutil.copytree if path.is_dir() else shutil.copy2)(path, copy / path.name)
            Path(copy).replace(target)


def _usual_split(data: Source | None, workdir: jobs.Folder, model: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`none`, so that every user can be linked, unless the call, the input or the folder speaks of a test set."""
    if data is None or model in DETECTORS or {"split", "test_per_user"} & set(settings):
        return {}
    folder = storage.locate(workdir)
    if is_ours(folder) and (folder / "data" / shards.MANIFEST).exists():
        return {"split": "none"} if Dataset(folder / "data").settings.split == "none" else {}
    return {} if usage.is_split_into_files(sources.columns_of(data, ReadSettings.pick(settings))) else {"split": "none"}


def fit(data: Source, model: str = "evidence", workdir: jobs.Folder | None = None, **settings: Any) -> Model:
    """Train on a path or a table. Without a work folder, a private one lasts as long as the model does."""
    if workdir is not None:
        jobs.train(data, workdir, model, **settings | _usual_split(data, workdir, model, settings))
        return Model(workdir)
    folder = tempfile.TemporaryDirectory(prefix="tulse-")
    fitted = fit(data, model, folder.name, **settings)
    weakref.finalize(fitted, folder.cleanup)
    return fitted


def load(workdir: jobs.Folder) -> Model:
    """Open a work folder, or what `Model.save` wrote."""
    return Model(workdir)
