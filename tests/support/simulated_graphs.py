"""CUDA graph semantics on a CPU, so that the learner's capture and replay logic runs anywhere."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def get_tensors(tree):
    if torch.is_tensor(tree):
        return [tree]
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


class SimulatedGraph(TorchDispatchMode):
    """Capture has no effect on memory or random state. Replay runs the operations and no Python."""

    def __init__(self):
        super().__init__()
        self._operations, self._backups, self._temporaries = [], {}, {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        arguments = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}))
        for storage in (tensor.untyped_storage() for tensor in get_tensors(arguments)):
            if not any(storage.data_ptr() in table for table in (self._temporaries, self._backups)):
                self._backups[storage.data_ptr()] = storage, storage.clone()
        result = function(*args, **kwargs or {})
        outputs = [tensor.detach() for tensor in get_tensors(result)]
        for storage in (tensor.untyped_storage() for tensor in outputs):
            if storage.data_ptr() not in self._backups:
                self._temporaries[storage.data_ptr()] = storage
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self._operations.append((function, arguments, outputs))
        return result

    @contextmanager
    def capture(self, *, pool, stream, capture_error_mode):
        assert capture_error_mode == "thread_local"
        self._pool = pool
        pool.append(self)
        with torch.random.fork_rng(devices=[]), self:
            yield
        for storage, backup in self._backups.values():
            storage.copy_(backup)

    def replay(self):
        # Graphs that share a pool may overwrite each other's memory. These bytes are NaN or -1.
        # The pool lists the graphs that have run since their memory was last overwritten.
        for graph in self._pool:
            for storage in graph._temporaries.values():
                storage.fill_(255)
        self._pool[:] = [self]
        for function, (args, kwargs), outputs in self._operations:
            for output, result in zip(outputs, get_tensors(function(*args, **kwargs)), strict=True):
                output.copy_(result)


def simulate_cuda_graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", SimulatedGraph.capture)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", list)
    monkeypatch.setattr(torch.cuda, "Stream", Mock())
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
