"""Our detector. It sees speed and acceleration, the crowd's traffic, and five sections at a time."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from tulse_jax.core.errors import InputError
from tulse_jax.dummies import generators, sections, traffic
from tulse_jax.dummies.detector import Detector, Verdicts, moving_first
from tulse_jax.dummies.tracks import Tracks
from tulse_jax.layers.classifier import dense
from tulse_jax.training.task import Batch, Params

# Each generator's share of the training dummies. Replayed tracks are real, so there is nothing to learn of them.
MIX = {"mn": 0.12, "mln": 0.06, "adtga": 0.32, "rotation": 0.24, "random": 0.06, "segments": 0.2}
UNMAPPED_SHARE = 0.2
# Chosen on validation users. One section hardly shows these two, which would only use up the false alarms.
VERDICT_WEIGHTS = np.array([{"rotation": 0.2, "segments": 0.1}.get(name, 1.0) for name in MIX])


def kinematics(segments: np.ndarray) -> np.ndarray:
    """[..., segments, features], unchanged by moving or turning a section."""
    heading, length = sections.headings(segments), np.abs(segments)
    change = np.diff(segments, prepend=segments[..., :1])
    jerk = np.diff(change, prepend=change[..., :1])
    along = change * heading.conj()
    scale = length.mean(-1, keepdims=True) + 0.1
    turn = sections.feature_trajectory(segments)[..., 0]
    columns = [np.log(length + 0.1), length / scale, np.arcsinh(along.real), np.arcsinh(along.imag), turn, np.abs(turn)]
    columns += [np.log(np.abs(each) / scale + 0.01) / 2 for each in (change, jerk)]
    return np.stack([*columns, np.arcsinh((jerk * heading.conj()).real)], -1).astype(np.float32)


class WindowNetwork(nn.Module):
    """Logits [windows, sections, (alone, with those before), classes]. Class 0 is real, and each generator has one."""

    @nn.compact
    def __call__(self, batch: Batch) -> jax.Array:
        counts = batch["traffic"] / 3
        # How much of the traffic goes this way, beside how much there is.
        steps = jnp.concatenate(
            [batch["kinematics"], 2 * batch["blur"], counts, counts[..., 1::2] - counts[..., ::2]], -1
        )
        steps = nn.relu(dense(steps, 48, "segment"))
        hidden = nn.relu(dense(steps.reshape(*steps.shape[:2], -1), 192, "section"))
        hidden = nn.relu(dense(hidden, 96, "section_out"))
        alone = dense(hidden, 1 + len(MIX), "alone")

        count = jnp.arange(1, hidden.shape[1] + 1, dtype=hidden.dtype)[:, None]
        running_mean = jnp.tril(jnp.ones((len(count),) * 2, hidden.dtype)) / count
        mean, mean_logits = running_mean @ hidden, running_mean @ alone
        spread = running_mean @ jnp.square(hidden[..., :32]) - jnp.square(mean[..., :32])
        pooled = jnp.concatenate([mean, spread, jnp.broadcast_to(count / 3, mean[..., :1].shape)], -1)
        together = dense(nn.relu(dense(pooled, 96, "window")), 1 + len(MIX), "together") + mean_logits * jnp.sqrt(count)
        return jnp.stack([alone, together], 2)


class CrowdDetector(Detector):
    section_false_alarms = 0.06
    epochs, batch_size, learning_rate = 12, 128, 3e-3

    def build(self) -> nn.Module:
        return WindowNetwork()

    def prepare(self, train: Tracks) -> None:
        arrays, self._by_fold = traffic.count_traffic(train)
        self.arrays |= arrays

    def schedule(self, rate: float, steps_per_epoch: int) -> optax.Schedule:
        return optax.cosine_decay_schedule(rate, self.epochs * steps_per_epoch, alpha=0.02)

    def inputs(self, degrees: np.ndarray, segments: np.ndarray, user: np.ndarray | None = None) -> Batch:
        without = None if user is None else (self._by_fold, user)
        return {
            "kinematics": kinematics(segments),
            "blur": np.stack([degrees[..., :-1, 2], degrees[..., 1:, 2]], -1).astype(np.float32),
            "traffic": traffic.traffic_evidence(self.arrays, degrees, segments, without),
        }

    def verdicts(self, outputs: np.ndarray, moving: np.ndarray) -> Verdicts:
        scores = special.logsumexp(outputs[..., 1:], -1, VERDICT_WEIGHTS) - outputs[..., 0]
        return Verdicts(scores[..., 0], scores[..., 1])

    def training_dummies(
        self, real: Tracks, crowd: generators.Crowd, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        shares = np.array([share * (name not in self.settings.leave_out.split(",")) for name, share in MIX.items()])
        if not shares.any():
            raise InputError("--leave_out leaves no generator to train on.")
        kind, dummy = random.choice(len(MIX), len(real), p=shares / shares.sum()), np.empty_like(real.degrees)
        for number, name in enumerate(MIX):
            some = real.take(kind == number)
            dummy[kind == number] = generators.generate(
                generators.BY_NAME[name], some.degrees, some.user, 1, crowd, random
            )[:, 0]
        return dummy, kind

    def examples(self, real: Tracks, crowd: generators.Crowd, random: np.random.Generator) -> Batch:
        dummy, kind = self.training_dummies(real, crowd, random)
        degrees, segments, moving = moving_first(real.half_rewritten([real.degrees, dummy], random))
        batch = self.inputs(degrees, segments, np.tile(real.user, 2))
        # Real and dummy alike sometimes come without the map, so that its absence says nothing.
        batch["traffic"][np.tile(random.random(len(real)) < UNMAPPED_SHARE, 2)] = 0
        return batch | {
            "label": np.concatenate([0 * kind, kind + 1]).astype(np.int32),
            "weight": moving.astype(np.float32) / 5,
        }

    def loss(self, params: Params, _: None, batch: Batch) -> jax.Array:
        logits = self.network.apply(params, batch)
        labels = jnp.broadcast_to(batch["label"][:, None, None], logits.shape[:3])
        return (optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum(2) * batch["weight"]).sum()
