"""What shows a misreading at a glance. It names users, so it is printed and never stored."""

import dataclasses
import datetime
from collections.abc import Sequence

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.core.console import say
from tulse_jax.data.clock import SECOND_US, Timeline
from tulse_jax.data.segment import Segmented

SHOWN_USERS = 5
SHOWN_NAMES = 12
SAMPLED_TRAJECTORIES = 10_000
"""Of each partition."""


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(repr(name[:60]) for name in names[:most]) + f" and {len(names) - most:,} more" * (
        len(names) > most
    )


@dataclasses.dataclass
class Glance:
    timeline: Timeline
    unused_columns: Sequence[str]
    left_out: Sequence[str]
    users: list[str] = dataclasses.field(default_factory=list)
    sizes: list[np.ndarray] = dataclasses.field(default_factory=list)
    recut_trajectories: int = 0
    backward_trips: int = 0

    def add(self, found: Segmented) -> None:
        trips = found.trajectories
        self.users += [user for user in found.users[: SHOWN_USERS - len(self.users)].to_pylist() if user]
        self.sizes.append(
            np.stack([trips.lengths, trips.end_us - trips.start_us])[:, ragged.evenly(len(trips), SAMPLED_TRAJECTORIES)]
        )
        self.recut_trajectories += found.recut_trajectories
        self.backward_trips += found.backward_trips

    def report(self) -> None:
        if self.unused_columns:
            say(f"Unused columns: {_some(self.unused_columns, 3 * SHOWN_NAMES)}")
        if self.left_out:
            say(f"Left out, as holding no points: {_some(self.left_out, SHOWN_NAMES)}")
        if self.users:
            say(f"Some users: {_some(self.users, SHOWN_USERS)}")
        points, duration_us = np.median(np.concatenate(self.sizes, axis=1), axis=1)
        duration = f" over {datetime.timedelta(seconds=round(duration_us / SECOND_US))}"
        size = "1 point" if points == 1 else f"{points:g} points"
        say(f"A typical trajectory has {size}{duration * (self.timeline is not Timeline.ORDER)}")
        if self.recut_trajectories:
            say(
                f"{self.recut_trajectories:,} identifiers stood for many days, as a timetable's or a tracker's do, and "
                "their points were cut into trajectories. Name the --trajectory_column to keep each whole."
            )
        if self.backward_trips:
            say(f"{self.backward_trips:,} trips end before they begin. Each keeps its direction, and takes no time.")
