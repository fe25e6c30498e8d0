"""Records with no pseudonym, joined where one starts at the place where another has just ended."""

import numpy as np
from jaxtyping import Integer
from scipy import sparse
from scipy.sparse import csgraph

from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging.distortion import Distortion
from tulse_jax.privacy.judging.neighbours import nearest

SAME_PLACE_METERS = 100.0
ERRORS_APART = 4
"""Two ends that were one may be so many typical errors apart."""
PAUSES_SECONDS = (0, clock.DAY_SECONDS)
"""First the trips that follow at once, and then those after a stay."""
RIVAL_RATIO = 2
"""A link is made only if any rival is so many times as far."""


def _ends(records: Trajectories, points: np.ndarray, meters: float, seconds: float) -> np.ndarray:
    position = grid.earth_centered_meters(records.latitude[points], records.longitude[points]).T
    return np.column_stack([position / meters, records.time_us[points] / clock.SECOND_US / seconds])


def _clear_partner(among: np.ndarray, wanted: np.ndarray, among_rows: np.ndarray, own_rows: np.ndarray) -> np.ndarray:
    """For each wanted end, the other record's end that is near it and has no rival, or -1."""
    found = nearest(among, wanted, 3, reach=RIVAL_RATIO + 0.5)  # The search is approximate.
    asked = np.flatnonzero(found[:, 0] >= 0)
    found = found[asked]
    gaps = np.linalg.norm(among[found] - wanted[asked, None], axis=-1)
    gaps[(found < 0) | (among_rows[found] == own_rows[asked, None])] = np.inf
    best, rival = np.sort(gaps, 1).T[:2]
    is_clear = (best <= 1) & (rival > RIVAL_RATIO * best)
    partner = np.full(len(wanted), -1)
    partner[asked[is_clear]] = found[is_clear, gaps[is_clear].argmin(1)]
    return partner


def chained(records: Trajectories, distortion: Distortion) -> Integer[np.ndarray, " records"]:
    """Each record's chain: 0, 1, ..."""
    meters = SAME_PLACE_METERS + ERRORS_APART * distortion.noise_meters
    tolerance_seconds = 1 + ERRORS_APART * distortion.jitter_seconds
    successor = np.full(len(records), -1)
    in_time = np.argsort(records.start_us)  # Searches that follow one another then stay within the cache.
    for pause_seconds in PAUSES_SECONDS:
        ending = in_time[successor[in_time] < 0]
        starting = in_time[~np.isin(in_time, successor)]
        if not len(ending):
            break
        arrivals = _ends(records, records.offsets[ending + 1] - 1, meters, pause_seconds + tolerance_seconds)
        departures = _ends(records, records.offsets[starting], meters, pause_seconds + tolerance_seconds)
        forward = _clear_partner(departures, arrivals, starting, ending)
        first = np.flatnonzero(forward >= 0)
        second = forward[first]
        is_mutual = _clear_partner(arrivals, departures[second], ending, starting[second]) == first
        successor[ending[first[is_mutual]]] = starting[second[is_mutual]]
    linked = np.flatnonzero(successor >= 0)
    links = sparse.coo_array((np.ones(len(linked)), (linked, successor[linked])), (len(records),) * 2)
    return csgraph.connected_components(links, directed=False)[1]
