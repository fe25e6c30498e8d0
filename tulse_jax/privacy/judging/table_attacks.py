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
SAMPLES_DRAWN = 64
MOST_DRAWS = 8
ENTRIES = 100_000
"""In small data each person is asked about several times, which narrows the interval."""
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
    """One for each row of each question. A question is a person, and a draw of the attacker's sample."""

    people: int
    draws: int
    question: np.ndarray
    row: np.ndarray
    added: np.ndarray
    worlds: tuple[np.ndarray, np.ndarray]
    """What the row shows with the person, and without."""

    @classmethod
    def of(cls, table: Table) -> Self:
        people = table.added.shape[0]
        draws = int(np.clip(ENTRIES // max(table.added.nnz, 1), 1, MOST_DRAWS))
        entries = sparse.vstack([table.added] * draws).tocoo()
        worlds = table.values[entries.col], table.without(entries.col, entries.data)
        return cls(people, draws, entries.row, entries.col, entries.data, worlds)

    @property
    def person(self) -> np.ndarray:
        return self.question % self.people

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.question, values, self.people * self.draws)

    def in_sample(self, by_person: sparse.csr_array) -> np.ndarray:
        """The sum over the question's sample, which never holds the target.

        With only a few samples, the attacker would learn their very errors in practice, which no real one can.
        """
        random = np.random.default_rng(0)
        is_sampled = random.random((SAMPLES_DRAWN, self.people)) < 1 / SAMPLES
        sample = random.integers(SAMPLES_DRAWN, size=self.people * self.draws)[self.question]
        own = by_person[self.person, self.row] * is_sampled[sample, self.person]
        return np.maximum((sparse.csr_array(1.0 * is_sampled) @ by_person)[sample, self.row] - own, 0)

    def by_person(self, answers: np.ndarray) -> np.ndarray:
        return answers.reshape(self.draws, self.people).mean(0)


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
    inside, outside = entries.worlds
    predictors = np.column_stack([np.log1p([sampled, sampled_people, own]).T, np.eye(len(SAMPLE_EDGES) + 1)[level]])
    least_people = table.least_people(table.is_count(table.values))
    least_rest = np.maximum(least_people - 1 - sampled_people, 0) * entries.added.min(initial=unit) / unit

    def state_of(values: np.ndarray) -> np.ndarray:
        """0 for a hidden row, 1 for one in the band, and 2 for a count."""
        return 1 * (values > 0) + table.is_count(values)

    def attempts(practice: np.ndarray) -> Attempts:
        is_known = practice[entries.person]
        is_seen = is_known & table.is_count(inside)
        log_rest = np.log1p(np.maximum(inside / unit - own - sampled, 0))
        expected = predictors @ np.linalg.lstsq(predictors[is_seen], log_rest[is_seen])[0]
        deviation = np.sqrt(_by_level(level, np.square(log_rest - expected), is_seen, prior=1))
        state_if_in, state_if_out = (
            np.stack([_by_level(level, state_of(world) == state, is_known, prior=1 / 3) for state in range(3)])
            for world in entries.worlds
        )

        def log_density(rest: np.ndarray) -> np.ndarray:
            log_rest = np.log1p(np.maximum(rest, 0))
            return stats.t.logpdf(log_rest, TAIL_DEGREES, expected, deviation) - log_rest

        def evidence(values: np.ndarray) -> np.ndarray:
            is_count = table.is_count(values)
            state = state_of(values)
            rest = values / unit - sampled
            is_too_small = is_count & (rest - own < least_rest - 1e-6)
            by_size = is_count * np.clip(log_density(rest - own) - log_density(rest), -MOST_LOG_RATIO, MOST_LOG_RATIO)
            by_presence = np.log(state.choose(state_if_in) / state.choose(state_if_out))
            share = is_count * own / np.maximum(values / unit, own)
            terms = [by_size + by_presence - MOST_LOG_RATIO * is_too_small, by_size, by_presence, is_too_small, share]
            terms += [share**2, (state > 0) * (sampled_people == 0), (is_count - state_if_in[2]) * np.log1p(own)]
            return np.stack([np.arcsinh(entries.sum(each)) for each in terms], -1)

        plain = {"likelihood": 0, "rows that appear": 2}
        tried = told_apart(evidence(inside), evidence(outside), np.tile(practice, entries.draws), plain)
        return {
            f"{method}, on counts": (entries.by_person(won), entries.by_person(control))
            for method, (won, control) in tried.items()
        }

    return list(map(attempts, ranker.halves(np.arange(entries.people))))


def with_all_others(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives of one who subtracts everybody else, and so has the person's counts in noise, or none.

    They are those of the best test under Gaussian noise. One table has one draw of it, too few to measure them by.
    """
    entries = table.added.tocoo()
    values = table.values[entries.col]
    changes = values != table.without(entries.col, entries.data) if table.is_exact else table.is_count(values)
    length = np.sqrt(np.bincount(entries.row, changes * entries.data**2, entries.shape[0]))
    half_gap = length / max(table.noise_deviation, 1e-9) / 2
    return stats.norm.cdf(half_gap), stats.norm.cdf(-half_gap)
