"""What the classical linkers share: bags of cells, and one setting and a temperature chosen on validation data."""

import abc
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Integer
from scipy import optimize, sparse

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking import ranking
from tulse_jax.linking.linker import SCORES_AT_ONCE, Scorer
from tulse_jax.linking.scores import Scores

LOG_TEMPERATURE_BOUNDS = (-6, 6)
LOG_TEMPERATURE_TOLERANCE = 0.02

Cells = Integer[np.ndarray, " cells"]
Logits = Float[np.ndarray, "trajectories users"]


def cell_counts(trajectories: Trajectories, cells: Cells, row: np.ndarray, rows: int) -> sparse.csr_array:
    """[rows, cells], where each trajectory adds to its `row`. Other cells are left out."""
    column = ragged.find(cells, trajectories.cell).astype(np.int32)
    is_known = column < len(cells)
    entries = row.astype(np.int32)[trajectories.trajectory_index[is_known]], column[is_known]
    return sparse.csr_array((np.ones(is_known.sum()), entries), (rows, len(cells)))


def bags(trajectories: Trajectories, cells: Cells) -> sparse.csr_array:
    return cell_counts(trajectories, cells, np.arange(len(trajectories)), len(trajectories))


class Discriminant(abc.ABC):
    @abc.abstractmethod
    def logits(self, queries: Trajectories) -> Logits:
        """On any scale."""

    def scores_per_trajectory(self, users: int) -> int:
        return users


@dataclasses.dataclass(frozen=True)
class Tempered(Scorer):
    discriminant: Discriminant
    temperature: float

    def score(self, queries: Trajectories) -> Scores:
        return Scores.of_all_users(self.discriminant.logits(queries) / self.temperature)

    def scores_per_trajectory(self, users: int) -> int:
        return self.discriminant.scores_per_trajectory(users)


def best_temperature(logits: Logits, user: Integer[np.ndarray, " trajectories"]) -> float:
    rows = np.flatnonzero(user < logits.shape[1])

    def negative_log_likelihood(log_inverse_temperature: float) -> float:
        scores = Scores.of_all_users(logits * np.exp(log_inverse_temperature))
        return -scores.log_probability[rows, user[rows]].mean()

    options = {"xatol": LOG_TEMPERATURE_TOLERANCE}
    return float(
        np.exp(-optimize.minimize_scalar(negative_log_likelihood, bounds=LOG_TEMPERATURE_BOUNDS, options=options).x)
    )


def tuned(
    learn: Callable[[float], Discriminant], choices: Sequence[float], validation: Trajectories, users: int
) -> tuple[float, Tempered]:
    """The choice with the best ACC@1, and its model. With no validation data, the first."""
    if not len(validation):
        return choices[0], Tempered(learn(choices[0]), 1.0)
    sample = validation.take(np.arange(0, len(validation), 1 + len(validation) * users // SCORES_AT_ONCE))

    def trial(choice: float) -> tuple[float, float, Discriminant, np.ndarray]:
        discriminant = learn(choice)
        logits = discriminant.logits(sample)
        accuracy = (ranking.true_rank(Scores.of_all_users(logits), sample.user) == 1).mean()
        return accuracy, choice, discriminant, logits

    _, choice, discriminant, logits = max(map(trial, choices), key=lambda found: found[0])
    return choice, Tempered(discriminant, best_temperature(logits, sample.user))
