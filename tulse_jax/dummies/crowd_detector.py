"""Our detector. It sees speed and acceleration, the crowd's traffic, and five sections at a time."""

import dataclasses
import functools
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Complex, Float, Integer
from scipy import special

from tulse_jax.core.errors import InputError
from tulse_jax.dummies import generators, sections
from tulse_jax.dummies.detector import Verdicts, Windows
from tulse_jax.dummies.generators import Crowd, Generate
from tulse_jax.dummies.network import FittedNetwork, NetworkDetector
from tulse_jax.dummies.sections import TRACK_SECTIONS
from tulse_jax.dummies.settings import CrowdSettings, listed
from tulse_jax.dummies.tracks import Tracks
from tulse_jax.dummies.traffic import Traffic, TrafficByFold
from tulse_jax.layers.arrays import Array
from tulse_jax.layers.dense import dense
from tulse_jax.training.method import Context
from tulse_jax.training.task import Batch

SHARES = {"mn": 0.12, "mln": 0.06, "adtga": 0.32, "rotation": 0.24, "random": 0.06, "segments": 0.2}
"""Of the training dummies. Replayed tracks are real, so there is nothing to learn of them."""
FURTHER_GENERATOR_SHARE = 0.2
ROTATION_WEIGHT = 0.4
SEGMENTS_WEIGHT = 0.1
"""In a verdict, chosen on validation users. One section hardly shows these two, which would use up the false alarms."""
TOGETHER_SHARE = 0.2
"""Of a window's score. The rest is the mean of its sections' own, which carries over better to unseen generators."""
UNMAPPED_SHARE = 0.2
COARSE_SHARE = 0.08
COARSE_DECIMALS = 4
"""Some files are saved so. Untrained, the network takes the steps of that grid for a dummy's jitter."""
LAST_RATE_SHARE = 0.02
SCORED_WINDOWS = 512
LEAST_METERS = 0.1
LEAST_RELATIVE_CHANGE = 0.01
TYPICAL_LOG_COUNT = 3
TYPICAL_BLUR = 0.5
SPREAD_FEATURES = 32


def kinematics(segments: Complex[np.ndarray, "*sections segments"]) -> Float[np.ndarray, "*sections segments 9"]:
    """Unchanged by moving or turning a section."""
    heading = sections.headings(segments)
    speed = np.abs(segments)
    mean_speed = speed.mean(-1, keepdims=True) + LEAST_METERS
    acceleration = np.diff(segments, prepend=segments[..., :1])
    jerk = np.diff(acceleration, prepend=acceleration[..., :1])
    along_heading = acceleration * heading.conj()
    turn = sections.feature_trajectory(segments)[..., 0]
    columns = [
        np.log(speed + LEAST_METERS),
        speed / mean_speed,
        np.arcsinh(along_heading.real),
        np.arcsinh(along_heading.imag),
        turn,
        np.abs(turn),
        np.log(np.abs(acceleration) / mean_speed + LEAST_RELATIVE_CHANGE) / 2,
        np.log(np.abs(jerk) / mean_speed + LEAST_RELATIVE_CHANGE) / 2,
        np.arcsinh((jerk * heading.conj()).real),
    ]
    return np.stack(columns, -1).astype(np.float32)


class WindowNetwork(nn.Module):
    """Logits for each section alone, and with those before it. Class 0 is real, and each generator has one."""

    classes: int

    @nn.compact
    def __call__(
        self,
        kinematics: Float[Array, "windows sections segments 9"],
        blur: Float[Array, "windows sections segments 2"],
        traffic: Float[Array, "windows sections segments scales"],
        train: bool = False,
    ) -> Float[Array, "windows sections 2 {self.classes}"]:
        log_counts = traffic / TYPICAL_LOG_COUNT
        share_going_this_way = log_counts[..., 1::2] - log_counts[..., ::2]
        segments = jnp.concatenate([kinematics, blur / TYPICAL_BLUR, log_counts, share_going_this_way], -1)
        segments = nn.relu(dense(segments, 48, "segment"))
        hidden = nn.relu(dense(segments.reshape(*segments.shape[:2], -1), 192, "section"))
        hidden = nn.relu(dense(hidden, 96, "section_out"))
        alone = dense(hidden, self.classes, "alone")

        count = jnp.arange(1, hidden.shape[1] + 1, dtype=hidden.dtype)[:, None]
        running_mean = jnp.tri(len(count), dtype=hidden.dtype) / count
        mean = running_mean @ hidden
        variance = running_mean @ jnp.square(hidden[..., :SPREAD_FEATURES]) - jnp.square(mean[..., :SPREAD_FEATURES])
        relative_count = jnp.broadcast_to(count / count.mean(), mean[..., :1].shape)
        pooled = nn.relu(dense(jnp.concatenate([mean, variance, relative_count], -1), 96, "window"))
        together = dense(pooled, self.classes, "together") + running_mean @ alone * jnp.sqrt(count)
        return jnp.stack([alone, together], 2)


