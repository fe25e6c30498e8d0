"""The audit: who is at risk, and which protection works."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.core import ragged, storage, tables
from tulse_jax.core.console import say
from tulse_jax.core.errors import TooLittleData
from tulse_jax.core.settings import refuse_changed
from tulse_jax.core.version import FIRST_RELEASE, code_version
from tulse_jax.data import clock, grid, holdout
from tulse_jax.data.load import Whole, loaded
from tulse_jax.data.reader import sources
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy import attack, report, risk
from tulse_jax.privacy.settings import AuditSettings
from tulse_jax.privacy.trials import Trials

FORMAT_VERSION = 1
DENSE_SECONDS = 60
CELL_METERS = {"GPS tracks": 200.0, "check-ins or trips": 100.0}


def audit(
    source: sources.Source,
    workdir: epath.Path,
    reading: ReadSettings,
    preparing: DataSettings,
    settings: AuditSettings,
    cell_given: bool,
    unused: Collection[str],
) -> dict[str, Any]:
    """The caller holds the folder's lock. `audit.json` comes last, and marks the audit as finished."""
    asked = reading.binding() | preparing.binding() | settings.binding()
    asked |= {
        "cell_meters": preparing.cell_meters if cell_given else None,
        "input": sources.fingerprint(source, reading),
    }
    # The settings stand apart from audit.json, since a bounding box among them may be somebody's street.
    if (workdir / "audit.json").exists():
        stored = storage.read_versioned(workdir / "audit_settings.json", FORMAT_VERSION)
        refuse_changed(stored, {name: value for name, value in asked.items() if name not in unused}, workdir)
        results = storage.read_versioned(workdir / "audit.json", FORMAT_VERSION)
        if (code := results.get("code", FIRST_RELEASE)) != code_version():
            say(f"This audit was made by version {code}, not by {code_version()}. A new --workdir makes it afresh.")
        return results

    with loaded(source, reading, preparing, workdir, needs_user=False, boxed=True) as found:
        data, read = found.whole(with_copies=True), found.describe()
    kind = "GPS tracks" if _is_dense(data.trajectories) else "check-ins or trips"
    preparing = preparing if cell_given else dataclasses.replace(preparing, cell_meters=CELL_METERS[kind])
    say(
        f"The data looks like {kind}. Cells are {preparing.cell_meters:g} m, "
        f"and each trip is held out in one of {settings.folds} turns."
    )

    trips, has_users = data.trajectories, "user" in read["columns"]
    if read["bounding_box"]:
        trips = dataclasses.replace(trips, cell=grid.cell_index(trips.latitude, trips.longitude, preparing.cell_meters))
    results = {
        "format_version": FORMAT_VERSION,
        "code": code_version(),
        "simulated": preparing.simulated,
        "read": _without_individuals(read)
        | {"trips": len(trips), "people": len(data.users) if has_users else None, "copied_trips": len(data.copies)},
        "chosen": {"kind": kind, "cell_meters": preparing.cell_meters, "folds": settings.folds},
        "unicity": risk.unicity(
            trips, trips.user if has_users else np.arange(len(trips)), np.random.default_rng(settings.seed)
        ),
    }
    attacker = attack.Attacker(data.users if has_users else data.users[:0], reading, settings.seed, workdir)
    attacks, by_user = _attacks(data, attacker, preparing, settings)
    results |= attacks
    tables.write_tables([by_user], workdir / "user_risk.csv")
    with storage.write_whole(workdir / "report.html") as file:
        file.write(report.render(results).encode())
    storage.write_json(workdir / "audit_settings.json", {"format_version": FORMAT_VERSION, **asked})
    storage.write_json(workdir / "audit.json", results)
    return results


def _is_dense(trips: Trajectories) -> bool:
    """Whether points typically come seconds apart. Those with one time share the wait until the next."""
    new_time = ragged.changes(trips.trajectory_index, trips.time_us)
    goes_on = np.diff(trips.trajectory_index[new_time]) == 0
    waits_us = (np.diff(trips.time_us[new_time]) / ragged.run_lengths(new_time)[:-1])[goes_on]
    return len(waits_us) > 0 and bool(np.median(waits_us) < DENSE_SECONDS * clock.SECOND_US)


