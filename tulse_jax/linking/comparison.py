"""Several linkers' runs, summed up in one table."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tulse_jax.core import ragged
from tulse_jax.core.rates import mean_and_deviation
from tulse_jax.linking import metrics

TEST_MEASURES = ("acc@1", "acc@5", "acc@1_seen", "macro_precision", "macro_recall", "macro_f1")
VALIDATION_MEASURES = ("acc@1", "macro_f1")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Of one run."""

    test: Mapping[str, Any]
    validation: Mapping[str, Any]
    users: np.ndarray
    """The names of those tested, in order."""
    hits: np.ndarray
    tested: np.ndarray

    @classmethod
    def of(cls, predictions: pa.Table, known_users: int, validation: Mapping[str, Any]) -> Outcome:
        users, hits, tested = metrics.per_user(predictions)
        return cls(metrics.summarise(predictions, known_users), validation, users.to_numpy(False), hits, tested)


def _by_user(runs: Sequence[Outcome], users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hits and tested trajectories, in the mean run."""
    hits = np.zeros(len(users))
    tested = np.zeros(len(users))
    for run in runs:
        index = ragged.find(users, run.users)
        hits[index] += run.hits / len(runs)
        tested[index] += run.tested / len(runs)
    return hits, tested


def rows(outcomes: Mapping[str, Sequence[Outcome]]) -> list[dict[str, Any]]:
    """The best first. Seeds share one test set, so their spread says nothing of its luck; the intervals do."""
    users = np.unique(np.concatenate([run.users for runs in outcomes.values() for run in runs]))
    by_user = {name: _by_user(runs, users) for name, runs in outcomes.items()}
    order = sorted(by_user, key=lambda name: -by_user[name][0].sum() / by_user[name][1].sum())
    result = []
    for name in order:
        row: dict[str, Any] = {"model": name}
        for measure in TEST_MEASURES:
            row[measure], row[f"{measure}_std"] = mean_and_deviation([run.test[measure] for run in outcomes[name]])
        for measure in VALIDATION_MEASURES:
            row[f"validation_{measure}"], _ = mean_and_deviation(
                [run.validation.get(measure) for run in outcomes[name]]
            )
        hits, tested = by_user[name]
        best_hits, best_tested = by_user[order[0]]
        row["acc@1_low"], row["acc@1_high"] = metrics.interval(hits, tested)
        row["gap"] = hits.sum() / tested.sum() - best_hits.sum() / best_tested.sum()
        gaps = metrics.resampled(hits, tested) - metrics.resampled(best_hits, best_tested)
        row["gap_low"], row["gap_high"] = np.quantile(gaps, metrics.INTERVAL).tolist()
        result.append(row)
    return result
