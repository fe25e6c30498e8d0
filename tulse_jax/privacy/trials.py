"""Each protection at several strengths, against attackers who know it and adapt."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from tulse_jax.core.errors import TooLittleData
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.settings import listed
from tulse_jax.linking.linker import score_all
from tulse_jax.privacy import dummy_sets, mechanisms, risk, unmasking, utility
from tulse_jax.privacy.attack import Attacker, Hits, TrainedLinker, as_linker_input, averaged_by_minute
from tulse_jax.privacy.dummy_sets import DummyScorer
from tulse_jax.privacy.results import DummyResult, TrialResult
from tulse_jax.privacy.settings import AuditSettings, Protection

PROTECTIONS = {
    "No protection": Protection("none"),
    "Cells of 500 m": Protection("cells", meters=500),
    "Cells of 2,000 m": Protection("cells", meters=2000),
    "Cells of 10,000 m": Protection("cells", meters=10_000),
    "Times to the hour": Protection("times", hours=1),
    "Times to the day": Protection("times", hours=24),
    "Times to 30 days": Protection("times", hours=720),
    "Noise of 200 m": Protection("noise", meters=200),
    "Noise of 500 m": Protection("noise", meters=500),
    "Noise of 2,000 m": Protection("noise", meters=2000),
    "Places with 3+ visitors only": Protection("rare_places", meters=200, min_users=3),
    "Places with 10+ visitors only": Protection("rare_places", meters=200, min_users=10),
}
DUMMIES = {
    "1 ADTGA-style dummy": Protection("dummies", k=1, generator="adtga"),
    "4 ADTGA-style dummies": Protection("dummies", k=4, generator="adtga"),
    "4 random-walk dummies": Protection("dummies", k=4, generator="mn"),
    "4 replayed dummies": Protection("dummies", k=4, generator="replay"),
}
FILTERED = "4 ADTGA-style dummies, filtered"
DUMMIED_POINTS = 200_000


class Trials:
    """On one fold of the cross-validation, and on the past-only split."""

    def __init__(
        self,
        real: Trajectories,
        preparing: DataSettings,
        attacker: Attacker,
        same_period: TrainedLinker,
        past_only: TrainedLinker | None,
        settings: AuditSettings,
    ) -> None:
        self._real = real
        self._preparing = preparing
        self._attacker = attacker
        self._same_period = same_period
        self._past_only = past_only
        self._settings = settings
        self._random = np.random.default_rng(settings.seed)
        self._users = attacker.context.users
        self._unprotected = as_linker_input(real, preparing)
        self._has_top_place = np.bincount(real.user, real.lengths, self._users) >= utility.LEAST_POINTS
        self._top_places = self._top_places_in(real)

    def all(self) -> Iterator[TrialResult]:
        for name, protection in PROTECTIONS.items():
            yield self.of_mechanism(name, protection)

        # The detector that judges is trained on other people than the one that filters.
        known = self._real.take(self._same_period.holdout.known)
        judge_detector = unmasking.train_detector(known.take(known.user % 2 == 0), self._attacker.detector)
        filter_detector = unmasking.train_detector(known.take(known.user % 2 == 1), self._attacker.detector)
        own = {
            f"4 dummies by {name}": Protection("dummies", k=4, generator=name)
            for name in listed(self._settings.generators)
        }
        for name, protection in (DUMMIES | own).items():
            with contextlib.suppress(TooLittleData):  # There is nobody to replay, or there are too few places.
                yield self.of_dummies(name, protection, judge_detector)
        if judge_detector and filter_detector:
            with contextlib.suppress(TooLittleData):
                yield self.of_dummies(
                    FILTERED, Protection("dummies", k=4, generator="adtga"), judge_detector, filter_detector
                )

    def _top_places_in(self, real: Trajectories) -> np.ndarray:
        places = utility.top_places(real, self._users, utility.PLACE_METERS)
        return np.where(self._has_top_place[:, None], places, np.nan)

    def _link(self, trained: TrainedLinker, gallery: Trajectories, queries: Trajectories, adapts: bool) -> Hits:
        """The better of the attacker as it was, and after practice on protected trips."""
        known = gallery.take(trained.holdout.known)
        models = [trained.fitted]
        if adapts:
            with contextlib.suppress(TooLittleData):  # The protection may leave nothing to practise on.
                adapted = self._attacker.adapted(trained, known, queries.take(trained.holdout.known))
                models += [adapted] if adapted else []
        tested = queries.take(trained.holdout.tested)
        tries = [self._attacker.link(model.with_gallery(known), tested) for model in models]
        best_on_people = max(tries, key=lambda linked: linked.person_hit.sum())
        best_on_trips = max(tries, key=lambda linked: linked.trip_hit.sum())
        return dataclasses.replace(best_on_people, trip_hit=best_on_trips.trip_hit)

    def of_mechanism(self, name: str, protection: Protection) -> TrialResult:
        real = self._real
        released = mechanisms.protect(real, protection, self._random, self._attacker.context.timezone)
        is_noise = protection.mechanism == "noise"
        queries = as_linker_input(averaged_by_minute(released) if is_noise else released, self._preparing)

        # What the attacker knows is unprotected. It coarsens that too, where this makes the two match.
        gallery = queries if protection.mechanism in ("cells", "times") else self._unprotected
        published = real
        if protection.mechanism == "rare_places":
            gallery = as_linker_input(mechanisms.coarser_cells(real, protection.meters), self._preparing)
            published = real.only_points(mechanisms.at_common_places(real, protection.meters, protection.min_users))

        row = _row(
            name,
            protection,
            self._link(self._same_period, gallery, queries, adapts=protection.mechanism != "none"),
            real,
            released,
        )
        if self._past_only:
            past = self._link(self._past_only, gallery, queries, adapts=False)
            row["past_only"] = {"pooled": float(past.person_hit.mean()), "single": float(past.trip_hit.mean())}
        spread_meters = max(utility.PLACE_METERS, protection.meters) if is_noise else utility.PLACE_METERS
        found = utility.top_places(released, self._users, spread_meters)
        row["top_place_error_meters"] = utility.top_place_error_meters(self._top_places, found)
        row["meters_moved"] = utility.mean_meters_moved(published, released)
        return row

    def of_dummies(
        self,
        name: str,
        protection: Protection,
        judge_detector: DummyScorer | None,
        filter_detector: DummyScorer | None = None,
    ) -> TrialResult:
        """The attacker picks one member of each set as the real one, and links that."""
        holdout = self._same_period.holdout
        rows = np.random.default_rng(self._settings.seed).permutation(np.flatnonzero(holdout.tested))
        affordable = np.searchsorted(np.cumsum(self._real.lengths[rows]), DUMMIED_POINTS)
        rows = np.sort(rows[: max(1, affordable)])
        real = self._real.take(rows)
        size = protection.k + 1
        sets = dummy_sets.with_dummies(real, protection, self._real, self._random, filter_detector)
        queries = as_linker_input(sets, self._preparing)

        scorer = self._same_period.fitted.with_gallery(self._unprotected.take(holdout.known))
        scores = score_all(scorer, queries, self._users)
        confidence = np.exp(scores.log_probability).max(1)
        if scores.absent is not None:
            confidence = confidence * (1 - scores.absent)
        dummy_scores = {"linker": -confidence} | ({"detector": judge_detector(sets)} if judge_detector else {})
        picks = unmasking.picks(sets, size, dummy_scores, self._random)
        best = max(picks.values(), key=lambda pick: pick.success)
        chosen = np.arange(len(real)) * size + best.member

        row = _row(name, protection, self._attacker.link(scorer, queries.take(chosen)), real, sets)
        found = utility.top_places(sets.take(chosen), self._users, utility.PLACE_METERS)
        row["top_place_error_meters"] = utility.top_place_error_meters(self._top_places_in(real), found)
        row["dummies"] = DummyResult(
            promised=size,
            anonymity=1 / max(best.success, 1 / size),
            real_found={way: pick.success for way, pick in picks.items()},
            sampled=bool(len(rows) < holdout.tested.sum()),
        )
        return row


def _row(name: str, protection: Protection, linked: Hits, real: Trajectories, released: Trajectories) -> TrialResult:
    return TrialResult(
        name=name,
        settings=dataclasses.asdict(protection),
        pooled=risk.share_of_people(linked.person, linked.person_hit),
        single=risk.rate(linked.trip_user, linked.trip_hit),
        past_only=None,
        top_place_error_meters=None,
        meters_moved=0.0,
        map_change=utility.visit_map_change(real, released),
        points_removed=max(0.0, 1 - len(released.cell) / len(real.cell)),
    )
