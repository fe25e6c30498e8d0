"""Figures, drawn without a screen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tulse_jax.core import storage


def titled(text: str, is_simulated: bool) -> str:
    return f"{text} (simulated data)" if is_simulated else text


def new_figure(title: str, panels: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(2.4 + 4 * panels, 4), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    all_axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in all_axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def save(figure: Figure, path: epath.Path) -> None:
    with storage.write_whole(path) as file:
        figure.savefig(file, format="png")


def learning_curve(metrics: Mapping[str, Any], title: str) -> Figure:
    figure, (loss, score) = new_figure(title, panels=2)
    curves = metrics["curves"]
    epochs = np.arange(len(curves["train_loss"])) + 1
    loss.plot(epochs, curves["train_loss"], marker=".")
    loss.set(xlabel="Epoch", ylabel="Training loss")
    score.plot(epochs, np.array(curves["validation_score"], float), marker=".")
    score.axvline(metrics["best_epoch"], color="gray", linestyle="--", label="kept")
    score.set(xlabel="Epoch", ylabel="Validation score")
    score.legend()
    return figure
