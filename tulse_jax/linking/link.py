"""A fitted linker's answers for anonymous trajectories, as tables."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import ragged
from tulse_jax.data import clock
from tulse_jax.data.segment import Segmented
from tulse_jax.linking import ranking
from tulse_jax.linking.linker import Scorer, score_in_pieces, score_pooled
from tulse_jax.linking.scores import Scores

SCHEMA = pa.schema(
    {
        "pseudonym": pa.string(),
        "trajectory": pa.string(),
        "start": clock.UTC_TIMESTAMP,
        "rank": pa.int32(),
        "user": pa.string(),
        "probability": pa.float64(),
        "absent_probability": pa.float64(),
    }
)


def _rows(names: dict[str, pa.Array], scores: Scores, users: pa.Array, top_k: int) -> pa.Table:
    best, probabilities = ranking.top(scores, top_k, users)
    row = pc.list_parent_indices(best).to_numpy()
    columns = {name: column.take(row) for name, column in names.items()} | {
        "rank": ragged.positions(pc.list_value_length(best).to_numpy()) + 1,
        "user": best.values,
        "probability": pa.array(probabilities.values.to_numpy(), from_pandas=True),
    }
    if scores.absent is not None:
        columns["absent_probability"] = scores.absent[row]
    return pa.table([columns.get(f.name, pa.nulls(len(row), f.type)) for f in SCHEMA], schema=SCHEMA)


def by_trajectory(scorer: Scorer, found: Segmented, users: pa.Array, top_k: int) -> Iterator[pa.Table]:
    for rows, scores in score_in_pieces(scorer, found.trajectories, len(users)):
        yield _rows(found.identifiers(rows), scores, users, top_k)


def by_pseudonym(scorer: Scorer, found: Segmented, users: pa.Array, top_k: int) -> Iterator[pa.Table]:
    for pseudonyms, scores in score_pooled(scorer, found.trajectories, len(users)):
        yield _rows({"pseudonym": found.users.take(pseudonyms)}, scores, users, top_k)


def _vectors(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def embeddings(found: Segmented, values: np.ndarray) -> pa.Table:
    return pa.table(found.identifiers(np.arange(len(values))) | {"embedding": _vectors(values)})


def attention(found: Segmented, weights: np.ndarray) -> pa.Table:
    points = found.trajectories
    columns = {
        "time": pa.array(points.time_us, clock.UTC_TIMESTAMP),
        "latitude": pa.array(points.latitude, from_pandas=True),
        "longitude": pa.array(points.longitude, from_pandas=True),
        "attention": _vectors(weights),
    }
    return pa.table(found.identifiers(points.trajectory_index) | columns)
