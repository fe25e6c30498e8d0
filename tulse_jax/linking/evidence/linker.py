"""The evidence linker's training, calibration and scoring."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from scipy import optimize, special

from tulse_jax.data import ragged
from tulse_jax.data.shards import host_rows
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.errors import InputError
from tulse_jax.linking.evidence import packs
from tulse_jax.linking.evidence.episodes import Episode, episodes
from tulse_jax.linking.evidence.gallery import Gallery
from tulse_jax.linking.evidence.marks import Marks, marks_of
from tulse_jax.linking.evidence.network import ABSENT, MISSED, EvidenceNetwork
from tulse_jax.linking.evidence.retrieval import CANDIDATES, Retriever
from tulse_jax.linking.evidence.statistics import View
from tulse_jax.linking.linker import Linker
from tulse_jax.linking.scores import Scores
from tulse_jax.training import hosts, weights
from tulse_jax.training.progress import Progress
from tulse_jax.training.step import in_precision, jit
from tulse_jax.training.task import Batch, Params, Task

E = lambda k, d: type(d)(os.environ.get(k, d))
TRAINING_POINTS = E("PTS", 110_000)
EPOCHS = E("EP", 4)
BATCH_TRAJECTORIES = E("BS", 96)
LEARNING_RATE = E("LR", 6e-3)
MAX_VALIDATION_TRAJECTORIES = 10_000
THREADS = min(8, os.cpu_count() or 1)


class Known:
    """Trajectories in an order that depends on their content alone, so that users' names change nothing."""

    def __init__(self, trajectories: Trajectories, users: int, timezone: str) -> None:
        signature = np.zeros(users, np.int64)
        np.add.at(signature, trajectories.user[trajectories.owner], ragged.mix(trajectories.time_us, trajectories.cell))
        self.original_user = np.argsort(signature, kind="stable")
        user = np.argsort(self.original_user)[trajectories.user]
        order = np.lexsort((trajectories.cell[trajectories.offsets[:-1]], trajectories.start_us, user))
        self.trajectories = dataclasses.replace(trajectories, user=user).take(order)
        self.marks, self.users = marks_of(self.trajectories, timezone), users

    def index(self, known: np.ndarray | None, dates: bool) -> tuple[Gallery, Retriever]:
        """Of the trajectories in a mask, or of all."""
        owner = self.trajectories.owner
        points = np.arange(len(owner)) if known is None else np.flatnonzero(known[owner])
        user = self.trajectories.user[owner[points]]
        order = np.argsort(user << 34 | self.marks.seconds[points] + 2**33, kind="stable")  # Trajectories may overlap.
        gallery = Gallery(self.marks.take(points[order]), user[order], self.users)
        return gallery, Retriever(gallery, dates)


