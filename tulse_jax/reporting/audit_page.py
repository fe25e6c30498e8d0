"""The audit as one self-contained page."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tulse_jax.reporting import audit_words
from tulse_jax.reporting.figures import new_figure
from tulse_jax.reporting.linker_pictures import hpl_figure

FAMILIES = {
    "cells": "Coarser cells",
    "times": "Coarser times",
    "noise": "Noise",
    "rare_places": "Rare places dropped",
    "dummies": "Dummies",
}


def _embedded(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _trade_off(rows: list[dict[str, Any]], attack: str, title: str) -> Figure:
    figure, [axes] = new_figure(title)
    axes.axhline(100 * rows[0][attack]["share"], color="gray", linestyle="--", label="No protection")
    for (mechanism, label), marker in zip(FAMILIES.items(), "osD^v", strict=True):
        family = [row for row in rows if row["settings"]["mechanism"] == mechanism]
        points = [100 * row["map_change"] for row in family], [100 * row[attack]["share"] for row in family]
        axes.plot(*points, marker if mechanism == "dummies" else f"{marker}-", label=label, clip_on=False)
    axes.set(xlabel="Change in the visit map (%)", ylabel="Still linked (%)", xlim=(-2, 102), ylim=(0, 102))
    axes.legend(fontsize="small")
    return figure


def render(results: dict[str, Any]) -> str:
    figures = {}
    if same := results["same_period"]:
        curves = {"same period": same["hpl"]}
        figures["hpl"] = hpl_figure(curves, same["hpl_equal_risk"], "How the risk is shared")
    if rows := results["protections"]:
        figures["pooled"] = _trade_off(rows, "pooled", "People, from all their trips")
        figures["single"] = _trade_off(rows, "single", "Single trips")
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"percent": audit_words.percent, "number": "{:,.0f}".format}
    return pages.get_template("audit_page.html").render(
        **results, words=audit_words, figures={name: _embedded(f) for name, f in figures.items()}
    )
