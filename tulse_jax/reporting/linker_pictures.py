"""Pictures of linking results."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from tulse_jax.core.errors import InputError
from tulse_jax.data import grid
from tulse_jax.data.parts import OnDisk
from tulse_jax.data.shards import Dataset
from tulse_jax.linking import encodings
from tulse_jax.reporting.figures import new_figure, titled


def hpl_figure(curves: Mapping[str, Sequence[float]], equal_risk: Sequence[float] | None, title: str) -> Figure:
    """TULSE, figure 2."""
    figure, [axes] = new_figure(title)
    for number, (name, curve) in enumerate(curves.items()):
        axes.plot(
            _percentiles(curve),
            np.multiply(curve, 100),
            marker=".os^v"[number // 10 % 5],
            label=name.replace("$", r"\$"),
        )
    if equal_risk is not None:
        axes.plot(
            _percentiles(equal_risk),
            np.multiply(equal_risk, 100),
            "--",
            color="gray",
            label="if all were equally at risk",
        )
    axes.set(xlabel="Users, most exposed first (%)", ylabel="Trajectories linked (%)", xlim=(0, 100), ylim=(0, 102))
    axes.legend(fontsize="small", ncols=1 + len(curves) // 8)
    return figure


def _percentiles(curve: Sequence[float]) -> np.ndarray:
    return (np.arange(len(curve)) + 0.5) * 100 / len(curve)


def dayparting_figure(dataset: Dataset, places: Sequence[tuple[float, float]]) -> Figure:
    """TULSE, figure 3, for the training cells nearest to these latitudes and longitudes."""
    if not dataset.has_coordinates:
        raise InputError("This data has place identifiers, not coordinates.")
    train = OnDisk(dataset, "train")
    cells = encodings.training_cells(train)
    centers = np.stack(grid.cell_center(cells, dataset.settings.cell_meters), -1)
    distance_m = np.linalg.norm(grid.local_meters(centers, np.array(places)[:, None]), axis=-1)
    nearest = distance_m.argmin(1)
    figure, [axes] = new_figure(titled("Dayparting vectors", dataset.settings.simulated))
    image = axes.imshow(
        encodings.dayparting_table(train, cells, dataset.read_settings.timezone)[nearest], aspect="auto", cmap="magma"
    )
    labels = [
        f"{y:.4f}, {x:.4f}\n{m:,.0f} m away" for (y, x), m in zip(centers[nearest], distance_m.min(1), strict=True)
    ]
    axes.set(xlabel=f"Hour ({dataset.read_settings.timezone})", yticks=range(len(places)), yticklabels=labels)
    axes.grid(False)
    figure.colorbar(image, label="Standard deviations above the mean cell")
    return figure
