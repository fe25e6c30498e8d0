"""Real tracks of five sections: what detectors learn from and are measured on, and their Parquet shards."""

import dataclasses
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from etils import epath
from jaxtyping import Float, Integer

from tulse_jax.core import ragged, storage, tables
from tulse_jax.core.errors import InputError
from tulse_jax.data import grid
from tulse_jax.data.clock import SECOND_US
from tulse_jax.data.shards import Dataset, shard_name
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies import sections
from tulse_jax.dummies.generators import Crowd
from tulse_jax.dummies.sections import TRACK_POINTS, TRACK_SECTIONS

WRITTEN_DECIMALS = 6
SAMPLED_TRACKS = 4000
LONGEST_STEP_METERS = 200.0
SLOW_LOGGER_SECONDS = (7, 8, 9, 10)
TRAJECTORIES_PER_SLOWED = 5
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Tracks:
    user: Integer[np.ndarray, " tracks"]
    degrees: Float[np.ndarray, "tracks 40 2"]
    brackets: Float[np.ndarray, "tracks 40 2"]
    """How many steps before and after each point lie the recorded ones that it comes from."""
    is_recorded: bool = False
    """Whether each point is the nearer of those two, and not interpolated."""

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.user[rows], self.degrees[rows], self.brackets[rows], self.is_recorded)

    def sample(self, most: int = SAMPLED_TRACKS) -> Self:
        return self.take(slice(None, None, ragged.stride_for(len(self), most)))

    def crowd(self) -> Crowd:
        return Crowd(self.degrees.reshape(-1, 2), np.full(len(self), TRACK_POINTS), self.user)

    def journeys(self) -> Integer[np.ndarray, " tracks"]:
        """0, 1, ... with one number for a user's tracks that each begin where the one before ends."""
        gap_meters = grid.distance_meters(self.degrees[:, 0], np.roll(self.degrees[:, -1], 1, 0))
        return np.cumsum(ragged.changes(self.user) | (gap_meters > LONGEST_STEP_METERS)) - 1

    def importance(self) -> np.ndarray:
        """A few users record most tracks. With these weights, a user counts as the root of their number."""
        return np.bincount(self.user)[self.user] ** -0.5

    def rewritten(self, degrees: np.ndarray) -> np.ndarray:
        """What comes back when other positions are written at these tracks' own timestamps, and resampled.

        Dummies must pass through this, or a detector learns that only real points are ever interpolated.
        """
        if self.is_recorded:
            is_new = np.insert(sections.steps_taken(sections.delays(self.brackets)) > 0, 0, True, 1)
            source = sections.held(np.arange(TRACK_POINTS)[None], is_new)
            return np.take_along_axis(degrees, source[..., None], 1).round(WRITTEN_DECIMALS)
        origin = degrees[:, :1]
        last = degrees.shape[1] - 1
        meters = grid.local_meters(degrees, origin)
        row = np.arange(len(degrees))[:, None]

        def written(moment: np.ndarray) -> np.ndarray:
            left = np.clip(np.floor(moment), 0, last - 1).astype(int)
            position = meters[row, left] + (moment - left)[..., None] * (meters[row, left + 1] - meters[row, left])
            return grid.at_meters(position, origin).round(WRITTEN_DECIMALS)

        steps = np.arange(last + 1)
        return sections.between(
            written(steps - self.brackets[..., 0]), written(steps + self.brackets[..., 1]), self.brackets
        )

    def half_rewritten(self, versions: list[np.ndarray], random: np.random.Generator) -> np.ndarray:
        """Windows for training. The same half of each version is rewritten, so that this says nothing."""
        rows = random.random(len(self)) < 0.5
        results = [version.copy() for version in versions]
        for result in results:
            result[rows] = self.take(rows).rewritten(result[rows])
        return np.concatenate([self.windows(result) for result in results])

    def windows(self, degrees: np.ndarray | None = None) -> Float[np.ndarray, "tracks 5 8 3"]:
        """These tracks, or other positions at their timestamps, as a detector takes them."""
        points = sections.with_timing(self.degrees if degrees is None else degrees, self.brackets, self.is_recorded)
        return points.reshape(len(self), TRACK_SECTIONS, sections.SECTION_POINTS, 3)


