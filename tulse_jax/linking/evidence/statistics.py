"""What the gallery says of each point and each candidate. Arrays broadcast to [points, candidates]."""

import enum
from collections.abc import Iterator

import numpy as np

from tulse_jax.linking.evidence.gallery import CYCLE_SECONDS, TIMED_LEVELS, Gallery, stamp
from tulse_jax.linking.evidence.marks import Marks

NEAREST_VISITS = (0, 2, 8)
NEAREST_SPOTS = 8
KERNEL_METERS = (60.0, 600.0, 5000.0)
FAR_SECONDS = 2**26


class View(enum.IntEnum):
    """How dates count for a trajectory."""

    BLIND = 0  # Not at all.
    RECENT = 1  # It comes after what is known, so only how recently each user was last at a place counts.
    LATER = 2  # As RECENT, and how long each user had been silent when the gallery ends.
    DATED = 3  # The gallery covers its date.


def _places(
    gallery: Gallery, marks: Marks, user: np.ndarray, anchor: np.ndarray, sighted: np.ndarray
) -> Iterator[np.ndarray]:
    points, rhythm = gallery.points.astype(np.float32)[user], marks.rhythm()[:, None]
    for name, level in gallery.levels.items():
        place, entry = level.find(marks.keys[name], user)
        visits, log_days, root_share = np.moveaxis(level.entries.take(entry, 0), -1, 0)
        crowd_rate, visitors = level.crowd[place].T[..., None]
        yield np.log1p(visitors)
        yield root_share
        yield log_days
        yield np.log((visits / (crowd_rate + 1e-9) + 30) / (points + 30))
        yield np.sqrt(visits / (points + 1))
        if name in TIMED_LEVELS:
            alike = level.rhythm.take(entry, 0) * rhythm
            yield from (
                alike[..., 0] + alike[..., 1],
                alike[..., 2] + alike[..., 3],
                alike[..., 4] + alike[..., 5],
                alike[..., 6],
            )
            visited = visits > 0
            week_seconds = np.broadcast_to(marks.week_seconds[:, None], user.shape)[visited]
            for period, stamps in zip(CYCLE_SECONDS, level.cycles, strict=True):
                wanted = stamp(entry[visited], week_seconds % period)
                after = np.searchsorted(stamps, wanted)
                gap = np.minimum(*(np.abs(stamps.take(after + n, mode="clip") - wanted) for n in (-1, 0)))
                yield _spread(np.log(period / (np.minimum(gap, period).astype(np.float32) + period / 500)), visited)
            asked = visited & sighted
            wanted = stamp(entry[asked], anchor[asked])
            for nearness in _nearness(level.stamps, wanted, np.searchsorted(level.stamps, wanted, "right")):
                yield _spread(nearness, asked)


def _spread(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    result = np.zeros(mask.shape, np.float32)
    result[mask] = values
    return result


def _nearness(stamps: np.ndarray, wanted: np.ndarray, after: np.ndarray) -> Iterator[np.ndarray]:
    """How near in time some of the visits before and after are. Another group's stamps are always far."""
    for index in (index for k in NEAREST_VISITS for index in (after - 1 - k, after + k)):
        gap = np.minimum(np.abs(stamps.take(index, mode="clip") - wanted), FAR_SECONDS).astype(np.float32)
        yield np.log((FAR_SECONDS + 3600) / (gap + 3600)) * ((index >= 0) & (index < len(stamps)))


def _squared_meters(known: np.ndarray, index: np.ndarray, marks: Marks) -> np.ndarray:
    return sum(np.square(known[axis].take(index) - marks.position_m[axis, :, None]) for axis in range(3))  # type: ignore[return-value]


def _timeline(
    gallery: Gallery, marks: Marks, user: np.ndarray, anchor: np.ndarray, sighted: np.ndarray, dated: np.ndarray
) -> Iterator[np.ndarray]:
    """When the user was about, and where they were just then."""
    wanted = stamp(user, anchor)
    after = np.searchsorted(gallery.stamps, wanted, "right")
    for nearness in _nearness(gallery.stamps, wanted, after):
        yield nearness * sighted
    gap = np.minimum(*(np.abs(gallery.stamps.take(after + n, mode="clip") - wanted) for n in (-1, 0)))
    yield np.maximum(0, 11 - np.log1p(gap.astype(np.float32))) * dated  # Down to the very same second.
    first, last = gallery.offsets[user], gallery.offsets[user + 1] - 1
    for steps in ((-1,), (0,), (-2, -3, -5), (1, 2, 4)):
        squares = [_squared_meters(gallery.marks.position_m, np.clip(after + n, first, last), marks) for n in steps]
        yield (np.log(np.minimum.reduce(squares) + 1e4) - 16) * sighted


def _density(gallery: Gallery, marks: Marks, user: np.ndarray) -> Iterator[np.ndarray]:
    """Kernel densities from the user's spots that are nearest along the curve."""
    along = np.searchsorted(gallery.curve, marks.curve)[:, None]
    middle = np.searchsorted(gallery.spots, user * (len(gallery.curve) + 1) + along)
    first, end = gallery.spot_offsets[user], gallery.spot_offsets[user + 1]
    start = np.maximum(np.minimum(middle - NEAREST_SPOTS // 2, end - NEAREST_SPOTS), first)
    steps = np.arange(NEAREST_SPOTS)[:, None, None]
    index = np.minimum(start + steps, end - 1)
    squares = _squared_meters(gallery.spot_values, index, marks)
    visits = gallery.spot_values[3].take(index) * (steps < end - start)
    yield np.log(squares.min(0) + 4)
    yield np.log(squares + 100).mean(0)
    for meters in KERNEL_METERS:
        yield np.log((visits / (1 + squares / np.float32(meters**2))).sum(0) + 1e-3)


def _habits(gallery: Gallery, marks: Marks, user: np.ndarray, view: np.ndarray) -> Iterator[np.ndarray]:
    for name, table in gallery.habits.items():
        yield table.take(user * table.shape[1] + marks.habits[name][:, None])
        if name in ("length", "pause", "stride"):
            yield marks.habits[name][:, None]
    yield np.log(gallery.points[user].astype(np.float32) + 1)
    yield np.log(gallery.trajectories[user].astype(np.float32) + 1)
    yield gallery.novelty[user]
    yield np.log1p((gallery.end_seconds - gallery.last_seconds[user]).astype(np.float32) / 86_400) * (
        view == View.LATER
    )
    yield from (view == View.DATED, view == View.BLIND, marks.is_first[:, None], marks.is_last[:, None])


def statistics(gallery: Gallery, marks: Marks, user: np.ndarray, view: np.ndarray) -> np.ndarray:
    """[statistics, points, candidates]. `user` holds each point's candidates, and `view` its trajectory's."""
    view = view[:, None]
    sighted = view != View.BLIND
    # Short of a covered date, time is measured back from each user's own last point: the gap to it is not used.
    anchor = np.where(view == View.DATED, marks.seconds[:, None], gallery.last_seconds[user])
    columns = [
        *_places(gallery, marks, user, anchor, sighted),
        *_timeline(gallery, marks, user, anchor, sighted, view == View.DATED),
        *_density(gallery, marks, user),
        *_habits(gallery, marks, user, view),
    ]
    result = np.empty((len(columns), *user.shape), np.float32)
    for row, column in zip(result, columns, strict=True):
        row[:] = column
    return result
