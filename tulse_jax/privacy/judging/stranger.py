"""The attacker who has only the release, and looks for the home of each pseudonym or chain."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Integer
from scipy import spatial

from tulse_jax.core import ragged
from tulse_jax.data import clock, grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging import deconvolution, homes, ranker
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.deconvolution import Mixture
from tulse_jax.privacy.judging.distortion import SAMPLED_POINTS
from tulse_jax.privacy.judging.homes import PLACE_METERS, Cloud
from tulse_jax.privacy.judging.lattice import Lattice
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.ranker import TRAINED, Lineup
from tulse_jax.privacy.protecting import mechanisms

FOUND_METERS = 200.0
LEAST_POINTS = 10
"""With fewer, a person has no home to speak of."""
SPREAD_OVER_NOISE = 0.6
BLOCKS = 4
NIGHT_HOURS = (21, 7)
PRACTICE_GROUPS = 700
MOST_REHEARSALS = 4

Guesser = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From a mask of groups to practise on, to each method's guess for every group."""


def true_homes(case: Case) -> Float[np.ndarray, "people 2"]:
    """NaN for one who has none, or is not tested."""
    tested, trips = case.raw.take(case.is_tested[case.raw.user]).renumbered()
    cloud = Cloud.of(trips, trips.user)
    degrees = np.full((case.people, 2), np.nan)
    degrees[tested] = np.where(np.bincount(cloud.group)[:, None] >= LEAST_POINTS, homes.densest(cloud), np.nan)
    return degrees


def _by_blocks(cloud: Cloud, records: Trajectories, home: np.ndarray, spread_meters: float, timezone: str) -> Guesser:
    """Chooses among each group's busiest places, by when and how it is there."""
    places = np.array(
        [homes.densest(cloud, spread_meters, start) for start in cloud.busiest_blocks(2 * spread_meters, BLOCKS)]
    )
    is_there = np.abs(cloud.offsets_from(places)) < 2 * spread_meters
    hour = clock.hour_of_day(records.time_us[cloud.points], timezone)
    is_night = (hour >= NIGHT_HOURS[0]) | (hour < NIGHT_HOURS[1])
    kinds = [True, is_night, np.isin(cloud.points, records.offsets), np.isin(cloud.points + 1, records.offsets)]
    counts = np.array([cloud.sum(1.0 * (is_there & kind)) for kind in kinds])
    features = np.concatenate([np.log1p(counts), counts[1:] / np.maximum(counts[0], 1)]).T
    lineup = Lineup(np.zeros(features.shape[:2], int), features, {"the busiest place at night": counts[1].T})
    is_right = grid.distance_meters(places, home).T < FOUND_METERS

    def guesses(practice: np.ndarray) -> dict[str, np.ndarray]:
        scores = lineup.scores(ranker.fit(lineup.take(practice), is_right[practice]))
        chosen = {name: places[each.argmax(1), np.arange(len(each))] for name, each in scores.items()}
        return {"the busiest place": places[0]} | chosen

    return guesses


def _examples(mixture: Mixture, home: np.ndarray) -> tuple[np.ndarray, Lineup, np.ndarray]:
    spots, lineup = mixture.spots()
    true = grid.local_meters(home, mixture.origin) @ [1, 1j] / mixture.noise_meters
    return spots, lineup, np.abs(spots - true[:, None]) < deconvolution.LATTICE_STEP


