"""The network that weighs the evidence. None of its weights belongs to a user or to a place."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from tulse_jax.layers.classifier import dense
from tulse_jax.layers.pooling import masked_softmax
from tulse_jax.training.task import Batch

MISSED, ABSENT = -2, -1
"""The last two logits: the owner is known but no candidate, or is not known at all."""


class EvidenceNetwork(nn.Module):
    """Letters: b packs, p points, s slots, c candidates, d features."""

    width: int = 64
    pooled_width: int = 32

    @nn.compact
    def __call__(self, scaling: jax.Array, batch: Batch) -> jax.Array:
        member = (batch["slot"][:, None] == jnp.arange(batch["users"].shape[1])[:, None]).astype(jnp.float32)
        listed, count = jnp.asarray(batch["users"]) >= 0, jnp.maximum(member.sum(-1), 1)[..., None, None]

        hidden = nn.relu(
            dense((batch["statistics"].astype(jnp.float32) - scaling[0]) * scaling[1], self.width, "point")
        )
        hidden = nn.relu(dense(hidden, self.pooled_width, "point_out"))
        # A point's evidence for one candidate counts against the others, as in Bayes' rule.
        votes = dense(hidden, 4, "votes")
        is_candidate = jnp.einsum("bsp,bsc->bpc", member, listed.astype(jnp.float32))[..., None]
        shares = masked_softmax(votes, is_candidate, axis=2)
        values = jnp.concatenate([hidden, votes, shares, hidden[..., :8] ** 2], -1)
        summed = jnp.einsum("bsp,bpcd->bscd", member, values)

        log_count = jnp.broadcast_to(jnp.log(count), (*listed.shape, 1))
        pooled = jnp.concatenate([summed / count, summed / jnp.sqrt(count), log_count], -1)
        hidden = nn.relu(dense(pooled, self.width, "trajectory"))
        logits = dense(hidden, 1, "logit")[..., 0] + summed[..., self.pooled_width] / jnp.sqrt(count[..., 0])

        favourite = jnp.einsum("bsc,bscd->bsd", masked_softmax(logits, listed), hidden)
        others = dense(nn.relu(dense(favourite, self.width, "doubt")), 2, "others")
        logits = jnp.where(listed, logits, -1e30)
        return jnp.concatenate([nn.log_softmax(logits), others], -1)
