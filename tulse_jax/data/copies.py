"""Tracks that stand twice in the input, whole or in part: they share points, and chance cannot explain it.

Where times or places are coarse, distinct trips share points all the time. So each shared point is weighed by its
log chance: that of two trips of one day showing the same time, and that of meeting at a position never seen again.

No one pair proves that a file with coarse times holds its trips twice, but all of them together can. Habit would
repeat a trip at the next tick of the clock too, and chance would make triplets as well as twins.
"""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
lazy import duckdb

from tulse_jax.core import ragged
from tulse_jax.core.piles import Piles, Room
from tulse_jax.data.clock import DAY_SECONDS, SECOND_US
from tulse_jax.data.trajectories import Trajectories

# Friends check in together, and one trip ends where the next begins: neither makes a copy.
SURE_POINTS = 10
LEAST_ARRIVALS_BETWEEN_USERS = 3
CHANCE_WITHIN_USER = 1 / 2000
"""A trip can coincide only with its user's few others of that day."""
CHANCE_WITH_ANYBODY = 0.01
"""Shared out over all the trajectories that it might coincide with."""
RECURRING_SHARE_OF_PLACES = 0.5
"""Where more positions than this lie on several trajectories, they are cells or venues, and prove nothing."""
EXCESS = 3
"""Twins must be so many times as common as habit or chance would make them,"""
LUCK = 3
"""after so many more cases are granted to each."""
POISSON_BOUND = 1.5
"""In any mixture of Poisson counts, pairs squared are at most this times singles times triplets."""
SAMPLED_POSITIONS = 200_000
SAMPLED_TRAJECTORIES = 1_000_000

_TABLES = """
CREATE TABLE positions (position INT);
CREATE TABLE sampled (position INT, id INT);
CREATE TABLE shapes (id INT, user_index INT, start_us BIGINT, shape BIGINT);
CREATE TABLE matched (
    key BIGINT, position INT, second INT, is_new_time BOOLEAN, is_arrival BOOLEAN,
    id INT, user_index INT, points INT, sharers INT)
"""

# Each step makes a table of its own, since large steps in one query would have to share the memory limit.
_MATCHED = """
CREATE TABLE visits AS
    SELECT position, count(*) AS visits FROM positions SEMI JOIN matched USING (position) GROUP BY position;
CREATE TABLE twins AS
    SELECT id, user_index, min(id) OVER alike AS first_id, count(*) OVER alike AS size
    FROM shapes SEMI JOIN matched USING (id) WINDOW alike AS (PARTITION BY user_index, shape, start_us) QUALIFY size > 1
"""
_TWIN_COUNTS = "SELECT count(*), count(*) FILTER (size = 2) // 2, count(*) FILTER (size = 3) // 3 FROM twins"
_TICKS_APART = """
WITH ticks AS (SELECT *, dense_rank() OVER (ORDER BY start_us) AS tick FROM shapes WHERE user_index % $stride = 0)
SELECT count(*) FILTER (apart = 0), count(*) FILTER (apart = 1)
FROM (SELECT tick - lag(tick) OVER (PARTITION BY user_index, shape ORDER BY tick) AS apart FROM ticks)
"""
_TWIN_PAIRS = "SELECT id, first_id AS other_id, user_index, user_index AS other_user FROM twins WHERE id <> first_id"
_RECURRING_SHARE = """
SELECT (coalesce(sum(trips) FILTER (trips > 1), 0) + 1) / (coalesce(sum(trips), 0) + 1)
FROM (SELECT count(DISTINCT id) AS trips FROM sampled GROUP BY position)
"""
_PAIRS = f"""
WITH neighbours AS (
    SELECT id, user_index, points, is_new_time, is_arrival,
        ln(greatest((at_that_time - sharers) / $points, $tick_share)) AS time_log_chance,
        if(visits > sharers OR $recurring_share > {RECURRING_SHARE_OF_PLACES}, 0, ln($recurring_share))
            AS position_log_chance,
        lag({{'id': id, 'user_index': user_index, 'points': points, 'is_arrival': is_arrival}})
            OVER (PARTITION BY key ORDER BY id) AS other
    FROM matched JOIN visits USING (position) JOIN clock_times USING (second)),
pairs AS (
    SELECT id, other.id AS other_id, user_index, other.user_index AS other_user,
        user_index = other.user_index AS same_user,
        count(*) AS shared, least(points, other.points) AS shorter,
        -- Two people who stay in one cell match at every tick, so only arriving together counts for them.
        count(*) FILTER (is_arrival AND other.is_arrival) AS arrivals,
        sum(if((is_arrival AND other.is_arrival) OR same_user, is_new_time::INT * time_log_chance, 0)
            + if(is_arrival AND other.is_arrival, position_log_chance, 0)) AS log_chance
    FROM neighbours WHERE other.id <> id GROUP BY ALL)
SELECT id, other_id, user_index, other_user FROM pairs
WHERE (shared >= {SURE_POINTS} OR 2 * shared > shorter) AND (same_user OR arrivals >= {LEAST_ARRIVALS_BETWEEN_USERS})
    AND log_chance < if(same_user, {math.log(CHANCE_WITHIN_USER)}, ln({CHANCE_WITH_ANYBODY} / $trajectories))
"""


