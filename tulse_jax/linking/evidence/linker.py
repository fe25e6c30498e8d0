"""The evidence linker."""

import dataclasses
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from etils import epath
from scipy import special

from tulse_jax.data import clock
from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence import packs
from tulse_jax.linking.evidence import training
from tulse_jax.linking.evidence.calibration import NEUTRAL
from tulse_jax.linking.evidence.calibration import Opinion
from tulse_jax.linking.evidence.known import Known
from tulse_jax.linking.evidence.marks import marks_of
from tulse_jax.linking.evidence.network import ABSENT
from tulse_jax.linking.evidence.network import EvidenceNetwork
from tulse_jax.linking.evidence.retrieval import MOST_CANDIDATES
from tulse_jax.linking.evidence.statistics import View
from tulse_jax.linking.linker import Linker
from tulse_jax.linking.scores import Scores
from tulse_jax.training import precision
from tulse_jax.training import weights
from tulse_jax.training.compiling import jit
from tulse_jax.training.progress import Progress
from tulse_jax.training.task import Batch
from tulse_jax.training.task import Params

MANY_USERS, CANDIDATES_AMONG_MANY = 10_000, 24
WATCHED_POINTS = 15_000


class EvidenceLinker(Linker):
    has_gallery = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._apply = jit(precision.in_precision(EvidenceNetwork().apply, precision.resolve(self.training.precision)))
        self._timezone, self._split = self.dataset.read_settings.timezone, self.dataset.manifest["split"]
        self.arrays.setdefault(
            "candidates", np.array(CANDIDATES_AMONG_MANY if self.users > MANY_USERS else MOST_CANDIDATES)
        )
        self._candidates = int(self.arrays["candidates"])

    @property
    def uses_dates(self) -> bool:
        return self.settings.dates

    def scores_per_trajectory(self) -> int:
        return self._candidates

    def use_gallery(self, gallery: Trajectories, users: int) -> None:
        vars(self).pop("_index", None)  # Make room first.
        self._use(Known(gallery, users, self._timezone))

    def _use(self, known: Known) -> None:
        self.users, self._original_user = known.users, known.original_user
        self._index = known.index(self.settings.dates)

    def views(self, queries: Trajectories) -> np.ndarray:
        if not self.settings.dates or self._split == "chronological":
            # Under that split, whose date the gallery covers is an artefact that would give the answer away.
            return np.full(len(queries), View.RECENT if self.settings.dates else View.BLIND)
        gallery, seconds = self._index[0], queries.start_us // clock.SECOND_US
        return np.select([gallery.covers(seconds), seconds > gallery.end_seconds], [View.DATED, View.LATER], View.BLIND)

    def _filler(self, queries: Trajectories, views: np.ndarray) -> Callable[[np.ndarray], Batch]:
        (gallery, retriever), marks = self._index, marks_of(queries, self._timezone)
        return lambda slots: packs.fill(gallery, retriever, marks, queries.offsets, views, slots, self._candidates)

    def _weigh(self, batch: Batch, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """The candidates and logits of each slot."""
        count = len(batch["users"])
        if count < packs.PACKS_AT_ONCE:
            batch = {name: np.resize(a, (packs.PACKS_AT_ONCE, *a.shape[1:])) for name, a in batch.items()}
        return batch["users"][:count], np.asarray(self._apply(params, self.arrays["scaling"], batch))[:count]

    def _opinion(self, layout: list[np.ndarray], weighed: Iterable[tuple[np.ndarray, np.ndarray]]) -> Opinion:
        slots, gallery = np.concatenate(layout), self._index[0]
        order = np.argsort(slots[slots >= 0])
        users, logits = (np.concatenate(each)[slots >= 0][order] for each in zip(*weighed, strict=True))
        return Opinion(
            np.where(users < 0, -1, self._original_user[users]),
            logits.astype(np.float64),
            np.log1p(gallery.trajectories[users]),
            int(np.count_nonzero(gallery.points)) <= self._candidates,
        )

    def _ask(self, queries: Trajectories, views: np.ndarray) -> Opinion:
        params, layout = weights.unflatten(self.arrays), packs.layout(queries.lengths)
        fill = self._filler(queries, views)
        with ThreadPoolExecutor(packs.THREADS) as pool:
            return self._opinion(layout, pool.map(lambda slots: self._weigh(fill(slots), params), layout))

    def score(self, queries: Trajectories) -> Scores:
        opinion = self._ask(queries, views := self.views(queries))
        if self._split != "temporal" and (later := views == View.LATER).any():
            # Training saw few futures and overrates recency, so the view without dates gets half the say.
            undated = self._ask(queries.take(later), np.full(later.sum(), View.BLIND))
            opinion.logits[later] = (opinion.logits[later] + undated.logits) / 2
        log_probability = opinion.log_probability(self.arrays["calibration"])[:, :-1]
        return Scores(opinion.users, log_probability, special.softmax(opinion.logits, 1)[:, ABSENT])

    def _watched(self, validation: Trajectories) -> tuple[Trajectories, np.ndarray]:
        """The validation set, or a sample of a large one, and the weight of each trajectory."""
        order = np.argsort(ragged.mix(validation.start_us, validation.cell[validation.offsets[:-1]]))
        validation = validation.take(
            order[np.cumsum(np.minimum(validation.lengths[order], packs.PACK_POINTS)) <= WATCHED_POINTS]
        )
        if self._split != "given":
            return validation, np.ones(len(validation))
        # That split's validation set has a few of each user, and its test set need not.
        sizes = self._index[0].trajectories[np.argsort(self._original_user)] + 1
        return validation, sizes[validation.user] / np.bincount(validation.user)[validation.user]

    def fit(self, checkpoints: epath.Path) -> Progress:
        return self.fit_on(self.dataset.load(["train"]), self.dataset.load(["validation"]), checkpoints)

    def fit_on(
        self,
        labelled: Trajectories,
        validation: Trajectories,
        checkpoints: epath.Path,
        points: int = training.POINTS,
        disguised: Trajectories | None = None,
    ) -> Progress:
        """With `disguised`, the same trajectories under a protection, a trained linker goes on to adapt to it."""
        from tulse_jax.training.loop import train  # Orbax is slow to import
        from tulse_jax.training.loop import and scoring does without it.

        known = Known(labelled, self.users, self._timezone, disguised)
        examples = training.examples_of(known, self._split, self.settings.dates, self.training.seed, points)
        self.arrays = {"scaling": training.scaling_of(examples), "calibration": NEUTRAL} | self.arrays
        self._use(known)
        del known, labelled
        watched, importance = self._watched(validation)
        layout = packs.layout(watched.lengths)
        filled = list(map(self._filler(watched, self.views(watched)), layout)) if layout else []

        def opinion(params: Params) -> Opinion:
            return self._opinion(layout, (self._weigh(batch, params) for batch in filled))

        def evaluate(params: Params) -> float | None:
            return opinion(params).likelihood(NEUTRAL, watched.user, importance) if layout else None

        task = training.task_of(examples, self.arrays["scaling"], self.training, evaluate)
        if disguised is not None:
            task = dataclasses.replace(task, init=lambda _: weights.unflatten(self.arrays))
        params, progress = train(task, self.training, checkpoints)
        self.arrays |= weights.flatten(params)
        if layout:
            self.arrays["calibration"] = opinion(params).calibrate(watched.user, importance)
        return progress
