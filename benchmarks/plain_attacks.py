"""A few lines of pandas each, which the audit must never trail. They share no code with its attackers.

Each is told the protection. A linker takes known points and asked ones, and returns (trip, user, score) rows.
"""

import numpy as np
import pandas as pd
from scipy import spatial

from tulse_jax.data import grid
from tulse_jax.data.holdout import Holdout
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.protecting import mechanisms
from tulse_jax.privacy.settings import Protection

POSITION = ["x", "y", "z"]
CELL_METERS = 200.0
CROWD_SHARE = 0.15
ROLLING_POINTS = 61
ASKED_POINTS = 32
MOST_KNOWN_POINTS = 60_000


def frame_of(trips: Trajectories) -> pd.DataFrame:
    position = dict(zip(POSITION, grid.earth_centered_meters(trips.latitude, trips.longitude), strict=True))
    columns = {"trip": trips.trajectory_index, "user": trips.user_index, "time": trips.time_us}
    return pd.DataFrame(columns | position | {"cell": trips.on_grid(CELL_METERS).cell})


def rolling_mean(points: pd.DataFrame) -> pd.DataFrame:
    means = points.groupby("trip")[POSITION].rolling(ROLLING_POINTS, center=True, min_periods=1).mean()
    return points.assign(**means.droplevel(0))


def _ends(points: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    by_trip = points.groupby("trip")
    return by_trip[[*columns, "user"]].first().join(by_trip[columns].last().add_suffix("_end"))


def join_on_time(known: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    joined = asked[["trip", "time"]].merge(known[["time", "user"]].drop_duplicates())
    return joined.groupby(["trip", "user"]).size().reset_index(name="score")


def _by_trip(asked: pd.DataFrame, log_likelihood: pd.DataFrame) -> pd.DataFrame:
    return log_likelihood.groupby(asked["trip"].to_numpy()).sum().rename_axis("trip").stack().reset_index(name="score")


def naive_bayes(known: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    visits = known.groupby(["cell", "user"]).size().unstack(fill_value=0)
    rates = (visits + 0.1) / (visits.sum() + 0.1 * len(visits))
    return _by_trip(asked, np.log(rates).astype(np.float32).reindex(asked["cell"], fill_value=0))


def nearest_record(known: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    among = _ends(known, POSITION)
    wanted = _ends(asked, POSITION).drop(columns="user")
    distinct = among.drop_duplicates(list(wanted))
    row = spatial.KDTree(distinct[list(wanted)]).query(wanted)[1]
    return pd.DataFrame({"trip": wanted.index, "user": distinct["user"].to_numpy()[row], "score": 1.0})


def kernel_likelihood(known: pd.DataFrame, asked: pd.DataFrame, meters: float) -> pd.DataFrame:
    some = known.sample(min(len(known), MOST_KNOWN_POINTS), random_state=0).sort_values("user")
    users, firsts, counts = np.unique(some["user"], return_index=True, return_counts=True)

    def sums(points: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.exp(-2 * spatial.distance.cdist(points, some[POSITION]) / meters), firsts, 1)

    near = np.concatenate([sums(piece) for piece in np.array_split(asked[POSITION].to_numpy(), len(asked) // 200 + 1)])
    mixed = (1 - CROWD_SHARE) * near / counts + CROWD_SHARE * near.sum(1, keepdims=True) / len(some)
    return _by_trip(asked, pd.DataFrame(np.log(mixed + 1e-300), columns=pd.Index(users, name="user")))


def _named(scores: pd.DataFrame, group: str) -> pd.Series:
    sums = scores.groupby([group, "user"])["score"].sum().reset_index()
    return sums.loc[sums.groupby(group)["score"].idxmax()].set_index(group)["user"]


def _as_protected(raw: Trajectories, protection: Protection, timezone: str) -> Trajectories:
    """What an attacker can do to its own trips."""
    if protection.mechanism in ("cells", "rare_places"):
        return mechanisms.coarser_places(raw, mechanisms.zones_of(protection, None))
    return mechanisms.coarser_times(raw, protection.hours, timezone) if protection.hours else raw


def linking(
    raw: Trajectories, published: Published, holdout: Holdout, protection: Protection, timezone: str, is_gps: bool
) -> dict[str, dict[str, float]]:
    """By method: the share of the tested records that it links, and of the tested people under pseudonyms."""
    tested = published.records.take(published.is_from(holdout.tested))
    if not len(tested):
        return {}
    is_noise = protection.mechanism == "noise"
    meters = protection.meters or 0
    known = frame_of(_as_protected(raw.take(holdout.known), protection, timezone).spread(3 * ASKED_POINTS))
    known_records = frame_of(published.records.take(published.is_from(holdout.known)).spread(3 * ASKED_POINTS))
    asked = frame_of(tested.spread(ASKED_POINTS))
    scores = {
        "join on time": join_on_time(known, asked),
        "naive Bayes": naive_bayes(known_records, asked),
        "nearest record": nearest_record(known, asked),
    }
    if is_noise:
        scores["kernel likelihood"] = kernel_likelihood(known, asked, meters)
    if is_noise and is_gps:
        smooth = rolling_mean(frame_of(tested))
        ends = smooth.index.isin([*tested.offsets, *tested.offsets - 1])
        some = smooth[ends | (smooth.index % ROLLING_POINTS == 0)]
        scores["rolling mean, nearest record"] = nearest_record(known, some)
        scores["rolling mean, kernel"] = kernel_likelihood(known, some, meters / 6)

    def shares(found: pd.DataFrame) -> dict[str, float]:
        of_trip = _named(found, "trip")
        of_person = _named(found.assign(person=tested.user[found["trip"]]), "person")
        return {
            "single": (of_trip == tested.user[of_trip.index]).sum() / len(tested),
            "pooled": (of_person == of_person.index).sum() / len(np.unique(raw.user[holdout.tested])),
        }

    return {name: shares(found) for name, found in scores.items()}


def receipt_by_time(raw: Trajectories, published: Published, protection: Protection, timezone: str) -> float:
    """People won by joining a trip's two times to the release, less the same against people drawn at random."""
    times = ["time", "time_end"]
    trips = _ends(frame_of(_as_protected(raw, protection, timezone).spread(2)), ["time"])
    owners = _ends(frame_of(published.records.spread(2)), ["time"]).drop_duplicates()
    owners["people"] = owners.groupby(times)["user"].transform("size")
    few = owners[owners["people"] < 10]
    is_won = trips.merge(few, "left")["people"].notna()
    listed = trips[times].merge(few[[*times, "people"]].drop_duplicates(), "left")["people"].fillna(0)
    return (is_won - listed / raw.user_count).groupby(trips["user"].to_numpy()).mean().mean()


def track_error_meters(raw: Trajectories, published: Published, denoised: Trajectories) -> tuple[float, float]:
    """Of the audit's smoothing and of a rolling mean, on one sample of the whole records."""
    rows = np.flatnonzero(published.records.lengths == raw.lengths[published.source])[::10]
    true = frame_of(raw.take(published.source[rows]))[POSITION]
    ours, plain = frame_of(denoised.take(rows)), rolling_mean(frame_of(published.records.take(rows)))
    return np.linalg.norm(ours[POSITION] - true, axis=1).mean(), np.linalg.norm(plain[POSITION] - true, axis=1).mean()
