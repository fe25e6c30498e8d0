"""The measures of a linker, all from one table of predictions (TULSE, sections 3.5 and 4.3)."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TOP_K = (1, 3, 5, 10)
HPL_BUCKETS = 20
CALIBRATION_BINS = 15
INTERVAL = (0.025, 0.975)
TINY = 1e-300
LEAST_DRAWS = 100
DRAWS = 1000
MAX_DRAWN_VALUES = 20_000_000


def hpl(accuracy_per_user: np.ndarray) -> np.ndarray:
    """Hierarchical privacy loss: users by falling accuracy, averaged in equal buckets (over the last axis)."""
    falling = -np.sort(-accuracy_per_user)
    buckets = np.array_split(falling, min(HPL_BUCKETS, falling.shape[-1]), axis=-1)
    return np.stack([bucket.mean(-1) for bucket in buckets], -1)


def _draws(users: int) -> int:
    return int(np.clip(MAX_DRAWN_VALUES // users, LEAST_DRAWS, DRAWS))


def hpl_of_equal_risk(tested: np.ndarray, accuracy: float) -> np.ndarray:
    """The curve that luck alone would give, were every user linked equally often."""
    hits = np.random.default_rng(0).binomial(tested, accuracy, (_draws(len(tested)), len(tested)))
    return hpl(hits / tested).mean(0)


def resampled(hits: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """The ratio of the sums in each resampling of the users. The draws are the same at every call, and so pair up."""
    drawn = np.random.default_rng(0).integers(len(hits), size=(_draws(len(hits)), len(hits)))
    return hits[drawn].sum(1) / np.maximum(tested[drawn].sum(1), TINY)


def interval(hits: np.ndarray, tested: np.ndarray) -> list[float]:
    return np.quantile(resampled(hits, tested), INTERVAL).tolist()


def _harmonic_mean(first: Any, second: Any) -> Any:
    return 2 * first * second / np.maximum(first + second, TINY)


def f1_scores(true: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Equations 14 to 18, and the mean of users' F1, over the users who are tested."""
    users = true.max() + 1
    hits = np.bincount(true[true == predicted], minlength=users)
    named = np.bincount(predicted[(predicted >= 0) & (predicted < users)], minlength=users)
    tested = np.bincount(true)
    precision = (hits / np.maximum(named, 1))[tested > 0]
    recall = hits[tested > 0] / tested[tested > 0]
    return {
        "macro_precision": float(precision.mean()),
        "macro_recall": float(recall.mean()),
        "macro_f1": float(_harmonic_mean(precision.mean(), recall.mean())),
        "mean_f1": float(_harmonic_mean(precision, recall).mean()),
    }


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, in bins of equal width."""
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, correct - confidence)).sum() / len(bins))


def per_user(predictions: pa.Table) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The tested users in order, their top-1 hits, and their tested trajectories."""
    hit = pc.equal(predictions["rank"], 1).fill_null(False)
    users = (
        pa.table({"user": predictions["user"], "hit": hit})
        .group_by("user")
        .aggregate([("hit", "sum"), ("hit", "count")])
        .sort_by("user")
    )
    return (users["user"].combine_chunks(), users["hit_sum"].to_numpy().astype(np.int64), users["hit_count"].to_numpy())


def summarise(predictions: pa.Table, known_users: int) -> dict[str, Any]:
    if not len(predictions):
        return {"trajectories": 0}
    rank = predictions["rank"].cast(pa.float64()).fill_null(np.inf).to_numpy()
    seen = predictions["seen"].to_numpy()
    users, hits, tested = per_user(predictions)
    answered = pc.greater(pc.list_value_length(predictions["ranked_users"]), 0).to_numpy()

    def first(name: str) -> pa.ChunkedArray:
        return pc.list_flatten(pc.list_slice(predictions[name], 0, 1))

    predicted = np.full(len(rank), -1)
    confidence = np.zeros(len(rank))
    predicted[answered] = pc.index_in(first("ranked_users"), users).fill_null(-1).to_numpy()
    confidence[answered] = first("probabilities").to_numpy()
    return {
        "trajectories": len(rank),
        **{f"acc@{k}": float((rank <= k).mean()) for k in TOP_K},
        "acc@1_interval": interval(hits, tested),
        "acc@1_seen": float((rank[seen] == 1).mean()) if seen.any() else None,
        "chance": 1 / known_users,
        **f1_scores(pc.index_in(predictions["user"], users).to_numpy(), predicted),
        "calibration_error": None if np.isnan(confidence).any() else calibration_error(confidence, rank == 1),
        "candidate_recall": float(np.isfinite(rank).mean()),
        "hpl": hpl(hits / tested).tolist(),
        "hpl_equal_risk": hpl_of_equal_risk(tested, float((rank == 1).mean())).tolist(),
    }
