"""Several models, variants, seeds and splits, in one table."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.api import methods
from tulse_jax.api.methods import Choice, ModelLike
from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.prepare import Folder, Preparation, is_prepared, opened, source_of
from tulse_jax.api.run import Run
from tulse_jax.api.settings import DATA_GROUPS, MODEL_GROUPS, RUNNING_GROUPS, CompareSettings
from tulse_jax.api.train import train
from tulse_jax.core import storage, tables
from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import InputError, Preempted
from tulse_jax.core.rates import mean_and_deviation
from tulse_jax.core.settings import declarations, unique_pairs
from tulse_jax.core.workdir import COMPARISON_FILES, holding
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies import comparison as detector_comparison
from tulse_jax.dummies.settings import listed
from tulse_jax.linking import comparison, evaluation
from tulse_jax.linking import outside as outside_rankings
from tulse_jax.reporting import comparison_table, figures, linker_pictures
from tulse_jax.training import hosts
from tulse_jax.training.settings import MachineSettings, ModelSettings, MonitorSettings


@dataclasses.dataclass(frozen=True)
class _Planned:
    variant: str
    choice: Choice
    run: Run
    monitoring: MonitorSettings


def _seeds(text: str, flag: str) -> list[int]:
    declared = dataclasses.replace(declarations(ModelSettings)["seed"], name=flag)
    if not listed(text):
        raise InputError(f"--{flag} is empty. List some seeds, or leave it out.")
    return list(dict.fromkeys(declared.checked(declared.parsed(seed)) for seed in listed(text)))


def _refuse_unused(variants: Sequence[str], options: Options) -> None:
    """A setting for all the models must reach at least one."""
    groups = [methods.settings_class(variant) for variant in variants]
    options.only(*DATA_GROUPS, *RUNNING_GROUPS, *MODEL_GROUPS, *groups, CompareSettings)
    taken: set[str] = set()
    for variant, group in zip(variants, groups, strict=True):
        own = methods.own_values(variant)
        if "seed" in own:
            raise InputError(f"The seed of {variant} would be ignored: a comparison takes --seeds.")
        taken |= declarations(group, MonitorSettings).keys() - methods.unused_by(variant).keys() - own.keys()
    unused = dict.fromkeys(
        declarations(*MODEL_GROUPS, *groups, MonitorSettings).keys() - taken, "none of --models would take it"
    )
    options.without(unused | {"seed": "a comparison takes --seeds"})


def _outside_files(wanted: CompareSettings) -> dict[str, str]:
    files = unique_pairs(filter(None, wanted.outside.split(",")))
    if not all(files.values()) or files.keys() & set(methods.variants_in(wanted.models)):
        raise InputError("Write --outside as name=file, with names that no model has.")
    if files and wanted.split_seeds:
        raise InputError(
            "An --outside file ranks the test set of one split. Give that --split_seed, not --split_seeds."
        )
    for path in map(storage.locate, files.values()):
        if path.name in COMPARISON_FILES and holding(path):
            raise InputError(f"The table would overwrite {path}. Move that file.")
    return files


def _preparations(
    data: Source | None, workdir: epath.Path, options: Options, split_seeds: list[int], for_detectors: bool
) -> list[Preparation]:
    """In the work folder itself, or in one folder for each of several splits."""
    if not split_seeds:
        return [Preparation.of(workdir, *source_of(data, options, is_prepared(workdir)), for_detectors)]
    options = options.without({"split_seed": "--split_seeds draws the splits"})
    folders = {seed: workdir / "splits" / str(seed) for seed in split_seeds}
    source, options = source_of(data, options, all(map(is_prepared, folders.values())))
    preparations = [
        Preparation.of(folder, source, options.with_defaults({"split_seed": seed}), for_detectors)
        for seed, folder in folders.items()
    ]
    if (split := preparations[0].settings.split) in ("chronological", "temporal"):
        raise InputError(f"--split_seeds would be ignored: --split={split} draws nothing. Give --seeds.")
    return preparations


def _plan(variants: Sequence[str], preparations: Sequence[Preparation], options: Options) -> list[_Planned]:
    wanted = options.pick(CompareSettings)
    planned = []
    for preparation in preparations:
        own_seed = preparation.settings.split_seed if wanted.split_seeds else 0
        for variant in variants:
            values = {name: value for name, value in options.values.items() if name not in methods.unused_by(variant)}
            for seed in [own_seed] if wanted.seeds is None else _seeds(wanted.seeds, "seeds"):
                run = Run(preparation.folder / "runs" / f"{re.sub(r'[^a-zA-Z0-9_.=]+', '-', variant)}-seed{seed}")
                planned.append(
                    _Planned(variant, Choice.of(variant, values | {"seed": seed}), run, MonitorSettings.pick(values))
                )
    return planned


def _train_all(planned: Sequence[_Planned]) -> tuple[dict[str, list[_Planned]], list[str]]:
    """Each variant's finished runs, and the failures, which do not stop the rest."""
    finished: dict[str, list[_Planned]] = {}
    failures = []
    for each in planned:
        storage.make_private_folder(each.run.folder.parent)
        dataset = Dataset(each.run.data)
        title = f"{each.variant}, seed {each.choice.settings.seed}, split {dataset.settings.split_seed}"
        say(f"\n{title}")
        try:
            train(each.choice, dataset, each.run, each.monitoring)
            finished.setdefault(each.variant, []).append(each)
        except Preempted, OSError:  # One host may have met it alone, and the others would be out of step.
            raise
        except Exception as error:
            failures.append(f"{title}: {error}")
            say(f"Failed: {error}")
    return finished, failures


