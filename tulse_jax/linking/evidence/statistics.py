"""What the gallery says of each point and each candidate, by name. Arrays broadcast to [points, candidates]."""

import dataclasses
import enum
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.data.clock import DAY_SECONDS
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.gallery import CYCLE_SECONDS, TIMED_LEVELS, Gallery, Level, stamp
from tulse_jax.linking.evidence.marks import HARMONICS, Marks, marks_of

PRIOR_VISITS = 30
"""A user's rate of visits is drawn towards the crowd's, as if by so many points."""
LEAST_CROWD_RATE = 1e-9
CYCLE_RESOLUTION = 500
"""Times within this fraction of a day or a week count as the same."""
NEAREST_VISITS = (0, 2, 8)
FAR_SECONDS = 2**26
NEAR_SECONDS = 3600
LOG_COINCIDENCE_SECONDS = 11
"""About 17 hours: from there down to the very same second, a gap in time is told apart ever more finely."""
NEIGHBOURS_IN_TIME = {"previous": (-1,), "next": (0,), "earlier": (-2, -3, -5), "later": (1, 2, 4)}
"""A user's points, counted from the first after the query's time."""
NEAR_SQUARE_METERS = 1e4
TYPICAL_LOG_SQUARE_METERS = 16
NEAREST_SPOTS = 8
NEAREST_SPOT_SQUARE_METERS = 4
MEAN_SPOT_SQUARE_METERS = 100
KERNEL_METERS = (60, 600, 5000)
LEAST_DENSITY = 1e-3
LOG_COMPANY_SECONDS = 8
COMPANY_RESOLUTION_SECONDS = 30
COMPANY_PRIOR_POINTS = 5
LEAST_OVERLAP = 0.02
OVERLAP_PRIOR_TRAJECTORIES = 3
BINNED_HABITS = ("length", "pause", "stride")

Named = Iterator[tuple[str, np.ndarray]]


class View(enum.IntEnum):
    """How dates count for a trajectory."""

    BLIND = 0  # Not at all.
    RECENT = 1  # It comes after what is known, so only how recently each user was last at a place counts.
    LATER = 2  # As RECENT, and how long each user had been silent when the gallery ends.
    DATED = 3  # The gallery covers its date.


