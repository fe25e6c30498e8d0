"""The evidence linker."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data import clock
from tulse_jax.data.clock import Timeline
from tulse_jax.data.parts import InMemory, Shards
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence import early, packs, training
from tulse_jax.linking.evidence.calibration import Calibration, CandidateLogits
from tulse_jax.linking.evidence.known import Known
from tulse_jax.linking.evidence.marks import marks_of
from tulse_jax.linking.evidence.network import ABSENT, EvidenceNetwork
from tulse_jax.linking.evidence.retrieval import MOST_CANDIDATES
from tulse_jax.linking.evidence.statistics import View, statistic_names
from tulse_jax.linking.linker import Context, Fitted, Linker, Scorer
from tulse_jax.linking.scores import Scores
from tulse_jax.linking.settings import EvidenceSettings
from tulse_jax.linking.threat import Knowledge, ThreatModel
from tulse_jax.training import buckets, precision
from tulse_jax.training.inference import Inference
from tulse_jax.training.method import Weights
from tulse_jax.training.task import Batch, Variables

MANY_USERS = 10_000
CANDIDATES_AMONG_MANY = 24
VALIDATION_POINTS = 15_000
ADAPTING_POINTS = 40_000


@functools.cache
def _program(network: EvidenceNetwork, arithmetic: str) -> Inference:
    def candidates_and_logits(weights: tuple[Variables, jax.Array], batch: Batch) -> tuple:
        return batch["users"], network.apply(*weights, batch)

    return Inference(candidates_and_logits, arithmetic)


@dataclasses.dataclass(frozen=True, eq=False)
class FittedEvidence(Weights, Fitted):
    linker: EvidenceLinker
    threat: ThreatModel
    timezone: str
    candidates: int
    statistics: tuple[str, ...]
    """The names of the network's inputs, in order."""
    scaling: Float[np.ndarray, "2 statistics"]
    """The mean of each, and one over its deviation."""
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    has_dates: bool = True
    """Whether its training data had."""
    activation: str = early.ACTIVATION

    @property
    def network(self) -> EvidenceNetwork:
        return EvidenceNetwork(activation=self.activation)

    @property
    def uses_dates(self) -> bool:
        return self.linker.dates and self.has_dates

    def takes_times(self, given: Timeline, trained_on: Timeline) -> bool:
        has_weekdays = {given, trained_on} == {Timeline.DATES, Timeline.WEEKDAYS}
        return given is trained_on or (has_weekdays and not self.uses_dates)

    def with_gallery(self, known: Trajectories) -> EvidenceScorer:
        if missing := sorted(set(self.statistics) - set(statistic_names(known.extra_count))):
            raise InputError(f"This model needs statistics that this code lacks, such as {missing[0]}. Train it again.")
        return EvidenceScorer.of(self, Known(known, known.user_count, self.timezone))


@dataclasses.dataclass(frozen=True, eq=False)
class EvidenceScorer(Scorer):
    fitted: FittedEvidence
    index: packs.Index
    original_user: np.ndarray
    """For each user of the index."""

    @classmethod
    def of(cls, fitted: FittedEvidence, known: Known, points: np.ndarray | None = None) -> EvidenceScorer:
        return cls(fitted, known.index(fitted.uses_dates, points), known.original_user)

    def scores_per_trajectory(self, users: int) -> int:
        return self.fitted.candidates

    def views(self, queries: Trajectories) -> np.ndarray:
        """How each one's date counts."""
        if not self.fitted.uses_dates:
            return np.full(len(queries), View.BLIND)
        if self.fitted.threat.knowledge is Knowledge.OWN_PAST:
            return np.full(len(queries), View.RECENT)
        gallery = self.index.gallery
        seconds = queries.start_us // clock.SECOND_US
        return np.select([gallery.covers(seconds), seconds > gallery.end_seconds], [View.DATED, View.LATER], View.BLIND)

    def packer(self, queries: Trajectories, views: np.ndarray) -> Callable[[np.ndarray], Batch]:
        """From some slots of a layout to the network's batch."""
        fitted = self.fitted
        asked = packs.Queries(marks_of(queries, fitted.timezone), queries.offsets, views)

        def batch_of(slots: np.ndarray) -> Batch:
            batch = packs.fill(self.index, asked, slots, fitted.candidates, fitted.statistics)
            return buckets.filled(batch, packs.PACKS_AT_ONCE)

        return batch_of

    def weigh(self, layout: list[np.ndarray], batch_of: Callable[[int], Batch]) -> CandidateLogits:
        """For the trajectories of a layout, in their own order, from the batch of each of its groups."""
        fitted = self.fitted
        inference = _program(fitted.network, precision.resolve(fitted.linker.precision))
        inference = inference.with_weights((fitted.variables, fitted.scaling))
        outputs = jax.device_get(inference.map(batch_of, range(len(layout)), packs.THREADS))
        slots = np.concatenate(layout)
        order = np.argsort(slots[slots >= 0])
        users, logits = (np.concatenate(each)[: len(slots)][slots >= 0][order] for each in zip(*outputs, strict=True))
        gallery = self.index.gallery
        return CandidateLogits(
            users=np.where(users < 0, -1, self.original_user[users]),
            logits=logits.astype(np.float64),
            log_size=np.log1p(gallery.trajectories[users]),
            is_complete=int(np.count_nonzero(gallery.points)) <= fitted.candidates,
        )

    def _logits(self, queries: Trajectories, views: np.ndarray) -> CandidateLogits:
        layout = packs.layout(queries.lengths)
        batch_of = self.packer(queries, views)
        return self.weigh(layout, lambda group: batch_of(layout[group]))

    def score(self, queries: Trajectories) -> Scores:
        views = self.views(queries)
        found = self._logits(queries, views)
        is_later = views == View.LATER
        if is_later.any() and self.fitted.threat.knowledge is not Knowledge.PAST:
            # For dates after the gallery, average with the date-free score: alone, the dated one overrates recent
            # visits, unless that is what it was trained for.
            undated = self._logits(queries.take(is_later), np.full(is_later.sum(), View.BLIND))
            found.logits[is_later] = (found.logits[is_later] + undated.logits) / 2
        log_probability = found.log_probability(self.fitted.calibration)[:, :-1]
        return Scores(found.users, log_probability, absent=special.softmax(found.logits, 1)[:, ABSENT])


