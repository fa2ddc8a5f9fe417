"""The graph cache, with simulated graphs."""

import gc

import torch

from learner.cuda_graphs import CudaGraphCache
from learner.metrics import PackedMetrics

from simulated_graphs import simulate_cuda_graphs


def test_each_key_and_shape_runs_eagerly_then_is_captured_and_then_only_replayed(monkeypatch):
    simulate_cuda_graphs(monkeypatch)
    cache, total, gc_states = CudaGraphCache(torch.device("cpu")), torch.zeros(1), []

    def accumulate_inputs(inputs):
        gc_states.append(gc.isenabled())
        return PackedMetrics(("total",), total.add_(inputs.sum()).clone())

    calls = [("a", [1.0]), ("a", [2.0]), ("a", [3.0]), ("b", [4.0]), ("a", [5.0, 6]), ("a", [7.0])]
    results = [cache.run(key, accumulate_inputs, torch.tensor(values)) for key, values in calls]
    assert [result.values.item() for result in results] == [1, 3, 6, 10, 21, 28]
    assert gc_states == [True, False, True, True]
    assert gc.isenabled()
    assert len(cache) == 1
