"""Several linkers, variants and seeds over the same shards, in one table."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.api.run import Run, title
from tulse_jax.core import storage, tables
from tulse_jax.core.console import say
from tulse_jax.core.errors import InputError, Preempted
from tulse_jax.data.shards import Dataset
from tulse_jax.linking import metrics, outside
from tulse_jax.linking.settings import LinkerSettings
from tulse_jax.linking.train import train
from tulse_jax.reporting import comparison_table, figures
from tulse_jax.reporting.linker_pictures import hpl_figure
from tulse_jax.training import hosts
from tulse_jax.training.settings import TrainSettings


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    model: str
    settings: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Of one run."""

    results: Mapping[str, Any]
    hits: np.ndarray
    tested: np.ndarray
    code: Sequence[str] = ()
    """The versions of ours that made it."""


def compare(
    dataset: Dataset, workdir: epath.Path, entries: Sequence[Entry], seeds: Sequence[int], files: Mapping[str, str]
) -> pa.Table:
    """Writes and returns the table. Runs that fail are reported last, once the rest is safe."""
    outcomes: dict[str, list[Outcome]] = {}
    for name, path in files.items():
        predictions = outside.predictions_of(path, dataset)
        results = {"test": metrics.summarise(predictions, len(dataset.users))}
        outcomes[name] = [Outcome(results, *metrics.per_user(predictions)[1:])]
    failures = []
    storage.make_private_folder(workdir / "runs")
    for entry in entries:
        for seed in seeds:
            say(f"\n{entry.name}, seed {seed}")
            run = Run(workdir / "runs" / f"{re.sub(r'[^a-zA-Z0-9_.=]+', '-', entry.name)}-seed{seed}")
            settings = {**entry.settings, "seed": seed}
            try:
                results = train(entry.model, dataset, run, TrainSettings.pick(settings), LinkerSettings.pick(settings))
                if hosts.is_leader():
                    predictions = tables.read_table(
                        run.folder / "predictions.parquet", {"user": pa.string(), "rank": pa.float64()}, complete=False
                    )
                    outcome = Outcome(results, *metrics.per_user(predictions)[1:], run.code())
                    outcomes.setdefault(entry.name, []).append(outcome)
            except Preempted:
                raise
            except Exception as error:
                failures.append(f"{entry.name}, seed {seed}: {error}")
                say(f"Failed: {error}")
    table = _summary(outcomes)
    if outcomes and hosts.is_leader():
        comparison_table.write_all(table, workdir, title("Linking accuracy on one split, in %", dataset))
        curves = {name: np.mean([run.results["test"]["hpl"] for run in runs], 0) for name, runs in outcomes.items()}
        figures.save(hpl_figure(curves, None, title("Hierarchical privacy loss", dataset)), workdir / "compare_hpl.png")
    if failures:
        raise InputError(f"{len(failures)} runs failed, and the table holds the rest. {failures[0]}")
    return table


def _summary(outcomes: Mapping[str, list[Outcome]]) -> pa.Table:
    hits = {name: np.mean([run.hits for run in runs], 0) for name, runs in outcomes.items()}
    order, rows = sorted(hits, key=lambda name: -hits[name].sum()), []
    for name in order:
        runs, row = outcomes[name], {"model": name, "runs": len(outcomes[name])}
        # Seeds share one test set, so their spread says nothing of its luck. The interval does.
        row["acc@1_low"], row["acc@1_high"] = metrics.interval(hits[name], runs[0].tested)
        for measure in ("acc@1", "acc@5", "acc@1_seen", "macro_f1"):
            values = np.array([run.results["test"][measure] for run in runs], float)
            row |= {measure: values.mean(), f"{measure}_std": values.std(ddof=1) if values.std() > 1e-12 else None}
        gap = hits[name] - hits[order[0]]
        low, high = metrics.interval(gap, runs[0].tested)
        row |= {"gap": gap.sum() / runs[0].tested.sum(), "gap_low": low, "gap_high": high}
        seconds = [run.results["fit_seconds"] for run in runs if "fit_seconds" in run.results]
        row |= {"fit_seconds": np.mean(seconds) if seconds else None, "uses_dates": runs[0].results.get("uses_dates")}
        row["capped"] = any(run.results.get("capped") for run in runs)
        rows.append(row | {"code": " ".join(sorted({version for run in runs for version in run.code}))})
    return pa.Table.from_pylist(rows)
