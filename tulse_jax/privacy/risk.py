"""From what an attack achieved to the figures of the report."""

import itertools
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from tulse_jax.core import ragged
from tulse_jax.data import clock
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking import metrics
from tulse_jax.privacy.attack import Linked

EXPOSED_SHARE, EXPOSED_LEAST_TRIPS = 0.9, 10
BIN_EDGES = (1, 2, 3, 5, 10, 30, 100)
KNOWN_POINTS = (1, 2, 3, 4)
UNICITY_DRAWS = 4000


def tally(user: np.ndarray, hit: np.ndarray, users: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each user's hits and attempts."""
    return np.bincount(user, hit, users).astype(np.int64), np.bincount(user, minlength=users)


def rate(user: np.ndarray, hit: np.ndarray) -> dict[str, Any]:
    hits, tried = np.bincount(user, hit), np.bincount(user)
    share, count = float(hit.mean()), np.count_nonzero(tried)
    low, high = metrics.interval(hits[tried > 0], tried[tried > 0])
    if share in (0, 1):  # Resampling sees no doubt at all here, so the rule of three stands in.
        low, high = max(0, share - 3 / count), min(1, share + 3 / count)
    return {"share": share, "interval": [low, high], "attempts": len(hit)}


def share_of_people(person: np.ndarray, hit: np.ndarray) -> dict[str, Any]:
    """Each person counts once, by the share of their turns in which they were identified."""
    people, index = np.unique(person, return_inverse=True)
    return rate(np.arange(len(people)), np.bincount(index, hit) / np.bincount(index))


def exposed(hits: np.ndarray, tried: np.ndarray) -> dict[str, Any]:
    """How many are linked 9 times in 10: as observed, and as a beta-binomial fit estimates it without the luck."""
    hits, tried = hits[tried >= EXPOSED_LEAST_TRIPS], tried[tried >= EXPOSED_LEAST_TRIPS]
    if not len(hits):
        return {"among": 0, "observed": 0, "allowing_for_luck": 0}

    def surprise(log_shape: np.ndarray) -> float:
        a, b = np.exp(log_shape)
        return (special.betaln(a, b) - special.betaln(hits + a, tried - hits + b)).sum()

    a, b = np.exp(optimize.minimize(surprise, [0.5, 0.5], bounds=[(-4, 8)] * 2).x)
    likely = 1 - special.betainc(hits + a, tried - hits + b, EXPOSED_SHARE)
    return {
        "among": len(hits),
        "observed": int((hits / tried >= EXPOSED_SHARE).sum()),
        "allowing_for_luck": round(likely.sum()),
    }


def by_size(size: np.ndarray, hit: np.ndarray) -> list[dict[str, Any]]:
    rows = []
    for low, high in itertools.pairwise((*BIN_EDGES, np.inf)):
        if (within := (size >= low) & (size < high)).any():
            label = f"{low}+" if high == np.inf else str(low) if high == low + 1 else f"{low} to {high - 1}"
            rows.append({"size": label, "trips": int(within.sum()), "share": float(hit[within].mean())})
    return rows


def summary(linked: Linked, candidates: float) -> dict[str, Any]:
    hits, tried = (each[np.unique(linked.user)] for each in tally(linked.user, linked.hit))
    return {
        "people": len(tried),
        "chance": 1 / candidates,
        "pooled": share_of_people(linked.person, linked.person_hit)
        | {"median_trips": float(np.median(tried / np.unique(linked.person, return_counts=True)[1]))},
        "single": rate(linked.user, linked.hit),
        "exposed": exposed(hits, tried),
        "hpl": metrics.hpl(hits / tried).tolist(),
        "hpl_equal_risk": metrics.hpl_of_equal_risk(tried, float((hits / tried).mean())).tolist(),
    }


def unicity(trips: Trajectories, holder: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    """The share of holders (people, or trips) whom no other matches on so many of their own cells and hours.

    After de Montjoye et al. 2013. One with fewer points is known by all that they have.
    """
    key, who = ragged.mix(trips.cell, trips.time_us // clock.HOUR_US), holder[trips.trajectory_index]
    fresh = ragged.changes(who, key)
    keys, column = np.unique(key[fresh], return_inverse=True)
    present = sparse.csr_array((np.ones(len(column), bool), (who[fresh], column))).astype(np.int8)
    asked = np.resize(random.permutation(np.unique(who)), UNICITY_DRAWS)
    own = [
        random.choice(
            present.indices[present.indptr[a] : present.indptr[a + 1]],
            min(max(KNOWN_POINTS), present.indptr[a + 1] - present.indptr[a]),
            replace=False,
        )
        for a in asked
    ]
    visitors, shares = present.T.tocsr(), {}
    for count in KNOWN_POINTS:
        alone = []
        for first in range(0, len(own), 200):  # A cell that everybody shares would make one product vast.
            known = [points[:count] for points in own[first : first + 200]]
            sizes = np.array(list(map(len, known)))
            matches = (
                sparse.csr_array(
                    (np.ones(sizes.sum(), np.int8), np.concatenate(known), ragged.offsets_of(sizes)),
                    (len(known), len(keys)),
                )
                @ visitors
            )
            row = np.repeat(np.arange(len(known)), np.diff(matches.indptr))
            alone.append(np.bincount(row, matches.data == sizes[row]) == 1)
        shares[str(count)] = float(np.concatenate(alone).mean())
    return shares
