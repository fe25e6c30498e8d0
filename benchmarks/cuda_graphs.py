"""A twin's whole step as one CUDA graph, so that a GPU runs it from a single launch."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_CALLS = 2


class Recorded:
    """`function` of some tensors, recorded anew for each set of shapes and of tensors on the host, such as lengths."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._graphs: dict[tuple, tuple] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def _record(self, arguments: tuple[Tensor, ...]) -> tuple:
        inputs = [argument.clone() for argument in arguments]
        # Adam's state, cuDNN's plans and compiled kernels must exist before recording starts.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                self._function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool):
            output = self._function(*inputs)
        return graph, inputs, output

    def __call__(self, *arguments: Tensor) -> Tensor:
        key = tuple(argument.shape if argument.is_cuda else argument.numpy().tobytes() for argument in arguments)
        if key not in self._graphs:
            self._graphs[key] = self._record(arguments)
        graph, inputs, output = self._graphs[key]
        for recorded, argument in zip(inputs, arguments, strict=True):
            recorded.copy_(argument)
        graph.replay()
        return output.clone()  # The graphs share their memory.
