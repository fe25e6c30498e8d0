"""The paper's detector: one multi-width network on RT, another on FT, trained on algorithm 3 alone."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from tulse_jax.core import ragged
from tulse_jax.dummies import generators, sections
from tulse_jax.dummies.detector import Detector, Verdicts
from tulse_jax.dummies.sections import TRACK_SECTIONS
from tulse_jax.dummies.tracks import Tracks
from tulse_jax.layers.classifier import dense
from tulse_jax.layers.convolution import MultiWidthConvolution
from tulse_jax.training.task import Batch, Params

DUMMY, REAL = 0, 1
WIDTHS, FILTERS = 7, 128
BRANCHES = ("ft", "rt")


class TwoBranchCnn(nn.Module):
    """Logits [..., branch, class]."""

    separate_banks: bool = False

    @nn.compact
    def __call__(self, batch: Batch) -> jax.Array:
        logits = []
        for name in BRANCHES:
            values = batch[name].reshape(-1, *batch[name].shape[-2:])
            banks = jnp.split(values, 2, -1) if self.separate_banks else [values]
            pooled = [MultiWidthConvolution(WIDTHS, FILTERS, name=f"{name}_{n}")(bank) for n, bank in enumerate(banks)]
            logits.append(dense(jnp.concatenate(pooled, -1), 2, f"{name}_logits"))
        return jnp.stack(logits, 1).reshape(*batch["ft"].shape[:-2], 2, 2)


def total_softmax(logits: np.ndarray, w: float) -> np.ndarray:
    """w softmax(FT) + (1 - w) softmax(RT), as the log odds of a dummy."""
    mixed = special.logsumexp(special.log_softmax(logits, -1), -2, np.array([[w], [1 - w]]))
    return mixed[..., DUMMY] - mixed[..., REAL]


def majority_scores(scores: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For groups 0, 1, ...: the score that more than half of the sections reach, the paper's discrimination of 0.5."""
    counts = np.bincount(group)
    return scores[np.lexsort((-scores, group))][ragged.offsets_of(counts)[:-1] + counts // 2]


class PaperDetector(Detector):
    section_false_alarms = 0.125
    epochs, batch_size, learning_rate = 5, 256, 2e-3
    scored_windows = 64

    def build(self) -> nn.Module:
        self.arrays.setdefault("w", np.array(0.5))
        return TwoBranchCnn(self.settings.filter_banks == "separate")

    def inputs(self, degrees: np.ndarray, segments: np.ndarray) -> Batch:
        return {"ft": sections.feature_trajectory(segments), "rt": sections.relative_trajectory(segments)}

    def verdicts(self, outputs: np.ndarray, moving: np.ndarray) -> Verdicts:
        section = total_softmax(outputs, float(self.arrays["w"]))
        leading = [-np.sort(-section[:, :count])[:, count // 2] for count in range(1, TRACK_SECTIONS + 1)]
        return Verdicts(section, np.stack(leading, 1))

    def trajectory_scores(self, found: Verdicts, trajectory: np.ndarray) -> np.ndarray:
        scored = np.isfinite(found.section)
        return majority_scores(found.section[scored], np.repeat(trajectory, scored.sum(1)))

    def training_dummies(
        self, real: Tracks, crowd: generators.Crowd, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        algorithm_3 = functools.partial(
            generators.segments, turn_degrees=self.settings.turn_degrees, stretch=self.settings.stretch
        )
        return generators.generate(algorithm_3, real.degrees, real.user, 1, crowd, random)[:, 0], np.zeros(len(real))

    def examples(self, real: Tracks, crowd: generators.Crowd, random: np.random.Generator) -> Batch:
        dummy, _ = self.training_dummies(real, crowd, random)
        both = real.half_rewritten([dummy, real.degrees], random)
        segments = sections.segments_of(both).reshape(-1, sections.SECTION_POINTS - 1)
        label = np.repeat(np.array([DUMMY, REAL], np.int32), len(segments) // 2)
        return self.inputs(both, segments) | {"label": label, "weight": sections.moves(segments).astype(np.float32)}

    def loss(self, params: Params, _: None, batch: Batch) -> jax.Array:
        """Each branch has its own: a loss on their mixture can collapse to one class."""
        logits = self.network.apply(params, batch)
        labels = jnp.broadcast_to(batch["label"][:, None], logits.shape[:2])
        return (optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum(1) * batch["weight"]).sum()
