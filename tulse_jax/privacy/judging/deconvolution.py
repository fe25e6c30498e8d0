"""Homes under noise. EM fits a mixture of the noise's kernel to each group's points, and a ranker refines its peaks.

Distances are in units of the noise's mean, and positions are complex numbers: east and north of a group's origin.
"""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Complex, Float
from scipy import spatial, special

from tulse_jax.data import grid
from tulse_jax.privacy.judging.homes import TINY, Cloud, degrees_at
from tulse_jax.privacy.judging.ranker import Lineup

COMPONENTS = 16
EM_STEPS = 25
BACKGROUND = 1e-2
"""The density of a group's points far from its main places, over that at a place that has them all."""
LEAST_DISTANCE = 0.05
FAR = 20
PEAKS = 3
PEAK_WIDTH = 0.3
PEAKS_APART = 0.7
LATTICE_STEP = 0.14
LATTICE_REACH = 3
LIKELIHOOD_ODDS = (1, 5, 30, 300)
KERNEL_WIDTHS = (0.25, 0.5, 1, 2)
MASS_WIDTHS = (0.15, 0.3, 0.6)
CROWD_NEIGHBOURS = 16
REFINING_STEPS = 3


def _bell(distance: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-np.square(np.minimum(np.abs(distance) / np.float32(width), FAR / 2)) / 2)


def _laplace(distance: np.ndarray) -> np.ndarray:
    return np.exp(-2 * np.minimum(distance, FAR))


def _lattice() -> np.ndarray:
    steps = np.arange(-LATTICE_REACH, LATTICE_REACH + 1)
    square = (steps[:, None] + 1j * steps).ravel()
    return (LATTICE_STEP * square[np.abs(square) < LATTICE_REACH + 0.3]).astype(np.complex64)


@dataclasses.dataclass(frozen=True)
class Mixture:
    cloud: Cloud
    noise_meters: float
    origin: Float[np.ndarray, "groups 2"]
    points: Complex[np.ndarray, " points"]
    center: Complex[np.ndarray, "components groups"]
    share: Float[np.ndarray, "components groups"]

    @classmethod
    def fit(cls, cloud: Cloud, noise_meters: float) -> Self:
        starts = cloud.busiest_blocks(noise_meters, COMPONENTS)
        origin = starts[0]
        points = cloud.offsets_from(origin) / np.float32(noise_meters)
        center = (grid.local_meters(starts, origin) @ [1, 1j] / noise_meters).astype(np.complex64)
        share = np.full(center.shape, 1 / COMPONENTS, np.float32)
        sizes = np.bincount(cloud.group).astype(np.float32)
        for _ in range(EM_STEPS):
            distance = np.abs(points - center.take(cloud.group, 1))
            density = share.take(cloud.group, 1) * _laplace(distance)
            responsibility = density / (density.sum(0) + BACKGROUND)
            share = cloud.sum(responsibility) / sizes
            weight = responsibility / np.maximum(distance, LEAST_DISTANCE)  # Weiszfeld's step towards the median.
            center = cloud.sum(weight * points) / (cloud.sum(weight) + TINY)
        return cls(cloud, noise_meters, origin, points, center, share)

    def degrees(self, position: np.ndarray) -> np.ndarray:
        return degrees_at(position * self.noise_meters, self.origin)

    def _mass_near(self, position: np.ndarray, width: float) -> np.ndarray:
        """[positions, components, groups]"""
        return _bell(position[:, None] - self.center, width) * self.share

    def peaks(self) -> Complex[np.ndarray, "peaks groups"]:
        """The heaviest first. EM may split one place among several components."""
        near = self._mass_near(self.center, PEAK_WIDTH)
        mass = near.sum(1)
        merged = (near * self.center).sum(1) / (mass + TINY)
        peaks = []
        for _ in range(PEAKS):
            peaks.append(np.take_along_axis(merged, mass.argmax(0)[None], 0)[0])
            mass = mass * (np.abs(merged - peaks[-1]) > PEAKS_APART)
        return np.array(peaks)

    def _crowd(self, spots: np.ndarray) -> list[np.ndarray]:
        """How many points the other groups have at places near each spot. People share their venues."""
        groups = len(self.origin)
        places, wanted = (
            grid.earth_centered_meters(*self.degrees(each).reshape(-1, 2).T).T for each in (self.center, spots)
        )
        meters, place = spatial.KDTree(places).query(wanted, CROWD_NEIGHBOURS, workers=-1)
        is_others = place % groups != np.arange(len(wanted))[:, None] % groups
        visits = (self.share * np.bincount(self.cloud.group)).ravel()[place] * is_others
        near = [(visits * _bell(meters / self.noise_meters, width)).sum(1) for width in MASS_WIDTHS]
        return [np.log(each + 5).reshape(spots.shape) for each in near]

    def spots(self) -> tuple[Complex[np.ndarray, "groups spots"], Lineup]:
        """A lattice round each peak, and what speaks for each of its spots as the home."""
        cloud = self.cloud
        spots = (self.peaks()[:, None] + _lattice()[:, None]).reshape(-1, len(self.origin))

        def sums_at(spot: np.ndarray) -> list[np.ndarray]:
            distance = np.abs(self.points - spot[cloud.group])
            likelihood = _laplace(distance)
            terms = [np.log1p(odds * likelihood) for odds in LIKELIHOOD_ODDS]
            return [cloud.sum(each) for each in terms + [_bell(distance, width) for width in KERNEL_WIDTHS]]

        sums = np.stack([sums_at(spot) for spot in spots], 1)
        features = [*sums / np.sqrt(sums[1].max(0) + TINY), *np.log(sums + 0.5), *self._crowd(spots)]
        features += [np.log(self._mass_near(spots, width).sum(1) + BACKGROUND) for width in MASS_WIDTHS]
        return spots.T, Lineup(np.zeros(spots.T.shape, int), np.array(features, np.float32).T, {})


def likeliest(spots: Complex[np.ndarray, "groups spots"], scores: Float[np.ndarray, "groups spots"]) -> np.ndarray:
    """The mode of the smoothed probabilities, by mean shift."""
    probability = special.softmax(scores, 1)
    by_peak = probability.reshape(len(spots), PEAKS, -1)
    within_best = by_peak * (by_peak.sum(2) == by_peak.sum(2).max(1, keepdims=True))[..., None]
    position = np.take_along_axis(spots, within_best.reshape(spots.shape).argmax(1)[:, None], 1)
    for _ in range(REFINING_STEPS):
        weight = probability * _bell(spots - position, PEAK_WIDTH)
        position = (weight * spots).sum(1, keepdims=True) / weight.sum(1, keepdims=True)
    return position[:, 0]
