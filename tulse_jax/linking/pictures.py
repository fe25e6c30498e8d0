"""Pictures of linking results."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from tulse_jax.figures import new_figure


def hpl_figure(
    curves: Mapping[str, Sequence[float]], equal_risk: Sequence[float] | None, title: str
) -> Figure:
    """TULSE, figure 2."""
    figure, [axes] = new_figure(title)
    for number, (name, curve) in enumerate(curves.items()):
        axes.plot(_percentiles(curve), np.multiply(curve, 100), marker=".os^v"[number // 10 % 5], label=name)
    if equal_risk is not None:
        axes.plot(
            _percentiles(equal_risk),
            np.multiply(equal_risk, 100),
            "--",
            color="gray",
            label="if all were equally at risk",
        )
    axes.set(
        xlabel="Users, most exposed first (%)", ylabel="Trajectories linked (%)", xlim=(0, 100), ylim=(0, 102)
    )
    axes.legend(fontsize="small", ncols=1 + len(curves) // 8)
    return figure


def _percentiles(curve: Sequence[float]) -> np.ndarray:
    return (np.arange(len(curve)) + 0.5) * 100 / len(curve)
