"""Each protection at several strengths, against attackers who know it and adapt."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from tulse_jax.core.errors import TooLittleData
from tulse_jax.data.holdout import Holdout
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.linker import EvidenceLinker
from tulse_jax.privacy import attack, dummy_sets, mechanisms, risk, unmasking, utility
from tulse_jax.privacy.settings import Protection

PROTECTIONS = {
    "No protection": Protection("none"),
    **{f"Cells of {m:,} m": Protection("cells", meters=m) for m in (500, 2000, 10_000)},
    **{
        f"Times to {name}": Protection("times", hours=h)
        for name, h in (("the hour", 1), ("the day", 24), ("30 days", 720))
    },
    **{f"Noise of {m:,} m": Protection("noise", meters=m) for m in (200, 500, 2000)},
    **{f"Places with {n}+ visitors only": Protection("rare_places", meters=200, min_users=n) for n in (3, 10)},
}
DUMMIES = {
    "1 ADTGA-style dummy": Protection("dummies", k=1),
    "4 ADTGA-style dummies": Protection("dummies"),
    "4 random-walk dummies": Protection("dummies", generator="mn"),
    "4 replayed dummies": Protection("dummies", generator="replay"),
}
FILTERED = "4 ADTGA-style dummies, filtered"
DUMMIED_POINTS = 200_000


@dataclasses.dataclass
class Trials:
    """On one turn of the rotation, whose attacker is `linker`, and on the past-only split."""

    real: Trajectories
    settings: DataSettings
    attacker: attack.Attacker
    linker: EvidenceLinker
    turn: Holdout
    past: tuple[EvidenceLinker, Holdout] | None

    def __post_init__(self) -> None:
        self._random, self._users = np.random.default_rng(self.attacker.seed), len(self.attacker.users)
        self._clean = attack.noted(self.real, self.settings)
        self._top_places = utility.top_places(self.real, self._users, utility.PLACE_METERS)
        self._top_places[np.bincount(self.real.user, self.real.lengths, self._users) < utility.LEAST_POINTS] = np.nan

    def all(self) -> Iterator[dict[str, Any]]:
        for name, protection in PROTECTIONS.items():
            yield {"name": name, **self.of(protection)}
        # The detector that judges is trained on other people than the one that filters.
        halves = (self.real.take(self.turn.known & (self.real.user % 2 == half)) for half in (0, 1))
        judge, sieve = (unmasking.train_suspicion(half, self.attacker) for half in halves)
        for name, protection in DUMMIES.items():
            try:
                yield {"name": name, **self.of_dummies(protection, judge, None)}
            except TooLittleData:  # There is nobody to replay, or too few places.
                continue
        if judge and sieve:
            with contextlib.suppress(TooLittleData):
                yield {"name": FILTERED, **self.of_dummies(Protection("dummies"), judge, sieve)}

    def _link(
        self, linker: EvidenceLinker, holdout: Holdout, gallery: Trajectories, seen: Trajectories
    ) -> attack.Linked:
        """The better of the attacker as it was, and after practice on trips protected in this way."""
        known, tested, disguised = (gallery.take(holdout.known), seen.take(holdout.tested), seen.take(holdout.known))
        linker.use_gallery(known, self._users)
        tries = [attack.link(linker, tested)]
        if seen is not self._clean and holdout is self.turn:
            with contextlib.suppress(TooLittleData):  # The protection may leave nothing to practise on.
                tries.append(attack.link(self.attacker.adapt(linker, known, disguised), tested))
        pooled = max(tries, key=lambda linked: linked.person_hit.sum())
        return dataclasses.replace(pooled, hit=max((linked.hit for linked in tries), key=np.sum))

    def of(self, protection: Protection) -> dict[str, Any]:
        released = mechanisms.protect(self.real, protection, self._random, self.attacker.reading.timezone)
        is_noise = protection.mechanism == "noise"
        seen = self._clean
        if released is not self.real:
            seen = attack.noted(attack.averaged_by_minute(released) if is_noise else released, self.settings)
        # What the attacker knows is unprotected. It coarsens that too, where this makes the two match.
        gallery = seen if protection.mechanism in ("cells", "times") else self._clean
        published = self.real
        if protection.mechanism == "rare_places":
            gallery = attack.noted(mechanisms.coarser_cells(self.real, protection.meters), self.settings)
            published = self.real.only_points(
                mechanisms.at_common_places(self.real, protection.meters, protection.min_users)
            )
        past = self.past and self._link(*self.past, gallery, seen)
        found = utility.top_places(released, self._users, max(utility.PLACE_METERS, protection.meters * is_noise))
        return _row(protection, self._link(self.linker, self.turn, gallery, seen), self.real, released) | {
            "meters_moved": utility.mean_meters_moved(published, released),
            "past_only": past and {"pooled": float(past.person_hit.mean()), "single": float(past.hit.mean())},
            "top_place_error_meters": utility.top_place_error_meters(self._top_places, found),
        }

    def of_dummies(
        self, protection: Protection, judge: dummy_sets.Suspicion | None, sieve: dummy_sets.Suspicion | None
    ) -> dict[str, Any]:
        rows = np.random.default_rng(self.attacker.seed).permutation(np.flatnonzero(self.turn.tested))
        rows = np.sort(rows[: max(1, np.searchsorted(np.cumsum(self.real.lengths[rows]), DUMMIED_POINTS))])
        real, size = self.real.take(rows), protection.k + 1
        sets = dummy_sets.with_dummies(real, protection, self.real, self._random, sieve)
        seen = attack.noted(sets, self.settings)
        self.linker.use_gallery(self._clean.take(self.turn.known), self._users)
        scores = attack.scores_of(self.linker, seen)
        assert scores.absent is not None
        doubts = {"linker": -np.exp(scores.log_probability).max(1) * (1 - scores.absent)}
        picks = unmasking.picks(sets, size, doubts | ({"detector": judge(sets)} if judge else {}), self._random)
        strongest = max(picks, key=lambda name: picks[name][1])
        chosen = np.arange(len(real)) * size + picks[strongest][0]
        linked = attack.link(self.linker, seen.take(chosen))
        true = utility.top_places(real, self._users, utility.PLACE_METERS)
        found = utility.top_places(sets.take(chosen), self._users, utility.PLACE_METERS)
        return _row(protection, linked, real, sets) | {
            "meters_moved": 0.0,
            "past_only": None,
            "top_place_error_meters": utility.top_place_error_meters(true + 0 * self._top_places, found),
            "dummies": {
                "promised": size,
                "anonymity": min(size, 1 / max(picks[strongest][1], 1e-9)),
                "real_found": {name: share for name, (_, share) in picks.items()},
                "sampled": bool(len(rows) < self.turn.tested.sum()),
            },
        }


def _row(protection: Protection, linked: attack.Linked, real: Trajectories, released: Trajectories) -> dict[str, Any]:
    return {
        "settings": dataclasses.asdict(protection),
        "pooled": risk.share_of_people(linked.person, linked.person_hit),
        "single": risk.rate(linked.user, linked.hit),
        "map_change": utility.visit_map_change(real, released),
        "points_removed": max(0.0, 1 - len(released.cell) / len(real.cell)),
    }
