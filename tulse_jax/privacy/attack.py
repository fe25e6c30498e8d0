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
from tulse_jax.linking.evidence.linker import EvidenceLinker, FittedEvidence
from tulse_jax.linking.evidence.packs import spread_points
from tulse_jax.linking.linker import Context, Fitted, Linker, Scorer, score_all
from tulse_jax.linking.ranking import true_rank
from tulse_jax.linking.threat import ThreatModel

MOST_POINTS = 96
ADAPTING_POINTS = 40_000
POOLED_TRIPS_AT_ONCE = 20_000


def as_linker_input(trips: Trajectories, settings: DataSettings) -> Trajectories:
    """Gridded and thinned afresh, as a protection may have moved the points, with at most MOST_POINTS each."""
    cell = trips.cell
    if trips.has_coordinates:
        cell = grid.cell_index(trips.latitude, trips.longitude, settings.cell_meters)
    kept = thin(trips.time_us, ragged.changes(trips.trajectory_index, cell), settings.thinning_base)
    thinned = dataclasses.replace(trips, cell=cell, kept=kept).thinned()
    points, lengths = spread_points(thinned.offsets[:-1], thinned.lengths, MOST_POINTS)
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
class Linked:
    """What an attack achieved. A trip that a protection emptied counts as not linked."""

    trip_user: Integer[np.ndarray, " trips"]
    trip_hit: Bool[np.ndarray, " trips"]
    person: Integer[np.ndarray, " people"]
    """Each user once for each attack, with all their trips pooled."""
    person_hit: Bool[np.ndarray, " people"]

    @classmethod
    def join(cls, parts: Sequence["Linked"]) -> "Linked":
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in dataclasses.fields(cls)))


@dataclasses.dataclass(frozen=True)
class Attack:
    """An attacker that has been trained on the known side of a holdout."""

    holdout: Holdout
    fitted: Fitted


@dataclasses.dataclass(frozen=True)
class Attacker:
    linker: Linker
    context: Context

    def train(self, trips: Trajectories, holdout: Holdout, threat: ThreatModel) -> Attack:
        with silenced():
            context = dataclasses.replace(self.context, threat=threat)
            return Attack(holdout, self.linker.fit(InMemory(trips.take(holdout.known)), InMemory(), context))

    def adapted(self, fitted: Fitted, known: Trajectories, protected: Trajectories) -> Fitted | None:
        """After practice on known trips that it has protected in the same way. Only the evidence linker can."""
        if not (isinstance(self.linker, EvidenceLinker) and isinstance(fitted, FittedEvidence)):
            return None
        brief = dataclasses.replace(self.linker, training_points=ADAPTING_POINTS)
        with silenced():
            return brief.adapt(fitted, known, protected, dataclasses.replace(self.context, threat=fitted.threat))

    def link(self, scorer: Scorer, queries: Trajectories) -> Linked:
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
            for some in np.array_split(shown, min(len(shown), ragged.stride_for(len(true), POOLED_TRIPS_AT_ONCE))):
                rows = np.isin(true, some)
                pooled = scores.take(rows).pooled(np.searchsorted(some, true[rows]), self.context.users)
                person_hit[np.searchsorted(people, some)] = true_rank(pooled, some) == 1
        return Linked(queries.user, trip_hit, people, person_hit)
