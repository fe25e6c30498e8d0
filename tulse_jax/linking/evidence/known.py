"""Known trajectories, from which galleries are built."""

import dataclasses

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.gallery import Gallery, stamp
from tulse_jax.linking.evidence.marks import marks_of
from tulse_jax.linking.evidence.packs import Index
from tulse_jax.linking.evidence.retrieval import Retriever


class Known:
    """In an order that depends on their content alone, so that users' names and order change nothing."""

    def __init__(
        self, trajectories: Trajectories, users: int, timezone: str, protected: Trajectories | None = None
    ) -> None:
        signature = np.zeros(users, np.int64)
        np.add.at(signature, trajectories.user_index, ragged.mix(trajectories.time_us, trajectories.cell))
        self.original_user = np.argsort(signature, kind="stable")
        user = np.argsort(self.original_user)[trajectories.user]
        order = np.lexsort((trajectories.cell[trajectories.offsets[:-1]], trajectories.start_us, user))
        self.trajectories = dataclasses.replace(trajectories, user=user).take(order)
        self.marks = marks_of(self.trajectories, timezone)
        self.users = users
        self.timezone = timezone
        self.protected = None if protected is None else protected.take(order)
        """How each looks as a query under a protection."""

    def index(self, dates: bool, mask: np.ndarray | None = None) -> Index:
        """Of the points in a mask, or of all."""
        user = self.trajectories.user_index
        points = np.arange(len(user)) if mask is None else np.flatnonzero(mask)
        user = user[points]
        order = np.argsort(stamp(user, self.marks.seconds[points]), kind="stable")  # Trajectories may overlap.
        gallery = Gallery(self.marks.take(points[order]), user[order], self.users)
        return Index(gallery, Retriever(gallery, dates))
