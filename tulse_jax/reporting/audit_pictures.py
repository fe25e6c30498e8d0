"""The two pictures of the audit's page. They are narrow, so that their text can be read on a phone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

BLUE = "#1f5fa8"
GREEN = "#1a7f4b"
KINDS = {"Single trips": ("s", "#a4262c"), "Counts": ("o", BLUE), "Counts with noise": ("^", "#b8860b")}
RISK_TICKS = (0, 1, 5, 10, 25, 50, 100)
WIDEST_LINE = 7.0
LARGEST_DOT = 500.0


def _new_figure(height_inches: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, height_inches), layout="constrained")
    axes = figure.subplots()
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _kind(row: Mapping[str, Any]) -> str:
    if "rows" not in row:
        return "Single trips"
    return "Counts with noise" if "epsilon=" in row["mechanism"] else "Counts"


def _position(row: Mapping[str, Any]) -> tuple[float, float]:
    return 100 * row["usefulness"]["score"], 100 * row["exposed"]["interval"][1]


def trade_off(rows: Sequence[Mapping[str, Any]], max_risk: float, marked: Mapping[str, Mapping[str, Any]]) -> Figure:
    figure, axes = _new_figure(4.3)
    axes.axhspan(0, 100 * max_risk, color=GREEN, alpha=0.12, linewidth=0, label="Within your limit")
    for kind, (marker, color) in KINDS.items():
        if points := [_position(row) for row in rows if _kind(row) == kind]:
            useful, risk = np.transpose(points)
            axes.scatter(useful, risk, s=28, color=color, marker=marker, alpha=0.75, label=kind, clip_on=False)
    for (label, row), color in zip(marked.items(), (GREEN, "black"), strict=False):
        axes.scatter(
            *_position(row), s=300, color=color, marker="*", edgecolors="white", label=label, clip_on=False, zorder=3
        )
    axes.set_yscale("function", functions=(lambda risk: np.sqrt(np.abs(risk)), np.square))
    axes.set(
        xlabel="Usefulness (%)", ylabel="People exposed, at most (%)", xlim=(0, 100), ylim=(0, 100), yticks=RISK_TICKS
    )
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def flow_map(flows: Sequence[Sequence[float]]) -> Figure:
    """Lines between zones, and dots for the trips within one."""
    table = np.array(flows)[::-1]
    ends = table[:, :4].reshape(-1, 2, 2)[..., ::-1].copy()
    ends[..., 0] = ends[-1, 0, 0] + (ends[..., 0] - ends[-1, 0, 0] + 180) % 360 - 180  # Across the antimeridian too.
    trips = table[:, 4]
    stays = (ends[:, 0] == ends[:, 1]).all(1)
    figure, axes = _new_figure(4.4)
    widths = 0.3 + WIDEST_LINE * np.sqrt(trips[~stays] / trips.max())
    axes.add_collection(
        LineCollection(list(ends[~stays]), linewidths=widths, colors=BLUE, alpha=0.35, capstyle="round")
    )
    east, north = ends[stays, 0].T
    axes.scatter(east, north, s=6 + LARGEST_DOT * trips[stays] / trips.max(), color="#12365f", alpha=0.7, zorder=3)
    axes.margins(0.08)
    axes.set_aspect(1 / max(np.cos(np.radians(ends[..., 1].mean())), 0.05), "datalim")
    for axis, signs in ((axes.xaxis, "EW"), (axes.yaxis, "NS")):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(
            FuncFormatter(lambda degrees, _, signs=signs: f"{abs(degrees):g}°{signs[int(degrees < 0)]}")
        )
    return figure
