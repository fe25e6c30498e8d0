"""Rehearsals of the attack inside the training set.

An episode hides some trajectories and builds a gallery from the rest, so that a trajectory does not meet its own
points, and training runs the very code that testing does.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Integer

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.packs import PACK_POINTS
from tulse_jax.linking.evidence.statistics import View
from tulse_jax.linking.threat import Knowledge, ThreatModel

ABSENT_USER_SHARE = 0.08
HIDDEN_PER_USER = 10
KNOWN_PER_HIDDEN = 6
"""A user's trajectories for each one that is hidden, at least."""
HORIZON_PER_USER = 12
PAST_SHARES = (0.4, 0.95)
"""The past is a share of the trajectories between these."""
HORIZON_OVER_PAST = 1.3
SECOND_SOURCE_SHARE = 0.7
HALVED_SHARE = 0.8
BLANK_SHARE = 0.1
TURNS_PER_SECOND_SOURCE = 12
MOST_REPEATS = 4
"""Asked about more often, the trajectories of a small data set are learned by heart."""
MOST_EPISODES = 100
INDEXED_POINTS = 8_000_000
"""The galleries of all episodes should hold about this many together."""
LARGE_GALLERY_RATIO = 20
"""A gallery of so many times the points asked about is slow to build, and has queries to spare."""


class Masks(NamedTuple):
    stays: Bool[np.ndarray, " trajectories"]
    """In the gallery."""
    is_asked: Bool[np.ndarray, " trajectories"]


class Scenario(NamedTuple):
    hide: Callable[[Trajectories, float, np.random.Generator], Masks]
    """Its second argument multiplies the number of trajectories hidden."""
    view: View


@dataclasses.dataclass(frozen=True)
class Episode:
    in_gallery: Bool[np.ndarray, " points"]
    withheld: Bool[np.ndarray, " points"]
    """Those that a query leaves out, because the gallery has them."""
    queries: Integer[np.ndarray, " queries"]
    is_blank: Bool[np.ndarray, "trajectories columns"]
    """Whether a carried column tells nothing, as in a file that leaves it empty or spells its values otherwise."""
    view: View


def _few_of_each_user(known: Trajectories, scale: float, random: np.random.Generator) -> Masks:
    quota = np.minimum(HIDDEN_PER_USER * scale, np.bincount(known.user) / KNOWN_PER_HIDDEN)[known.user]
    hidden = ragged.rank_within(known.user, random.random(len(known))) + random.random(len(known)) < quota
    return Masks(~hidden, hidden)


def _at_random(known: Trajectories, scale: float, random: np.random.Generator) -> Masks:
    hidden = random.random(len(known)) < 1 / (KNOWN_PER_HIDDEN + 1)
    return Masks(~hidden, hidden)


def _each_users_future(known: Trajectories, scale: float, random: np.random.Generator) -> Masks:
    counts = np.bincount(known.user)
    past = np.ceil(counts * random.uniform(*PAST_SHARES, len(counts)))
    cut = np.minimum(past, np.maximum(counts - 1, 1))[known.user]
    number = ragged.rank_within(known.user, known.start_us)
    return Masks(number < cut, (number >= cut) & (number < cut + HORIZON_PER_USER * scale))


def _everyones_future(known: Trajectories, scale: float, random: np.random.Generator) -> Masks:
    share = random.uniform(*PAST_SHARES)
    now, horizon = np.quantile(known.start_us, [share, min(1, HORIZON_OVER_PAST * share)])
    is_later = (known.start_us > now) & (known.start_us <= horizon)
    quota = HIDDEN_PER_USER * scale * known.user_count
    return Masks(known.start_us <= now, is_later & (random.random(len(known)) * is_later.sum() < quota))


def _with_second_source(known: Trajectories, scale: float, random: np.random.Generator) -> Masks:
    """Some queries stay in the gallery. Otherwise the network learns that whoever is known to be there just
    then cannot be the user, which is true of a split, and false of an attacker with a second source."""
    stays, is_asked = _few_of_each_user(known, scale, random)
    return Masks(stays | (random.random(len(known)) < SECOND_SOURCE_SHARE), is_asked)


