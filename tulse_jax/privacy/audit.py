"""The audit: who is at risk, and which protection works."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.core.console import say
from tulse_jax.core.steps import Steps
from tulse_jax.data import clock, holdout
from tulse_jax.data.load import Whole
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.threat import Knowledge, ThreatModel
from tulse_jax.privacy import risk, trials
from tulse_jax.privacy.attack import Attacker, Hits, Linkers, TrainedLinker, as_linker_input
from tulse_jax.privacy.judging import linkage
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.judge import judge
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.results import AttackResult, Findings, ReleaseResult, TrialResult
from tulse_jax.privacy.settings import AuditSettings, Protection
from tulse_jax.privacy.trials import Trials

PAST_STEP = "Attacking with the past alone"
RELEASE_STEP = "Judging the release"
TRAINING_COST = 1.8
"""Of a step that trains a linker, in trials."""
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


def kind_of(trips: Trajectories) -> Kind:
    """GPS points typically come seconds apart. Those with one time share the wait until the next."""
    new_time = ragged.changes(trips.trajectory_index, trips.time_us)
    goes_on = np.diff(trips.trajectory_index[new_time]) == 0
    tied_points = ragged.run_lengths(new_time)[:-1]
    waits_us = np.diff(trips.time_us[new_time])[goes_on] / tied_points[goes_on]
    is_dense = len(waits_us) > 0 and np.median(waits_us) < DENSE_SECONDS * clock.SECOND_US
    return GPS if is_dense else SPARSE


class Auditor:
    """The audit's steps. A linker is trained when a step that is still to do first needs it."""

    def __init__(self, data: Whole, attacker: Attacker, preparing: DataSettings, settings: AuditSettings) -> None:
        """`preparing` gives the attacker's grid."""
        self._data = data
        self._attacker = attacker
        self._preparing = preparing
        self._settings = settings
        self._real = data.individuals().on_grid(preparing.cell_meters)
        self._trips = as_linker_input(self._real, preparing)
        folds = holdout.cross_validation(data, settings.folds, settings.seed)
        self._folds = {f"Attacking with other trips from the same period, fold {n}": h for n, h in enumerate(folds, 1)}
        past, self._cut_us = holdout.past_only(self._trips)
        self._holdouts = self._folds | {PAST_STEP: past}
        self._trained = functools.cache(self._train)

    def _train(self, step: str) -> TrainedLinker | None:
        split = self._holdouts[step]
        if step == PAST_STEP:
            return self._attacker.train(
                self._trips, split, holdout.rehearsals_of_past(self._trips, split.known), PAST_ONLY
            )
        rehearsals = holdout.rehearsals(self._data, split.known, self._settings.seed)
        return self._attacker.train(self._trips, split, rehearsals, SAME_PERIOD)

    def linkers(self, folds: Iterable[str]) -> Linkers:
        same_period = [trained for trained in map(self._trained, folds) if trained]
        return Linkers(self._attacker, self._preparing, self._trips, same_period, self._trained(PAST_STEP))

    @functools.cached_property
    def _unprotected(self) -> linkage.Material:
        published = Published.of_versions(self._trips, len(self._trips))
        case = Case.of_unprotected(self._trips, published, self._attacker.context.timezone, self._settings.seed)
        return linkage.Material(case, self._trips, published.records)

    def _hits(self, step: str, steps: Steps) -> Hits | None:
        """None where there is too little to learn from. Those trips stay unassessed."""

        def attack() -> dict | None:
            trained = self._trained(step)
            return vars(linkage.attack(self._unprotected, trained).hits) if trained else None

        stored = steps.result(step, attack)
        return stored and Hits(**{name: np.array(values, int) for name, values in stored.items()})

    def _judged(self, published: Published, steps: Steps) -> tuple[ReleaseResult, dict[str, Outcome]]:
        def judgement() -> dict:
            return dataclasses.asdict(judge(self._real, published, self.linkers(self._folds), self._settings.seed))

        stored = steps.result(RELEASE_STEP, judgement)
        outcomes = {
            name: Outcome(np.array(each["won"]), np.array(each["control"]), each["method"])
            for name, each in stored["outcomes"].items()
        }
        return stored["result"], outcomes

    def _tried(
        self, planned: Mapping[str, Protection], fold: str, read_for_noise: Callable[[], Trajectories], steps: Steps
    ) -> Iterator[TrialResult]:
        @functools.cache
        def on_one_fold() -> Trials:
            return Trials(self._real, read_for_noise, self.linkers([fold]), self._settings.seed)

        def trial(name: str) -> TrialResult | None:
            return on_one_fold().of(name, planned[name])

        for name in planned:
            if row := steps.result(name, functools.partial(trial, name)):
                say(
                    f"  {name}: {row['exposed']['share']:.0%} of people exposed; {row['pooled']['share']:.0%} "
                    f"identified under pseudonyms, and {row['single']['share']:.0%} of trips linked"
                )
                yield row

    def audit(self, published: Published | None, read_for_noise: Callable[[], Trajectories], steps: Steps) -> Audit:
        real = self._real
        kind = kind_of(real)
        tries = self._settings.protections and real.has_coordinates and self._data.has_users
        planned = trials.planned(self._settings, kind is GPS) if tries else {}
        costs = dict.fromkeys(self._holdouts, TRAINING_COST) | dict.fromkeys(planned, 1.0)
        with steps.planned(costs | ({RELEASE_STEP: len(self._folds)} if published else {})):
            folds = {step: hits for step in self._folds if (hits := self._hits(step, steps))}
            past = self._hits(PAST_STEP, steps)
            release, outcomes = self._judged(published, steps) if published else (None, {})
            protections = list(self._tried(planned, next(iter(folds)), read_for_noise, steps)) if folds else []
        findings = Findings(
            chosen={"kind": kind.name, "cell_meters": self._preparing.cell_meters, "folds": self._settings.folds},
            unicity=risk.unicity(real, real.user, np.random.default_rng(self._settings.seed)),
            same_period=self._same_period(folds) if folds else None,
            past_only=self._past_only(past) if past else None,
            protections=protections,
            release=release and dict(release),
        )
        users = self._data.users if self._data.has_users else self._data.users[:0]
        attacks = {"same_period": list(folds.values()), "past_only": [past] if past else []}
        return Audit(findings, risk.by_user(real, users, attacks, outcomes))

    def _same_period(self, folds: Mapping[str, Hits]) -> AttackResult:
        real = self._real
        linked = Hits.join(list(folds.values()))
        known = [np.bincount(real.user[self._folds[step].known], minlength=real.user_count) for step in folds]
        known_of_user = [counts[hits.trip_user] for counts, hits in zip(known, folds.values(), strict=True)]
        result = risk.summary(linked, float(np.count_nonzero(known, axis=1).mean()))
        result["by_length"] = risk.by_size(real.lengths[linked.trip], linked.trip_hit)
        result["by_knowledge"] = risk.by_size(np.concatenate(known_of_user), linked.trip_hit)
        return result

    def _past_only(self, past: Hits) -> AttackResult:
        result = risk.summary(past, len(np.unique(self._real.user[self._holdouts[PAST_STEP].known])))
        result["from"] = clock.month(self._cut_us)
        return result
