"""Recurrent encoders."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Integer, Shaped

from tulse_jax.layers.arrays import Array, without_padding
from tulse_jax.layers.dense import fan_in_uniform
from tulse_jax.layers.lstm import lstm
from tulse_jax.layers.products import matmul, widened

KINDS = ("lstm", "gru", "bilstm", "bigru")


def gru(
    kernel: Float[Array, "directions units 3*units"],
    bias: Float[Array, "directions units"],
    inputs: Float[Array, "directions steps batch 3*units"],
    mask: Float[Array, "directions steps batch"],
) -> Float[Array, "directions steps batch units"]:
    """The outputs, from inputs that are already projected."""

    def step(state: jax.Array, inputs_and_mask: tuple) -> tuple[jax.Array, jax.Array]:
        inputs, mask = inputs_and_mask
        input_reset, input_update, input_candidate = jnp.split(inputs, 3, axis=-1)
        state_reset, state_update, state_candidate = jnp.split(matmul(state, kernel), 3, axis=-1)
        reset_gate = nn.sigmoid(input_reset + state_reset)
        update_gate = nn.sigmoid(input_update + state_update)
        candidate = jnp.tanh(input_candidate + reset_gate * (state_candidate + bias[:, None]))
        state = (candidate + update_gate * (state - candidate)) * mask[..., None]
        return state, state

    start = jnp.zeros_like(inputs[:, 0, :, : kernel.shape[1]])
    _, outputs = lax.scan(step, start, (inputs.swapaxes(0, 1), mask.swapaxes(0, 1)))
    return outputs.swapaxes(0, 1)


class Recurrent(nn.Module):
    """Returns the outputs at every step, zero on padding, and the final states of its directions, joined.

    Points are [steps, batch, features], or [batch, steps, features] with `time_major=False`. The mask has their first
    two axes. Padding empties the state, so one row may hold several sequences with a step of padding between them.
    """

    units: int
    kind: str = "lstm"
    """One of `KINDS`."""
    bidirectional: bool = False
    time_major: bool = True

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"The kind of a recurrent layer is one of {', '.join(KINDS)}, not {self.kind!r}.")
        super().__post_init__()

    def __call__(
        self, points: Float[Array, "_ _ features"], mask: Shaped[Array, "_ _"]
    ) -> tuple[Float[Array, "_ _ width"], Float[Array, "batch width"]]:
        if mask.shape != points.shape[:2]:
            layout = "[steps, batch]" if self.time_major else "[batch, steps]"
            raise ValueError(f"Points {points.shape} and their mask {mask.shape} must both start with {layout}.")
        mask = (mask > 0).astype(jnp.float32)
        points = without_padding(points, mask)
        if self.time_major:
            return self.recur(self.project(self.each_way(points)), mask)
        outputs, final = self.recur(self.project(self.each_way(points.swapaxes(0, 1))), mask.T)
        return outputs.swapaxes(0, 1), final

    @property
    def directions(self) -> tuple[str, ...]:
        return ("forward", "backward") if self.bidirectional or self.kind.startswith("bi") else ("forward",)

    @property
    def is_lstm(self) -> bool:
        return self.kind.endswith("lstm")

    @property
    def gate_width(self) -> int:
        return (4 if self.is_lstm else 3) * self.units

    def _weights(self, name: str, *shape: int) -> jax.Array:
        return jnp.stack([self.param(f"{way}_{name}", fan_in_uniform(self.units), shape) for way in self.directions])

    def each_way(self, sequences: Shaped[Array, " steps *rest"]) -> Shaped[Array, "directions steps *rest"]:
        """The steps in the order that each direction meets them."""
        return jnp.stack([sequences if way == "forward" else sequences[::-1] for way in self.directions])

    @nn.compact
    def project(self, points: Float[Array, "directions *points features"]) -> Float[Array, "directions *points gates"]:
        """What points add to the gates."""
        # The bias is the last row of the weights, so that its gradient needs no pass of its own.
        with_ones = jnp.concatenate([points, jnp.ones_like(points[..., :1])], -1)
        weights = self._weights("input", with_ones.shape[-1], self.gate_width)
        flat = with_ones.reshape(len(points), -1, with_ones.shape[-1])
        return matmul(widened(flat, axis=2), widened(weights, axis=1)).reshape(*points.shape[:-1], -1)

    @nn.compact
    def project_one_hot(
        self, ones: Integer[Array, "directions *points ones"], width: int
    ) -> Float[Array, "directions *points gates"]:
        """`project` for points of zeros and ones, from where the ones stand. A place past the width adds nothing."""

        def one_way(weights: jax.Array, places: Array) -> Array:
            return weights[:-1].at[places].get(mode="fill", fill_value=0).sum(-2) + weights[-1]

        return jax.vmap(one_way)(self._weights("input", width + 1, self.gate_width), ones)

    @nn.compact
    def recur(
        self, projected: Float[Array, "directions steps batch gates"], mask: Float[Array, "steps batch"]
    ) -> tuple[Float[Array, "steps batch width"], Float[Array, "batch width"]]:
        kernel = self._weights("kernel", self.units, self.gate_width)
        if self.is_lstm:
            outputs = lstm(kernel, projected, self.each_way(mask))
        else:
            outputs = gru(kernel, self._weights("bias", self.units), projected, self.each_way(mask))

        directions, steps, batch, _ = outputs.shape
        is_backward = jnp.arange(directions) == 1
        aligned = jnp.where(is_backward[:, None, None, None], outputs[:, ::-1], outputs)
        joined = aligned.transpose(1, 2, 0, 3).reshape(steps, batch, -1)
        if steps == 1:
            return joined, joined[0]
        last_point = steps - 1 - mask[::-1].argmax(0)
        first_point = mask.argmax(0)
        last_step = jnp.where(is_backward, steps - 1 - first_point[:, None], last_point[:, None])
        return joined, outputs[jnp.arange(directions), last_step, jnp.arange(batch)[:, None]].reshape(batch, -1)