def _seldom_with_second_source(usual: list[Scenario]) -> list[Scenario]:
    return [*usual * (TURNS_PER_SECOND_SOURCE // len(usual)), Scenario(_with_second_source, usual[0].view)]


def scenarios(threat: ThreatModel, dates: bool) -> list[Scenario]:
    """In turn: mostly the threat's own, and some of each that the model may be pointed at later."""
    if threat.knowledge is Knowledge.OWN_PAST:
        return _seldom_with_second_source([Scenario(_each_users_future, View.RECENT if dates else View.BLIND)])
    interleaved = _few_of_each_user if threat.users_asked_equally else _at_random
    undated = Scenario(interleaved, View.BLIND)
    if not dates:
        usual = [Scenario(_everyones_future, View.BLIND), undated] if threat.knowledge is Knowledge.PAST else [undated]
        return _seldom_with_second_source(usual)

    same_period = Scenario(interleaved, View.DATED)
    future = Scenario(_everyones_future, View.LATER)
    second_source = Scenario(_with_second_source, View.DATED)
    # The gallery covers the date but no longer has the user: without this, silence would rule them out.
    gone_silent = Scenario(_each_users_future, View.DATED)
    if threat.knowledge is Knowledge.PAST:
        own = future
        other = same_period
        last_turns = [own]
    else:
        own = same_period
        other = future
        last_turns = [own, own, own, second_source]
    return [own, other, own, undated, own, second_source, own, own, gone_silent, *last_turns]


def _episode(
    known: Trajectories, masks: Masks, queries: np.ndarray, view: View, random: np.random.Generator
) -> Episode:
    """Of a query that stays, the gallery mostly has every other point or one end, and the query has the rest."""
    is_halved = masks.stays & masks.is_asked & (known.lengths > 1) & (random.random(len(known)) < HALVED_SHARE)
    in_halved = is_halved[known.trajectory_index]
    position = ragged.positions(known.lengths)
    half = 2 * position // known.lengths[known.trajectory_index]
    alternates, side = random.integers(2, size=(2, len(known)))[:, known.trajectory_index]
    withheld = in_halved & (np.where(alternates, position % 2, half) == side)
    in_gallery = masks.stays[known.trajectory_index] & (withheld | ~in_halved)
    is_blank = random.random((len(known), known.extra_count)) < BLANK_SHARE
    return Episode(in_gallery, withheld, queries, is_blank, view)


def episodes(
    known: Trajectories, threat: ThreatModel, dates: bool, points: int, random: np.random.Generator
) -> Iterator[Episode]:
    """As many as it takes to ask about so many points."""
    turns = scenarios(threat, dates)
    sizes = np.minimum(known.lengths, PACK_POINTS)
    points = min(points, MOST_REPEATS * sizes.sum())
    # Each episode builds a gallery, so where a few users have very many trajectories, each one hides more of them.
    needed_episodes = points / (HIDDEN_PER_USER * known.user_count * sizes.mean())
    scale = max(1, needed_episodes * len(known.cell) / INDEXED_POINTS)
    if len(known.cell) > LARGE_GALLERY_RATIO * points:  # One episode of each scenario then does for all.
        planned = list({scenario: turns.count(scenario) / len(turns) for scenario in turns}.items())
    else:
        share = 1 / len(turns)
        planned = [(turns[number % len(turns)], share) for number in range(MOST_EPISODES)]

    asked_points = 0
    for scenario, share in planned:
        stays, is_asked = scenario.hide(known, scale, random)
        stays = stays & (random.random(known.user_count) > ABSENT_USER_SHARE)[known.user]
        queries = random.permutation(np.flatnonzero(is_asked))
        queries = queries[np.cumsum(sizes[queries]) <= points * share]
        if len(queries) and stays.any():
            yield _episode(known, Masks(stays, is_asked), queries, scenario.view, random)
            asked_points += sizes[queries].sum()
        if asked_points >= points:
            return
