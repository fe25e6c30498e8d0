"""Pictures of a detector's results."""

from typing import Any

import numpy as np
from etils import epath
from matplotlib.figure import Figure

from tulse_jax.dummies.evaluation import ROC_RATES, TRACK_FALSE_ALARMS
from tulse_jax.reporting import figures


def _percent(values: list[float | None]) -> np.ndarray:
    return 100 * np.array(values, float)


def _roc(test: dict[str, Any], title: str) -> Figure:
    figure, panels = figures.new_figure(f"ROC curves: {title}", panels=2)
    for axes, (unit, label) in zip(panels, (("sections", "One section"), ("tracks", "Five sections")), strict=True):
        for name, found in test["generators"].items():
            if f"roc_{unit}" in found:
                axes.plot(100 * ROC_RATES, _percent(found[f"roc_{unit}"]), label=name)
        axes.set(title=label, xscale="log", xlabel="False alarms (%)", ylabel="Dummies caught (%)")
    panels[0].legend(fontsize="small")
    return figure


def _detection(test: dict[str, Any], title: str) -> Figure:
    figure, (bars, lines) = figures.new_figure(f"Detection: {title}", panels=2)
    rows = test["generators"] | {"real": test["false_alarms"]}
    bars.barh(list(rows), _percent([found["sections"] for found in rows.values()]))
    bars.set(title="At a looser threshold", xlabel="Sections flagged (%)")
    bars.invert_yaxis()
    for name, found in rows.items():
        lines.plot(np.arange(len(found["by_sections"])) + 1, _percent(found["by_sections"]), ".-", label=name)
    lines.set(xlabel="Sections judged together", ylabel="Flagged (%)", xticks=range(1, 6))
    lines.set(title=f"Set for {TRACK_FALSE_ALARMS:.0%} false alarms")
    lines.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _vote(results: dict[str, Any], title: str) -> Figure:
    test = results["test"]
    figure, [axes] = figures.new_figure(f"A vote of sections at even odds: {title}")
    for name, found in (test["generators"] | test["as_trained"] | {"real": test["false_alarms"]}).items():
        axes.plot(results["vote_sections"], _percent(found["by_vote"]), ".-", label=name)
    axes.set(xlabel="Sections", ylabel="Called a dummy (%)")
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _confusion(test: dict[str, Any], title: str) -> Figure:
    figure, panels = figures.new_figure(f"Sections: {title}", panels=3)
    for axes, name in zip(panels, ("mln", "mn", "adtga"), strict=True):
        found = test["generators"][name]["confusion"]
        counts = np.array(
            [[found["true_negative"], found["false_negative"]], [found["false_positive"], found["true_positive"]]]
        )
        axes.imshow(counts, cmap="Blues", vmin=0, vmax=2 * counts.max())
        for (row, column), count in np.ndenumerate(counts):
            axes.text(column, row, f"{count:,}", ha="center")
        axes.set(title=name, xlabel="Truth", ylabel="Verdict", xticks=[0, 1], yticks=[0, 1])
        axes.set(xticklabels=["dummy", "real"], yticklabels=["dummy", "real"])
        axes.grid(False)
    return figure


def _sweep(rows: list[dict[str, float]], title: str) -> Figure:
    figure, [axes] = figures.new_figure(f"The weight of FT, on validation users: {title}")
    for name in ("detection_rate", "false_alarm_rate", "accuracy", "precision", "recall", "f1"):
        axes.plot([row["w"] for row in rows], _percent([row[name] for row in rows]), ".-", label=name.replace("_", " "))
    axes.set(xlabel="w", ylabel="%")
    axes.legend(fontsize="small")
    return figure


def save_all(results: dict[str, Any], folder: epath.Path, title: str) -> None:
    for name, draw in (("roc", _roc), ("detection", _detection), ("confusion", _confusion)):
        figures.save(draw(results["test"], title), folder / f"{name}.png")
    figures.save(_vote(results, title), folder / "vote.png")
    if "w_sweep" in results:
        figures.save(_sweep(results["w_sweep"], title), folder / "w_sweep.png")
