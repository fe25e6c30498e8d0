"""Attacks on counts. For membership, each person is their own control: the same table with their share taken out."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool
from scipy import sparse, special, stats

from tulse_jax.privacy.judging import ranker
from tulse_jax.privacy.judging.membership import SAMPLES, told_apart
from tulse_jax.privacy.judging.published import CROWD
from tulse_jax.privacy.judging.ranker import Attempts
from tulse_jax.privacy.judging.table import Table

SAMPLES_DRAWN = 128
SAMPLES_AT_ONCE = 16
MOST_DRAWS = 16
ENTRIES = 250_000
"""In small data each person is asked about several times, which narrows the interval."""
PRIOR_PEOPLE = 0.5
"""Added to those that a sample has in a row."""
PRIOR_ROWS = 20
"""It takes about so many rows for practice to outweigh theory. With fewer it would learn the very counts by heart."""
TAIL_DEGREES = 5
MOST_LOG_RATIO = 6.0


def with_receipt(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The share of each person's trips that are in a published row of few people, and the control."""
    people = table.by_person.shape[0]
    is_small = (table.values > 0) & (table.people < CROWD)
    trips = np.maximum(table.by_person.sum(1), 1)
    return table.by_person @ is_small / trips, table.by_person @ (is_small * table.people / people) / trips