def _by_deconvolution(case: Case, cloud: Cloud, home: np.ndarray, owner: np.ndarray, true_home: np.ndarray) -> Guesser:
    """Where people are few, it also practises on its known ones under noise that it draws itself."""
    noise_meters = case.distortion.noise_meters
    mixture = Mixture.fit(cloud, noise_meters)
    spots, lineup, is_right = _examples(mixture, home)
    examples = [(lineup, is_right, owner)]
    if case.distortion is case.as_published:
        random = np.random.default_rng([case.seed, MOST_REHEARSALS])
        for _ in range(min(MOST_REHEARSALS, PRACTICE_GROUPS // case.people)):
            noisy = Cloud.of(mechanisms.planar_laplace(case.raw, noise_meters, random), case.raw.user)
            examples.append((*_examples(Mixture.fit(noisy, noise_meters), true_home)[1:], np.arange(case.people)))
    lineups, rights, people = zip(*examples, strict=True)

    def guesses(practice: np.ndarray) -> dict[str, np.ndarray]:
        rows = np.isin(np.concatenate(people), owner[practice])
        weights = ranker.fit(Lineup.join(list(lineups)).take(rows), np.concatenate(rights)[rows])
        trained = {} if weights is None else {TRAINED: deconvolution.likeliest(spots, lineup.features @ weights)}
        positions = trained | {"a mixture of the noise's kernel": mixture.peaks()[0]}
        return {name: mixture.degrees(position) for name, position in positions.items()}

    return guesses


@dataclasses.dataclass(frozen=True)
class Guesses:
    """Of the home of each group of records."""

    unit: Integer[np.ndarray, " published"]
    rows: Integer[np.ndarray, " records"]
    """Those of the release that were asked about."""
    group: Integer[np.ndarray, " records"]
    degrees: Float[np.ndarray, "groups 2"]
    method: str


def guess(case: Case, unit: Integer[np.ndarray, " published"], true_home: Float[np.ndarray, "people 2"]) -> Guesses:
    asked = np.flatnonzero(case.is_asked(unit))
    published = case.published if case.is_tested.all() else case.published.take(asked)
    group = np.unique(unit[asked], return_inverse=True)[1]
    owner = np.minimum(published.owners_by(group, case.people).argmax(1), case.people - 1)
    home = true_home[owner]
    cloud = Cloud.of(published.records, group)
    noise_meters = case.distortion.noise_meters
    spread_meters = max(PLACE_METERS, SPREAD_OVER_NOISE * noise_meters)
    guessers = [_by_blocks(cloud, published.records, home, spread_meters, case.timezone)]
    if noise_meters > PLACE_METERS / 2 and len(cloud.group) >= LEAST_POINTS * len(owner):
        guessers.append(_by_deconvolution(case, cloud, home, owner, true_home))

    lattice = Lattice.of(case.raw.degrees_at(ragged.evenly(len(case.raw.cell), SAMPLED_POINTS)))
    degrees = np.zeros_like(home)
    chosen = []
    for practice in ranker.halves(owner):
        tried: dict[str, np.ndarray] = {}
        for guesser in reversed(guessers):
            tried |= {name: each for name, each in guesser(practice).items() if name not in tried}
        if lattice:
            tried |= {f"{name}, rounded as the source is": lattice.nearest(each) for name, each in tried.items()}
        rows = practice & np.isfinite(home[:, 0])
        scale_meters = max(FOUND_METERS, noise_meters / 2)
        closeness = {
            name: np.exp(-grid.distance_meters(each[rows], home[rows]) / scale_meters) for name, each in tried.items()
        }
        chosen.append(ranker.best_method(closeness))
        degrees[~practice] = tried[chosen[-1]][~practice]
    return Guesses(unit, asked, group, degrees, ranker.listing(chosen))


def _error_meters(case: Case, guesses: Guesses, true_home: np.ndarray) -> Float[np.ndarray, " records"]:
    return grid.distance_meters(guesses.degrees[guesses.group], true_home[case.published.owner[guesses.rows]])


def median_error_meters(case: Case, guesses: Guesses, true_home: Float[np.ndarray, "people 2"]) -> float | None:
    """Over people, by each one's largest group. None when most have no points left to find it from."""
    order = np.argsort(np.bincount(guesses.group)[guesses.group], kind="stable")
    error = np.full(case.people, np.inf)
    error[case.published.owner[guesses.rows[order]]] = _error_meters(case, guesses, true_home)[order]
    has_home = np.isfinite(true_home[:, 0])
    median = np.quantile(error[has_home], 0.5, method="lower") if has_home.any() else np.inf
    return float(median) if np.isfinite(median) else None


def outcome(case: Case, guesses: Guesses, true_home: Float[np.ndarray, "people 2"]) -> Outcome:
    """The share of each person's trips that are in a group whose guess finds their home."""
    published = case.published
    owner = published.owner[guesses.rows]
    is_open = ~published.is_in_crowd(guesses.unit, case.people)[guesses.rows]
    is_found = is_open & (_error_meters(case, guesses, true_home) < FOUND_METERS)
    all_homes = spatial.KDTree(grid.earth_centered_meters(*true_home[np.isfinite(true_home[:, 0])].T).T)
    homes_near = all_homes.query_ball_point(
        grid.earth_centered_meters(*guesses.degrees.T).T, FOUND_METERS, return_length=True
    )
    by_chance = is_open * homes_near[guesses.group] / case.is_tested.sum()
    # One pseudonym's home is found or not, however many trips were removed. Chains must not gain by removals.
    trips = np.bincount(published.owner, minlength=case.people)
    if published.pseudonym is None:
        trips = np.maximum(trips, np.bincount(case.raw.user))
    won, control = (np.bincount(owner, each, case.people) / np.maximum(trips, 1) for each in (is_found, by_chance))
    return Outcome(won, control, guesses.method)
