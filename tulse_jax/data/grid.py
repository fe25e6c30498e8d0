"""One grid for the whole Earth, so that new data lands in the same cells as old.

Rows have one height. Each row is cut into as many columns as keep its cells square at its own latitude.
"""

import numpy as np
from jaxtyping import Bool, Float, Integer

EARTH_RADIUS_METERS = 6_371_008.8
METERS_PER_DEGREE = EARTH_RADIUS_METERS * np.pi / 180


def _rows(cell_meters: float) -> int:
    return max(1, round(180 * METERS_PER_DEGREE / cell_meters))


def side_meters(cell_meters: float) -> float:
    """As near to what is asked as a whole number of rows allows."""
    return 180 * METERS_PER_DEGREE / _rows(cell_meters)


def _columns(row: np.ndarray, rows: int) -> np.ndarray:
    return np.maximum(1, np.rint(2 * rows * np.sin((row + 0.5) * (np.pi / rows))))


def cell_index(
    latitude: Float[np.ndarray, "*points"], longitude: Float[np.ndarray, "*points"], cell_meters: float
) -> Integer[np.ndarray, "*points"]:
    """The row in the high 32 bits, and the column in the low ones."""
    rows = _rows(cell_meters)
    row = np.minimum(np.floor((latitude + 90) * (rows / 180)), rows - 1)
    columns = _columns(row, rows)
    column = np.floor((longitude + 180) / 360 * columns)
    column[column >= columns] = 0  # 180 east is 180 west.
    return row.astype(np.int64) << 32 | column.astype(np.int64)


def cell_center(cell: np.ndarray, cell_meters: float) -> tuple[np.ndarray, np.ndarray]:
    """Latitude and longitude."""
    rows = _rows(cell_meters)
    row = cell >> 32
    column = cell & 0xFFFFFFFF
    return (row + 0.5) * (180 / rows) - 90, (column + 0.5) / _columns(row, rows) * 360 - 180


def is_in_box(
    latitude: np.ndarray, longitude: np.ndarray, box: tuple[float, float, float, float]
) -> Bool[np.ndarray, "*points"]:
    west, south, east, north = box
    between = np.logical_or if west > east else np.logical_and
    return (south <= latitude) & (latitude <= north) & between(west <= longitude, longitude <= east)


def wrap_degrees(longitude: np.ndarray) -> np.ndarray:
    return (longitude + 180) % 360 - 180


def displaced(
    latitude: np.ndarray | float, longitude: np.ndarray | float, east_m: np.ndarray, north_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The position at a local offset in metres."""
    east_degrees = east_m / (METERS_PER_DEGREE * np.cos(np.radians(latitude)))
    return np.clip(latitude + north_m / METERS_PER_DEGREE, -90, 90), wrap_degrees(longitude + east_degrees)


def earth_centered_meters(
    latitude: Float[np.ndarray, "*points"], longitude: Float[np.ndarray, "*points"]
) -> Float[np.ndarray, " 3 *points"]:
    """Distances between these hold at the poles and across the antimeridian."""
    north = np.radians(latitude)
    east = np.radians(longitude)
    across = np.cos(north)
    return EARTH_RADIUS_METERS * np.stack([across * np.cos(east), across * np.sin(east), np.sin(north)])


def local_meters(
    degrees: Float[np.ndarray, "... columns"], origin: Float[np.ndarray, "... columns"]
) -> Float[np.ndarray, "... 2"]:
    """East and north, from latitude and longitude. `at_meters` undoes it."""
    east = wrap_degrees(degrees[..., 1] - origin[..., 1]) * np.cos(np.radians(origin[..., 0]))
    return np.stack([east, degrees[..., 0] - origin[..., 0]], -1) * METERS_PER_DEGREE


def at_meters(meters: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return np.stack(displaced(origin[..., 0], origin[..., 1], meters[..., 0], meters[..., 1]), -1)


def distance_meters(first: Float[np.ndarray, "... 2"], second: Float[np.ndarray, "... 2"]) -> np.ndarray:
    """Between latitudes and longitudes that are near each other."""
    return np.linalg.norm(local_meters(first, second), axis=-1)
