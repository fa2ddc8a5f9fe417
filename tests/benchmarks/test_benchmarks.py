"""Smoke tests of the benchmarks. No test asserts a throughput."""

import importlib

import pytest
import torch

from paths import REPOSITORY

BENCHMARKS = REPOSITORY / "benchmarks"

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _isolate_benchmarks(monkeypatch):
    """Make the scripts importable, and undo the trainer's change of PyTorch's thread count."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize("name", sorted(path.stem for path in BENCHMARKS.glob("*.py")))
def test_benchmark_imports_resolve(name):
    importlib.import_module(name)


@pytest.mark.timeout(600)
def test_quick_gpu_suite_passes_and_prints_every_section(capsys):
    assert importlib.import_module("gpu_suite").main(["--quick"]) == 0
    table = capsys.readouterr().out
    for row_name in (
        "CUDA tests",
        "Relative error: surprise",
        "Learner alone: large-cluster.yaml",
        "Bare environment",
        "End to end: gpu-workstation.yaml",
        "Stable-Baselines3 PPO",
        "Foray PPO",
    ):
        assert f"| {row_name}" in table
