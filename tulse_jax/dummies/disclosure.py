"""The privacy of a set of one real track and its dummies, after You et al. 2007.

Sets are [sets, tracks, points, ...], with the real track first.
"""

import numpy as np

from tulse_jax.data import grid
from tulse_jax.dummies.generators import cells_of


def _meetings(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which tracks share a cell at each time, and one over the number that share each track's."""
    together = cells[:, :, None] == cells[:, None]
    return together, 1 / together.sum(2)


def short_term_disclosure(cells: np.ndarray) -> np.ndarray:
    """The mean over time of one over the number of cells occupied."""
    return (1 / _meetings(cells)[1].sum(1)).mean(-1)


def long_term_disclosure(cells: np.ndarray) -> np.ndarray:
    """One over the number of distinct routes, when one may change tracks wherever they meet."""
    together, share = _meetings(cells)
    routes = np.ones(cells.shape[:2])  # That end in each track's present cell.
    for time in range(1, cells.shape[-1]):
        same_move = (together[..., time - 1] & together[..., time]).sum(2)
        routes = np.minimum(np.einsum("sab,sb->sa", together[..., time], routes / same_move), 1e300)
    return 1 / (routes * share[..., -1]).sum(1)


def distance_deviation(degrees: np.ndarray) -> np.ndarray:
    """The mean distance in metres between the real track and a dummy at equal times."""
    return np.linalg.norm(grid.local_meters(degrees[:, 1:], degrees[:, :1]), axis=-1).mean((1, 2))


def measures(degrees: np.ndarray) -> dict[str, float]:
    cells = cells_of(degrees)
    return {
        "short_term_disclosure": float(short_term_disclosure(cells).mean()),
        "long_term_disclosure": float(long_term_disclosure(cells).mean()),
        "distance_deviation_meters": float(distance_deviation(degrees).mean()),
    }