@dataclasses.dataclass(frozen=True)
class _Questions:
    """A question is a person and a draw of the attacker's sample. The arrays have an entry for each of their rows."""

    people: int
    draws: int
    question: np.ndarray
    row: np.ndarray
    own: np.ndarray
    worlds: tuple[np.ndarray, np.ndarray]
    """What the row shows with the person, and without."""
    sampled_people: np.ndarray
    sampled: np.ndarray
    sampled_squares: np.ndarray
    """Sums over the sample, which never holds the target."""

    @classmethod
    def of(cls, table: Table, tested: np.ndarray) -> Self:
        """Each has its own sample and noise, or else the attacker would learn their errors in practice."""
        random = np.random.default_rng(0)
        people = len(tested)
        of_tested = table.added[tested]
        draws = int(np.clip(ENTRIES // max(of_tested.nnz, 1), 1, MOST_DRAWS))
        entries = sparse.vstack([of_tested] * draws).tocoo()
        question, row, own = entries.row, entries.col, entries.data
        samples = random.random((SAMPLES_DRAWN, table.added.shape[0])) < 1 / SAMPLES
        sample = random.integers(SAMPLES_DRAWN, size=people * draws)[question]
        rows, place = np.unique(row, return_inverse=True)
        added = table.added[:, rows]

        def in_sample(by_person: sparse.csr_array, of_target: np.ndarray | int) -> np.ndarray:
            sums = np.empty(len(row))
            for first in range(0, SAMPLES_DRAWN, SAMPLES_AT_ONCE):
                some = np.flatnonzero((first <= sample) & (sample < first + SAMPLES_AT_ONCE))
                sums[some] = (samples[first : first + SAMPLES_AT_ONCE] @ by_person)[sample[some] - first, place[some]]
            return np.maximum(sums - of_target * samples[sample, tested[question % people]], 0)

        sums = in_sample(added.sign(), 1), in_sample(added, own), in_sample(added.power(2), own**2)
        return cls(people, draws, question, row, own, table.worlds(row, own, random), *sums)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.question, values, self.people * self.draws)

    def by_person(self, answers: np.ndarray) -> np.ndarray:
        return answers.reshape(self.draws, self.people).mean(0)


class _Rest(NamedTuple):
    """What the attacker believes that the people outside its sample add to each entry's row: Student's t, in logs."""

    unit: float
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def learned(cls, table: Table, asked: _Questions, is_known: np.ndarray) -> Self:
        """The sample scaled up, and then corrected by how far that was off in practice."""
        unit = float(np.median(asked.own))
        people = asked.sampled_people + PRIOR_PEOPLE
        each = (asked.sampled + PRIOR_PEOPLE * asked.own.mean()) / people
        squares = (asked.sampled_squares + PRIOR_PEOPLE * np.mean(asked.own**2)) / people
        lacking = np.maximum(table.least_people_of_count - people, 0)
        rest_people = np.hypot((SAMPLES - 1) * people, lacking)
        rest = rest_people * each
        variance = SAMPLES * rest_people * squares + table.noise_deviation**2
        mean = np.log1p(rest / unit)
        deviation = np.sqrt(np.log1p(variance / (rest + unit) ** 2))

        seen = np.flatnonzero(is_known & table.is_count(table.values)[asked.row])
        weight = 1 / np.bincount(asked.row[seen])[asked.row[seen]]
        true_rest = np.maximum(asked.worlds[0] - asked.own - asked.sampled, 0)
        error = ((np.log1p(true_rest / unit) - mean) / deviation)[seen]
        clues = np.stack([people**0, people**-0.5, lacking / rest_people, *np.log([asked.own / unit, each / unit])], -1)
        weighted = weight * clues[seen].T
        bias = clues @ np.linalg.solve(
            weighted @ clues[seen] + PRIOR_ROWS / 4 * np.eye(len(weighted)), weighted @ error
        )
        spread = (weight @ (error - bias[seen]) ** 2 + PRIOR_ROWS) / (weight.sum() + PRIOR_ROWS)
        return cls(unit, mean + bias * deviation, deviation * np.sqrt(spread))

    def log_density(self, rest: np.ndarray) -> np.ndarray:
        """Up to a constant of the entry."""
        log_rest = np.log1p(np.maximum(rest, 0) / self.unit)
        squared_error = ((log_rest - self.mean) / self.deviation) ** 2
        return -(TAIL_DEGREES + 1) / 2 * np.log1p(squared_error / TAIL_DEGREES) - log_rest

    def chance_of_reaching(self, rest: np.ndarray) -> np.ndarray:
        return special.expit(1.7 * (self.mean - np.log1p(np.maximum(rest, 0) / self.unit)) / self.deviation)


def _chance_shown(table: Table, is_shown: np.ndarray, asked: _Questions, rest: _Rest, is_in: bool) -> np.ndarray:
    """That each entry's row passes the rule that these rows passed, with the person or without."""
    if (least_people := table.least_people(is_shown)) == 1:
        return rest.chance_of_reaching(table.least_size(is_shown) - asked.sampled - is_in * asked.own)
    sampled = np.arange(least_people + 1)
    chances = stats.nbinom.sf(least_people - sampled - is_in - 1, sampled + PRIOR_PEOPLE, 1 / SAMPLES)
    return chances[np.minimum(asked.sampled_people.astype(int), least_people)]


def _evidence(table: Table, asked: _Questions, rest: _Rest) -> Iterator[np.ndarray]:
    """[questions, 5] in each world: log-likelihood ratios from the size of the counts, and from which rows appear."""

    def chances_of_states(is_in: bool) -> np.ndarray:
        """Hidden, in the band, or a count."""
        rules = table.values > 0, table.is_count(table.values)
        shown, counted = (_chance_shown(table, is_shown, asked, rest, is_in) for is_shown in rules)
        return np.maximum([1 - shown, shown - counted, counted], np.exp(-MOST_LOG_RATIO))

    by_state = np.log(chances_of_states(is_in=True) / chances_of_states(is_in=False))
    least_rest = np.maximum(table.least_people_of_count - 1 - asked.sampled_people, 0) * asked.own.min()
    for values in asked.worlds:
        is_count = table.is_count(values)
        left = values - asked.sampled
        is_too_small = is_count & (left - asked.own < least_rest - 1e-6 - 3 * table.noise_deviation)
        by_size = rest.log_density(left - asked.own) - rest.log_density(left)
        by_size = is_count * np.clip(by_size, -MOST_LOG_RATIO, MOST_LOG_RATIO)
        by_presence = (1 * (values > 0) + is_count).choose(by_state)
        terms = [by_size + by_presence - MOST_LOG_RATIO * is_too_small, by_size, by_presence, is_too_small]
        terms.append((values > 0) * (asked.sampled_people == 0))
        yield np.stack([np.arcsinh(asked.sum(each)) for each in terms], -1)


def with_sample(table: Table, is_tested: Bool[np.ndarray, " people"]) -> list[Attempts]:
    """For each half. It weighs how much of each row the sample leaves unexplained, and which rows just appear."""
    tested = np.flatnonzero(is_tested)
    asked = _Questions.of(table, tested)

    def attempts(half: np.ndarray) -> Attempts:
        practice = np.tile(half, asked.draws)
        inside, outside = _evidence(table, asked, _Rest.learned(table, asked, practice[asked.question]))
        tried = told_apart(inside, outside, practice, {"likelihood": 0, "rows that appear": 2})
        return {
            f"{method}, on counts": (asked.by_person(won), asked.by_person(control))
            for method, (won, control) in tried.items()
        }

    return list(map(attempts, ranker.halves(tested)))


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
