"""Score a part of the data set: each trajectory once, on one of the hosts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.data.shards import Dataset
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking import metrics, ranking
from tulse_jax.linking.linker import Scorer, score_in_pieces
from tulse_jax.training import hosts

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "user": pa.string(),
        "trajectory": pa.string(),
        "length": pa.int32(),
        "seen": pa.bool_(),
        "rank": pa.int32(),
        "ranked_users": pa.list_(pa.string()),
        "probabilities": pa.list_(pa.float64()),
        "absent_probability": pa.float64(),
    }
)


def has_seen_cell(trajectories: Trajectories, seen_cells: np.ndarray) -> np.ndarray:
    seen = pc.is_in(pa.array(trajectories.cell), pa.array(seen_cells)).to_numpy(zero_copy_only=False)
    return np.bincount(trajectories.trajectory_index[seen], minlength=len(trajectories)) > 0


def predict(scorer: Scorer, dataset: Dataset, part: str, seen_cells: np.ndarray) -> pa.Table:
    pieces = [SCHEMA.empty_table()]
    for shard in dataset.shards(part):
        table = dataset.table(part, shard, hosts.this_host())
        queries = Trajectories.from_table(table, dataset.users).thinned()
        seen = has_seen_cell(queries, seen_cells)
        for rows, scores in score_in_pieces(scorer, queries, len(dataset.users)):
            rank = ranking.true_rank(scores, queries.user[rows])
            columns = [
                *table.select(SCHEMA.names[:4]).take(rows).columns,
                seen[rows],
                pa.array(rank, pa.int32(), mask=rank == 0),
                *ranking.top(scores, max(metrics.TOP_K), dataset.users, last=queries.user[rows]),
                pa.nulls(len(rows), pa.float64()) if scores.absent is None else scores.absent,
            ]
            pieces.append(pa.table(columns, schema=SCHEMA))
    return hosts.gather(pa.concat_tables(pieces)).sort_by("id")
