"""The network that weighs the evidence. None of its weights belongs to a user or to a place."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float

from tulse_jax.layers import dense as layers
from tulse_jax.layers.arrays import Array
from tulse_jax.layers.pooling import masked_softmax
from tulse_jax.layers.products import project_narrow
from tulse_jax.training.task import Batch

MISSED = -2
"""The logit that the user is known, but no candidate."""
ABSENT = -1
"""The logit that the user is not known at all."""
IMPOSSIBLE_LOGIT = -1e30
VOTES = 4
SQUARED_FEATURES = 8


class EvidenceNetwork(nn.Module):
    """Letters: b packs, p points, s slots, c candidates, d features."""

    width: int = 64
    pooled_width: int = 32
    activation: str = "silu"

    @nn.compact
    def __call__(self, scaling: Float[Array, "2 statistics"], batch: Batch) -> Float[Array, "packs slots outcomes"]:
        activate = getattr(nn, self.activation)
        dense = functools.partial(layers.dense, product=project_narrow)
        member = (batch["slot"][:, None] == jnp.arange(batch["users"].shape[1])[:, None]).astype(jnp.float32)
        listed = jnp.asarray(batch["users"]) >= 0
        count = jnp.maximum(member.sum(-1), 1)[..., None, None]

        mean, scale = scaling
        standardised = (batch["statistics"].astype(jnp.float32) - mean) * scale
        hidden = activate(dense(standardised, self.width, "point"))
        hidden = activate(dense(hidden, self.pooled_width, "point_out"))
        # A point's evidence for one candidate counts against the others, as in Bayes' rule.
        votes = dense(hidden, VOTES, "votes")
        is_candidate = jnp.einsum("bsp,bsc->bpc", member, listed.astype(jnp.float32))[..., None]
        shares = masked_softmax(votes, is_candidate, axis=2)
        values = jnp.concatenate([hidden, votes, shares, hidden[..., :SQUARED_FEATURES] ** 2], -1)
        summed = jnp.einsum("bsp,bpcd->bscd", member, values)

        log_count = jnp.broadcast_to(jnp.log(count), (*listed.shape, 1))
        pooled = jnp.concatenate([summed / count, summed / jnp.sqrt(count), log_count], -1)
        hidden = activate(dense(pooled, self.width, "trajectory"))
        first_vote = summed[..., self.pooled_width] / jnp.sqrt(count[..., 0])
        logits = dense(hidden, 1, "logit")[..., 0] + first_vote

        of_likeliest = jnp.einsum("bsc,bscd->bsd", masked_softmax(logits, listed), hidden)
        others = dense(activate(dense(of_likeliest, self.width, "doubt")), 2, "others")
        logits = jnp.where(listed, logits, IMPOSSIBLE_LOGIT)
        return jnp.concatenate([nn.log_softmax(logits), others], -1)