class EvidenceLinker(Linker):
    has_gallery = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.network = EvidenceNetwork(E("W", 64), E("W2", 32))
        self._apply = jit(self.network.apply)
        self._timezone, self._split = self.dataset.read_settings.timezone, self.dataset.manifest["split"]

    @property
    def uses_dates(self) -> bool:
        return self.settings.dates

    def scores_per_trajectory(self) -> int:
        return CANDIDATES

    def use_gallery(self, gallery: Trajectories, users: int) -> None:
        self.__dict__.pop("_index", None)  # Make room first.
        self._use(Known(gallery, users, self._timezone))

    def _use(self, known: Known) -> None:
        self.users, self._original_user = known.users, known.original_user
        self._index = known.index(None, self.settings.dates)

    def _views(self, queries: Trajectories) -> np.ndarray:
        if not self.settings.dates or self._split == "chronological":
            # Under that split, whose date the gallery covers is an artefact that would give the answer away.
            return np.full(len(queries), View.RECENT if self.settings.dates else View.BLIND)
        gallery, seconds = self._index[0], queries.start_us // 10**6
        return np.select([gallery.covers(seconds), seconds > gallery.end_seconds], [View.DATED, View.LATER], View.BLIND)

    def _fillers(self, queries: Trajectories) -> list[tuple[np.ndarray, functools.partial]]:
        asked = (marks_of(queries, self._timezone), queries.offsets, self._views(queries))
        return [(slots, functools.partial(packs.fill, *self._index, *asked, slots)) for slots in packs.layout(queries.lengths)]

    def _logits(self, batch: Batch, params: Params) -> np.ndarray:
        """[packs, slots, candidates + 2]"""
        count = len(batch["users"])
        if count < packs.PACKS_AT_ONCE:
            batch = {name: np.resize(a, (packs.PACKS_AT_ONCE, *a.shape[1:])) for name, a in batch.items()}
        inputs = in_precision((params, self.arrays["scaling"]), hosts.compute_type(self.training.precision))
        return np.asarray(self._apply(*inputs, batch))[:count]

    def _log_probability(self, logits: np.ndarray, log_size: np.ndarray, calibration: np.ndarray) -> np.ndarray:
        """Of the candidates and of a missed user, given that the owner is known."""
        sharpness, size_weight, missed_shift = calibration
        candidates = special.log_softmax(sharpness * logits[:, :MISSED] + size_weight * log_size, 1)
        missed = logits[:, MISSED, None] + missed_shift
        if np.count_nonzero(self._index[0].points) <= CANDIDATES:
            missed = np.full_like(missed, -1e30)
        return special.log_softmax(np.hstack([candidates, missed]), 1)

    def _raw(self, count: int, results: Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> tuple[np.ndarray, ...]:
        """Candidates, their logits and the log of their trajectories, in the order of the queries."""
        users, logits = np.empty((count, CANDIDATES), np.int64), np.empty((count, CANDIDATES + 2))
        for slots, found, values in results:
            users[slots[slots >= 0]], logits[slots[slots >= 0]] = found[slots >= 0], values[slots >= 0]
        log_size = np.log1p(self._index[0].trajectories[users])
        return np.where(users < 0, -1, self._original_user[users]), logits, log_size

    def score(self, queries: Trajectories) -> Scores:
        params = weights.unflatten(self.arrays)

        def work(item: tuple[np.ndarray, functools.partial]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            batch = item[1]()
            return item[0], batch["users"], self._logits(batch, params)

        with ThreadPoolExecutor(THREADS) as pool:
            users, logits, log_size = self._raw(len(queries), pool.map(work, self._fillers(queries)))
        log_probability = self._log_probability(logits, log_size, self.arrays["calibration"])[:, :-1]
        return Scores(users, log_probability, special.softmax(logits, 1)[:, ABSENT])

    def fit(self, checkpoints: epath.Path) -> Progress:
        from tulse_jax.training.loop import train  # Orbax is slow to import, and scoring does without it.

        known = Known(self.dataset.load(["train"]), self.users, self._timezone)
        examples = self._rehearse(known)
        self._use(known)
        del known
        validation = self.dataset.load(["validation"])
        validation = validation.take(np.argsort(ragged.mix(validation.start_us, validation.cell[validation.offsets[:-1]]))[:MAX_VALIDATION_TRAJECTORIES])
        filled = [(slots, fill()) for slots, fill in self._fillers(validation)] if len(validation) else []

        def validate(params: Params) -> tuple[np.ndarray, ...]:
            results = ((slots, batch["users"], self._logits(batch, params)) for slots, batch in filled)
            users, logits, log_size = self._raw(len(validation), results)
            is_true = users == validation.user[:, None]
            return np.where(is_true.any(1), is_true.argmax(1), CANDIDATES), logits, log_size

        def mean_log_probability(calibration: np.ndarray, label: np.ndarray, *raw: np.ndarray) -> float:
            chosen = self._log_probability(*raw, calibration)[np.arange(len(label)), label]  # type: ignore[call-arg]
            return float(np.maximum(chosen, -30).mean())

        neutral = np.array([1.0, 0, 0])
        task = self._task(examples, lambda params: mean_log_probability(neutral, *validate(params)) if filled else None)
        params, progress = train(task, self.training, checkpoints)
        self.arrays |= weights.flatten(params) | {"calibration": neutral}
        if filled:
            raw = validate(params)
            pull = 5 / len(validation)  # Towards no correction, for a small validation set.
            self.arrays["calibration"] = optimize.minimize(
                lambda values: pull * np.square(values - neutral).sum() - mean_log_probability(values, *raw),
                neutral,
                bounds=[(0.05, 4), (-2, 2), (-5, 5)],
            ).x
        return progress

    def _rehearse(self, known: Known) -> Batch:
        """The packs of all episodes, with the right answer for each slot."""
        trajectories = known.trajectories

        def rehearse(episode: Episode) -> list[Batch]:
            index = known.index(episode.known, bool((episode.views == View.DATED).any()))
            views, batches = np.zeros(len(trajectories), np.int8), []
            views[episode.queries] = episode.views
            for slots in packs.layout(trajectories.lengths[episode.queries]):
                rows = np.where(slots < 0, -1, episode.queries[slots])
                batch = packs.fill(*index, known.marks, trajectories.offsets, views, rows)
                true = trajectories.user[rows]
                is_true = batch["users"] == true[..., None]
                other = CANDIDATES + 2 + np.where(index[0].points[true] > 0, MISSED, ABSENT)
                batch["label"] = np.where(is_true.any(-1), is_true.argmax(-1), other).astype(np.int32)
                batch["weight"] = (rows >= 0).astype(np.float32)
                batches.append(batch | {"statistics": batch["statistics"].astype(np.float16)})
            return batches

        random = np.random.default_rng(self.training.seed)
        planned = episodes(trajectories, self._split, self.settings.dates, TRAINING_POINTS, random)
        with ThreadPoolExecutor(THREADS if len(trajectories.cell) < 2_000_000 else 1) as pool:
            batches = [batch for some in pool.map(rehearse, planned) for batch in some]
        if not batches:
            raise InputError("The evidence linker needs users with two or more training trajectories.")
        return {name: np.concatenate([batch.pop(name) for batch in batches]) for name in list(batches[0])}

    def _task(self, examples: Batch, evaluate: object) -> Task:
        count, host = len(examples["label"]), hosts.this_host()
        sample = np.arange(0, count, max(1, count // 200))
        values = examples["statistics"][sample][examples["slot"][sample] >= 0].astype(np.float32)
        deviation = values.std((0, 1), np.float64)
        # A statistic that never varied in training must not count later.
        self.arrays["scaling"] = np.stack([values.mean((0, 1), np.float64), (deviation > 1e-4) / np.maximum(deviation, 0.05)]).astype(np.float32)
        per_pack = examples["weight"].sum() / count
        size = int(np.clip(round((self.training.batch_size or BATCH_TRAJECTORIES) / per_pack), 1, 16))
        steps, epochs = -(-count // size), self.training.epochs or EPOCHS
        examples["weight"] /= size * per_pack

        def batches(epoch: int) -> Iterator[tuple[int, Batch]]:
            order = np.random.default_rng([self.training.seed, epoch]).permutation(count)
            for rows in np.split(order, np.arange(size, count, size)):
                yield 0, {name: array[rows[host_rows(len(rows), host)]] for name, array in examples.items()}

        def loss(params: Params, scaling: jax.Array, batch: Batch) -> jax.Array:
            logits = self.network.apply(params, scaling, batch)
            return (optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]) * batch["weight"]).sum()

        shape = {name: np.resize(array[:1], (-(-size // host[1]), *array.shape[1:])) for name, array in examples.items()}
        rate = LEARNING_RATE if self.training.learning_rate is None else self.training.learning_rate
        # The schedule does not follow --epochs, so that a longer run passes through a shorter one.
        schedule = optax.warmup_cosine_decay_schedule(0, rate, 30, max(60, EPOCHS * steps), rate / 50)
        return Task(
            init=lambda key: self.network.init(key, jnp.asarray(self.arrays["scaling"]), shape),
            loss=loss,
            optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, b2=0.99, weight_decay=E("WD", 0.02))),
            shapes=[shape],
            batches=batches,
            steps_per_epoch=steps,
            epochs=epochs,
            evaluate=evaluate,
            constants=self.arrays["scaling"],
        )