@dataclasses.dataclass(frozen=True)
class _Question:
    gallery: Gallery
    marks: Marks
    user: Integer[np.ndarray, "points candidates"]
    view: Integer[np.ndarray, "points 1"]

    @property
    def uses_dates(self) -> Bool[np.ndarray, "points 1"]:
        return self.view != View.BLIND

    @functools.cached_property
    def found(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """At each scale, the place and the entries."""
        return {scale: level.find(self.marks.keys[scale], self.user) for scale, level in self.gallery.levels.items()}

    @functools.cached_property
    def rhythm(self) -> np.ndarray:
        return self.marks.rhythm

    @functools.cached_property
    def anchor_seconds(self) -> Integer[np.ndarray, "points candidates"]:
        """Short of a covered date, time is measured back from each user's own last point. The gap to it is not used."""
        return np.where(self.view == View.DATED, self.marks.seconds[:, None], self.gallery.last_seconds[self.user])


def _scattered(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    result = np.zeros(mask.shape, np.float32)
    result[mask] = values
    return result


def _gap_to_nearest(stamps: np.ndarray, wanted: np.ndarray, after: np.ndarray) -> np.ndarray:
    before_gap, after_gap = (np.abs(stamps.take(index, mode="clip") - wanted) for index in (after - 1, after))
    return np.minimum(before_gap, after_gap)


def _nearness(stamps: np.ndarray, wanted: np.ndarray, after: np.ndarray) -> Named:
    """How near in time some of the visits before and after are. Another group's stamps are always far."""
    for skipped in NEAREST_VISITS:
        for side, index in {"before": after - 1 - skipped, "after": after + skipped}.items():
            gap = np.minimum(np.abs(stamps.take(index, mode="clip") - wanted), FAR_SECONDS).astype(np.float32)
            exists = (index >= 0) & (index < len(stamps))
            yield f"nearness_{side}_{skipped + 1}", np.log((FAR_SECONDS + NEAR_SECONDS) / (gap + NEAR_SECONDS)) * exists


def _times_at_place(ask: _Question, level: Level, entry: np.ndarray, has_visited: np.ndarray) -> Named:
    alike = level.rhythm.take(entry, 0) * ask.rhythm[:, None]
    for number, harmonic in enumerate(HARMONICS):
        yield f"daily_harmonic_{harmonic}", alike[..., 2 * number] + alike[..., 2 * number + 1]
    yield "weekend", alike[..., -1]

    week_seconds = np.broadcast_to(ask.marks.week_seconds[:, None], entry.shape)[has_visited]
    for (cycle, period), stamps in zip(CYCLE_SECONDS.items(), level.cycles, strict=True):
        wanted = stamp(entry[has_visited], week_seconds % period)
        gap = np.minimum(_gap_to_nearest(stamps, wanted, np.searchsorted(stamps, wanted)), period).astype(np.float32)
        yield f"nearness_in_{cycle}", _scattered(np.log(period / (gap + period / CYCLE_RESOLUTION)), has_visited)

    is_asked = has_visited & ask.uses_dates
    wanted = stamp(entry[is_asked], ask.anchor_seconds[is_asked])
    for name, nearness in _nearness(level.stamps, wanted, np.searchsorted(level.stamps, wanted, "right")):
        yield name, _scattered(nearness, is_asked)


def _visits(ask: _Question, scale: str) -> Named:
    level = ask.gallery.levels[scale]
    points = ask.gallery.points.astype(np.float32)[ask.user]
    place, entry = ask.found[scale]
    visits, log_days, root_share = np.moveaxis(level.entries.take(entry, 0), -1, 0)
    crowd_rate, visitors = level.crowd[place].T[..., None]
    yield "log_visitors", np.log1p(visitors)
    yield "root_share_among_users", root_share
    yield "log_days", log_days
    yield (
        "log_rate_over_crowd",
        np.log((visits / (crowd_rate + LEAST_CROWD_RATE) + PRIOR_VISITS) / (points + PRIOR_VISITS)),
    )
    yield "root_rate", np.sqrt(visits / (points + 1))
    if scale in TIMED_LEVELS:
        yield from _times_at_place(ask, level, entry, visits > 0)


def _square_meters(known: np.ndarray, index: np.ndarray, marks: Marks) -> np.ndarray:
    """In place, as these are the largest arrays of all."""
    total = np.zeros(index.shape, np.float32)
    for of_known, of_query in zip(known, marks.position_m, strict=True):
        gap = of_known.take(index, mode="clip")
        gap -= of_query[:, None]
        total += np.square(gap, out=gap)
    return total


def _timeline(ask: _Question) -> Named:
    """When the user was about, and where they were just then."""
    gallery = ask.gallery
    wanted = stamp(ask.user, ask.anchor_seconds)
    after = np.searchsorted(gallery.stamps, wanted, "right")
    for name, nearness in _nearness(gallery.stamps, wanted, after):
        yield name, nearness * ask.uses_dates
    gap = _gap_to_nearest(gallery.stamps, wanted, after)
    yield "leaves_no_break", (gap < gallery.shortest_break_seconds) & (ask.view == View.DATED)
    log_gap = np.log1p(gap.astype(np.float32))
    yield "coincidence", np.maximum(0, LOG_COINCIDENCE_SECONDS - log_gap) * (ask.view == View.DATED)

    first = gallery.offsets[ask.user]
    last = gallery.offsets[ask.user + 1] - 1
    for name, steps in NEIGHBOURS_IN_TIME.items():
        squares = [_square_meters(gallery.marks.position_m, np.clip(after + n, first, last), ask.marks) for n in steps]
        log_square = np.log(np.minimum.reduce(squares) + NEAR_SQUARE_METERS)
        yield f"distance_to_{name}", (log_square - TYPICAL_LOG_SQUARE_METERS) * ask.uses_dates


def _density(ask: _Question) -> Named:
    """Kernel densities from the user's spots that are nearest along the curve."""
    gallery = ask.gallery
    along = np.searchsorted(gallery.curve, ask.marks.curve)[:, None]
    middle = np.searchsorted(gallery.spots, ask.user * (len(gallery.curve) + 1) + along)
    first = gallery.spot_offsets[ask.user]
    end = gallery.spot_offsets[ask.user + 1]
    start = np.maximum(np.minimum(middle - NEAREST_SPOTS // 2, end - NEAREST_SPOTS), first)
    steps = np.arange(NEAREST_SPOTS)[:, None, None]
    index = np.minimum(start + steps, end - 1)
    squares = _square_meters(gallery.spot_position_m, index, ask.marks)
    visits = gallery.spot_visits.take(index) * (steps < end - start)
    yield "distance_to_nearest", np.log(squares.min(0) + NEAREST_SPOT_SQUARE_METERS)
    yield "mean_distance", np.log(squares + MEAN_SPOT_SQUARE_METERS).mean(0)
    for meters in KERNEL_METERS:
        yield f"log_density_{meters}_m", np.log((visits / (1 + squares / np.float32(meters**2))).sum(0) + LEAST_DENSITY)


def _company(ask: _Question) -> Named:
    """Who else was at the cell just then, by the date or by the time of the week alone. Couples check in together."""
    gallery = ask.gallery
    place, _ = ask.found["cell"]
    times = {"date": (ask.marks.seconds, ask.view == View.DATED), "week": (ask.marks.week_seconds, True)}
    for name, (seconds, counts) in times.items():
        stamps, visitors = gallery.company.visits[name]
        wanted = stamp(place, seconds)[:, None]
        after = np.searchsorted(stamps, wanted)
        gap = _gap_to_nearest(stamps, wanted, after)
        visitor = visitors.take(after - (stamps.take(after, mode="clip") != wanted + gap), mode="clip")
        log_gap = np.log(gap + COMPANY_RESOLUTION_SECONDS, dtype=np.float32)
        nearness = np.maximum(0, LOG_COMPANY_SECONDS - log_gap) * counts
        meetings = gallery.company.meetings(visitor, ask.user)
        points = gallery.points[visitor].astype(np.float32) + COMPANY_PRIOR_POINTS
        yield f"anybody_by_{name}", nearness
        yield f"candidate_by_{name}", nearness * (visitor == ask.user)
        yield f"companion_by_{name}", nearness * np.log1p(meetings)
        yield f"constant_companion_by_{name}", nearness * np.sqrt(meetings / points)


def _overlap(ask: _Question) -> Named:
    """How far single known trajectories of the candidate have the same cells as the whole query."""
    routes = ask.gallery.routes
    _, entry = ask.found["cell"]
    candidates = entry.shape[1]
    query = np.cumsum(ask.marks.is_first) - 1
    _, distinct = np.unique(ragged.mix(query, ask.marks.keys["cell"]), return_index=True)
    cells = np.bincount(query[distinct])
    point, candidate = np.nonzero(entry[distinct] < routes.of_entry.shape[0] - 1)
    visited = query[distinct[point]] * candidates + candidate, entry[distinct[point], candidate]
    pairs = len(cells) * candidates
    shared = sparse.csr_array((np.ones(len(point), np.float32), visited), (pairs, routes.of_entry.shape[0]))
    shared = (shared @ routes.of_entry).tocoo()
    jaccard = shared.data / (cells[shared.row // candidates] + routes.cells[shared.col] - shared.data)
    known = ask.gallery.trajectories[ask.user[ask.marks.is_first]] + OVERLAP_PRIOR_TRAJECTORIES
    for name, values in {"any": jaccard, "close": jaccard * jaccard**2, "beyond_one_cell": shared.data - 1}.items():
        summed = np.bincount(shared.row, values, pairs).reshape(-1, candidates)
        yield name, np.log((summed + LEAST_OVERLAP) / known, dtype=np.float32)[query]


def _habits(ask: _Question) -> Named:
    gallery = ask.gallery
    for name, table in gallery.habits.items():
        bins = ask.marks.habits[name][:, None]
        yield f"{name}_over_crowd", table.take(ask.user * table.shape[1] + bins)
        if name in BINNED_HABITS:
            yield f"{name}_bin", bins
    yield "log_points", np.log(gallery.points[ask.user].astype(np.float32) + 1)
    yield "log_trajectories", np.log(gallery.trajectories[ask.user].astype(np.float32) + 1)
    yield "novelty", gallery.novelty[ask.user]
    silent_days = (gallery.end_seconds - gallery.last_seconds[ask.user]).astype(np.float32) / DAY_SECONDS
    yield "log_silent_days", np.log1p(silent_days) * (ask.view == View.LATER)


def _query(ask: _Question) -> Named:
    yield "is_dated", ask.view == View.DATED
    yield "is_blind", ask.view == View.BLIND
    yield "is_first_point", ask.marks.is_first[:, None]
    yield "is_last_point", ask.marks.is_last[:, None]


def _by_name(ask: _Question) -> dict[str, np.ndarray]:
    groups = {scale: _visits(ask, scale) for scale in ask.gallery.levels}
    groups |= {"timeline": _timeline(ask), "spots": _density(ask), "habits": _habits(ask), "query": _query(ask)}
    groups |= {"company": _company(ask), "overlap": _overlap(ask)}
    return {f"{group}.{name}": values for group, named in groups.items() for name, values in named}


@functools.cache
def statistic_names(extras: int = 0) -> tuple[str, ...]:
    """Of all that this code computes, as found by asking a gallery of one point about that point."""
    zero = np.zeros(1, np.int64)
    point = Trajectories(zero, zero + 1, zero, np.zeros(1), np.zeros(1), zero, zero == 0, np.zeros((1, extras), int))
    marks = marks_of(point, "UTC")
    return tuple(_by_name(_Question(Gallery(marks, zero, 1), marks, zero[:, None], zero[:, None])))


def statistics(
    gallery: Gallery,
    marks: Marks,
    user: Integer[np.ndarray, "points candidates"],
    view: Integer[np.ndarray, " points"],
    names: Sequence[str],
) -> Float[np.ndarray, "statistics points candidates"]:
    """The points are those of whole trajectories, in order, or some from the first to the last of each."""
    by_name = _by_name(_Question(gallery, marks, user, view[:, None]))
    result = np.empty((len(names), *user.shape), np.float32)
    for row, name in zip(result, names, strict=True):
        row[:] = by_name[name]
    return result
