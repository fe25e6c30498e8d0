"""The job of `launch.train` and of `tulse_jax.fit`. It imports JAX only after it has checked its settings."""

import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

from tulse_jax.api import methods
from tulse_jax.api.methods import Choice, ModelLike
from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.prepare import Folder, Preparation, is_prepared, opened, source_of
from tulse_jax.api.settings import DATA_GROUPS, RUNNING_GROUPS
from tulse_jax.core import storage
from tulse_jax.core.console import say, silenced
from tulse_jax.data import usage
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.training.settings import MachineSettings, MonitorSettings
lazy from tulse_jax.api.model import Model
lazy from tulse_jax.api.run import Run
lazy from tulse_jax.api.train import train
lazy from tulse_jax.reporting import summaries
lazy from tulse_jax.training import hosts


def _speaks_of_test_set(source: Source | None, workdir: Folder, options: Options) -> bool:
    """By the call, the folder or the input."""
    folder = storage.locate(workdir)
    if {"split", "test_per_user"} & options.values.keys():
        return True
    if is_prepared(folder):
        return Dataset(folder / "data").settings.split != "none"
    return usage.is_split_into_files(sources.columns_of(source, options.pick(ReadSettings)))


def fit_in_folder(
    data: Source | None, workdir: Folder, variant: str, options: Options, keeps_every_user: bool = False
) -> dict[str, Any]:
    """Prepare if need be, train or resume, and return what `metrics.json` holds."""
    overridden = dict.fromkeys(methods.own_values(variant), "the model has its own")
    options = options.without(methods.unused_by(variant) | overridden)
    options.only(*DATA_GROUPS, *RUNNING_GROUPS, methods.settings_class(variant))
    choice = Choice.of(variant, options.values)
    folder = storage.locate(workdir)
    source, options = source_of(data, options, is_prepared(folder))
    if keeps_every_user and not choice.is_detector and not _speaks_of_test_set(source, workdir, options):
        options = options.with_defaults({"split": "none"})
    preparation = Preparation.of(folder, source, options, choice.is_detector)

    with opened(folder, [preparation], options.pick(MachineSettings)):
        results = train(choice, Dataset(folder / "data"), Run(folder), options.pick(MonitorSettings))
    if hosts.is_leader():
        (summaries.of_detector if choice.is_detector else summaries.of_linker)(results)
        say(f"Results are in {folder}")
    return results


def fit(
    data: Source | None,
    model: ModelLike | None = None,
    workdir: Folder | None = None,
    *,
    preset: PresetLike = None,
    split: str | None = None,
    split_seed: int | None = None,
    seed: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    cell_meters: float | None = None,
    bounding_box: Sequence[float] | str | None = None,
    min_trajectories: int | None = None,
    timezone: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Model:
    """Train a linker or a detector. In a work folder, the same call resumes.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow table of user, time, latitude and longitude. None takes the
            folder's shards or the preset's data.
        model: A name such as "tulse" or "dummy_detector", "module:Class", or a class or an instance of your own.
            Unset: the preset's, or else "evidence".
        workdir: A new or empty folder, or a work folder. Unset: a private one that lasts as long as the model does.
        preset: A flagfile, a shipped one such as "gowalla", or a dict. Keywords override it.
        split: balanced, chronological, temporal or given, for a test set. Unset: none, which keeps every user.
        split_seed: Seed of the split (0).
        seed: Seed of the weights, the batches and dropout (0).
        epochs: Unset: the model's own, as for the next two.
        batch_size: Examples in a step, over all devices.
        learning_rate: The optimiser's first rate.
        cell_meters: Side of a grid cell (200).
        bounding_box: West, south, east and north, in degrees.
        min_trajectories: Keep users with at least this many (0).
        timezone: Of times that have none, and of the hour of day ("UTC").
        quiet: Print nothing.
        **settings: Any other flag of `tulse train --help`, or a setting of your own model.

    >>> import tulse_jax
    >>> model = tulse_jax.fit(tulse_jax.simulate(users=10), "naive_bayes", split="balanced", quiet=True)
    >>> test = model.metrics["test"]
    >>> test["trajectories"], test["acc@1"] > 3 * test["chance"]
    (120, True)
    """
    splitting = {"split": split, "split_seed": split_seed, "min_trajectories": min_trajectories}
    training = {"seed": seed, "epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate}
    gridding = {"cell_meters": cell_meters, "bounding_box": bounding_box, "timezone": timezone}
    own_groups = [] if model is None else [methods.settings_class(methods.as_variant(model))]
    options = Options.of(settings | splitting | training | gridding, preset, own_groups)
    variant = methods.as_variant(model or options.values.get("model", "evidence"))
    temporary = tempfile.TemporaryDirectory(prefix="tulse-") if workdir is None else None
    folder = temporary.name if temporary else workdir
    assert folder is not None
    with silenced(quiet):
        fit_in_folder(data, folder, variant, options, keeps_every_user=True)
    result = Model(folder, variant)
    if temporary:
        weakref.finalize(result, temporary.cleanup)
    return result