def _position_keys(trajectories: Trajectories) -> np.ndarray:
    if not trajectories.has_coordinates:
        return ragged.mix(trajectories.cell)
    return ragged.mix(trajectories.latitude.view(np.int64), trajectories.longitude.view(np.int64))


class CopyFinder:
    """Takes the trajectories a partition at a time, and spills to disk."""

    def __init__(self, database: duckdb.DuckDBPyConnection, room: Room) -> None:
        self._database = database
        self._by_key = Piles(room)
        self._points_by_second = np.zeros(DAY_SECONDS, np.int64)
        self._trajectories = 0
        database.execute(_TABLES)

    def add(self, trajectories: Trajectories, first_id: int, first_user: int) -> None:
        row = trajectories.trajectory_index
        position = _position_keys(trajectories)
        second = (trajectories.time_us // SECOND_US % DAY_SECONDS).astype(np.int32)
        columns = {
            "key": ragged.mix(position, trajectories.time_us),
            "position": position.astype(np.int32),
            "second": second,
            "is_new_time": ragged.changes(row, trajectories.time_us),
            "is_arrival": ragged.changes(row, position),
            "id": (row + first_id).astype(np.int32),
            "user_index": (trajectories.user + first_user).astype(np.int32)[row],
            "points": trajectories.lengths.astype(np.int32)[row],
        }
        self._by_key.deal_by_hash(pa.table(columns), columns["key"])
        elapsed_us = trajectories.time_us - trajectories.start_us[row]
        shapes = {
            "id": np.arange(len(trajectories)) + first_id,
            "user_index": trajectories.user + first_user,
            "start_us": trajectories.start_us,
            "shape": np.add.reduceat(ragged.mix(position, elapsed_us), trajectories.offsets[:-1]),
        }
        self._database.from_arrow(pa.table(shapes)).insert_into("shapes")
        self._points_by_second += np.bincount(second, minlength=DAY_SECONDS)
        self._trajectories += len(trajectories)

    def _match(self, points: int) -> None:
        """Few points are repeated, and one pile at a time finds them far faster than the database would."""
        stride = ragged.stride_for(points, SAMPLED_POSITIONS)
        for pile in self._by_key.drained():
            key = pile["key"].to_numpy()
            keys, sharers = np.unique(key, return_counts=True)
            repeated = pc.index_in(key, pa.array(keys[sharers > 1]))
            matched = pile.append_column("sharers", pc.take(sharers[sharers > 1], repeated)).drop_null()
            sampled = pile.select(["position", "id"]).filter(pile["position"].to_numpy() % stride == 0)
            for name, table in {"matched": matched, "sampled": sampled, "positions": pile.select(["position"])}.items():
                self._database.from_arrow(table).insert_into(name)
        self._database.execute(_MATCHED)

    def _holds_trips_twice(self) -> bool:
        """Whether a user's equal trajectories are more common than both chance and habit would make them."""
        [(with_twin, pairs, triplets)] = self._database.execute(_TWIN_COUNTS).fetchall()
        singles = self._trajectories - with_twin
        if pairs**2 <= EXCESS * POISSON_BOUND * (singles + 1) * (triplets + LUCK):
            return False
        stride = ragged.stride_for(self._trajectories, SAMPLED_TRAJECTORIES)
        [(same_tick, next_tick)] = self._database.execute(_TICKS_APART, {"stride": stride}).fetchall()
        return same_tick > EXCESS * (next_tick + LUCK)

    def _pairs(self) -> dict[str, np.ndarray]:
        database = self._database
        seconds = np.flatnonzero(self._points_by_second)
        if not len(seconds):
            return dict.fromkeys(("id", "other_id", "user_index", "other_user"), np.zeros(0, np.int32))
        points = int(self._points_by_second.sum())
        self._match(points)
        database.register("clock_times", pa.table({"second": seconds, "at_that_time": self._points_by_second[seconds]}))
        tick_seconds = np.gcd.reduce(np.append(seconds - seconds[0], DAY_SECONDS))
        [(recurring_share,)] = database.execute(_RECURRING_SHARE).fetchall()
        facts = {
            "points": points,
            "trajectories": self._trajectories,
            "tick_share": float(tick_seconds / DAY_SECONDS),
            "recurring_share": recurring_share,
        }
        found = [database.execute(_PAIRS, facts).fetchnumpy()]
        if self._holds_trips_twice():
            found.append(database.execute(_TWIN_PAIRS).fetchnumpy())
        return {name: np.concatenate([pairs[name] for pairs in found]) for name in found[0]}

    def groups(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The trajectories with a copy, the group of each, and how many users share a track with another."""
        pairs = self._pairs()
        for table in ("positions", "sampled", "shapes", "matched", "visits", "twins"):
            self._database.execute(f"DROP TABLE IF EXISTS {table}")
        copies, ends = np.unique(np.stack([pairs["id"], pairs["other_id"]]), return_inverse=True)
        graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(copies),) * 2)
        users = np.stack([pairs["user_index"], pairs["other_user"]])
        sharing_users = len(np.unique(users[:, users[0] != users[1]]))
        return copies, sparse.csgraph.connected_components(graph, directed=False)[1], sharing_users
