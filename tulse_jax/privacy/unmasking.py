"""Finding the real track in a set of dummies. Sharing timestamps is what gives a set away."""

import numpy as np

from tulse_jax.core import ragged, storage
from tulse_jax.core.console import silenced
from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.crowd_detector import CrowdDetector
from tulse_jax.dummies.detect import suspicion_of
from tulse_jax.dummies.settings import DetectorSettings
from tulse_jax.dummies.tracks import cut_tracks
from tulse_jax.privacy.attack import Attacker
from tulse_jax.privacy.dummy_sets import Suspicion
from tulse_jax.training.settings import TrainSettings

LEAST_TRACKS = 200
MOST_POINTS = 4_000_000
SAME_METERS = 10.0


def train_suspicion(known: Trajectories, attacker: Attacker) -> Suspicion | None:
    """None where the data is too sparse for a detector."""
    known, settings = (known.take(np.arange(0, len(known), 1 + len(known.cell) // MOST_POINTS)), DetectorSettings())
    if not len(known) or len(tracks := cut_tracks(known, settings.max_gap_seconds)) < LEAST_TRACKS:
        return None
    detector = CrowdDetector(settings, TrainSettings(seed=attacker.seed))
    with storage.scratch_folder(attacker.workdir) as scratch, silenced():
        detector.fit(tracks, lambda: None, storage.locate(scratch))
    return suspicion_of(detector)


def _gaps_meters(sets: Trajectories, size: int) -> tuple[np.ndarray, np.ndarray]:
    """[sets, size, size]: the least and the greatest distance between two members at equal times."""
    position = grid.earth_centered_meters(sets.latitude, sets.longitude)
    lengths = sets.lengths[::size]
    members = [position[:, ragged.ranges(sets.offsets[number:-1:size], lengths)] for number in range(size)]
    gaps = np.array([[np.linalg.norm(a - b, axis=0) for b in members] for a in members])
    firsts = ragged.offsets_of(lengths)[:-1]
    return np.minimum.reduceat(gaps, firsts, -1).T, np.maximum.reduceat(gaps, firsts, -1).T


def picks(
    sets: Trajectories, size: int, doubts: dict[str, np.ndarray], random: np.random.Generator
) -> dict[str, tuple[np.ndarray, float]]:
    """For each way of judging: the member that it takes for real in each set, and how often that is right.

    A dummy that never leaves the real track hides nothing, so picking it counts as right.
    """
    closest, furthest = _gaps_meters(sets, size)
    results = {}
    # Dummies are made from the real track, which therefore passes closest to the rest.
    for name, doubt in ({"geometry": closest.sum(2)} | doubts).items():
        ranked = np.nan_to_num(doubt.reshape(-1, size), nan=np.inf)
        pick = np.lexsort((random.random(ranked.shape), ranked))[:, 0]
        results[name] = pick, float((furthest[np.arange(len(pick)), 0, pick] < SAME_METERS).mean())
    return results
