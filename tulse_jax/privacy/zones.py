"""Ways to divide the map. A zone is a number that depends on no data."""

import abc
import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import shapely
from jaxtyping import Float, Integer
from scipy import spatial

from tulse_jax.core import storage
from tulse_jax.core.errors import InputError
from tulse_jax.data import grid

DECIMALS = 6
OUTSIDE = -1
SAMPLES_ACROSS = 10
ROUND_METERS = [step * 10.0**power for power in range(1, 6) for step in (1, 1.5, 2, 2.5, 3, 4, 5, 8)]


def _lattice() -> Float[np.ndarray, "samples 2"]:
    """Evenly over the unit square round zero."""
    steps = (np.arange(SAMPLES_ACROSS) + 0.5) / SAMPLES_ACROSS - 0.5
    return np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)


class Zones(abc.ABC):
    @abc.abstractmethod
    def of(self, degrees: Float[np.ndarray, "points 2"]) -> Integer[np.ndarray, " points"]:
        """Or OUTSIDE."""

    @abc.abstractmethod
    def centers(self, zones: Integer[np.ndarray, " zones"]) -> Float[np.ndarray, "zones 2"]:
        """Each lies in its zone."""

    def samples(self, zones: Integer[np.ndarray, " zones"]) -> Float[np.ndarray, "zones samples 2"]:
        """Points that stand for the whole of each."""
        return self.centers(zones)[:, None]

    def names(self, zones: Integer[np.ndarray, " zones"]) -> list[str]:
        return [
            f"{'NS'[north < 0]}{abs(north):.6f}_{'EW'[east < 0]}{abs(east):.6f}"
            for north, east in self.centers(zones).tolist()
        ]


@dataclasses.dataclass(frozen=True)
class Cells(Zones):
    meters: float

    def of(self, degrees: np.ndarray) -> np.ndarray:
        return grid.cell_index(degrees[:, 0], degrees[:, 1], self.meters)

    def centers(self, zones: np.ndarray) -> np.ndarray:
        return np.stack(grid.cell_center(zones, self.meters), -1).round(DECIMALS)

    def samples(self, zones: np.ndarray) -> np.ndarray:
        return grid.at_meters(grid.side_meters(self.meters) * _lattice(), self.centers(zones)[:, None])


@dataclasses.dataclass(frozen=True)
class Positions(Zones):
    """Each position is a zone, as for stations, or for coordinates that are rounded."""

    decimals: int = DECIMALS

    def of(self, degrees: np.ndarray) -> np.ndarray:
        row, column = (np.rint(degrees * 10**self.decimals).astype(np.int64) + 180 * 10**self.decimals).T
        return row << 32 | column

    def centers(self, zones: np.ndarray) -> np.ndarray:
        return (np.stack([zones >> 32, zones & 0xFFFFFFFF], -1) - 180 * 10**self.decimals) / 10**self.decimals


@dataclasses.dataclass(frozen=True, eq=False)
class Graticule(Zones):
    """Cells of equal steps in degrees, as other tools draw them."""

    step: Float[np.ndarray, " 2"]
    marked: Float[np.ndarray, " 2"]
    """The published position of one of them,"""
    inset: float
    """and how far into the cell that lies: a half for its centre, and zero for its south-western corner."""

    def of(self, degrees: np.ndarray) -> np.ndarray:
        row, column = (np.floor((degrees - self.marked) / self.step + self.inset + 1e-7).astype(np.int64) + 2**30).T
        return row << 32 | column

    def centers(self, zones: np.ndarray) -> np.ndarray:
        return self.marked + self.step * (np.stack([zones >> 32, zones & 0xFFFFFFFF], -1) - 2**30)

    def samples(self, zones: np.ndarray) -> np.ndarray:
        return self.centers(zones)[:, None] + self.step * (_lattice() + 0.5 - self.inset)


def graticules_through(degrees: Float[np.ndarray, "points 2"]) -> list[Graticule]:
    """Those that would give these positions, if they lie on one."""
    gaps = [np.diff(np.unique(axis.round(DECIMALS + 2))) for axis in degrees.T]
    if not any(map(len, gaps)):
        return []
    step = np.array([(each if len(each) else np.concatenate(gaps)).min() for each in gaps]).round(DECIMALS + 2)
    steps = (degrees - degrees[0]) / step
    fits = step.min() >= 10 ** (2 - DECIMALS) and np.abs(steps - np.rint(steps)).max() < 0.01
    return [Graticule(step, degrees[0], inset) for inset in (0.5, 0)] if fits else []


@dataclasses.dataclass(frozen=True, eq=False)
class Nearest(Zones):
    """For zones of which only the centres are known."""

    degrees: Float[np.ndarray, "zones 2"]
    reach_meters: float = np.inf

    @functools.cached_property
    def _tree(self) -> spatial.KDTree:
        return spatial.KDTree(grid.earth_centered_meters(*self.degrees.T).T)

    def of(self, degrees: np.ndarray) -> np.ndarray:
        meters, zone = self._tree.query(grid.earth_centered_meters(*degrees.T).T)
        return np.where(meters <= self.reach_meters, zone, OUTSIDE)

    def centers(self, zones: np.ndarray) -> np.ndarray:
        return self.degrees[zones]

    def spacing_meters(self) -> float:
        """How far the next centre typically is."""
        return float(np.median(self._tree.query(self._tree.data, 2)[0][:, 1]))