def _velocities(segments: np.ndarray, delay: np.ndarray) -> np.ndarray:
    """In metres a step. Where no time passes, the one before holds."""
    steps = sections.steps_taken(delay)
    return sections.held(segments / np.maximum(steps, sections.LEAST_STEPS), steps > 0)


def _features(windows: Windows, traffic: np.ndarray, is_recorded: bool) -> Batch:
    timing = windows.points[..., 2]
    return {
        "kinematics": kinematics(_velocities(windows.segments, timing) if is_recorded else windows.segments),
        "blur": np.stack([timing[..., :-1], timing[..., 1:]], -1).astype(np.float32),
        "traffic": traffic,
    }


@dataclasses.dataclass(frozen=True, eq=False)
class FittedCrowd(FittedNetwork):
    detector: CrowdDetector
    traffic: Traffic
    # The defaults are those of a model that 0.1.0 stored.
    reads_recorded_points: bool = False
    together_share: float = 1.0
    rotation_weight: float = 0.2

    def verdicts(self, windows: Windows) -> Verdicts:
        features = _features(windows, self.traffic.evidence(windows), self.reads_recorded_points)
        logits = self.logits(features, SCORED_WINDOWS)
        lesser_weights = {"rotation": self.rotation_weight, "segments": SEGMENTS_WEIGHT}
        weights = [lesser_weights.get(name, 1.0) for name in self.detector.generator_names()]
        log_odds = special.logsumexp(logits[..., 1:], -1, weights) - logits[..., 0]
        alone, together = np.moveaxis(log_odds, -1, 0)
        running_mean = alone.cumsum(1) / np.arange(1, TRACK_SECTIONS + 1)
        return Verdicts(alone, self.together_share * together + (1 - self.together_share) * running_mean)

    def trajectory_scores(
        self, found: Verdicts, trajectory_index: Integer[np.ndarray, " windows"]
    ) -> Float[np.ndarray, " trajectories"]:
        """The mean of the windows' scores, weighted by the sections in each."""
        counts = np.isfinite(found.section).sum(1)
        whole = found.leading[np.arange(len(counts)), counts - 1]
        return np.bincount(trajectory_index, whole * counts) / np.bincount(trajectory_index, counts)


@dataclasses.dataclass(frozen=True)
class CrowdDetector(CrowdSettings, NetworkDetector):
    fitted: ClassVar[type[FittedCrowd]] = FittedCrowd
    section_false_alarms: ClassVar[float] = 0.06
    reads_recorded_points: ClassVar[bool] = True

    def generator_names(self) -> list[str]:
        """Of its classes of dummy."""
        return [*SHARES, *listed(self.train_on)]

    def build(self) -> nn.Module:
        return WindowNetwork(1 + len(self.generator_names()))

    def optimizer(self, steps_per_epoch: int) -> optax.GradientTransformation:
        """The schedule does not follow `epochs`, so that a longer run passes through a shorter one."""
        steps = CrowdSettings.epochs * steps_per_epoch
        return optax.adam(optax.cosine_decay_schedule(self.learning_rate, steps, alpha=LAST_RATE_SHARE))

    def mixture(self) -> list[tuple[Generate, float]]:
        left_out = listed(self.leave_out)
        names = self.generator_names()
        if set(names) <= set(left_out):
            raise InputError("--leave_out leaves no generator to train on.")
        shares = [0.0 if name in left_out else SHARES.get(name, FURTHER_GENERATOR_SHARE) for name in names]
        return list(zip(map(generators.named, names), shares, strict=True))

    def examples(self, traffic: TrafficByFold, real: Tracks, crowd: Crowd, random: np.random.Generator) -> Batch:
        dummy, kind = self.training_dummies(real, crowd, random)
        versions = np.stack([real.degrees, dummy])
        is_coarse = random.random(len(real)) < COARSE_SHARE
        versions[:, is_coarse] = versions[:, is_coarse].round(COARSE_DECIMALS)
        windows = Windows.of(real.half_rewritten(list(versions), random))
        evidence = traffic.evidence_without(windows, np.tile(real.user, 2))
        # Real and dummy alike sometimes come without the map, so that its absence says nothing.
        evidence[np.tile(random.random(len(real)) < UNMAPPED_SHARE, 2)] = 0
        label = np.concatenate([np.zeros_like(kind), kind + 1]).astype(np.int32)
        weight = windows.moving.astype(np.float32) / TRACK_SECTIONS
        return _features(windows, evidence, real.is_recorded) | {"label": label, "weight": weight}

    def fit(self, train: Tracks, validation: Tracks, context: Context) -> FittedCrowd:
        traffic = TrafficByFold.count(train)
        examples = functools.partial(self.examples, traffic)
        untrained = self.fitted(self, traffic.total, train.is_recorded, TOGETHER_SHARE, ROTATION_WEIGHT)
        return self.trained(untrained, examples, train, validation, context)
