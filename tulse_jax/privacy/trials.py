"""Each protection at several strengths: what `protect` would write, judged as any release is."""

import dataclasses
import functools
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.core.errors import TooLittleData
from tulse_jax.data import clock
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.settings import listed
from tulse_jax.linking.evidence.gallery import stamp
from tulse_jax.linking.linker import score_all
from tulse_jax.privacy import unmasking
from tulse_jax.privacy.attack import Linkers, as_linker_input
from tulse_jax.privacy.judging.judge import judge, judge_counts
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.protecting import counts, dummy_sets, records
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.dummy_sets import DummyScorer
from tulse_jax.privacy.protecting.records import Surroundings
from tulse_jax.privacy.results import DummyResult, TrialResult
from tulse_jax.privacy.sample import Sample
from tulse_jax.privacy.settings import AuditSettings, Protection
from tulse_jax.privacy.usefulness import Planner
from tulse_jax.training.allocator import release_freed_memory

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
UNMASKED_SETS = 2000
FEW_ROWS = 10
FURTHER_DRAWS = 8


class _Detectors(NamedTuple):
    """The one that judges is trained on other people than the one that filters."""

    judging: DummyScorer | None
    filtering: DummyScorer | None


def planned(settings: AuditSettings, is_gps: bool) -> dict[str, Protection]:
    own = {f"4 dummies by {name}": Protection("dummies", k=4, generator=name) for name in listed(settings.generators)}
    filtered = {FILTERED: Protection("dummies", k=4, generator="adtga")} if is_gps else {}
    return PROTECTIONS | DUMMIES | own | filtered