def cut_tracks(trajectories: Trajectories, max_gap_seconds: float, is_recorded: bool = False) -> Tracks:
    """Those in which at least one section moves."""
    runs = sections.resample(trajectories, max_gap_seconds, is_recorded)
    counts = runs.lengths // TRACK_POINTS
    run = np.repeat(np.arange(len(counts)), counts)
    firsts = ragged.offsets_of(runs.lengths)[run] + ragged.positions(counts) * TRACK_POINTS
    points = firsts[:, None] + np.arange(TRACK_POINTS)
    found = Tracks(
        trajectories.user[runs.trajectory[run]],
        runs.degrees[points],
        runs.brackets[points].astype(np.float32),
        is_recorded,
    )
    return found.take(np.flatnonzero(sections.moves(sections.segments_of(found.windows())).any(1)))


def some_logged_slowly(trajectories: Trajectories, max_gap_seconds: float) -> Trajectories:
    """For training. A detector that has hardly met a slow logger takes its long, jerky steps for a dummy's."""
    draw = ragged.mix(trajectories.user, trajectories.start_us)
    interval_us = SECOND_US * np.take(SLOW_LOGGER_SECONDS, draw % len(SLOW_LOGGER_SECONDS))
    index = trajectories.trajectory_index
    is_logged = ragged.changes(index, (trajectories.time_us - trajectories.start_us[index]) // interval_us[index])
    is_slowed = (draw % TRAJECTORIES_PER_SLOWED == 0) & (interval_us <= max_gap_seconds * SECOND_US)
    return trajectories.only_points(is_logged | ~is_slowed[index])


def _path(folder: epath.Path, part: str, shard: int, is_recorded: bool) -> epath.Path:
    return folder / shard_name(f"recorded-{part}" if is_recorded else part, shard)


def write_section_shards(
    dataset: Dataset, folder: epath.Path, max_gap_seconds: float, is_recorded: bool = False
) -> None:
    """One row for each section, and a track's five in a row. Skips the shards that are there."""
    storage.make_private_folder(folder)
    for part in ("train", "validation", "test"):
        for shard in dataset.shards(part):
            if not (path := _path(folder, part, shard, is_recorded)).exists():
                trajectories = dataset.trajectories(part, shard)
                if is_recorded and part == "train":
                    trajectories = some_logged_slowly(trajectories, max_gap_seconds)
                found = cut_tracks(trajectories, max_gap_seconds, is_recorded)
                columns = {
                    name: pa.FixedSizeListArray.from_arrays(getattr(found, name).ravel(), 2 * sections.SECTION_POINTS)
                    for name in ("degrees", "brackets")
                }
                columns["user"] = np.repeat(found.user, TRACK_SECTIONS)
                tables.write_tables([pa.table(columns, metadata={"format_version": str(FORMAT_VERSION)})], path)


def read_tracks(dataset: Dataset, folder: epath.Path, part: str, is_recorded: bool = False) -> Tracks:
    found = []
    for path in (_path(folder, part, shard, is_recorded) for shard in dataset.shards(part)):
        with storage.damage_named(path, "Delete it and run the command again."), path.open("rb") as file:
            found.append(pq.read_table(file))
    if not sum(map(len, found)):
        raise InputError(
            f"No {part} user has {TRACK_POINTS * sections.STEP_SECONDS} s of movement without a gap. A detector "
            "needs GPS tracks of five users or more; see --max_gap_seconds."
        )
    table = pa.concat_tables(found)
    degrees, brackets = (
        table[name].combine_chunks().flatten().to_numpy().reshape(-1, TRACK_POINTS, 2)
        for name in ("degrees", "brackets")
    )
    return Tracks(table["user"].to_numpy()[::TRACK_SECTIONS], degrees, brackets, is_recorded)