class _Validation:
    """The validation set, or a sample of a large one. Its statistics do not depend on the weights, and are kept."""

    def __init__(self, fitted: FittedEvidence, known: Known, held_out: Trajectories) -> None:
        threat = fitted.threat
        earlier = None
        if threat.knowledge is Knowledge.PAST and len(held_out):
            # Newcomers' trips are trained on, but in the gallery they would cover dates that are to lie after it.
            is_earlier = known.trajectories.time_us < held_out.start_us.min()
            earlier = is_earlier if is_earlier.any() else None
        scorer = EvidenceScorer.of(fitted, known, earlier)
        order = np.argsort(ragged.mix(held_out.start_us, held_out.cell[held_out.offsets[:-1]]))
        points = np.cumsum(np.minimum(held_out.lengths[order], packs.PACK_POINTS))
        sample = held_out.take(order[points <= VALIDATION_POINTS])
        self._scorer = scorer
        self._user = sample.user
        self._layout = packs.layout(sample.lengths)
        self._batches = list(map(scorer.packer(sample, scorer.views(sample)), self._layout)) if self._layout else []
        self._weight = np.ones(len(sample))
        if threat.knowledge is Knowledge.SAME_PERIOD and not threat.users_asked_equally:
            # The validation set has a few trajectories of each user, and the queries will not.
            sizes = scorer.index.gallery.trajectories[np.argsort(scorer.original_user)] + 1
            self._weight = sizes[sample.user] / np.bincount(sample.user)[sample.user]

    def _logits(self, variables: Variables) -> CandidateLogits:
        scorer = dataclasses.replace(self._scorer, fitted=self._scorer.fitted.with_variables(variables))
        return scorer.weigh(self._layout, self._batches.__getitem__)

    def log_likelihood(self, variables: Variables) -> float | None:
        return self._logits(variables).log_likelihood(Calibration(), self._user, self._weight) if self._layout else None

    def calibration(self, variables: Variables) -> Calibration:
        return self._logits(variables).calibrate(self._user, self._weight) if self._layout else Calibration()


@dataclasses.dataclass(frozen=True)
class EvidenceLinker(EvidenceSettings, Linker):
    fitted: ClassVar[type[FittedEvidence]] = FittedEvidence

    @property
    def uses_dates(self) -> bool:
        return self.dates

    def fit(self, train: Shards, validation: Shards, context: Context) -> FittedEvidence:
        return self._fit(train, validation, context)

    def adapt(
        self, fitted: FittedEvidence, known: Trajectories, protected: Trajectories, context: Context
    ) -> FittedEvidence:
        brief = dataclasses.replace(self, training_points=ADAPTING_POINTS)
        return brief._fit(InMemory(known), InMemory(), context, fitted, protected)

    def _fit(
        self,
        train: Shards,
        validation: Shards,
        context: Context,
        start: FittedEvidence | None = None,
        protected: Trajectories | None = None,
    ) -> FittedEvidence:
        known = Known(train.load(), context.users, context.timezone, protected)
        if start:
            names, activation = start.statistics, start.activation
        elif context.trainer.resumes_first_release():
            names, activation = early.statistic_names(), early.ACTIVATION
        else:
            names, activation = statistic_names(known.trajectories.extra_count), EvidenceNetwork.activation
        examples = training.examples_of(
            known, context.threat, dataclasses.replace(self, dates=self.dates and context.has_dates), names
        )
        candidates = self.candidates or (CANDIDATES_AMONG_MANY if context.users > MANY_USERS else MOST_CANDIDATES)
        untrained = start or self.fitted(
            self,
            context.threat,
            context.timezone,
            candidates,
            names,
            training.scaling_of(examples),
            has_dates=context.has_dates,
            activation=activation,
        )
        held_out = _Validation(untrained, known, validation.load())
        del known  # It is as large as the gallery.

        task = training.task_of(untrained.network, examples, untrained.scaling, self, held_out.log_likelihood)
        if start:
            task = dataclasses.replace(task, init=lambda _: start.variables)
        variables, _ = context.trainer.run(task)
        return untrained.with_variables(variables, calibration=held_out.calibration(variables))