def rounded_as(degrees: Float[np.ndarray, "points 2"]) -> Positions:
    """To the fewest decimals that hold these positions."""
    return Positions(next((n for n in range(DECIMALS) if np.allclose(degrees.round(n), degrees, 0, 1e-9)), DECIMALS))


def cells_centred_at(degrees: Float[np.ndarray, "points 2"], likely_meters: Iterable[float] = ()) -> Cells | None:
    """The cells of ours, if any, whose centres these positions are."""
    rows_apart_meters = np.diff(np.unique(degrees[:, 0])) * grid.METERS_PER_DEGREE
    heights = [rows_apart_meters.min() / rows for rows in (1, 2, 3)] if len(rows_apart_meters) else []
    guesses = {float(f"{height:.{digits}g}") for height in heights for digits in (2, 3, 4) if height >= 1}
    some = degrees[:: len(degrees) // 100 + 1]
    candidates = map(Cells, sorted({*guesses, *ROUND_METERS, *likely_meters}, reverse=True))
    return next((each for each in candidates if np.abs(each.centers(each.of(some)) - some).max() < 2e-6), None)


def _names_of(features: list[dict[str, Any]]) -> list[str]:
    """From the first property that tells all the features apart, preferring a name or an identifier."""
    properties = [{"id": each.get("id")} | (each.get("properties") or {}) for each in features]
    likely_first = sorted(properties[0], key=lambda key: (key.lower() != "name", not key.lower().endswith("id")))
    for key in likely_first:
        values = [each.get(key) for each in properties]
        if all(isinstance(value, str | int) for value in values) and len(set(map(str, values))) == len(values):
            return list(map(str, values))
    return [str(number + 1) for number in range(len(features))]


@dataclasses.dataclass(frozen=True, eq=False)
class Polygons(Zones):
    """Where two overlap, the smaller counts."""

    shapes: np.ndarray
    labels: list[str]
    sha256: str

    @classmethod
    def read(cls, path: str) -> Polygons:
        content = storage.locate(path).read_bytes()
        try:
            document = json.loads(content)
            features = document.get("features", [document])
            shapes = shapely.from_geojson([json.dumps(each.get("geometry", each)) for each in features])
        except (ValueError, AttributeError, TypeError, shapely.errors.ShapelyError) as error:
            raise InputError(f"--zones={path} is not GeoJSON with a polygon for each feature ({error}).") from error
        if not len(shapes) or not (shapely.get_dimensions(shapes) == 2).all() or not shapely.area(shapes).all():
            raise InputError(f"--zones={path} must hold polygons, and nothing else.")
        if (np.abs(shapely.total_bounds(shapes)) > [180, 90, 180, 90]).any():
            raise InputError(f"--zones={path} is not in degrees. Export it as longitude and latitude (EPSG:4326).")
        order = np.argsort(shapely.area(shapes), kind="stable")
        names = _names_of(features)
        return cls(
            shapely.make_valid(shapes[order]), [names[each] for each in order], hashlib.sha256(content).hexdigest()
        )

    @functools.cached_property
    def _center_degrees(self) -> np.ndarray:
        """In a part that no smaller polygon takes, so that a published centre lies in its own zone."""
        larger, smaller = shapely.STRtree(self.shapes).query(self.shapes, "intersects")
        own = self.shapes.copy()
        for zone, other in zip(larger[smaller < larger], smaller[smaller < larger], strict=True):
            rest = own[zone].difference(self.shapes[other])
            own[zone] = own[zone] if rest.is_empty else rest
        centroids = shapely.centroid(own)
        centers = np.where(shapely.contains(own, centroids), centroids, shapely.point_on_surface(own))
        return shapely.get_coordinates(centers)[:, ::-1].round(DECIMALS)

    def of(self, degrees: np.ndarray) -> np.ndarray:
        distinct, point = np.unique(degrees[:, 1] + 1j * degrees[:, 0], return_inverse=True)
        zones = np.full(len(distinct), OUTSIDE)
        shapely.prepare(self.shapes)
        for zone, (west, south, east, north) in reversed(list(enumerate(shapely.bounds(self.shapes)))):
            strip = np.arange(*np.searchsorted(distinct, [complex(west, south), complex(east, north + 1)]))
            near = strip[(south <= distinct.imag[strip]) & (distinct.imag[strip] <= north)]
            zones[near[shapely.intersects_xy(self.shapes[zone], distinct.real[near], distinct.imag[near])]] = zone
        return zones[point]

    def centers(self, zones: np.ndarray) -> np.ndarray:
        return self._center_degrees[zones]

    def names(self, zones: np.ndarray) -> list[str]:
        return [self.labels[zone] for zone in zones]
