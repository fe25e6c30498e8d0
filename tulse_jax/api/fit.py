"""The job of `launch.train` and of `tulse_jax.fit`. It imports JAX only after it has checked its settings."""

from typing import Any

from tulse_jax.api import methods
from tulse_jax.api.methods import Choice
from tulse_jax.api.options import Options
from tulse_jax.api.prepare import Folder, Preparation, is_prepared, opened, source_of
from tulse_jax.api.settings import DATA_GROUPS, RUNNING_GROUPS
from tulse_jax.core import storage
from tulse_jax.core.console import say
from tulse_jax.data import usage
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.training.settings import MachineSettings, MonitorSettings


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

    from tulse_jax.api.run import Run
    from tulse_jax.api.train import train
    from tulse_jax.reporting import summaries
    from tulse_jax.training import hosts

    with opened(folder, [preparation], options.pick(MachineSettings)):
        results = train(choice, Dataset(folder / "data"), Run(folder), options.pick(MonitorSettings))
    if hosts.is_leader():
        (summaries.of_detector if choice.is_detector else summaries.of_linker)(results)
        say(f"Results are in {folder}")
    return results
