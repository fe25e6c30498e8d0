"""The attacker: a linker, trained on the trips that it knows and pointed at those that are held out."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Integer

from tulse_jax.core import ragged
from tulse_jax.core.console import silenced
from tulse_jax.data import clock, grid
from tulse_jax.data.holdout import Holdout
from tulse_jax.data.parts import InMemory
from tulse_jax.data.segment import thin
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.detector import Detector
from tulse_jax.linking.evidence.packs import spread_points
from tulse_jax.linking.linker import Context, Fitted, Linker, Scorer, score_all
from tulse_jax.linking.ranking import true_rank
from tulse_jax.linking.threat import ThreatModel

POINTS_PER_TRIP = 96
"""The linker sees at most so many, evenly spread."""
POOLED_TRIPS_AT_ONCE = 20_000


def as_linker_input(trips: Trajectories, settings: DataSettings) -> Trajectories:
    """Gridded and thinned afresh, as a protection may have moved the points, with at most POINTS_PER_TRIP each."""
    cell = trips.on_grid(settings.cell_meters).cell
    kept = thin(trips.time_us, ragged.changes(trips.trajectory_index, cell), settings.thinning_base)
    thinned = dataclasses.replace(trips, cell=cell, kept=kept).thinned()
    points, lengths = spread_points(thinned.offsets[:-1], thinned.lengths, POINTS_PER_TRIP)
    return thinned.with_points(points, thinned.user, lengths)


def averaged_by_minute(noisy: Trajectories) -> Trajectories:
    """Independent noise on the points of a dense track mostly cancels."""
    new_minute = ragged.changes(noisy.trajectory_index, noisy.time_us // (60 * clock.SECOND_US))
    origin = ragged.first_of_run(noisy.degrees, new_minute)
    summed_meters = np.add.reduceat(grid.local_meters(noisy.degrees, origin), np.flatnonzero(new_minute))
    mean_meters = summed_meters / ragged.run_lengths(new_minute)[:, None]
    latitude, longitude = grid.at_meters(mean_meters, origin[new_minute]).T
    return dataclasses.replace(noisy.only_points(new_minute), latitude=latitude, longitude=longitude)


@dataclasses.dataclass(frozen=True)
class Hits:
    """What an attack achieved. A trip that a protection emptied counts as not linked."""

    trip_user: Integer[np.ndarray, " trips"]
    trip_hit: Bool[np.ndarray, " trips"]
    person: Integer[np.ndarray, " people"]
    """Each user once for each attack, with all their trips pooled."""
    person_hit: Bool[np.ndarray, " people"]

    @classmethod
    def join(cls, parts: Sequence["Hits"]) -> "Hits":
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@dataclasses.dataclass(frozen=True)
class TrainedLinker:
    """On the known side of a holdout."""

    holdout: Holdout
    threat: ThreatModel
    fitted: Fitted


@dataclasses.dataclass(frozen=True)
class Attacker:
    """The methods that it will train."""

    linker: Linker
    detector: Detector
    context: Context

    def train(self, trips: Trajectories, holdout: Holdout, threat: ThreatModel) -> TrainedLinker:
        with silenced():
            context = dataclasses.replace(self.context, threat=threat)
            return TrainedLinker(
                holdout, threat, self.linker.fit(InMemory(trips.take(holdout.known)), InMemory(), context)
            )

    def adapted(self, trained: TrainedLinker, known: Trajectories, protected: Trajectories) -> Fitted | None:
        """After practice on known trips that it has protected in the same way, if the linker can do that."""
        with silenced():
            context = dataclasses.replace(self.context, threat=trained.threat)
            return self.linker.adapt(trained.fitted, known, protected, context)

    def link(self, scorer: Scorer, queries: Trajectories) -> Hits:
        """A query's `user` is the truth. It tells which trips share a pseudonym, and is not shown to the scorer."""
        people = np.unique(queries.user)
        trip_hit = np.zeros(len(queries), bool)
        person_hit = np.zeros(len(people), bool)
        is_published = queries.lengths > 0
        if is_published.any():
            scores = score_all(scorer, queries.take(is_published), self.context.users)
            true = queries.user[is_published]
            trip_hit[is_published] = true_rank(scores, true) == 1
            shown = np.unique(true)
            people_at_once = max(1, POOLED_TRIPS_AT_ONCE * len(shown) // len(true))
            for some in (shown[piece] for piece in ragged.pieces(len(shown), people_at_once)):
                rows = np.isin(true, some)
                pooled = scores.take(rows).pooled(np.searchsorted(some, true[rows]), self.context.users)
                person_hit[np.searchsorted(people, some)] = true_rank(pooled, some) == 1
        return Hits(queries.user, trip_hit, people, person_hit)
