"""Trajectories straight from an input, with no filter and no split: what a trained model is pointed at."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
from etils import epath

from tulse_jax import storage
from tulse_jax.data import summary
from tulse_jax.data.reader.points import Points, spilling_database
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.segment import Segmented, segment
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.trajectories import Trajectories


@dataclasses.dataclass
class Loaded:
    points: Points
    settings: DataSettings
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)

    def partitions(self) -> Iterator[Segmented]:
        """Whole users at a time. After the last, says what was read."""
        unfiltered = dataclasses.replace(self.settings, min_points=0, min_trajectories=0)
        for partition in self.points.partitions():
            found = segment(partition, unfiltered)
            self.dropped += found.dropped
            yield found
        summary.report_reading(self.describe())

    def describe(self) -> dict:
        return self.points.describe() | {"dropped": dict(self.points.dropped + self.dropped)}

    def whole(self) -> tuple[Trajectories, pa.Array]:
        """All the trajectories at once, and their users."""
        parts, users = [], []
        for found in self.partitions():
            first = sum(map(len, users))
            parts.append(dataclasses.replace(found.trajectories, user=found.trajectories.user + first))
            users.append(found.users)
        return Trajectories.join(parts), pa.concat_arrays(users)


@contextlib.contextmanager
def loaded(
    source: Source,
    reading: ReadSettings,
    settings: DataSettings,
    scratch_in: epath.Path | None,
    needs_user: bool,
    boxed: bool = False,
) -> Iterator[Loaded]:
    with (
        storage.scratch_folder(scratch_in) as scratch,
        spilling_database(scratch, reading.memory_limit_mb) as database,
    ):
        yield Loaded(
            Points(database, source, reading, settings.box_degrees() if boxed else None, needs_user), settings
        )
