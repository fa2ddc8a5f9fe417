"""Capture the learner's functions as CUDA graphs, and replay them."""

import gc
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from learner.metrics import PackedMetrics


@dataclass(frozen=True)
class _CapturedGraph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: PackedMetrics


class CudaGraphCache:
    """One graph for each key and set of input shapes.

    The first call runs eagerly, which creates library handles and workspace buffers. The second
    captures. Capture executes no kernel, so neither weights nor random state need to be restored.

    The graphs share one memory pool, in which any replay may overwrite another's results. So a
    function must write whatever outlives it to memory that was allocated in its eager call.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[Hashable, _CapturedGraph | None] = {}

    def __len__(self) -> int:
        return sum(graph is not None for graph in self._graphs.values())

    def run(
        self, key: Hashable, function: Callable[..., PackedMetrics], *inputs: Tensor
    ) -> PackedMetrics:
        """Return `function(*inputs)`. `key` must cover every Python value that it depends on."""
        key = key, tuple(tensor.shape for tensor in inputs)
        if key not in self._graphs:
            self._graphs[key] = None
            return self._run_eagerly(function, inputs)
        graph = self._graphs[key] = self._graphs[key] or self._capture_graph(function, inputs)
        for static_input, tensor in zip(graph.inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.graph.replay()
        return replace(graph.output, values=graph.output.values.clone())

    def _run_eagerly(
        self, function: Callable[..., PackedMetrics], inputs: tuple[Tensor, ...]
    ) -> PackedMetrics:
        """Run on the capture stream, since cuBLAS allocates a workspace for each stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = function(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output

    def _capture_graph(
        self, function: Callable[..., PackedMetrics], inputs: tuple[Tensor, ...]
    ) -> _CapturedGraph:
        graph, static_inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        with ExitStack() as stack:
            # Garbage-collecting another learner's graphs would call CUDA and abort the capture.
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            # Other threads allocate pinned memory and copy weights meanwhile.
            with torch.cuda.graph(
                graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"
            ):
                output = function(*static_inputs)
        return _CapturedGraph(graph, static_inputs, output)