def _recut(linkers: Linkers, trips: Trajectories) -> Linkers:
    """For other cuts of the same points. Each trip is known or tested with the one that had its first point."""
    before, after = (stamp(each.user, each.start_us // clock.SECOND_US) for each in (linkers.trips, trips))
    order = np.argsort(before, kind="stable")
    first_of_user = np.searchsorted(linkers.trips.user, trips.user)
    rows = order[np.maximum(np.searchsorted(before[order], after, "right") - 1, first_of_user)]
    return dataclasses.replace(
        linkers,
        trips=as_linker_input(trips, linkers.preparing),
        same_period=[each.for_trips(rows) for each in linkers.same_period],
        past=linkers.past and linkers.past.for_trips(rows),
    )


@dataclasses.dataclass(frozen=True)
class Trials:
    real: Trajectories
    read_for_noise: Callable[[], Trajectories]
    """Noise must not depend on true positions, so `protect` reads and cuts its input in another way for it."""
    trained: Callable[[], Linkers]
    """Counts need none."""
    planner: Planner
    around: Surroundings
    sample: Sample | None
    seed: int

    @functools.cached_property
    def linkers(self) -> Linkers:
        return self.trained()

    @functools.cached_property
    def _for_noise(self) -> tuple[Trajectories, Linkers]:
        trips = self.read_for_noise()
        return trips, _recut(self.linkers, trips)

    @functools.cached_property
    def _detectors(self) -> _Detectors:
        known = self.real.take(self.linkers.same_period[0].holdout.known)
        halves = (known.take(known.user % 2 == half) for half in (0, 1))
        return _Detectors(*(unmasking.train_detector(half, self.linkers.attacker.detector) for half in halves))

    def of(self, name: str, protection: Protection) -> TrialResult | None:
        """None where the data cannot take this protection, or it leaves nothing to publish."""
        random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        chain = Chain((protection,))
        if protection.mechanism != "noise":
            vars(self).pop("_for_noise", None)  # It is as large as the data.
        release_freed_memory()
        about = {"name": name, "mechanism": str(chain), "settings": dataclasses.asdict(protection)}
        try:
            if protection.mechanism == "dummies":
                return about | self._of_dummies(protection, random, is_filtered=name == FILTERED)  # type: ignore[return-value]
            return about | self._of_chain(chain, random, self.seed)  # type: ignore[return-value]
        except TooLittleData:
            return None

    def of_chain(self, chain: Chain, draw: int = 0) -> dict:
        """Another draw has other noise, and gives the attackers other knowledge."""
        random = np.random.default_rng([self.seed, zlib.crc32(str(chain).encode()), draw])
        try:
            return {"mechanism": str(chain)} | self._of_chain(chain, random, self.seed + draw)
        except TooLittleData as error:
            return {"mechanism": str(chain), "refused": str(error)}

    def _of_chain(self, chain: Chain, random: np.random.Generator, seed: int) -> dict:
        is_noisy = "noise" in chain.names
        real = self._for_noise[0] if is_noisy else self.real
        protected = records.applied(real, chain, random, self.around)
        if chain.counting:
            table = counts.counted(protected.records, chain, self.around)
            for _ in range(FURTHER_DRAWS if chain.counting.epsilon and len(table.values) < FEW_ROWS else 0):
                counts.counted(protected.records, chain, self.around)  # Other noise may leave none, which raises.
            return dict(judge_counts(real, table, self.planner, self.sample, seed).result)
        linkers = self._for_noise[1] if is_noisy else self.linkers
        published = Published.of_protected(protected)
        del protected  # It is as large as the data.
        return dict(judge(real, published, linkers, self.planner, seed).result)

    def _of_dummies(self, protection: Protection, random: np.random.Generator, is_filtered: bool) -> dict:
        """In large data only a sample of the trips gets dummies, the held-out ones first."""
        real = self.real
        detectors = self._detectors
        if is_filtered and not all(detectors):
            raise TooLittleData("There are too few tracks to train two detectors.")
        is_tested = self.linkers.same_period[0].holdout.tested
        order = np.lexsort((ragged.mix(self.seed, np.arange(len(real))), ~is_tested))
        rows = np.sort(order[: max(1, np.searchsorted(np.cumsum(real.lengths[order]), DUMMIED_POINTS))])
        sets = dummy_sets.with_dummies(
            real.take(rows), protection, real, random, detectors.filtering if is_filtered else None
        )

        size = len(sets) // len(rows)
        dummies = sets.take(np.arange(len(sets)) % size > 0)
        source = np.concatenate([np.arange(len(real)), np.full(len(dummies), -1)])
        published = Published.of(Trajectories.join([real, dummies]), source, source < 0, None)
        is_unmasked = is_tested[rows] & np.isin(rows, order[:UNMASKED_SETS])
        unmasked = self._unmasked(sets.take(np.repeat(is_unmasked, size)), size, random)
        unmasked["sampled"] = len(rows) < len(real)
        return {**judge(real, published, self.linkers, self.planner, self.seed).result, "dummies": unmasked}

    def _unmasked(self, sets: Trajectories, size: int, random: np.random.Generator) -> DummyResult:
        """How often the real one can be picked from each set."""
        linkers = self.linkers
        trained = linkers.same_period[0]
        # In a sample, the linker knows the sets' own people and some others, which can only flatter it.
        is_known = linkers.attacker.trains_on(linkers.trips) | np.isin(linkers.trips.user, sets.user)
        known = linkers.trips.take(trained.holdout.known & is_known)
        queries = as_linker_input(sets, linkers.preparing)
        scores = score_all(trained.fitted.with_gallery(known), queries, linkers.attacker.context.users)
        confidence = np.exp(scores.log_probability).max(1)
        if scores.absent is not None:
            confidence = confidence * (1 - scores.absent)
        detector = self._detectors.judging
        dummy_scores = {"linker": -confidence} | ({"detector": detector(sets)} if detector else {})
        found = unmasking.real_found(sets, size, dummy_scores, random)
        return DummyResult(promised=size, anonymity=1 / max(*found.values(), 1 / size), real_found=found, sampled=False)
