"""The attacker: a linker, trained on the trips that it knows and pointed at those that are held out."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Integer

from tulse_jax.core import ragged
from tulse_jax.core.console import silenced
from tulse_jax.core.errors import TooLittleData
from tulse_jax.data.holdout import Holdout
from tulse_jax.data.parts import InMemory
from tulse_jax.data.segment import thin
from tulse_jax.data.settings import DataSettings
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.detector import Detector
from tulse_jax.linking.linker import Context, Fitted, Linker
from tulse_jax.linking.threat import ThreatModel
from tulse_jax.privacy.sample import Sample

POINTS_PER_TRIP = 96
"""The linker sees at most so many, evenly spread."""


def as_linker_input(trips: Trajectories, settings: DataSettings) -> Trajectories:
    """Gridded and thinned afresh, as a protection may have moved the points, with at most POINTS_PER_TRIP each."""
    cell = trips.on_grid(settings.cell_meters).cell
    kept = thin(trips.time_us, ragged.changes(trips.trajectory_index, cell), settings.thinning_base)
    return dataclasses.replace(trips, cell=cell, kept=kept).thinned().spread(POINTS_PER_TRIP)


@dataclasses.dataclass(frozen=True)
class Hits:
    """What an attack achieved: the truth, and whom it named, or -1."""

    trip: Integer[np.ndarray, " trips"]
    """The raw one."""
    trip_user: Integer[np.ndarray, " trips"]
    trip_named: Integer[np.ndarray, " trips"]
    person: Integer[np.ndarray, " people"]
    """Once for each pseudonym in each attack, with all its trips pooled."""
    person_named: Integer[np.ndarray, " people"]

    @property
    def trip_hit(self) -> Bool[np.ndarray, " trips"]:
        return self.trip_named == self.trip_user

    @property
    def person_hit(self) -> Bool[np.ndarray, " people"]:
        return self.person_named == self.person

    def among(self, is_tested: Bool[np.ndarray, " everybody"]) -> Hits:
        trips = is_tested[self.trip_user]
        people = is_tested[self.person]
        return Hits(
            self.trip[trips],
            self.trip_user[trips],
            self.trip_named[trips],
            self.person[people],
            self.person_named[people],
        )

    @classmethod
    def join(cls, parts: Sequence[Hits]) -> Hits:
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(*(np.concatenate([np.zeros(0, int), *(getattr(part, name) for part in parts)]) for name in names))


@dataclasses.dataclass(frozen=True)
class TrainedLinker:
    """On the known side of a holdout."""

    holdout: Holdout
    rehearsals: Sequence[Holdout]
    """Within the known side."""
    threat: ThreatModel
    fitted: Fitted

    def for_trips(self, rows: np.ndarray) -> TrainedLinker:
        """For other cuts of the same points, where each trip goes with the one in its row."""
        rehearsals = [each.take(rows) for each in self.rehearsals]
        return dataclasses.replace(self, holdout=self.holdout.take(rows), rehearsals=rehearsals)


@dataclasses.dataclass(frozen=True)
class Attacker:
    """The methods that it will train."""

    linker: Linker
    detector: Detector
    context: Context
    sample: Sample | None = None

    @property
    def _training_sample(self) -> Sample | None:
        """A classifier's weights belong to its users, so it must see them all."""
        return self.sample if self.linker.fitted.takes_gallery else None

    def trains_on(self, trips: Trajectories) -> Bool[np.ndarray, " trips"]:
        sample = self._training_sample
        return sample.is_trained_on[trips.user] if sample else np.ones(len(trips), bool)

    def _with_context(self, known: Trajectories, threat: ThreatModel) -> tuple[Trajectories, Context]:
        context = dataclasses.replace(self.context, threat=threat)
        if not self._training_sample:
            return known, context
        users, known = known.renumbered()
        return known, dataclasses.replace(context, users=len(users))

    def train(
        self, trips: Trajectories, holdout: Holdout, rehearsals: Sequence[Holdout], threat: ThreatModel
    ) -> TrainedLinker | None:
        """None where there is too little to learn from."""
        if not self.context.users or not holdout.is_usable(trips):
            return None
        known, context = self._with_context(trips.take(holdout.known & self.trains_on(trips)), threat)
        with silenced(), contextlib.suppress(TooLittleData):
            return TrainedLinker(holdout, rehearsals, threat, self.linker.fit(InMemory(known), InMemory(), context))
        return None

    def adapted(self, trained: TrainedLinker, known: Trajectories, protected: Trajectories) -> TrainedLinker:
        """After practice on known trips as they were published, if the linker can do that."""
        known, context = self._with_context(known, trained.threat)
        with silenced():
            fitted = self.linker.adapt(trained.fitted, known, dataclasses.replace(protected, user=known.user), context)
        return dataclasses.replace(trained, fitted=fitted or trained.fitted)


@dataclasses.dataclass(frozen=True)
class Linkers:
    """Those that have been trained on some raw data."""

    attacker: Attacker
    preparing: DataSettings
    trips: Trajectories
    """The raw ones, as linkers take them."""
    same_period: Sequence[TrainedLinker]
    past: TrainedLinker | None
    results: dict[bytes, Any] = dataclasses.field(default_factory=dict, init=False)
    """What they have achieved, by the digest of the release."""
