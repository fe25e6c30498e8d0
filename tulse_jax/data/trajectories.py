"""Trajectories in memory, and their form as an Arrow table with one row each."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Integer

from tulse_jax.core import ragged
from tulse_jax.data import grid

POINT_TYPES = {
    "time_us": pa.int64(),
    "latitude": pa.float64(),
    "longitude": pa.float64(),
    "cell": pa.int64(),
    "kept": pa.bool_(),
}
SCHEMA = pa.schema(
    {"id": pa.int64(), "user": pa.string(), "trajectory": pa.string(), "length": pa.int32()}
    | {name: pa.list_(kind) for name, kind in POINT_TYPES.items()}
)
EXTRA = "extra_"
"""The columns that are carried over are named by this and a number."""


def schema_with(extras: int) -> pa.Schema:
    return pa.schema([*SCHEMA, *(pa.field(f"{EXTRA}{number}", pa.list_(pa.int64())) for number in range(extras))])


def extra_columns(extras: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{EXTRA}{number}": codes for number, codes in enumerate(extras.T)}


@dataclasses.dataclass(frozen=True)
class Trajectories:
    """The points of all trajectories lie end to end; `lengths` says how many each has."""

    user: Integer[np.ndarray, " trajectories"]
    """Index into a list of users, or -1 for an unknown one."""
    lengths: Integer[np.ndarray, " trajectories"]
    time_us: Integer[np.ndarray, " points"]
    """Microseconds since 1970, in UTC."""
    latitude: Float[np.ndarray, " points"]
    """NaN, like the longitude, where the input named places."""
    longitude: Float[np.ndarray, " points"]
    cell: Integer[np.ndarray, " points"]
    """Of the grid, or a hash of the place's identifier."""
    kept: Bool[np.ndarray, " points"]
    """Whether thinning keeps the point."""
    extras: Integer[np.ndarray, "points columns"] | None = None
    """For each column that is carried over, a hash of its value."""

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def has_coordinates(self) -> bool:
        return not np.isnan(self.latitude[:1]).any()

    @property
    def extra_count(self) -> int:
        return 0 if self.extras is None else self.extras.shape[1]

    @property
    def user_count(self) -> int:
        """One more than the highest index of a user."""
        return int(self.user.max(initial=-1)) + 1

    @functools.cached_property
    def offsets(self) -> Integer[np.ndarray, " bounds"]:
        """Trajectory i has the points from `offsets[i]` up to `offsets[i + 1]`."""
        return ragged.offsets_of(self.lengths)

    @functools.cached_property
    def trajectory_index(self) -> Integer[np.ndarray, " points"]:
        """For each point, the index of its trajectory."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def user_index(self) -> Integer[np.ndarray, " points"]:
        """For each point, its trajectory's `user`."""
        return np.repeat(self.user, self.lengths)

    @property
    def degrees(self) -> Float[np.ndarray, "points 2"]:
        """Latitude and longitude."""
        return np.stack([self.latitude, self.longitude], -1)

    def degrees_at(self, points: np.ndarray) -> Float[np.ndarray, "... 2"]:
        return np.stack([self.latitude[points], self.longitude[points]], -1)

    @property
    def start_degrees(self) -> Float[np.ndarray, "trajectories 2"]:
        return self.degrees_at(self.offsets[:-1])

    @property
    def start_us(self) -> Integer[np.ndarray, " trajectories"]:
        return self.time_us[self.offsets[:-1]]

    @property
    def end_us(self) -> Integer[np.ndarray, " trajectories"]:
        return self.time_us[self.offsets[1:] - 1]

    def extras_at(self, points: np.ndarray) -> Integer[np.ndarray, "... columns"]:
        return np.zeros((*points.shape, 0), np.int64) if self.extras is None else self.extras[points]

    def signatures(self) -> Integer[np.ndarray, " trajectories"]:
        """Equal for those whose every time, place and extra value is. None may be empty."""
        place = (self.latitude.view(np.int64), self.longitude.view(np.int64)) if self.has_coordinates else (self.cell,)
        extras = () if self.extras is None else self.extras.T
        return np.add.reduceat(
            ragged.mix(ragged.positions(self.lengths), self.time_us, *place, *extras), self.offsets[:-1]
        )

    def take(self, rows: np.ndarray) -> Self:
        """Some trajectories, by index or by mask."""
        lengths = self.lengths[rows]
        return self.with_points(ragged.ranges(self.offsets[:-1][rows], lengths), self.user[rows], lengths)

    def renumbered(self) -> tuple[Integer[np.ndarray, " users"], Trajectories]:
        """The users who have a trajectory here, and these with each user's place among those."""
        users, user = np.unique(self.user, return_inverse=True)
        return users, dataclasses.replace(self, user=user)

    def only_points(self, mask: np.ndarray) -> Self:
        return self.with_points(mask, self.user, np.bincount(self.trajectory_index[mask], minlength=len(self)))

    def spread(self, most_points: int) -> Self:
        """With at most so many points each, evenly spread from end to end."""
        if self.lengths.max(initial=0) <= most_points:
            return self
        points, lengths = ragged.spread(self.offsets[:-1], self.lengths, most_points)
        return self.with_points(points, self.user, lengths)

    def at(self, degrees: Float[np.ndarray, "points 2"]) -> Self:
        """With the points moved, and their cells as they were."""
        return dataclasses.replace(self, latitude=degrees[:, 0], longitude=degrees[:, 1])

    def on_grid(self, cell_meters: float) -> Self:
        """With each point's cell found afresh. Places that have no coordinates stay as they are."""
        if not self.has_coordinates:
            return self
        return dataclasses.replace(self, cell=grid.cell_index(self.latitude, self.longitude, cell_meters))

    def thinned(self) -> Self:
        return self if self.kept.all() else self.only_points(self.kept)

    def _of_points(self) -> dict[str, np.ndarray]:
        return {name: values for name in (*POINT_TYPES, "extras") if (values := getattr(self, name)) is not None}

    def with_points(self, points: np.ndarray, user: np.ndarray, lengths: np.ndarray) -> Self:
        return type(self)(user, lengths, **{name: values[points] for name, values in self._of_points().items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if not parts:
            return cls.from_table(SCHEMA.empty_table())
        parts = [part for part in parts if len(part)] or parts  # An empty one may lack the extras.
        names = ["user", "lengths", *parts[0]._of_points()]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    @classmethod
    def from_table(cls, table: pa.Table, users: pa.Array | None = None) -> Self:
        user = np.full(len(table), -1, np.int32)
        if users is not None:
            user = pc.index_in(table["user"], users).fill_null(-1).to_numpy()
        extras = [pc.list_flatten(table[name]).to_numpy() for name in table.column_names if name.startswith(EXTRA)]
        return cls(
            user,
            pc.list_value_length(table["cell"]).to_numpy().astype(np.int64),
            **{name: pc.list_flatten(table[name]).to_numpy() for name in POINT_TYPES},
            extras=np.column_stack(extras) if extras else None,
        )

    def point_lists(self) -> dict[str, pa.Array]:
        """The columns that `from_table` reads, but for the user."""
        offsets = pa.array(self.offsets, pa.int32())
        of_points = {name: getattr(self, name) for name in POINT_TYPES}
        of_points |= extra_columns(self.extras) if self.extras is not None else {}
        return {name: pa.ListArray.from_arrays(offsets, values) for name, values in of_points.items()}

    def to_table(self, ids: np.ndarray, users: pa.Array, names: pa.Array) -> pa.Table:
        length = np.bincount(self.trajectory_index[self.kept], minlength=len(self))
        columns = [ids, users.take(self.user), names, length, *self.point_lists().values()]
        return pa.table(columns, schema=schema_with(self.extra_count))
