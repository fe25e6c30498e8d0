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
from tulse_jax.privacy import recommendation, risk, trials
from tulse_jax.privacy.attack import Attacker, Hits, Linkers, TrainedLinker, as_linker_input
from tulse_jax.privacy.judging import linkage
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.judge import judge, judge_counts
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.periods import Periods
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.records import Protected, Surroundings
from tulse_jax.privacy.results import AttackResult, Findings, Recommendation
from tulse_jax.privacy.settings import AuditSettings, Protection
from tulse_jax.privacy.tally import Counts
from tulse_jax.privacy.trials import Trials
from tulse_jax.privacy.usefulness import Planner, Purpose
from tulse_jax.privacy.zones import Cells, Polygons

PAST_STEP = "Attacking with the past alone"
RELEASE_STEP = "Judging the release"
TABLES_STEP = "Trying tables of counts"
CONFIRMING_STEP = "Confirming the recommendation"
TRAINING_COST = 1.8
TABLE_COST = 0.06
"""Of training a linker, and of judging counts, in trials."""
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


def purpose_of(settings: AuditSettings, polygons: Polygons | None, timezone: str) -> Purpose:
    hours = settings.period_hours
    return Purpose(polygons or Cells(settings.zone_meters), Periods(hours, hours is None or hours >= 24, timezone))


def _without_flows(rows: Iterable[dict]) -> list:
    """Only a release that passes may be drawn."""
    return [{name: value for name, value in row.items() if name != "flows"} for row in rows]


