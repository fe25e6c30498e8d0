"""Train a linker, score it once on the test set, and store both."""

import time
from typing import Any

import numpy as np

from tulse_jax.api.run import Run, title
from tulse_jax.core import tables
from tulse_jax.core.console import say
from tulse_jax.data.shards import Dataset
from tulse_jax.linking import evaluation, metrics
from tulse_jax.linking.linker import Linker, linker_class
from tulse_jax.linking.neural import encodings
from tulse_jax.linking.settings import SETTINGS_OF_LINKERS, LinkerSettings
from tulse_jax.training import hosts
from tulse_jax.training.settings import TrainSettings


def train(model: str, dataset: Dataset, run: Run, training: TrainSettings, settings: LinkerSettings) -> dict[str, Any]:
    linker = linker_class(model)(dataset, settings, training)
    if finished := run.begin(model, dataset, training, settings, SETTINGS_OF_LINKERS.get(model)):
        return finished
    started = time.perf_counter()
    progress = linker.fit(run.checkpoints)
    fit_seconds = max(time.perf_counter() - started, sum(progress.epoch_seconds) if progress else 0)

    results, seen_cells = {}, encodings.training_cells(dataset)
    for part, known in (("validation", ["train"]), ("test", ["train", "validation"])):
        if linker.has_gallery:
            linker.use_gallery(dataset.load(known), len(dataset.users))
        predictions = evaluation.predict(linker, part, seen_cells)
        results[part] = metrics.summarise(predictions, len(dataset.users))
    if hosts.is_leader():
        from tulse_jax.reporting import figures
        from tulse_jax.reporting.linker_pictures import hpl_figure

        run.save_arrays(linker.arrays)
        tables.write_tables([predictions], run.folder / "predictions.parquet")
        test, heading = results["test"], title("Hierarchical privacy loss", dataset)
        if test["trajectories"]:
            figures.save(hpl_figure({model: test["hpl"]}, test["hpl_equal_risk"], heading), run.folder / "hpl.png")
    about = {"model": model, "users": len(dataset.users), "uses_dates": linker.uses_dates, "fit_seconds": fit_seconds}
    return run.finish(about | results, dataset, training, progress)


def load_linker(run: Run, dataset: Dataset) -> Linker:
    settings = run.settings_for(dataset)
    kind = linker_class(settings["model"])
    return kind(dataset, LinkerSettings.pick(settings), TrainSettings.pick(settings), run.load_arrays())


def report(results: dict[str, Any]) -> None:
    part = "test" if results["test"]["trajectories"] else "validation"
    test = results[part]
    if part == "validation":
        say("\nThere is no test set; --split=balanced makes one. Validation data chose the model, and so flatters it.")
    if not test["trajectories"]:
        return

    def percent(value: float | None) -> str:
        return "none" if value is None else f"{100 * value:.2f}"

    data = " of simulated data" if results["simulated"] else ""
    say(f"\n{results['model']} on {test['trajectories']:,} {part} trajectories{data}, {results['users']:,} users, in %")
    low, high = map(percent, test["acc@1_interval"])
    say(f"  ACC@1     {percent(test['acc@1'])}  (95% interval {low} to {high}; chance {percent(test['chance'])})")
    for k in metrics.TOP_K[1:]:
        say(f"  {f'ACC@{k}':9} {percent(test[f'acc@{k}'])}")
    say(f"  ACC@1 with a seen cell {percent(test['acc@1_seen'])}")
    say(f"  macro-F1  {percent(test['macro_f1'])}  (mean of users' F1 {percent(test['mean_f1'])})")
    for label, name in (("HPL", "hpl"), ("if equal", "hpl_equal_risk")):
        say(f"  {label:9}" + "".join(f"{value:4.0f}" for value in np.multiply(test[name], 100)))
