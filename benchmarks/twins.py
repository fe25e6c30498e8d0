"""PyTorch twins of TULSE and of the dummy CNN. Each is one model, with a plain and a tuned way through it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclasses.dataclass(frozen=True)
class Tuning:
    plain: bool = False
    onednn: bool = False
    """Products through oneDNN. PyTorch's default, MKL, reaches less than half of the peak on AMD processors."""
    compiled: bool = False
    graphs: bool = False
    """Each whole step as a CUDA graph."""


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _onednn(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        gradient = gradient.contiguous()
        by_inputs = _onednn(gradient, weight.t()) if context.needs_input_grad[0] else None
        return by_inputs, _onednn(gradient.t().contiguous(), inputs.t()), gradient.sum(0)


def _compiled(function: Callable, tuning: Tuning) -> Callable:
    return torch.compile(function, dynamic=True) if tuning.compiled else function


def _dropped(values: Tensor, rate: float) -> Tensor:
    """On a CPU this is quicker than `functional.dropout`."""
    return values * ((torch.rand_like(values) >= rate) / (1 - rate)) if rate else values


def _pooled(outputs: Tensor, final: Tensor, mask: Tensor, scales: Tensor, rate: float) -> Tensor:
    rows, steps, width = outputs.shape
    if steps > 1:
        scores = (outputs[:, None] * scales[:, None]).reshape(rows, -1, width) @ outputs.transpose(1, 2)
        weights = scores.masked_fill(~mask[:, None], -torch.inf).softmax(-1).view(rows, -1, steps, steps)
        share = mask / mask.sum(1, keepdim=True)
        outputs = (weights * share[:, None, :, None]).sum(2).to(outputs.dtype) @ outputs
    return _dropped(torch.cat([(outputs * scales).flatten(1), final], 1), rate)


def _first_step(gates: Tensor) -> Tensor:
    enter, _, candidate, leave = gates.chunk(4, -1)
    return leave.sigmoid() * (enter.sigmoid() * candidate.tanh()).tanh()


class Tulse(nn.Module):
    def __init__(self, arrays: dict[str, np.ndarray], tuning: Tuning) -> None:
        super().__init__()
        own = {name.removeprefix("params/"): torch.tensor(array) for name, array in arrays.items()}
        self.tuning = tuning
        self.table = nn.Buffer(own["table"])
        self.lstm = nn.LSTM(self.table.shape[1], len(own["encoder/forward_kernel"]), bidirectional=True)
        self.scales = nn.Parameter(own["pooling/scales"])
        self.hidden = nn.Linear(*own["classifier/hidden/transposed_kernel"].T.shape)
        self.logits = nn.Linear(*own["classifier/logits/kernel"].shape)
        with torch.no_grad():
            for name, view in self.by_name(lambda weight: weight).items():
                view.copy_(own[name])
            for direction, suffix in (("forward", ""), ("backward", "_reverse")):
                inputs = own[f"encoder/{direction}_input"]
                getattr(self.lstm, f"weight_ih_l0{suffix}").copy_(inputs[:-1].T)
                getattr(self.lstm, f"bias_ih_l0{suffix}").copy_(inputs[-1])
                getattr(self.lstm, f"bias_hh_l0{suffix}").zero_()
        self._pooled = _compiled(_pooled, tuning)
        self._first_step = _compiled(_first_step, tuning)

    def by_name(self, part: Callable[[Any], Tensor]) -> dict[str, Tensor]:
        """The weights, or their gradients, under our names and in our layout."""
        found = {"pooling/scales": part(self.scales)}
        for direction, suffix in (("forward", ""), ("backward", "_reverse")):
            inputs, kernel, bias = (
                part(getattr(self.lstm, f"{name}_l0{suffix}")) for name in ("weight_ih", "weight_hh", "bias_ih")
            )
            found |= {
                f"encoder/{direction}_input": torch.cat([inputs.T, bias[None]]),
                f"encoder/{direction}_kernel": kernel.T,
            }
        return found | {
            "classifier/hidden/transposed_kernel": part(self.hidden.weight),
            "classifier/hidden/bias": part(self.hidden.bias),
            "classifier/logits/kernel": part(self.logits.weight).T,
            "classifier/logits/bias": part(self.logits.bias),
        }

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return (_OneDnnLinear.apply if self.tuning.onednn else functional.linear)(inputs, weight, bias)

    def _encode(self, tokens: Tensor, mask: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`lengths` falls, and is on the CPU, so that no choice here waits for the device."""
        points = self.table[tokens.T]
        steps = tokens.shape[1]
        if steps == 1 and not self.tuning.plain:
            halves = [self._first_step(self._linear(points[0], w[0], w[2] + w[3])) for w in self.lstm.all_weights]
            return (final := torch.cat(halves, 1))[:, None], final
        if lengths.min() == steps and not self.tuning.plain:
            outputs, (final, _) = self.lstm(points)
        elif self.tuning.plain or tokens.is_cuda:
            packed, (final, _) = self.lstm(nn.utils.rnn.pack_padded_sequence(points, lengths))
            outputs = nn.utils.rnn.pad_packed_sequence(packed, total_length=steps)[0]
        else:  # Packing would leave oneDNN's fused kernel, so each direction runs alone on padded input.
            row = torch.arange(len(tokens))
            start = (torch.zeros(1, len(tokens), self.lstm.hidden_size),) * 2
            mirror = (lengths - 1 - torch.arange(steps)[:, None]) % steps
            forward, backward = (
                torch.lstm(inputs, start, weights, True, 1, 0.0, self.training, False, False)[0]
                for inputs, weights in zip((points, points[mirror, row]), self.lstm.all_weights, strict=True)
            )
            outputs = torch.cat([forward, backward[mirror, row]], 2)
            final = (forward[lengths - 1, row], backward[lengths - 1, row])
        return outputs.transpose(0, 1), torch.cat(list(final), 1)

    def forward(self, tokens: Tensor, mask: Tensor, lengths: Tensor, rate: float = 0.0) -> Tensor:
        outputs, final = self._encode(tokens, mask, lengths)
        if self.tuning.plain:  # Equations 8 to 12 as written.
            scaled = outputs[:, None] * self.scales[:, None]
            weights = (
                (outputs[:, None] @ scaled.transpose(2, 3)).masked_fill(~mask[:, None, None], -torch.inf).softmax(-1)
            )
            contexts = ((weights @ scaled) * mask[:, None, :, None]).sum(2) / mask.sum(1)[:, None, None]
            features = functional.dropout(torch.cat([contexts.flatten(1), final], 1), rate)
        else:
            features = self._pooled(outputs, final, mask, self.scales, rate)
        hidden = self._linear(features, self.hidden.weight, self.hidden.bias).relu()
        return self.logits(_dropped(hidden, rate))


def _branch(values: Tensor, kernels: list[Tensor], biases: Tensor, weight: Tensor, bias: Tensor, plain: bool) -> Tensor:
    if plain:
        banks = [kernel.view(-1, 2, kernel.shape[1]).permute(2, 1, 0) for kernel in kernels]
        pooled = [functional.conv1d(values.transpose(1, 2), bank).max(2).values for bank in banks]
    else:
        pooled = [(values.flatten(1).unfold(1, len(kernel), 2) @ kernel).amax(1) for kernel in kernels]
    return (torch.cat(pooled, 1) + biases).relu() @ weight + bias


class DummyCnn(nn.Module):
    def __init__(self, arrays: dict[str, np.ndarray], tuning: Tuning) -> None:
        super().__init__()
        self.tuning = tuning
        self.weights = nn.ParameterDict(
            {name.removeprefix("params/"): torch.tensor(a) for name, a in arrays.items() if name.startswith("params/")}
        )
        self._logits = torch.compile(self._both) if tuning.compiled else self._both

    def by_name(self, part: Callable[[Any], Tensor]) -> dict[str, Tensor]:
        return {name: part(weight) for name, weight in self.weights.items()}

    def _both(self, ft: Tensor, rt: Tensor) -> Tensor:
        logits = []
        for name, values in (("ft", ft), ("rt", rt)):
            kernels, biases = (
                [self.weights[f"{name}_0/{kind}_{w}"] for w in range(1, 8)] for kind in ("kernel", "bias")
            )
            head = self.weights[f"{name}_logits/kernel"], self.weights[f"{name}_logits/bias"]
            logits.append(_branch(values, kernels, torch.cat(biases), *head, self.tuning.plain))
        return torch.stack(logits, 2)

    def forward(self, ft: Tensor, rt: Tensor, rate: float = 0.0) -> Tensor:
        """[rows, class, branch]"""
        return self._logits(ft, rt)