def _linker_outcome(run: Run) -> comparison.Outcome:
    metrics = run.metrics()
    types = dict(zip(evaluation.SCHEMA.names, evaluation.SCHEMA.types, strict=True))
    predictions = tables.read_table(run.folder / "predictions.parquet", types, complete=False)
    return comparison.Outcome.of(predictions, metrics["users"], metrics["validation"])


def _about(done: Sequence[_Planned]) -> dict[str, Any]:
    """The columns that are not measures. An outside model has no runs of ours."""
    found = [each.run.metrics() for each in done]
    code = {version for each in done for version in each.run.code()}
    for metrics in found:  # 0.1.0 did not state the time of training alone.
        metrics.setdefault("train_seconds", sum(metrics["epoch_seconds"]) or metrics.get("fit_seconds"))
    times = ("fit_seconds", "train_seconds", "other_seconds")
    return {
        "runs": max(1, len(done)),
        **{name: mean_and_deviation([metrics.get(name) for metrics in found])[0] for name in times},
        "uses_dates": found[0].get("uses_dates") if found else None,
        "capped": any(metrics["capped"] for metrics in found),
        "code": " ".join(sorted(code)),
        "other_code": " ".join(sorted(code - {each.choice.code() for each in done})),
    }


def _write_table(
    finished: Mapping[str, list[_Planned]],
    outcomes: dict[str, list[comparison.Outcome]],
    preparations: Sequence[Preparation],
    workdir: epath.Path,
) -> pa.Table:
    """`outcomes` starts with those of outside models."""
    settings: DataSettings = preparations[0].settings
    splits = "one split" if len(preparations) == 1 else f"{len(preparations)} splits"
    if settings.split == "by_user":
        rows = detector_comparison.rows(
            {name: [each.run.metrics() for each in done] for name, done in finished.items()}
        )
        caption = f"Single sections flagged on {splits}, in %"
    else:
        outcomes = outcomes | {name: [_linker_outcome(each.run) for each in done] for name, done in finished.items()}
        rows = comparison.rows(outcomes)
        caption = f"Linking accuracy on {splits}, in %"
        curves = {name: np.mean([run.test["hpl"] for run in runs], 0) for name, runs in outcomes.items()}
        title = figures.titled("Hierarchical privacy loss", settings.simulated)
        figures.save(linker_pictures.hpl_figure(curves, None, title), workdir / "compare_hpl.png")
    table = pa.Table.from_pylist([row | _about(finished.get(row["model"], [])) for row in rows])
    comparison_table.write_all(table, workdir, figures.titled(caption, settings.simulated))
    return table


def compare(
    data: Source | None,
    workdir: Folder,
    *,
    models: Sequence[ModelLike] | str | None = None,
    seeds: Sequence[int] | str | None = None,
    split_seeds: Sequence[int] | str | None = None,
    outside: Mapping[str, Folder] | str | None = None,
    preset: PresetLike = None,
    split: str | None = None,
    cell_meters: float | None = None,
    epochs: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> pa.Table:
    """Train several linkers, or several detectors, on the same data, and return their table. Finished runs are reused.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow table. None takes the folder's shards or the preset's data.
        workdir: A new or empty folder, or a work folder.
        models: Names, variants such as "tulse:heads=2", "module:Class", or classes or instances of your own.
        seeds: Training seeds. Unset: 0, or each split's own seed.
        split_seeds: Seeds of several splits. Each model is trained on each.
        outside: Other models' rankings to score too, by name.
        preset: A flagfile, a shipped one such as "gowalla", or a dict. Keywords override it.
        split: balanced (the default), chronological, temporal or given.
        cell_meters: Side of a grid cell (200).
        epochs: For each model that has them. Unset: its own.
        quiet: Print nothing.
        **settings: Any other flag of `tulse compare --help`.

    >>> import tulse_jax
    >>> city = tulse_jax.simulate(users=10)
    >>> table = tulse_jax.compare(city, "work", models=["naive_bayes", "aaf"], split_seeds=[0, 1], quiet=True)
    >>> sorted(table["model"].to_pylist()), table["runs"].to_pylist()
    (['aaf', 'naive_bayes'], [2, 2])
    """
    own = {"models": models, "seeds": seeds, "split_seeds": split_seeds, "outside": outside}
    given = methods.variants_in(CompareSettings.pick(own).models)
    common = {"split": split, "cell_meters": cell_meters, "epochs": epochs}
    options = Options.of(settings | own | common, preset, map(methods.settings_class, given))
    wanted = options.pick(CompareSettings)
    variants = methods.variants_in(wanted.models)
    files = _outside_files(wanted)
    _refuse_unused(variants, options)
    kinds = {methods.is_detector(variant) for variant in variants} | ({False} if files else set())
    if len(kinds) != 1:
        raise InputError("--models must list some linkers, or else some detectors: the two are tested on other splits.")
    folder = storage.locate(workdir)
    splits = [] if wanted.split_seeds is None else _seeds(wanted.split_seeds, "split_seeds")
    preparations = _preparations(data, folder, options, splits, for_detectors=kinds.pop())
    if preparations[0].settings.split == "none":
        raise InputError("A comparison needs a test set, and --split=none has none.")
    planned = _plan(variants, preparations, options)

    with silenced(quiet), opened(folder, preparations, options.pick(MachineSettings)):
        dataset = Dataset(preparations[0].folder / "data")
        outcomes = {
            name: [comparison.Outcome.of(outside_rankings.predictions_of(path, dataset), len(dataset.users), {})]
            for name, path in files.items()
        }
        finished, failures = _train_all(planned)
        has_table = (finished or outcomes) and hosts.is_leader()
        table = _write_table(finished, outcomes, preparations, folder) if has_table else pa.table({})
    if failures:
        raise InputError(f"{len(failures)} runs failed, and the table holds the rest. {failures[0]}")
    return table
