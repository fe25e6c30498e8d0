"""The audit: who is at risk, and which protection works."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.core.console import say
from tulse_jax.core.errors import TooLittleData
from tulse_jax.data import clock, holdout
from tulse_jax.data.holdout import Holdout
from tulse_jax.data.load import Whole
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.detector import Detector
from tulse_jax.linking.linker import Context, Linker
from tulse_jax.linking.threat import Knowledge, ThreatModel
from tulse_jax.privacy import risk
from tulse_jax.privacy.attack import Attacker, Hits, TrainedLinker, as_linker_input
from tulse_jax.privacy.results import AttackResult, Findings
from tulse_jax.privacy.settings import AuditSettings
from tulse_jax.privacy.trials import Trials

DENSE_SECONDS = 60
SAME_PERIOD = ThreatModel(Knowledge.SAME_PERIOD, users_asked_equally=False)
PAST_ONLY = ThreatModel(Knowledge.PAST, users_asked_equally=False)


class Kind(NamedTuple):
    """Of data."""

    name: str
    cell_meters: float


GPS = Kind("GPS tracks", 200.0)
SPARSE = Kind("check-ins or trips", 100.0)


@dataclasses.dataclass(frozen=True)
class Audit:
    findings: Findings
    """They name nobody."""
    risk_by_user: pa.Table


@dataclasses.dataclass(frozen=True)
class _Result:
    trained: TrainedLinker
    linked: Hits


def kind_of(trips: Trajectories) -> Kind:
    """GPS points typically come seconds apart. Those with one time share the wait until the next."""
    new_time = ragged.changes(trips.trajectory_index, trips.time_us)
    goes_on = np.diff(trips.trajectory_index[new_time]) == 0
    tied_points = ragged.run_lengths(new_time)[:-1]
    waits_us = np.diff(trips.time_us[new_time])[goes_on] / tied_points[goes_on]
    is_dense = len(waits_us) > 0 and np.median(waits_us) < DENSE_SECONDS * clock.SECOND_US
    return GPS if is_dense else SPARSE


def audit(
    data: Whole, linker: Linker, detector: Detector, preparing: DataSettings, timezone: str, settings: AuditSettings
) -> Audit:
    """`data` is raw, and `preparing` gives the attacker's grid."""
    real = data.trajectories.on_grid(preparing.cell_meters)
    users = data.users if data.has_users else data.users[:0]
    attacker = Attacker(linker, detector, Context(len(users), preparing.cell_meters, timezone))
    trips = as_linker_input(real, preparing)

    folds = []
    for number, split in enumerate(holdout.cross_validation(data, settings.folds, settings.seed), 1):
        say(f"Attacking with other trips from the same period, fold {number}")
        if result := _attack(attacker, trips, split, SAME_PERIOD):
            folds.append(result)
    say("Attacking with the past alone")
    before_and_after, cut_us = holdout.past_only(trips)
    past = _attack(attacker, trips, before_and_after, PAST_ONLY)

    protections = []
    if folds and settings.protections and real.has_coordinates:
        trials = Trials(real, preparing, attacker, folds[0].trained, past.trained if past else None, settings)
        for row in trials.all():
            shares = f"{row['pooled']['share']:.0%} of people and {row['single']['share']:.0%} of trips"
            say(f"{row['name']}: {shares} linked")
            protections.append(row)
    individual = real.user if data.has_users else np.arange(len(real))
    findings = Findings(
        chosen={"kind": kind_of(real).name, "cell_meters": preparing.cell_meters, "folds": settings.folds},
        unicity=risk.unicity(real, individual, np.random.default_rng(settings.seed)),
        same_period=_same_period(real, folds) if folds else None,
        past_only=_past_only(real, past, cut_us) if past else None,
        protections=protections,
    )
    attacks = {"same_period": [fold.linked for fold in folds], "past_only": [past.linked] if past else []}
    return Audit(findings, risk.by_user(real, users, attacks))


def _attack(attacker: Attacker, trips: Trajectories, split: Holdout, threat: ThreatModel) -> _Result | None:
    """None where there is too little to learn from. Those trips stay unassessed."""
    if not attacker.context.users or not split.is_usable(trips):
        return None
    try:
        trained = attacker.train(trips, split, threat)
    except TooLittleData:
        return None
    scorer = trained.fitted.with_gallery(trips.take(split.known))
    return _Result(trained, attacker.link(scorer, trips.take(split.tested)))


def _same_period(real: Trajectories, folds: list[_Result]) -> AttackResult:
    linked = Hits.join([fold.linked for fold in folds])
    lengths = []
    known_of_user = []
    candidates = []
    for split in (fold.trained.holdout for fold in folds):
        known = np.bincount(real.user[split.known], minlength=real.user_count)
        lengths.append(real.lengths[split.tested])
        known_of_user.append(known[real.user[split.tested]])
        candidates.append(np.count_nonzero(known))
    result = risk.summary(linked, float(np.mean(candidates)))
    result["by_length"] = risk.by_size(np.concatenate(lengths), linked.trip_hit)
    result["by_knowledge"] = risk.by_size(np.concatenate(known_of_user), linked.trip_hit)
    return result


def _past_only(real: Trajectories, past: _Result, cut_us: int) -> AttackResult:
    result = risk.summary(past.linked, len(np.unique(real.user[past.trained.holdout.known])))
    result["from"] = clock.month(cut_us)
    return result
