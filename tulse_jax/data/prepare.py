"""From a raw input to shards and their manifest, one partition of users at a time."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from etils import epath
from pyarrow import feather

from tulse_jax.core import ragged, storage
from tulse_jax.core.errors import InputError
from tulse_jax.core.piles import Room
from tulse_jax.data import clock, shards, usage
from tulse_jax.data.copies import CopyFinder
from tulse_jax.data.glance import Glance
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.columns import extras_among
from tulse_jax.data.reader.points import Points, spilling_database
from tulse_jax.data.segment import segment
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.splits import (
    Part,
    Split,
    keep_copies_on_one_side,
    keep_one_copy,
    start_of_last_share_us,
    train_on_copies,
)
from tulse_jax.data.trajectories import schema_with

UNSERVED = "user with too few trajectories for the split"
STORED_PARTS = (Part.TRAIN, Part.VALIDATION, Part.TEST, Part.SPARE)
_TREATMENT_OF_COPIES = {"by_user": keep_one_copy, "none": train_on_copies}


@dataclasses.dataclass
class _Staged:
    """Trajectories on disk before their split is known, and the little that is kept of them in memory."""

    schema: pa.Schema
    paths: list[Path] = dataclasses.field(default_factory=list)
    trajectories: int = 0
    users: int = 0
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)
    starts_by_hour: Counter[int] = dataclasses.field(default_factory=Counter)
    labels: set[int] = dataclasses.field(default_factory=set)
    user_sizes: list[np.ndarray] = dataclasses.field(default_factory=list)
    """Points and trajectories of each user, before any filter."""

    def tables(self, *columns: str) -> Iterator[pa.Table]:
        return (feather.read_table(path, list(columns), memory_map=False) for path in self.paths)


def write_shards(
    source: sources.Source, folder: epath.Path, reading: ReadSettings, settings: DataSettings, fingerprint: str
) -> Glance:
    """The manifest comes last, so a folder without one is unfinished."""
    with storage.scratch_folder(folder.parent) as scratch:
        with spilling_database(scratch, reading.memory_limit_mb) as database:
            points = Points(database, scratch, source, reading, settings.box_degrees())
            method = _split_method(points, settings)
            finder = CopyFinder(database, points.room)
            filters = settings
            if method == "given":  # Whoever made the split has chosen its users.
                filters = dataclasses.replace(settings, min_points=0, min_trajectories=0)
            glance = Glance(points.layout.timeline, points.unused_columns, points.left_out)
            staged = _stage(points, method == "given", filters, finder, glance, scratch)
            extra_values = points.extra_values()
            database.execute("DROP TABLE raw CASCADE")
            copies, group, sharing_users = finder.groups()

        split = _split(method, staged, settings)
        part = _assign(split, staged)
        _TREATMENT_OF_COPIES.get(method, keep_copies_on_one_side)(part, copies, group)
        users, parts, unserved_points = _write(staged, part, scratch, points.room)
        _refuse_useless(len(users), parts, staged, split, settings)

        storage.make_private_folder(folder)
        for name, counts in parts.items():
            for file in (shards.shard_name(name, number) for number in range(counts["shards"])):
                storage.publish(scratch / file, folder / file)
    shards.write_extra_values(folder, extra_values)
    storage.write_json(folder / shards.USERS, {"format_version": shards.FORMAT_VERSION, "users": users})
    sizes = np.concatenate(staged.user_sizes, axis=1)
    manifest = {
        "format_version": shards.FORMAT_VERSION,
        "settings": reading.binding() | settings.binding(),
        "fingerprint": fingerprint,
        **points.describe(),
        "dropped": dict(points.dropped + staged.dropped + Counter({UNSERVED: unserved_points})),
        "users_after": {
            "cleaning": sizes.shape[1],
            "--min_points": int((sizes[0] >= filters.min_points).sum()),
            "--min_trajectories": staged.users,
            "the split": len(users),
        },
        "users": len(users),
        **{
            name: sum(counts[name] for counts in parts.values())
            for name in ("trajectories", "points", "thinned_points")
        },
        "split": method,
        "test_from": clock.iso(split.test_from_us) if method == "temporal" else None,
        "parts": parts,
        "copies": {"trajectories": len(copies), "users_sharing_tracks": sharing_users},
    }
    storage.write_json(folder / shards.MANIFEST, manifest)
    return glance


def _split_method(points: Points, settings: DataSettings) -> str:
    method = usage.split_method(settings, points.columns)
    if method in ("chronological", "temporal") and not points.layout.timeline.is_linear:
        raise InputError(f"--split={method} needs dates, and the input has only {points.layout.timeline.value}.")
    if method == "given" and "split" not in points.columns:
        raise InputError("--split=given needs a split column (see --split_column), or train and test files.")
    if method == "given" and points.unlabelled_rows:
        raise InputError(f"{points.unlabelled_rows:,} rows have a split other than train, validation or test.")
    return method


def _stage(
    points: Points, by_label: bool, settings: DataSettings, finder: CopyFinder, glance: Glance, scratch: Path
) -> _Staged:
    staged = _Staged(schema_with(len(extras_among(points.columns))))
    for partition in points.partitions(by_label):
        found = segment(partition, settings, points.layout, points.keeps_duplicates)
        glance.add(found)
        trajectories = found.trajectories
        staged.dropped += found.dropped
        staged.user_sizes.append(np.stack([found.points_per_user, found.trajectories_per_user]))
        if not len(trajectories):
            continue
        user_index = np.cumsum(ragged.changes(trajectories.user)) - 1
        if points.layout.timeline.is_linear:  # Without dates, a copy cannot be told from a habit.
            finder.add(dataclasses.replace(trajectories, user=user_index), staged.trajectories, staged.users)
        table = trajectories.to_table(staged.trajectories + np.arange(len(user_index)), found.users, found.names)
        for name, column in {
            "user_index": user_index + staged.users,
            "start_us": trajectories.start_us,
            "end_us": trajectories.end_us,
            "label": found.labels,
            "points": trajectories.lengths,
        }.items():
            table = table.append_column(name, [column])
        staged.paths.append(scratch / f"partition-{len(staged.paths)}.arrow")
        feather.write_feather(table, staged.paths[-1], compression="uncompressed")
        staged.trajectories += len(user_index)
        staged.users += int(user_index[-1]) + 1
        staged.labels |= set(np.unique(found.labels).tolist())
        hours, starts = np.unique(trajectories.start_us // clock.HOUR_US, return_counts=True)
        staged.starts_by_hour.update(dict(zip(hours.tolist(), starts.tolist(), strict=True)))
    if staged.users < 2:
        raise _too_few_users(staged, settings)
    return staged


def _split(method: str, staged: _Staged, settings: DataSettings) -> Split:
    split = Split(
        method,
        settings.split_seed,
        settings.test_per_user,
        validation_given=method == "given" and Part.VALIDATION in staged.labels,
    )
    if method != "temporal":
        return split
    hours, starts = np.array(sorted(staged.starts_by_hour.items())).T
    test_from_us = settings.split_time_us() or start_of_last_share_us(hours, starts)
    validation_from_us = start_of_last_share_us(hours, starts, test_from_us)
    return dataclasses.replace(split, test_from_us=test_from_us, validation_from_us=validation_from_us)


def _assign(split: Split, staged: _Staged) -> np.ndarray:
    columns = ("user_index", "start_us", "end_us", "label")
    return np.concatenate([split.assign(*(t[name].to_numpy() for name in columns)) for t in staged.tables(*columns)])


def _write(staged: _Staged, part: np.ndarray, scratch: Path, room: Room) -> tuple[list[str], dict[str, Any], int]:
    """The users, the counts of each part, and the points that no part takes."""
    counts: dict[Part, Counter[str]] = {each: Counter() for each in Part}
    for table in staged.tables("id", "length", "points"):
        ids, thinned, points = (table[name].to_numpy() for name in ("id", "length", "points"))
        for each in Part:
            rows = part[ids] == each
            counts[each].update(
                trajectories=int(rows.sum()), points=int(points[rows].sum()), thinned_points=int(thinned[rows].sum())
            )
    users = []
    writers = {
        each: shards.ShardWriter(scratch, room, each.name.lower(), counts[each]["trajectories"], counts[each]["points"])
        for each in STORED_PARTS
    }
    for path, table in zip(staged.paths, staged.tables(*staged.schema.names), strict=True):
        parts = part[table["id"].to_numpy()]
        users += pc.unique(table["user"].filter(parts != Part.UNSERVED)).to_pylist()
        for each, writer in writers.items():
            writer.write(table, np.flatnonzero(parts == each))
        path.unlink()
    for writer in writers.values():
        writer.finish()
    described = {each.name.lower(): {**counts[each], "shards": len(writers[each].paths)} for each in STORED_PARTS}
    return users, described, counts[Part.UNSERVED]["points"]


def _too_few_users(staged: _Staged, settings: DataSettings) -> InputError:
    split_needs = 1 if settings.split in ("temporal", "given", "by_user", "none") else settings.test_per_user + 1
    points, trajectories = np.concatenate(staged.user_sizes, axis=1)
    if len(points) < 2:
        return InputError("The input has one user, and linking needs two or more. Is the user column right?")
    two = np.lexsort((points, trajectories))[-2:]
    most_points = points[two].min()
    most_trajectories = trajectories[two].min()
    mends = {
        f"--min_points={most_points}": settings.min_points > most_points,
        f"--min_trajectories={most_trajectories}": settings.min_trajectories > most_trajectories,
        f"--test_per_user={most_trajectories - 1}": split_needs > most_trajectories > 1,
    }
    if not any(mends.values()):
        return InputError(
            "Fewer than two users have trajectories on both sides of the split. "
            "Try another --split, --split_date or --gap_hours."
        )
    flags = " ".join(flag for flag, needed in mends.items() if needed)
    return InputError(f"The filters leave fewer than two users. {flags} would leave two; go lower for more.")


def _refuse_useless(users: int, parts: dict[str, Any], staged: _Staged, split: Split, settings: DataSettings) -> None:
    if users < 2:
        raise _too_few_users(staged, settings)
    for name in ("train",) if split.method == "none" else ("train", "test"):
        if not parts[name]["trajectories"]:
            raise InputError(
                f"The {split.method} split leaves nothing to {name} on. Try another --split or --split_date."
            )
