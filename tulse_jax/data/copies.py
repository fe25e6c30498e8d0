"""Tracks that stand twice in the input, whole or in part, found by the points that they share."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy import sparse

from tulse_jax.data import ragged
from tulse_jax.data.trajectories import Trajectories

if TYPE_CHECKING:
    import duckdb

# Friends check in together by chance, and one trip ends where the next begins: neither makes a copy.
SURE_POINTS = 10
LEAST_POINTS_BETWEEN_USERS = 3

_PAIRS = f"""
WITH repeated AS (SELECT key FROM point_keys GROUP BY key HAVING count(*) > 1),
neighbours AS (
    SELECT id, owner, points, lag({{'id': id, 'owner': owner, 'points': points}})
        OVER (PARTITION BY key ORDER BY id) AS other
    FROM point_keys SEMI JOIN repeated USING (key))
SELECT id, other.id AS other_id, owner, other.owner AS other_owner
FROM neighbours WHERE other.id <> id
GROUP BY id, other, owner, points
HAVING count(*) >= {SURE_POINTS} OR (2 * count(*) > least(points, other.points)
    AND (owner = other.owner OR count(*) >= {LEAST_POINTS_BETWEEN_USERS}))
"""


def point_keys(trajectories: Trajectories) -> np.ndarray:
    """Equal for points with the same time and position."""
    if np.isnan(trajectories.latitude[:1]).any():
        return ragged.mix(trajectories.time_us, trajectories.cell)
    degrees = (trajectories.latitude.view(np.int64), trajectories.longitude.view(np.int64))
    return ragged.mix(trajectories.time_us, *degrees)


class CopyFinder:
    """Takes the trajectories a partition at a time, and spills to disk."""

    def __init__(self, database: "duckdb.DuckDBPyConnection") -> None:
        self._database = database
        database.execute("CREATE TABLE point_keys (key BIGINT, id INT, owner INT, points INT)")

    def add(self, trajectories: Trajectories, first_id: int, first_user: int) -> None:
        row = trajectories.owner
        columns = {
            "key": point_keys(trajectories),
            "id": row + first_id,
            "owner": trajectories.user[row] + first_user,
            "points": trajectories.lengths[row],
        }
        self._database.from_arrow(pa.table(columns)).insert_into("point_keys")

    def groups(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The trajectories with a copy, the group of each, and how many users share a track with another."""
        pairs = self._database.execute(_PAIRS).fetchnumpy()
        self._database.execute("DROP TABLE point_keys")
        copies, ends = np.unique(np.stack([pairs["id"], pairs["other_id"]]), return_inverse=True)
        graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(copies),) * 2)
        owners = np.stack([pairs["owner"], pairs["other_owner"]])
        sharing_users = len(np.unique(owners[:, owners[0] != owners[1]]))
        return copies, sparse.csgraph.connected_components(graph, directed=False)[1], sharing_users
