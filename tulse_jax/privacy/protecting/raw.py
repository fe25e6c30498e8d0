"""The input of a release, in pieces of whole people."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.core.piles import Piles, Room
from tulse_jax.data.clock import Timeline
from tulse_jax.data.load import Loaded
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.protecting.records import Protected


def _hashes(piece: Protected) -> np.ndarray:
    return ragged.mix(piece.records.signatures())


def _by_content(pieces: Iterable[Protected], has_users: bool, room: Room) -> Iterator[Protected]:
    """Names may follow the order of the input's rows, so they must not decide who gets which draw."""
    if not has_users:
        piles = Piles(room)
        for piece in pieces:
            piles.deal_by_hash(piece.to_table(), _hashes(piece))
        pieces = (Protected.from_table(pile) for pile in piles.drained() if len(pile))
    return (piece.take(np.lexsort((_hashes(piece), piece.records.user))) for piece in pieces)


@dataclasses.dataclass(frozen=True)
class Raw:
    pieces: Iterable[Protected]
    originals: Iterable[pa.Table]
    """The input's own names, in order of `source`,"""
    offsets: np.ndarray
    """and the source at which each of those tables starts, with their total last."""
    points: int
    has_users: bool
    timeline: Timeline
    extra_values: dict[str, pa.Table]
    room: Room

    @classmethod
    def read(cls, found: Loaded) -> Self:
        room = found.points.room
        has_users = "user" in found.points.columns
        originals = room.store()
        offsets = [0]
        points = []

        def numbered() -> Iterator[Protected]:
            first_user = 0
            for part in found.partitions(ties_in_file_order=True):
                real = part.trajectories
                users = part.users.take(real.user)
                originals.append(pa.table({"original_user": users, "original_trajectory": part.names}))
                yield Protected.of(dataclasses.replace(real, user=real.user + np.int64(first_user)), offsets[-1])
                first_user += len(part.users) * has_users
                offsets.append(offsets[-1] + len(real))
                points.append(len(real.cell))

        pieces = room.kept(_by_content(numbered(), has_users, room))
        timeline = found.points.layout.timeline
        extra_values = found.points.extra_values()
        return cls(pieces, originals, np.array(offsets), sum(points), has_users, timeline, extra_values, room)

    @property
    def trajectories(self) -> int:
        return int(self.offsets[-1])

    def real(self) -> Iterator[Trajectories]:
        return (piece.records for piece in self.pieces)
