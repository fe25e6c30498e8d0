"""From raw data and a release, of records with their key or of counts, to the risk."""

import dataclasses
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy import risk, usefulness
from tulse_jax.privacy.attack import Hits, Linkers
from tulse_jax.privacy.judging import (
    acquaintance,
    chains,
    linkage,
    membership,
    receipt,
    shifts,
    stranger,
    table_attacks,
)
from tulse_jax.privacy.judging.case import Case
from tulse_jax.privacy.judging.distortion import Distortion
from tulse_jax.privacy.judging.outcome import Outcome
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.judging.table import Table
from tulse_jax.privacy.results import ATTACKERS, Learned, ReleaseResult, TableResult, Usefulness
from tulse_jax.privacy.sample import Sample
from tulse_jax.privacy.tally import Counts, Tally
from tulse_jax.privacy.usefulness import Movement, Planner


@dataclasses.dataclass(frozen=True)
class Judgement:
    result: ReleaseResult | TableResult
    outcomes: dict[str, Outcome]
    """By attacker."""


def _singling_out(case: Case) -> dict[str, Outcome]:
    found = receipt.search(case)
    tries = membership.attempts_by_half(found, case.is_tested)
    if table := Table.of_crowds(case):
        tries = [
            on_records | on_counts
            for on_records, on_counts in zip(tries, table_attacks.with_sample(table, case.is_tested), strict=True)
        ]
    return {
        "receipt": receipt.attack(found, case.people),
        "acquaintance": acquaintance.attack(case),
        "membership": Outcome.of_tested(case.is_tested, tries),
    }


def _homes(real: Case, chain: np.ndarray | None) -> tuple[Outcome, float | None]:
    """Also the typical error under pseudonyms: the release's own, or else one for each person."""
    true_home = stranger.true_homes(real)
    by_pseudonym = stranger.guess(real, real.published.pseudonym_or_owner, true_home)
    as_published = by_pseudonym if chain is None else stranger.guess(real, chain, true_home)
    return stranger.outcome(real, as_published, true_home), stranger.median_error_meters(real, by_pseudonym, true_home)


def _naming_and_homes(real: Case, linkers: Linkers, beside: Executor) -> tuple:
    """Releases that differ only in their dummies fare alike."""
    if (digest := real.published.digest()) not in linkers.results:
        chain = chains.chained(real.published.records, real.distortion) if real.published.pseudonym is None else None
        homes = beside.submit(_homes, real, chain)
        linkers.results[digest] = linkage.attack_all(real, linkers, chain), homes.result()
    return linkers.results[digest]


def _worth(published: Published, learned: Distortion, planner: Planner, trips_kept: float) -> tuple[Usefulness, list]:
    movement = Movement.of_records(published.records, learned.zones, learned.periods, planner.purpose)
    return planner.usefulness(movement, trips_kept), movement.busiest_flows()


def _learned(case: Case, tried_every_shift: bool) -> Learned:
    as_published = case.as_published
    return Learned(
        zones=as_published.zones is not None,
        noise_meters=as_published.noise_meters,
        seconds_moved=as_published.shifted_seconds,
        jitter_seconds=as_published.jitter_seconds,
        tried_every_shift=tried_every_shift,
    )


def judge(raw: Trajectories, published: Published, linkers: Linkers, planner: Planner, seed: int) -> Judgement:
    """`raw` is in order of user, and `linkers` were trained on it. At least one record has a known source."""
    case = Case.of(raw, published, planner.purpose, linkers.attacker.sample, seed)
    learned = case.as_published
    trips_removed = max(0.0, 1 - np.count_nonzero(~published.is_dummy) / len(raw))
    # The products are small, and between them BLAS's idle threads would spin on the cores that the linker needs.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as beside:
        singling_out = beside.submit(_singling_out, case)
        sliding = beside.submit(shifts.attacks, case)
        worth = beside.submit(_worth, published, learned, planner, 1 - trips_removed)
        (same_period, past), (found_homes, home_error_meters) = _naming_and_homes(
            case.without_dummies(), linkers, beside
        )
    measures, flows = worth.result()

    outcomes = singling_out.result() | {"stranger": found_homes}
    slid = sliding.result()
    outcomes |= {name: outcomes[name].or_else(outcome) for name, outcome in slid.outcomes.items()}
    if same_period:
        outcomes["other_trips"] = Outcome.over_folds([fold.outcome for fold in same_period])
    if past:
        outcomes["past"] = past.outcome
    outcomes = {name: outcomes[name].among(case.is_tested) for name in ATTACKERS if name in outcomes}
    linked = Hits.join([fold.hits for fold in same_period]) if same_period else None
    result = ReleaseResult(
        exposed=risk.most_exposed(outcomes),
        attackers={name: risk.of_attacker(outcome) for name, outcome in outcomes.items()},
        pooled=risk.of_people(linked) if linked else None,
        single=risk.of_trips(linked) if linked else None,
        past_only=risk.of_past(past.hits) if past else None,
        top_place_error_meters=home_error_meters,
        track_error_meters=case.distortion.moved_meters,
        meters_moved=case.as_published.moved_meters,
        map_change=usefulness.visit_map_change(raw, published.records),
        points_removed=max(0.0, 1 - len(published.records.cell) / len(raw.cell)),
        trips_removed=trips_removed,
        learned=_learned(case, slid.is_whole),
        usefulness=measures,
        flows=flows,
    )
    return Judgement(result, outcomes)


def judge_counts(raw: Trajectories, counts: Counts, planner: Planner, sample: Sample | None, seed: int) -> Judgement:
    """Counts hold nobody's record to name or to follow home, so only two of the attackers apply."""
    # The order decides who practises, and who is in a sample. Those whose records are tested come first.
    person = np.random.default_rng(seed).permutation(raw.user_count)
    if sample:
        person = np.argsort(np.lexsort((person, ~sample.is_tested)))
    tally = Tally.of(dataclasses.replace(raw, user=person[raw.user]), counts.shape)
    table = Table.of_counts(tally, counts)

    is_tested = np.arange(len(person)) < (sample.size_for_counts if sample else len(person))
    members = Outcome.of_tested(is_tested, table_attacks.with_sample(table, is_tested))

    def outcome(won: np.ndarray, control: np.ndarray, method: str) -> Outcome:
        return Outcome(won[person], control[person], method).among(is_tested[person])

    outcomes = {
        "receipt": outcome(*table_attacks.with_receipt(table), "a row of fewer than ten people"),
        "membership": outcome(members.won, members.control, members.method),
    }
    movement = Movement.of_counts(counts)
    result = TableResult(
        exposed=risk.most_exposed(outcomes),
        attackers={name: risk.of_attacker(outcome) for name, outcome in outcomes.items()},
        usefulness=planner.usefulness(movement, tally.totals[table.values > 0].sum() / max(tally.events, 1)),
        flows=movement.busiest_flows(),
        knowing_all_others=risk.of_attacker(outcome(*table_attacks.with_all_others(table), "subtracting")),
        rows=len(counts.values),
        is_exact=table.is_exact,
    )
    return Judgement(result, outcomes)
