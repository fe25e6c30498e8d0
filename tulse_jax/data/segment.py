"""Points to trajectories: a pure function of one partition of users (TULSE, section 3.2)."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import ragged
from tulse_jax.data import grid, repairs
from tulse_jax.data.clock import HOUR_US, SECOND_US, UTC_TIMESTAMP, Timeline
from tulse_jax.data.reader.columns import Layout, extras_among
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.trajectories import Trajectories

DUPLICATE = "duplicate row"
FEW_POINTS = "user under --min_points"
FEW_TRAJECTORIES = "user under --min_trajectories"


@dataclasses.dataclass(frozen=True)
class Segmented:
    trajectories: Trajectories
    users: pa.Array
    names: pa.Array
    """The input's identifier of each trajectory, or else its number among those of its user."""
    labels: np.ndarray
    """The part of the split that the input gave to each trajectory."""
    dropped: Counter[str]
    points_per_user: np.ndarray
    """Before any filter, as is the next."""
    trajectories_per_user: np.ndarray
    timeline: Timeline = Timeline.DATES
    recut_trajectories: int = 0
    backward_trips: int = 0

    def identifiers(self, rows: np.ndarray) -> dict[str, pa.Array]:
        """The columns by which an output names these trajectories."""
        is_made_up = self.timeline is not Timeline.DATES
        return {
            "pseudonym": self.users.take(self.trajectories.user[rows]),
            "trajectory": self.names.take(rows),
            "start": pa.array(self.trajectories.start_us[rows], UTC_TIMESTAMP, np.full(len(rows), is_made_up)),
        }

    def thinned(self) -> Segmented:
        return dataclasses.replace(self, trajectories=self.trajectories.thinned())


def thin(time_us: np.ndarray, stay_starts: np.ndarray, base: float) -> np.ndarray:
    """Equation 1: keep a stay's first point, and its k-th further one only after base**k seconds."""
    elapsed_seconds = (time_us - ragged.first_of_run(time_us, stay_starts)) / SECOND_US
    thresholds = base ** np.arange(1.0, np.log(elapsed_seconds.max(initial=0) + 1) / np.log(base) + 2)
    allowed = np.searchsorted(thresholds, elapsed_seconds, side="right")
    # The count kept so far obeys c[i] = min(c[i - 1] + 1, allowed[i]), which unrolls to a running
    # minimum. The ramp drops far enough at each stay for the minimum to start afresh.
    ramp = np.arange(len(time_us)) + np.cumsum(stay_starts) * (len(time_us) + 1)
    kept_so_far = np.minimum.accumulate(allowed - ramp) + ramp
    return stay_starts | ragged.changes(kept_so_far)


def cut(time_us: np.ndarray, cell: np.ndarray, starts: np.ndarray, settings: DataSettings) -> np.ndarray:
    """True where a trajectory starts, given where each user's points do."""
    starts = starts.copy()
    starts[1:] |= np.diff(time_us) > settings.gap_hours * HOUR_US
    if settings.stay_hours:
        stay_starts = starts | ragged.changes(cell)
        stayed_us = time_us - ragged.first_of_run(time_us, stay_starts)
        starts[1:] |= stay_starts[1:] & (stayed_us[:-1] > settings.stay_hours * HOUR_US)
    if settings.max_hours:
        elapsed_us = time_us - ragged.first_of_run(time_us, starts)
        starts |= ragged.changes(np.floor(elapsed_us / (settings.max_hours * HOUR_US)))
    return starts


def _codes(text: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    encoded = pc.dictionary_encode(text.combine_chunks())
    return encoded.indices.to_numpy(), encoded.dictionary


def _is_first_of_its_kind(new_moment: np.ndarray, *position: np.ndarray) -> np.ndarray:
    """False for a point that repeats the position of an earlier one of the same moment."""
    is_first = new_moment.copy()
    tied = np.flatnonzero(~new_moment | ~np.roll(new_moment, -1))
    moment = np.cumsum(new_moment[tied])
    keys = ragged.mix(moment, *(axis[tied].view(np.int64) for axis in position))
    is_first[tied[np.unique(keys, return_index=True)[1]]] = True
    return is_first


def segment(points: pa.Table, settings: DataSettings, layout: Layout, keeps_duplicates: bool = False) -> Segmented:
    """`points` holds every clean point of some users, in the reader's order."""
    user, users = _codes(points["user"])
    given, given_names = _codes(points["trajectory"])
    label = points["label"].to_numpy()
    starts = ragged.changes(user, label, given)
    points, backward_trips = repairs.forwards(points, starts)
    time_us, latitude, longitude, place, is_end = (
        points[name].to_numpy() for name in ("time_us", "latitude", "longitude", "place", "is_end")
    )
    if not layout.timeline.is_linear:
        time_us = repairs.in_order_of_rows(time_us, starts, layout.timeline)
        keeps_duplicates = True
    position = (latitude, longitude) if layout.has_coordinates else (place,)
    points_per_user = np.bincount(user)  # The published filters count before duplicates go.
    fresh = _is_first_of_its_kind(starts | ragged.changes(time_us, is_end), *position) | keeps_duplicates
    user, label, given, time_us, latitude, longitude, place, is_end, starts = (
        column[fresh] for column in (user, label, given, time_us, latitude, longitude, place, is_end, starts)
    )

    cell = grid.cell_index(latitude, longitude, settings.cell_meters) if layout.has_coordinates else place
    given_starts = starts
    named = given_names[0].as_py() != ""
    if not named:
        starts = cut(time_us, cell, starts, settings)
    elif layout.doubted_identifier:
        is_recut = np.repeat(repairs.stand_for_many_days(time_us, user, starts, layout), ragged.run_lengths(starts))
        starts = starts | (is_recut & ~is_end & cut(time_us, cell, starts, settings))
    kept = thin(time_us, starts | ragged.changes(cell), settings.thinning_base) | (layout.timeline is Timeline.ORDER)
    extra_roles = extras_among(points.column_names)
    extras = np.column_stack([points[role] for role in extra_roles])[fresh] if extra_roles else None
    found = Trajectories(user[starts], ragged.run_lengths(starts), time_us, latitude, longitude, cell, kept, extras)
    trajectories_per_user = np.bincount(found.user)
    names = given_names.take(given[starts]) if named else pa.array(ragged.positions(trajectories_per_user))
    is_first_piece = given_starts[starts]
    if named and not is_first_piece.all():
        names = repairs.piece_names(names, is_first_piece)

    few_points = (points_per_user < settings.min_points)[found.user]
    few_trajectories = (trajectories_per_user < settings.min_trajectories)[found.user] & ~few_points
    rows = np.flatnonzero(~few_points & ~few_trajectories)
    dropped = {
        DUPLICATE: len(fresh) - len(user),
        FEW_POINTS: int(found.lengths[few_points].sum()),
        FEW_TRAJECTORIES: int(found.lengths[few_trajectories].sum()),
    }
    return Segmented(
        found if len(rows) == len(found) else found.take(rows),
        users,
        names.take(rows).cast(pa.string()),
        label[starts][rows],
        Counter(dropped),
        points_per_user,
        trajectories_per_user,
        layout.timeline,
        int(np.count_nonzero(ragged.run_lengths(is_first_piece) > 1)) * named,
        backward_trips,
    )
