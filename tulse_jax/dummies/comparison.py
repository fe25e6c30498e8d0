"""Several detectors' runs, summed up in one table."""

from collections.abc import Mapping, Sequence
from typing import Any

from tulse_jax.core.rates import mean_and_deviation

PAPER_MEASURES = ("precision", "recall", "f1")


def _mean_over_generators(part: Mapping[str, Any], name: str) -> float | None:
    """Replayed tracks are real, and only a control."""
    return mean_and_deviation([found.get(name) for kind, found in part["generators"].items() if kind != "replay"])[0]


def _measures(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    test = metrics["test"]
    confusions = {"generators": {kind: found["confusion"] for kind, found in test["generators"].items()}}
    measures = {
        "auc": _mean_over_generators(test, "auc_sections"),
        "validation_auc": _mean_over_generators(metrics["validation"], "auc_sections"),
        "false_alarms": test["false_alarms"]["sections"],
        "validation_false_alarms": metrics["validation"]["false_alarms"]["sections"],
        "track_false_alarms": test["false_alarms"]["by_sections"][-1],
        **{f"macro_{name}": _mean_over_generators(confusions, name) for name in PAPER_MEASURES},
    }
    for kind, found in test["generators"].items():
        measures[f"caught_{kind}"] = found["sections"]
        measures[f"tracks_caught_{kind}"] = found["by_sections"][-1]
    return measures


def rows(outcomes: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """From each run's metrics. The best AUROC of single sections comes first."""
    measured = {name: list(map(_measures, runs)) for name, runs in outcomes.items()}
    columns = dict.fromkeys(column for runs in measured.values() for run in runs for column in run)
    result = []
    for name, runs in measured.items():
        row: dict[str, Any] = {"model": name}
        for column in columns:
            row[column], row[f"{column}_std"] = mean_and_deviation([run.get(column) for run in runs])
        result.append(row)
    return sorted(result, key=lambda row: -(row["auc"] or 0))
