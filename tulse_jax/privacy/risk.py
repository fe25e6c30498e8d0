"""From what an attack achieved to the figures of the report."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from scipy import optimize, sparse, special

from tulse_jax.core import ragged, rates
from tulse_jax.data import clock
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking import metrics
from tulse_jax.privacy.attack import Hits
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.results import AttackerResult, AttackResult, Exposed, Exposure, PastResult, Rate, RateBySize

EXPOSED_SHARE = 0.9
EXPOSED_LEAST_TRIPS = 10
WON_SHARE = 0.5
BIN_EDGES = (1, 2, 3, 5, 10, 30, 100)
KNOWN_POINTS = (1, 2, 3, 4)
UNICITY_DRAWS = 4000
DRAWS_AT_ONCE = 200
"""A cell that everybody shares would make one product vast."""
FIRST_LOG_SHAPE = (0.5, 0.5)
LOG_SHAPE_BOUNDS = (-4, 8)


def tally(user: np.ndarray, hit: np.ndarray, users: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each user's hits and attempts."""
    return np.bincount(user, hit, users), np.bincount(user, minlength=users)


def _rate(true: np.ndarray, named: np.ndarray, weight: np.ndarray) -> Rate:
    """People are the draws, and each brings all their attempts."""
    people = max(true.max(initial=0), named.max(initial=0)) + 1
    hits = np.bincount(true, weight * (named == true), people)
    tried = np.bincount(true, weight, people)
    hiding = rates.hiding_by_name(true, named, weight, people)
    return {
        "share": float(hits.sum() / tried.sum()) if len(true) else 0.0,
        "interval": rates.clustered_interval(hits[tried > 0], tried[tried > 0], hiding=hiding[tried > 0]),
        "control": _agreement_by_chance(true, named),
        "attempts": round(tried.sum()),
    }


def _agreement_by_chance(true: np.ndarray, named: np.ndarray) -> float:
    """The share of right names, had they been dealt at random."""
    names = np.bincount(named[named >= 0], minlength=true.max(initial=0) + 1)
    return float(names[true].sum() / max(len(true), 1) ** 2)


def of_trips(linked: Hits) -> Rate:
    return _rate(linked.trip_user, linked.trip_named, np.ones(len(linked.trip_user)))


def of_people(linked: Hits) -> Rate:
    """Each person counts once, by the share of their pseudonyms and folds in which they were identified."""
    return _rate(linked.person, linked.person_named, 1 / np.bincount(linked.person)[linked.person])


def of_past(linked: Hits) -> PastResult:
    people = of_people(linked)
    trips = of_trips(linked)
    return PastResult(pooled=people["share"], single=trips["share"], pooled_rate=people, single_rate=trips)


def _beyond_control(outcome: Outcome, tail: float = rates.TAIL) -> list[float]:
    is_tried = np.isfinite(outcome.won)
    gain = (outcome.won - outcome.control)[is_tried]
    hiding = np.broadcast_to(outcome.hiding, len(is_tried))[is_tried]
    return rates.clustered_interval(
        gain, np.ones(len(gain)), tail, hiding, ceiling=1 - outcome.control[is_tried].mean()
    )


def of_attacker(outcome: Outcome) -> AttackerResult:
    is_tried = np.isfinite(outcome.won)
    won = float(outcome.won[is_tried].mean())
    control = float(outcome.control[is_tried].mean())
    return AttackerResult(
        share=max(0.0, float((outcome.won - outcome.control)[is_tried].mean())),
        interval=_beyond_control(outcome),
        won=won,
        control=control,
        people=int(is_tried.sum()),
        method=outcome.method,
    )


def most_exposed(outcomes: Mapping[str, Outcome]) -> Exposed:
    """The largest of several shares is biased upwards, so the lower end takes Bonferroni's correction."""
    results = {name: of_attacker(outcome) for name, outcome in outcomes.items()}
    attacker = max(results, key=lambda name: results[name]["share"])
    low = max(_beyond_control(outcome, rates.TAIL / len(outcomes))[0] for outcome in outcomes.values())
    high = max(result["interval"][1] for result in results.values())
    return Exposed(share=results[attacker]["share"], interval=[low, high], attacker=attacker)


def exposed(hits: np.ndarray, tried: np.ndarray) -> Exposure:
    """How many are linked 9 times in 10: as observed, and as a beta-binomial fit estimates it without the luck."""
    has_enough = tried >= EXPOSED_LEAST_TRIPS
    hits = hits[has_enough]
    tried = tried[has_enough]
    if not len(hits):
        return {"among": 0, "observed": 0, "allowing_for_luck": 0}

    def negative_log_likelihood(log_shape: np.ndarray) -> float:
        a, b = np.exp(log_shape)
        return (special.betaln(a, b) - special.betaln(hits + a, tried - hits + b)).sum()

    a, b = np.exp(optimize.minimize(negative_log_likelihood, FIRST_LOG_SHAPE, bounds=[LOG_SHAPE_BOUNDS] * 2).x)
    likely = 1 - special.betainc(hits + a, tried - hits + b, EXPOSED_SHARE)
    return {
        "among": len(hits),
        "observed": int((hits / tried >= EXPOSED_SHARE).sum()),
        "allowing_for_luck": round(likely.sum()),
    }


def _size_label(low: float, high: float) -> str:
    if high == np.inf:
        return f"{low}+"
    return str(low) if high == low + 1 else f"{low} to {high - 1}"