class Auditor:
    """The audit's steps. A linker is trained when a step that is still to do first needs it."""

    def __init__(
        self, data: Whole, attacker: Attacker, preparing: DataSettings, settings: AuditSettings, around: Surroundings
    ) -> None:
        """`preparing` gives the attacker's grid."""
        self._data = data
        self._attacker = attacker
        self._preparing = preparing
        self._settings = settings
        self._real = data.individuals().on_grid(preparing.cell_meters)
        self._around = around
        self._planner = Planner(self._real, purpose_of(settings, around.polygons, around.timezone))
        self._trips = as_linker_input(self._real, preparing)
        folds = holdout.cross_validation(data, settings.folds, settings.seed)
        self._folds = {f"Attacking with other trips from the same period, fold {n}": h for n, h in enumerate(folds, 1)}
        past, self._cut_us = holdout.past_only(self._trips)
        self._holdouts = self._folds | {PAST_STEP: past}
        self._trained = functools.cache(self._train)

    def _train(self, step: str) -> TrainedLinker | None:
        split = self._holdouts[step]
        if step == PAST_STEP and not self._data.timeline.is_linear:
            return None
        if step == PAST_STEP:
            return self._attacker.train(
                self._trips, split, holdout.rehearsals_of_past(self._trips, split.known), PAST_ONLY
            )
        rehearsals = holdout.rehearsals(self._data, split.known, self._settings.seed)
        return self._attacker.train(self._trips, split, rehearsals, SAME_PERIOD)

    def linkers(self, folds: Iterable[str]) -> Linkers:
        same_period = [trained for trained in map(self._trained, folds) if trained]
        return Linkers(self._attacker, self._preparing, self._trips, same_period, self._trained(PAST_STEP))

    def _unprotected(self) -> linkage.Material:
        attacker = self._attacker
        published = Published.of_protected(Protected.of(self._trips))
        case = Case.of_unprotected(
            self._trips, published, attacker.context.timezone, attacker.sample, self._settings.seed
        )
        return linkage.Material(case, self._trips, published.records)

    def _hits(self, step: str, material: Callable[[], linkage.Material], steps: Steps) -> Hits | None:
        """None where there is too little to learn from. Those trips stay unassessed."""

        def attack() -> dict | None:
            trained = self._trained(step)
            return vars(linkage.attack(material(), trained).hits) if trained else None

        stored = steps.result(step, attack)
        return stored and Hits(**{name: np.array(values, int) for name, values in stored.items()})

    def _on_raw_data(self, steps: Steps) -> tuple[dict[str, Hits], Hits | None]:
        material = functools.cache(self._unprotected)
        folds = {step: hits for step in self._folds if (hits := self._hits(step, material, steps))}
        return folds, self._hits(PAST_STEP, material, steps)

    def _judged(self, release: Published | Counts, steps: Steps) -> tuple[dict, dict[str, Outcome]]:
        def judgement() -> dict:
            seed = self._settings.seed
            if isinstance(release, Counts):
                return dataclasses.asdict(judge_counts(self._real, release, self._planner, self._attacker.sample, seed))
            return dataclasses.asdict(judge(self._real, release, self.linkers(self._folds), self._planner, seed))

        stored = steps.result(RELEASE_STEP, judgement)
        outcomes = {
            name: Outcome(np.array(each["won"]), np.array(each["control"]), each["method"])
            for name, each in stored["outcomes"].items()
        }
        return stored["result"], outcomes

    def _tried(self, tests: Trials, planned: Mapping[str, Protection], steps: Steps) -> Iterator[dict]:
        for name, protection in planned.items():
            if row := steps.result(name, functools.partial(tests.of, name, protection)):
                say(
                    f"  {name}: {row['exposed']['share']:.0%} of people exposed; {row['pooled']['share']:.0%} "
                    f"identified under pseudonyms, and {row['single']['share']:.0%} of trips linked"
                )
                yield row

    def _hindrance(self) -> str | None:
        """Why no release can be recommended, whatever the trials show."""
        settings = self._settings
        hindrances = {
            "not_tried": not settings.protections and not settings.chains,
            "no_coordinates": not self._real.has_coordinates,
            "no_users": not self._data.has_users,
            "too_few_people": self._real.user_count < recommendation.least_people(settings.max_risk),
        }
        return next((reason for reason, holds in hindrances.items() if holds), None)

    def _chains_by_step(self) -> dict[str, list[Chain]]:
        chains = recommendation.named_chains(self._settings)
        if not chains and not self._hindrance():
            chains = recommendation.usual_chains(self._settings)
        tables = [chain for chain in chains if chain.counting]
        return ({TABLES_STEP: tables} if tables else {}) | {
            f"Trying {each}": [each] for each in chains if not each.counting
        }

    def _recommended(self, tests: Trials, rows: list[dict], steps: Steps) -> Recommendation:
        max_risk = self._settings.max_risk
        if reason := self._hindrance():
            return recommendation.none(reason, max_risk)

        def choose() -> Recommendation:
            return recommendation.chosen(rows, max_risk, lambda text: tests.of_chain(Chain.parsed(text), draw=1))

        return steps.result(CONFIRMING_STEP, choose)

    def audit(
        self, release: Published | Counts | None, read_for_noise: Callable[[], Trajectories], steps: Steps
    ) -> Audit:
        real = self._real
        settings = self._settings
        sample = self._attacker.sample
        kind = kind_of(real)
        tries = settings.protections and real.has_coordinates and self._data.has_users
        planned = trials.planned(settings, kind is GPS) if tries else {}
        chains = self._chains_by_step()
        costs = dict.fromkeys(self._holdouts, TRAINING_COST) | dict.fromkeys(planned, 1.0)
        costs |= {step: sum(TABLE_COST if each.counting else 1 for each in some) for step, some in chains.items()}
        costs |= {} if self._hindrance() else {CONFIRMING_STEP: TABLE_COST}
        costs |= (
            {} if release is None else {RELEASE_STEP: TABLE_COST if isinstance(release, Counts) else len(self._folds)}
        )
        with steps.planned(costs):
            folds, past = self._on_raw_data(steps)
            judged, outcomes = (None, {}) if release is None else self._judged(release, steps)
            on_one_fold = functools.partial(self.linkers, list(folds)[:1])
            tests = Trials(real, read_for_noise, on_one_fold, self._planner, self._around, sample, settings.seed)
            protections = list(self._tried(tests, planned, steps)) if folds else []
            candidates = []
            for step, some in chains.items():
                candidates += steps.result(step, functools.partial(list, map(tests.of_chain, some)))
            recommended = self._recommended(tests, protections + candidates, steps)
        findings = Findings(
            chosen={"kind": kind.name, "cell_meters": self._preparing.cell_meters, "folds": settings.folds},
            sample={"people": sample.size, "for_counts": sample.size_for_counts} if sample else None,
            unicity=risk.unicity(real, real.user, np.random.default_rng(settings.seed)),
            same_period=self._same_period(folds) if folds else None,
            past_only=self._past_only(past) if past else None,
            protections=_without_flows(protections),
            candidates=_without_flows(candidates),
            recommendation=recommended,
            release=judged,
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
