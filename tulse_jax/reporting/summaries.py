"""What a job prints when it ends."""

from typing import Any

import numpy as np

from tulse_jax.core.console import say
from tulse_jax.linking import metrics

FEW_VALIDATION_USERS = 10


def of_linker(results: dict[str, Any]) -> None:
    part = "test" if results["test"]["trajectories"] else "validation"
    test = results[part]
    if part == "validation":
        say("\nThere is no test set; --split=balanced makes one.")
    if not test["trajectories"]:
        return
    if part == "validation":
        say("Validation data chose the model, and so flatters it.")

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


def of_detector(results: dict[str, Any]) -> None:
    test = results["test"]
    data = " of simulated data" if results["simulated"] else ""

    def line(label: str, *values: float | None) -> None:
        say(f"  {label:16}" + "".join(" " * 10 if v is None else f"{100 * v:10.1f}" for v in values))

    say(f"\n{results['model']} on {test['tracks']:,} tracks{data}, in %. Users, all unseen: {test['users']}")
    say(
        " " * 18
        + "".join(f"{h:>10}" for h in ("flagged", "of 5", "AUC", "of 5", "accuracy", "precision", "recall", "F1"))
    )
    for label, name in (("real", "false_alarms"), ("real, rewritten", "control")):
        line(label, test[name]["sections"], test[name]["by_sections"][-1])
    for name, found in (test["generators"] | test.get("as_trained", {})).items():
        paper = (found["confusion"][key] for key in ("accuracy", "precision", "recall", "f1"))
        line(
            name,
            found["sections"],
            found["by_sections"][-1],
            found.get("auc_sections"),
            found.get("auc_tracks"),
            *paper,
        )
    say('  Columns are for single sections; "of 5" is for five together. Precision and recall are of real ones.')
    validation_users = results["validation"]["users"]
    if validation_users < FEW_VALIDATION_USERS:
        say(f"  Users who set the thresholds: {validation_users}. With so few, other users may get more false alarms.")
