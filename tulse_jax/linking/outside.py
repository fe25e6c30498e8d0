"""A researcher's own model: the split as plain points going out, and a file of rankings coming back."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import ragged, tables
from tulse_jax.core.errors import InputError
from tulse_jax.data.parts import OnDisk
from tulse_jax.data.shards import Dataset
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.data.written import time_columns, with_extras
from tulse_jax.linking import encodings, evaluation, ranking
from tulse_jax.linking.metrics import TOP_K
from tulse_jax.linking.scores import Scores


def points_of(dataset: Dataset) -> Iterator[pa.Table]:
    """A row for each point. `trajectory` is unique over all users, and the same for the same data and settings."""
    for part in ("train", "validation", "test"):
        for shard in dataset.shards(part):
            table = dataset.table(part, shard)
            row = pc.list_parent_indices(table["cell"])
            points = {name: pc.list_flatten(table[name]) for name in ("latitude", "longitude", "cell", "kept")}
            names = {
                "split": pa.repeat(part, len(row)),
                "user": table["user"].take(row),
                "trajectory": table["id"].take(row),
            }
            found = Trajectories.from_table(table)
            times = time_columns(found.time_us, dataset.timeline, dataset.read_settings.timezone)
            extras = found.extras_at(np.arange(len(row)))
            yield with_extras(names | times | points, extras, dataset.extra_values)


def predictions_of(path: str, dataset: Dataset) -> pa.Table:
    """What `evaluation.predict` would give, from a file with the columns trajectory, rank and user."""
    listed = tables.read_table(path, {"trajectory": pa.int64(), "rank": pa.float64(), "user": pa.string()})
    test = pa.concat_tables(dataset.table("test", shard) for shard in dataset.shards("test")).sort_by("id")
    row = ragged.find(test["id"].to_numpy(), listed["trajectory"].to_numpy())
    if missing := np.setdiff1d(np.arange(len(test)), row).tolist():
        raise InputError(
            f"{path} misses {len(missing):,} of the {len(test):,} test trajectories, such as {test['id'][missing[0]]}. "
            "Every one must be ranked."
        )
    user = pc.index_in(listed["user"], dataset.users)
    if user.null_count:
        raise InputError(
            f"{path} names users that the data lacks, such as {listed['user'].filter(user.is_null())[0].as_py()!r}."
        )
    tested = row < len(test)
    row = row[tested]
    user = user.to_numpy()[tested]
    rank = listed["rank"].to_numpy()[tested]
    if len(np.unique(row * len(dataset.users) + user)) < len(row):
        raise InputError(f"{path} lists a user twice for one trajectory.")

    place = row, ragged.rank_within(row, rank)
    shape = len(test), place[1].max() + 1
    scores = Scores(np.full(shape, -1), np.full(shape, -np.inf))
    scores.users[place] = user
    scores.log_probability[place] = -rank
    queries = Trajectories.from_table(test, dataset.users)
    true_rank = ranking.true_rank(scores, queries.user)
    ranked, probabilities = ranking.top(scores, max(TOP_K), dataset.users, last=queries.user)
    return pa.table(
        {
            "user": test["user"],
            "seen": evaluation.has_seen_cell(queries, encodings.training_cells(OnDisk(dataset, "train"))),
            "rank": pa.array(true_rank, mask=true_rank == 0),
            "ranked_users": ranked,
            "probabilities": pa.ListArray.from_arrays(ranked.offsets, probabilities.values.to_numpy() * np.nan),
        }
    )
