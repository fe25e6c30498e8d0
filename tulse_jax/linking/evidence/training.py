"""The evidence network's training examples, and its task for the loop."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax

from tulse_jax.core.errors import TooLittleData
from tulse_jax.data.shards import host_rows
from tulse_jax.linking.evidence import packs
from tulse_jax.linking.evidence.episodes import Episode, episodes
from tulse_jax.linking.evidence.known import Known
from tulse_jax.linking.evidence.marks import marks_of
from tulse_jax.linking.evidence.network import ABSENT, MISSED, EvidenceNetwork
from tulse_jax.linking.evidence.statistics import View
from tulse_jax.training import hosts, precision
from tulse_jax.training.settings import TrainSettings
from tulse_jax.training.task import Batch, Params, Task

POINTS = 240_000
CANDIDATES = 18  # The nearest rivals teach the most, so training needs fewer than scoring.
EPOCHS = 3
BATCH_TRAJECTORIES = 96
MOST_BATCH_PACKS = 16
LEARNING_RATE = 1e-2
PARALLEL_GALLERY_POINTS = 2_000_000


def rehearse(known: Known, episode: Episode) -> list[Batch]:
    """The packs of one episode, with the right answer for each slot."""
    asked = known.trajectories.only_points(~episode.withheld) if known.disguised is None else known.disguised
    shown, batches = episode.queries[asked.lengths[episode.queries] > 0], []
    if not len(shown):
        return []
    gallery, retriever = known.index(episode.view == View.DATED, episode.known)
    queries = asked.take(shown)
    marks, views = marks_of(queries, known.timezone), np.full(len(shown), episode.view)
    for rows in packs.layout(queries.lengths):
        batch = packs.fill(gallery, retriever, marks, queries.offsets, views, rows, CANDIDATES)
        true = known.trajectories.user[shown[rows]]
        is_true = batch["users"] == true[..., None]
        other = CANDIDATES + 2 + np.where(gallery.points[true] > 0, MISSED, ABSENT)
        batch["label"] = np.where(is_true.any(-1), is_true.argmax(-1), other).astype(np.int32)
        batch["weight"] = (rows >= 0).astype(np.float32)
        batches.append(batch | {"statistics": batch["statistics"].astype(np.float16)})
    return batches


def examples_of(known: Known, split: str, dates: bool, seed: int, points: int) -> list[Batch]:
    """One pack each. They stay where they were made, as joining them would double the largest use of memory."""
    planned = episodes(known.trajectories, split, dates, points, np.random.default_rng(seed))
    with ThreadPoolExecutor(packs.THREADS) as pool:
        # Large galleries are built on this thread: what another one frees, the allocator keeps for that one.
        each = pool.map if len(known.trajectories.cell) < PARALLEL_GALLERY_POINTS else map
        batches = [batch for some in each(lambda episode: rehearse(known, episode), planned) for batch in some]
    if not batches:
        raise TooLittleData("The evidence linker needs users with two or more training trajectories.")
    return [dict(zip(batch, pack, strict=True)) for batch in batches for pack in zip(*batch.values(), strict=True)]


def scaling_of(examples: list[Batch]) -> np.ndarray:
    """The mean of each statistic, and one over its deviation. One that never varied must not count later."""
    sample = examples[:: max(1, len(examples) // 200)]
    values = np.concatenate([pack["statistics"][pack["slot"] >= 0] for pack in sample], dtype=np.float32)
    deviation = values.std((0, 1), np.float64)
    return np.stack([values.mean((0, 1), np.float64), (deviation > 1e-4) / np.maximum(deviation, 0.05)]).astype(
        np.float32
    )


def task_of(
    examples: list[Batch], scaling: np.ndarray, settings: TrainSettings, evaluate: Callable[[Params], float | None]
) -> Task:
    count, host, network = len(examples), hosts.this_host(), EvidenceNetwork()
    per_pack = float(sum(pack["weight"].sum() for pack in examples) / count)
    size = max(1, round((settings.batch_size or min(BATCH_TRAJECTORIES, MOST_BATCH_PACKS * per_pack)) / per_pack))
    steps = -(-count // size)

    def stacked(rows: np.ndarray) -> Batch:
        """A host's share of the last batch may be empty."""
        return {
            name: np.array([examples[row][name] for row in rows], first.dtype).reshape(-1, *first.shape)
            for name, first in examples[0].items()
        }

    def batches(epoch: int) -> Iterator[tuple[int, Batch]]:
        order = np.random.default_rng([settings.seed, epoch]).permutation(count)
        for rows in np.split(order, np.arange(size, count, size)):
            yield 0, stacked(rows[host_rows(len(rows), host)])

    def loss(params: Params, scaling: jax.Array, batch: Batch) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(network.apply(params, scaling, batch), batch["label"])
        return (losses * batch["weight"]).sum() / (size * per_pack)

    shape = stacked(np.zeros(-(-size // host[1]), int))
    rate = LEARNING_RATE if settings.learning_rate is None else settings.learning_rate
    # The schedule does not follow --epochs, so that a longer run passes through a shorter one.
    schedule = optax.warmup_cosine_decay_schedule(0, rate, min(30, steps), EPOCHS * steps, rate / 50)
    return Task(
        init=lambda key: network.init(key, scaling, shape),
        loss=loss,
        optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, b2=0.99, weight_decay=0.05)),
        shapes=[shape],
        batches=batches,
        steps_per_epoch=steps,
        epochs=settings.epochs or EPOCHS,
        evaluate=evaluate,
        precision=precision.resolve(settings.precision),
        constants=scaling,
    )
