"""Point a trained linker at anonymous trajectories."""

import copy
import dataclasses
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data import clock
from tulse_jax.data.load import Loaded, loaded
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.segment import Segmented
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.linking import ranking
from tulse_jax.linking.linker import Linker
from tulse_jax.linking.scores import Scores
from tulse_jax.linking.settings import LinkSettings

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


def link(
    linker: Linker, source: Source, gallery: Source | None, reading: ReadSettings, settings: LinkSettings
) -> Iterator[pa.Table]:
    linker = copy.copy(linker)  # Its gallery is this call's alone.
    dataset = linker.dataset
    if gallery is not None and not linker.has_gallery:
        raise InputError("This model's weights belong to its training users. --gallery needs --model=evidence.")
    with loaded(source, reading, dataset.settings, dataset.folder.parent, needs_user=False) as queries:
        _refuse_other_kind(queries, dataset)
        has_pseudonyms = "user" in queries.points.columns
        if settings.pool and not has_pseudonyms:
            raise InputError("--pool needs pseudonyms in a user column (see --user_column).")
        found = [dataclasses.replace(each, trajectories=each.trajectories.thinned()) for each in queries.partitions()]
        emptied = queries.points.emptied(by_trajectory=not settings.pool)

    users = dataset.users
    if gallery is not None:
        users = _use_other_gallery(linker, gallery, reading)
    elif linker.has_gallery:
        # Never the test set, nor its copies in the spare part: those would find themselves.
        linker.use_gallery(dataset.load(["train", "validation"]), len(users))
    unused = ["pseudonym"] * (not has_pseudonyms) + ["trajectory", "start"] * settings.pool
    for each in found:
        for table in (_pooled if settings.pool else _single)(linker, each, users, settings.top_k):
            yield table.drop_columns(unused)
    # Every trajectory has a row, even one whose points were all bad.
    unanswered = emptied.rename_columns(["pseudonym", *emptied.column_names[1:]])
    yield pa.concat_tables([SCHEMA.empty_table(), unanswered], promote_options="default").drop_columns(unused)


def _refuse_other_kind(found: Loaded, dataset: Dataset) -> None:
    if found.points.located != (dataset.manifest["bounding_box"] is not None):
        raise InputError("One of the model and the input has coordinates, and the other has place identifiers.")


def _use_other_gallery(linker: Linker, gallery: Source, reading: ReadSettings) -> pa.Array:
    dataset = linker.dataset
    with loaded(gallery, reading, dataset.settings, dataset.folder.parent, needs_user=True) as known:
        _refuse_other_kind(known, dataset)
        whole = known.whole()
    linker.use_gallery(whole.trajectories.thinned(), len(whole.users))
    return whole.users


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


def _single(linker: Linker, found: Segmented, users: pa.Array, top_k: int) -> Iterator[pa.Table]:
    queries = found.trajectories
    for rows, scores in linker.score_in_pieces(queries):
        names = {
            "pseudonym": found.users.take(queries.user[rows]),
            "trajectory": found.names.take(rows),
            "start": pa.array(queries.start_us[rows], clock.UTC_TIMESTAMP),
        }
        yield _rows(names, scores, users, top_k)


def _pooled(linker: Linker, found: Segmented, users: pa.Array, top_k: int) -> Iterator[pa.Table]:
    for pseudonyms, scores in linker.score_pooled(found.trajectories):
        yield _rows({"pseudonym": found.users.take(pseudonyms)}, scores, users, top_k)