def _without_individuals(read: dict[str, Any]) -> dict[str, Any]:
    """An extreme coordinate or time is one person's."""
    box = read["bounding_box"]
    return {name: read[name] for name in ("columns", "rows_read", "dropped")} | {
        "months": [time[:7] for time in read["time_span"]],
        "bounding_box": box and [math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3])],
    }


def _attacks(
    data: Whole, attacker: attack.Attacker, preparing: DataSettings, settings: AuditSettings
) -> tuple[dict[str, Any], pa.Table]:
    real, users = data.trajectories, len(attacker.users)
    trips = attack.noted(real, preparing)

    def attempt(split: holdout.Holdout, name: str) -> tuple[Any, attack.Linked] | None:
        if not users or not split.is_usable(trips):
            return None
        try:
            linker = attacker.learn(trips.take(split.known), name)
        except TooLittleData:  # These trips stay unassessed.
            return None
        return linker, attack.link(linker, trips.take(split.tested))

    turns, first = [], None
    for number, split in enumerate(holdout.rotating(data, settings.folds, settings.seed), 1):
        say(f"Attacking with other trips from the same period, turn {number}")
        if done := attempt(split, "given"):
            turns.append((split, done[1]))
            first = first or (done[0], split)
    say("Attacking with the past alone")
    before, cut_us = holdout.past_only(trips)
    past = attempt(before, "temporal")

    results: dict[str, Any] = {"same_period": None, "past_only": None, "protections": []}
    linked = {
        "same_period": attack.Linked.join([each for _, each in turns]) if turns else None,
        "past_only": past and past[1],
    }
    if linked["same_period"]:
        results["same_period"] = _same_period(real, [split for split, _ in turns], linked["same_period"])
    if past:
        results["past_only"] = risk.summary(past[1], len(np.unique(real.user[before.known]))) | {
            "from": clock.iso(cut_us)[:7]
        }
    if first and settings.protections and not np.isnan(real.latitude[0]):
        for row in Trials(real, preparing, attacker, *first, past and (past[0], before)).all():
            say(
                f"{row['name']}: {row['pooled']['share']:.0%} of people "
                f"and {row['single']['share']:.0%} of trips linked"
            )
            results["protections"].append(row)
    return results, _by_user(real, attacker.users, linked)


def _same_period(real: Trajectories, splits: list[holdout.Holdout], linked: attack.Linked) -> dict[str, Any]:
    known = [np.bincount(real.user[split.known], minlength=real.user.max() + 1) for split in splits]
    lengths = np.concatenate([real.lengths[split.tested] for split in splits])
    knowledge = np.concatenate([counts[real.user[split.tested]] for counts, split in zip(known, splits, strict=True)])
    return risk.summary(linked, float(np.mean([np.count_nonzero(counts) for counts in known]))) | {
        "by_length": risk.by_size(lengths, linked.hit),
        "by_knowledge": risk.by_size(knowledge, linked.hit),
    }


def _by_user(real: Trajectories, users: pa.Array, attacks: dict[str, attack.Linked | None]) -> pa.Table:
    count, columns = len(users), {}
    nobody = attack.Linked(*(np.zeros(0, kind) for kind in (int, bool, int, bool)))
    assessed = np.zeros(count, bool)
    for name, linked in attacks.items():
        linked = linked or nobody
        for unit, (who, hit) in {
            "trips": (linked.user, linked.hit),
            "pooled": (linked.person, linked.person_hit),
        }.items():
            hits, tried = risk.tally(who, hit, count)
            columns[f"{name}_{unit}_tested"] = tried
            columns[f"{name}_{unit}_linked_share"] = pa.array(hits / np.maximum(tried, 1), mask=tried == 0)
            assessed |= tried > 0
    status = np.where(assessed, "assessed", "not assessed")
    table = pa.table(
        {"user": users, "status": pa.array(status, pa.string()), "trips": np.bincount(real.user)[:count]} | columns
    )
    return table.sort_by([("same_period_trips_linked_share", "descending")])