def by_size(size: np.ndarray, hit: np.ndarray) -> list[RateBySize]:
    rows: list[RateBySize] = []
    for low, high in itertools.pairwise((*BIN_EDGES, np.inf)):
        if (within := (size >= low) & (size < high)).any():
            rows.append(
                {"size": _size_label(low, high), "trips": int(within.sum()), "share": float(hit[within].mean())}
            )
    return rows


def summary(linked: Hits, candidates: float) -> AttackResult:
    hits, tried = tally(linked.trip_user, linked.trip_hit)
    hits = hits[tried > 0]
    tried = tried[tried > 0]
    _, folds = np.unique(linked.person, return_counts=True)
    pooled = of_people(linked)
    pooled["median_trips"] = float(np.median(tried / folds))
    return AttackResult(
        people=len(tried),
        chance=1 / candidates,
        pooled=pooled,
        single=of_trips(linked),
        exposed=exposed(hits, tried),
        hpl=metrics.hpl(hits / tried).tolist(),
        hpl_equal_risk=metrics.hpl_of_equal_risk(tried, float((hits / tried).mean())).tolist(),
    )


def _of_release(outcomes: Mapping[str, Outcome]) -> dict[str, pa.Array]:
    """An attacker has won a person if it succeeds in half of its attempts on them, beyond its control."""
    gains = np.nan_to_num([outcome.won - outcome.control for outcome in outcomes.values()])
    names = np.array(list(outcomes))
    winners = [" ".join(names[gain >= WON_SHARE]) for gain in gains.T]
    shares = {f"release_{name}": pa.array(outcome.won, from_pandas=True) for name, outcome in outcomes.items()}
    is_untested = np.all([np.isnan(outcome.won) for outcome in outcomes.values()], 0)
    return {
        "release_risk": pa.array(gains.max(0).clip(0), mask=is_untested),
        "release_won_by": pa.array(winners),
    } | shares


def by_user(
    real: Trajectories, users: pa.Array, attacks: Mapping[str, Sequence[Hits]], outcomes: Mapping[str, Outcome]
) -> pa.Table:
    """From each linking attacker's folds on the raw data, and any attacks on a release. The most exposed come first."""
    is_assessed = np.zeros(len(users), bool)
    columns = {}
    for name, folds in attacks.items():
        linked = Hits.join(folds)
        units = {"trips": (linked.trip_user, linked.trip_hit), "pooled": (linked.person, linked.person_hit)}
        for unit, (user, hit) in units.items():
            hits, tried = tally(user, hit, len(users))
            columns[f"{name}_{unit}_tested"] = tried
            columns[f"{name}_{unit}_linked_share"] = pa.array(hits / np.maximum(tried, 1), mask=tried == 0)
            is_assessed |= tried > 0
    order = [("same_period_trips_linked_share", "descending")]
    if outcomes and len(users):
        of_release = _of_release(outcomes)
        columns |= of_release
        is_assessed |= np.array(of_release["release_risk"].is_valid())
        order.insert(0, ("release_risk", "descending"))
    status = pa.array(np.where(is_assessed, "assessed", "not assessed"), pa.string())
    table = pa.table({"user": users, "status": status, "trips": np.bincount(real.user)[: len(users)]} | columns)
    return table.sort_by(order)


def _is_singled_out(known: Sequence[np.ndarray], individuals_by_visit: sparse.csr_array) -> np.ndarray:
    """For each set of known visits, whether only one individual made them all."""
    sizes = np.array([len(visits) for visits in known])
    ones = np.ones(sizes.sum(), np.int8)
    shape = len(known), individuals_by_visit.shape[0]
    visits_by_set = sparse.csr_array((ones, np.concatenate(known), ragged.offsets_of(sizes)), shape)
    matches = visits_by_set @ individuals_by_visit
    row = np.repeat(np.arange(len(known)), np.diff(matches.indptr))
    made_all = matches.data == sizes[row]
    return np.bincount(row, made_all) == 1


def unicity(trips: Trajectories, individual: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    """The share of individuals (people, or trips) whom no other matches on so many of their own cells and hours.

    After de Montjoye et al. 2013. One with fewer points is known by all that they have.
    """
    visit = ragged.mix(trips.cell, trips.time_us // clock.HOUR_US)
    individual_of_point = individual[trips.trajectory_index]
    is_new = ragged.changes(individual_of_point, visit)
    _, column = np.unique(visit[is_new], return_inverse=True)
    visits = sparse.csr_array((np.ones(len(column), bool), (individual_of_point[is_new], column))).astype(np.int8)

    def some_visits_of(individual: int) -> np.ndarray:
        own = visits.indices[visits.indptr[individual] : visits.indptr[individual + 1]]
        return random.choice(own, min(max(KNOWN_POINTS), len(own)), replace=False)

    targets = np.resize(random.permutation(np.unique(individual_of_point)), UNICITY_DRAWS)
    drawn = [some_visits_of(target) for target in targets]
    individuals_by_visit = visits.T.tocsr()
    shares = {}
    for count in KNOWN_POINTS:
        pieces = ([drawn[row][:count] for row in rows] for rows in ragged.pieces(len(drawn), DRAWS_AT_ONCE))
        shares[str(count)] = float(
            np.concatenate([_is_singled_out(known, individuals_by_visit) for known in pieces]).mean()
        )
    return shares
