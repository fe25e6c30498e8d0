"""The evidence network's training examples, and its task for the loop."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
from jaxtyping import Bool, Float

from tulse_jax.core.errors import TooLittleData
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence import packs
from tulse_jax.linking.evidence.episodes import Episode, episodes
from tulse_jax.linking.evidence.known import Known
from tulse_jax.linking.evidence.marks import marks_of
from tulse_jax.linking.evidence.network import ABSENT, MISSED, EvidenceNetwork
from tulse_jax.linking.evidence.statistics import View
from tulse_jax.linking.settings import EvidenceSettings
from tulse_jax.linking.threat import ThreatModel
from tulse_jax.training import buckets, hosts, precision
from tulse_jax.training.task import Batch, Task, Variables

CANDIDATES = 16  # The nearest rivals teach the most, so training needs fewer than scoring.
BATCH_TRAJECTORIES = 96
MOST_BATCH_PACKS = 16
PARALLEL_GALLERY_POINTS = 2_000_000
SCALING_PACKS = 200
CONSTANT_DEVIATION = 1e-4
LEAST_DEVIATION = 0.05
WARM_UP_STEPS = 30
LAST_RATE_SHARE = 1 / 50
MAX_GRADIENT_NORM = 1.0
ADAM_B2 = 0.99
WEIGHT_DECAY = 0.4
UNKNOWN_CODE = -1
POINTS_PER_EPOCH_TRAJECTORY = 6
"""An epoch ends after so many times fewer trajectories than `training_points`. Asked more, it learns them by heart."""


def _blanked(queries: Trajectories, is_blank: Bool[np.ndarray, "queries columns"]) -> Trajectories:
    if queries.extras is None:
        return queries
    return dataclasses.replace(
        queries, extras=np.where(is_blank[queries.trajectory_index], UNKNOWN_CODE, queries.extras)
    )


def packs_of(known: Known, episode: Episode, names: Sequence[str]) -> list[Batch]:
    """With the right answer for each slot."""
    asked = known.trajectories.only_points(~episode.withheld) if known.protected is None else known.protected
    shown = episode.queries[asked.lengths[episode.queries] > 0]
    if not len(shown):
        return []
    index = known.index(episode.view == View.DATED, episode.in_gallery)
    trajectories = _blanked(asked.take(shown), episode.is_blank[shown])
    queries = packs.Queries(
        marks_of(trajectories, known.timezone), trajectories.offsets, np.full(len(shown), episode.view)
    )
    batches = []
    for slots in packs.layout(trajectories.lengths):
        batch = packs.fill(index, queries, slots, CANDIDATES, names)
        true = known.trajectories.user[shown[slots]]
        is_true = batch["users"] == true[..., None]
        outcomes = CANDIDATES + 2
        if_no_candidate = outcomes + np.where(index.gallery.points[true] > 0, MISSED, ABSENT)
        batch["label"] = np.where(is_true.any(-1), is_true.argmax(-1), if_no_candidate).astype(np.int32)
        batch["weight"] = (slots >= 0).astype(np.float32)
        batch["statistics"] = batch["statistics"].astype(np.float16)
        batches.append(batch)
    return batches


def examples_of(known: Known, threat: ThreatModel, settings: EvidenceSettings, names: Sequence[str]) -> list[Batch]:
    """One pack each. They stay where they were made, as joining them would double the largest use of memory."""
    random = np.random.default_rng(settings.seed)
    planned = episodes(known.trajectories, threat, settings.dates, settings.training_points, random)
    with ThreadPoolExecutor(packs.THREADS) as pool:
        # Large galleries are built on this thread: what another one frees, the allocator keeps for that one.
        each = pool.map if len(known.trajectories.cell) < PARALLEL_GALLERY_POINTS else map
        batches = [batch for some in each(lambda episode: packs_of(known, episode, names), planned) for batch in some]
    if not batches:
        raise TooLittleData("The evidence linker needs users with two or more training trajectories.")
    return [dict(zip(batch, pack, strict=True)) for batch in batches for pack in zip(*batch.values(), strict=True)]


def scaling_of(examples: list[Batch]) -> Float[np.ndarray, "2 statistics"]:
    """The mean of each statistic, and one over its deviation. One that never varied must not count later."""
    sample = examples[:: max(1, len(examples) // SCALING_PACKS)]
    values = np.concatenate([pack["statistics"][pack["slot"] >= 0] for pack in sample], dtype=np.float32)
    mean = values.mean((0, 1), np.float64)
    deviation = values.std((0, 1), np.float64)
    scale = np.where(deviation > CONSTANT_DEVIATION, 1 / np.maximum(deviation, LEAST_DEVIATION), 0)
    return np.stack([mean, scale]).astype(np.float32)


def _optimizer(learning_rate: float, steps_per_epoch: int) -> optax.GradientTransformation:
    """The schedule does not follow `epochs`, so that a longer run passes through a shorter one."""
    warm_up = min(WARM_UP_STEPS, steps_per_epoch)
    steps = EvidenceSettings.epochs * steps_per_epoch
    schedule = optax.warmup_cosine_decay_schedule(0, learning_rate, warm_up, steps, LAST_RATE_SHARE * learning_rate)
    adam = optax.adamw(schedule, b2=ADAM_B2, weight_decay=WEIGHT_DECAY)
    return optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), adam)


def task_of(
    network: EvidenceNetwork,
    examples: list[Batch],
    scaling: np.ndarray,
    settings: EvidenceSettings,
    evaluate: Callable[[Variables], float | None],
) -> Task:
    host = hosts.this_host()
    trajectories_per_pack = float(sum(pack["weight"].sum() for pack in examples) / len(examples))
    batch_trajectories = settings.batch_size or min(BATCH_TRAJECTORIES, round(MOST_BATCH_PACKS * trajectories_per_pack))
    batch_packs = max(1, round(batch_trajectories / trajectories_per_pack))
    # The step holds these round numbers alone, so that the folds of an audit share one compiled program.
    most_steps = math.ceil(settings.training_points / POINTS_PER_EPOCH_TRAJECTORY / batch_trajectories)
    epoch_packs = min(len(examples), most_steps * batch_packs)
    steps = math.ceil(epoch_packs / batch_packs)
    order = np.random.default_rng(settings.seed).permutation(len(examples))

    def stacked(rows: np.ndarray) -> Batch:
        return {
            name: np.array([examples[row][name] for row in rows], first.dtype).reshape(-1, *first.shape)
            for name, first in examples[0].items()
        }

    def batches(epoch: int) -> Iterator[tuple[int, Batch]]:
        random = np.random.default_rng([settings.seed, epoch])
        asked = order.take(epoch * epoch_packs + np.arange(epoch_packs), mode="wrap")
        return ((0, stacked(asked[rows])) for rows in buckets.shuffled(epoch_packs, batch_packs, host, random))

    def loss(variables: Variables, scaling: jax.Array, batch: Batch) -> tuple[jax.Array, Variables]:
        logits = network.apply(variables, scaling, batch)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
        return (losses * batch["weight"]).sum() / batch_trajectories, {}

    shape = stacked(np.zeros(math.ceil(batch_packs / host[1]), int))
    return Task(
        settings=settings,
        init=lambda key: network.init(key, scaling, shape),
        loss=loss,
        optimizer=_optimizer(settings.learning_rate, steps),
        shapes=[shape],
        batches=batches,
        steps_per_epoch=steps,
        evaluate=evaluate,
        measure="log-likelihood",
        precision=precision.resolve(settings.precision),
        constants=scaling,
    )
