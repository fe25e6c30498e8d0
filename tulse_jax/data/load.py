"""Trajectories straight from an input, with no filter and no split: what a trained model is pointed at."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.core import storage
from tulse_jax.data import summary
from tulse_jax.data.clock import Timeline
from tulse_jax.data.copies import CopyFinder
from tulse_jax.data.glance import Glance
from tulse_jax.data.reader.points import Points, spilling_database
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.segment import Segmented, segment
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.trajectories import Trajectories


@dataclasses.dataclass(frozen=True)
class Whole:
    """All of an input at once, in order of user."""

    trajectories: Trajectories
    users: pa.Array
    names: pa.Array
    copies: np.ndarray
    """The trajectories that repeat another, if that was asked, and next the group of each."""
    copy_group: np.ndarray
    extra_values: dict[str, pa.Table]
    """By the name of each column that is carried over: its distinct `text`, in order of `code`."""
    timeline: Timeline = Timeline.DATES
    has_trip_names: bool = False
    """Whether `names` come from a column of the input."""

    @property
    def has_users(self) -> bool:
        """Without a user column, all trajectories have the one user with no name."""
        return self.users[0].as_py() != ""

    def individuals(self) -> Trajectories:
        """Without a user column, each trajectory stands for a person of its own."""
        trips = self.trajectories
        return trips if self.has_users else dataclasses.replace(trips, user=np.arange(len(trips)))

    def take(self, mask: np.ndarray) -> Whole:
        """Some trajectories, and only their users."""
        users, trips = self.trajectories.take(mask).renumbered()
        is_kept = mask[self.copies]
        return Whole(
            trips,
            self.users.take(users),
            self.names.filter(mask),
            np.cumsum(mask)[self.copies[is_kept]] - 1,
            self.copy_group[is_kept],
            self.extra_values,
            self.timeline,
            self.has_trip_names,
        )


@dataclasses.dataclass
class Loaded:
    database: duckdb.DuckDBPyConnection
    points: Points
    settings: DataSettings
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)

    def partitions(self, ties_in_file_order: bool = False) -> Iterator[Segmented]:
        """Whole users at a time. After the last, says what was read."""
        unfiltered = dataclasses.replace(self.settings, min_points=0, min_trajectories=0)
        points = self.points
        glance = Glance(points.layout.timeline, points.unused_columns, points.left_out)
        cut = functools.partial(
            segment, settings=unfiltered, layout=points.layout, keeps_duplicates=points.keeps_duplicates
        )
        for found in map(cut, points.partitions(ties_in_file_order=ties_in_file_order)):
            glance.add(found)
            self.dropped += found.dropped
            yield found
        summary.report_reading(self.describe())
        glance.report()

    def describe(self) -> dict:
        return self.points.describe() | {
            "dropped": dict(self.points.dropped + self.dropped),
            "unused_columns": self.points.unused_columns,
        }

    def whole(self, with_copies: bool = False, ties_in_file_order: bool = False) -> Whole:
        parts: list[Segmented] = []
        finder = CopyFinder(self.database, self.points.room)
        with_copies = with_copies and self.points.layout.timeline.is_linear
        for found in self.partitions(ties_in_file_order):
            first_user = sum(len(part.users) for part in parts)
            first_id = sum(len(part.names) for part in parts)
            if with_copies and "user" in self.points.columns:
                finder.add(found.trajectories, first_id, first_user)
            elif with_copies:  # Any two trips may then be two people's.
                finder.add(
                    dataclasses.replace(found.trajectories, user=np.arange(len(found.names))), first_id, first_id
                )
            numbered = dataclasses.replace(found.trajectories, user=found.trajectories.user + first_user)
            parts.append(dataclasses.replace(found, trajectories=numbered))
        return Whole(
            Trajectories.join([part.trajectories for part in parts]),
            pa.concat_arrays([part.users for part in parts]),
            pa.concat_arrays([part.names for part in parts]),
            *finder.groups()[:2],
            self.points.extra_values(),
            self.points.layout.timeline,
            "trajectory" in self.points.columns,
        )


@contextlib.contextmanager
def loaded(
    source: Source,
    reading: ReadSettings,
    settings: DataSettings,
    scratch_in: epath.Path | None,
    needs_user: bool,
    boxed: bool = False,
    keeps_duplicates: bool = False,
) -> Iterator[Loaded]:
    with storage.scratch_folder(scratch_in) as scratch, spilling_database(scratch, reading.memory_limit_mb) as database:
        box_degrees = settings.box_degrees() if boxed else None
        points = Points(database, scratch, source, reading, box_degrees, needs_user, keeps_duplicates)
        yield Loaded(database, points, settings)
