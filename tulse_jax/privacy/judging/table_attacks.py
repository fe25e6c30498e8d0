"""Attacks on counts. For membership, each person is their own control: the same table with their share taken out."""

import dataclasses
from typing import Self

import numpy as np
from scipy import sparse, stats

from tulse_jax.privacy.judging import ranker
from tulse_jax.privacy.judging.membership import SAMPLES, told_apart
from tulse_jax.privacy.judging.published import CROWD
from tulse_jax.privacy.judging.ranker import Attempts
from tulse_jax.privacy.judging.table import Table

SAMPLE_EDGES = (1, 2, 3, 5, 8, 15, 30, 100)
"""Rows are told apart by how many people of the attacker's sample they have."""
TAIL_DEGREES = 5
MOST_LOG_RATIO = 6.0


def with_receipt(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The share of each person's trips that are in a published row of few people, and the control."""
    people = table.by_person.shape[0]
    is_small = (table.values > 0) & (table.people < CROWD)
    trips = np.maximum(table.by_person.sum(1), 1)
    return table.by_person @ is_small / trips, table.by_person @ (is_small * table.people / people) / trips


@dataclasses.dataclass(frozen=True)
class _Entries:
    """One for each person and each of their rows."""

    people: int
    person: np.ndarray
    row: np.ndarray
    added: np.ndarray
    worlds: tuple[np.ndarray, np.ndarray]
    """What the row shows with the person, and without."""

    @classmethod
    def of(cls, table: Table) -> Self:
        entries = table.added.tocoo()
        worlds = table.values[entries.col], table.without(entries.col, entries.data)
        return cls(entries.shape[0], entries.row, entries.col, entries.data, worlds)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.person, values, self.people)

    def in_sample(self, by_person: sparse.csr_array) -> np.ndarray:
        """The sum over the attacker's sample, which never holds the target."""
        sums = np.stack([by_person[number::SAMPLES].sum(0) for number in range(SAMPLES)])
        return sums[(self.person + 1) % SAMPLES, self.row]


def _by_level(level: np.ndarray, values: np.ndarray, counted: np.ndarray, prior: float) -> np.ndarray:
    """For each entry, the mean over those of its level that are counted."""
    levels = len(SAMPLE_EDGES) + 1
    return ((np.bincount(level, values * counted, levels) + prior) / (np.bincount(level, counted, levels) + 1))[level]


def with_sample(table: Table) -> list[Attempts]:
    """For each half. It weighs how much of each row the sample leaves unexplained, and which rows just appear."""
    entries = _Entries.of(table)
    unit = np.median(entries.added) if len(entries.added) else 1.0
    own = entries.added / unit
    sampled = entries.in_sample(table.added) / unit
    sampled_people = entries.in_sample(table.by_person.sign())
    level = np.searchsorted(SAMPLE_EDGES, sampled_people, "right")
    inside, outside = (each / unit for each in entries.worlds)
    predictors = np.column_stack([np.log1p([sampled, sampled_people, own]).T, np.eye(len(SAMPLE_EDGES) + 1)[level]])
    least_rest = np.maximum(table.least_people - 1 - sampled_people, 0) * entries.added.min(initial=unit) / unit

    def attempts(practice: np.ndarray) -> Attempts:
        is_known = practice[entries.person]
        is_seen = is_known & (inside > 0)
        log_rest = np.log1p(np.maximum(inside - own - sampled, 0))
        expected = predictors @ np.linalg.lstsq(predictors[is_seen], log_rest[is_seen])[0]
        deviation = np.sqrt(_by_level(level, np.square(log_rest - expected), is_seen, prior=1))
        shown_if_in, shown_if_out = (_by_level(level, each > 0, is_known, prior=0.5) for each in (inside, outside))

        def log_density(rest: np.ndarray) -> np.ndarray:
            log_rest = np.log1p(np.maximum(rest, 0))
            return stats.t.logpdf(log_rest, TAIL_DEGREES, expected, deviation) - log_rest

        def evidence(values: np.ndarray) -> np.ndarray:
            is_shown = values > 0
            rest = values - sampled
            is_too_small = is_shown & (rest - own < least_rest - 1e-6)
            by_size = is_shown * np.clip(log_density(rest - own) - log_density(rest), -MOST_LOG_RATIO, MOST_LOG_RATIO)
            by_presence = np.log(np.where(is_shown, shown_if_in / shown_if_out, (1 - shown_if_in) / (1 - shown_if_out)))
            share = is_shown * own / np.maximum(values, own)
            terms = [by_size + by_presence - MOST_LOG_RATIO * is_too_small, by_size, by_presence, is_too_small, share]
            terms += [share**2, is_shown * (sampled_people == 0), (is_shown - shown_if_in) * np.log1p(own)]
            return np.stack([np.arcsinh(entries.sum(each)) for each in terms], -1)

        tried = told_apart(evidence(inside), evidence(outside), practice, {"likelihood": 0, "rows that appear": 2})
        return {f"{method}, on counts": result for method, result in tried.items()}

    return list(map(attempts, ranker.halves(np.arange(entries.people))))


def with_all_others(table: Table) -> list[Attempts]:
    """For each half. It subtracts everybody else from the rows that appear, and looks for the person in the rest."""
    entries = _Entries.of(table)
    of_others = table.added.sum(0)[entries.row] - entries.added

    def evidence(values: np.ndarray) -> np.ndarray:
        own = entries.added * (values > 0)
        along_own = entries.sum(own * (values - of_others))
        squared_length = entries.sum(own**2)
        return np.stack([along_own / np.maximum(squared_length, 1e-9), along_own - squared_length / 2], -1)

    inside, outside = map(evidence, entries.worlds)
    plain = {"subtracting": 0, "likelihood": 1}
    return [told_apart(inside, outside, half, plain) for half in ranker.halves(np.arange(entries.people))]
