"""The CUDA path. The graph tests also run on a CPU, with simulated graphs."""

import numpy as np
import pytest
import torch

import foray
from curiosity.core.device import DeviceContext
from foray.config.loader import PRESETS
from learner.cuda_graphs import CudaGraphCache
from learner.state import export_state

from harness import make_noise_run, make_small_run, restore_learner
from runs import read_jsonl, train
from simulated_graphs import simulate_cuda_graphs

pytestmark = pytest.mark.slow
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=needs_gpu)])
def device_context(request, monkeypatch):
    if request.param == "gpu":
        return DeviceContext.from_config("cuda")
    simulate_cuda_graphs(monkeypatch)
    monkeypatch.setattr(DeviceContext, "use_cpu_kernels", False)
    return DeviceContext.from_config("cpu", "float32")


def assert_graphs_equal_eager(device_context, preset=None, **settings):
    """Vary the episode lengths, so that the graphs for several slot counts alternate."""
    if device_context.is_cuda:
        run = make_noise_run(preset, **{"tasks.replay_steps": 24, "learner.passes": 2} | settings)
    else:
        run = make_small_run(preset, **settings)
    eager = restore_learner(run, device_context, cuda_graphs=False)
    graphed = restore_learner(run, device_context)
    if not device_context.is_cuda:
        graphed.graphs = CudaGraphCache(device_context.device)
    envs = [env for group in run.worker._vector_envs.values() for env in group._vector_env._envs]
    for ending in [0.25, 0, 1] * 3:
        for env in envs:
            env.unwrapped.ending = ending
        trajectory = run.collect_trajectory()
        expected = eager.update([trajectory], run.env_ids)
        assert graphed.update([trajectory], run.env_ids) == pytest.approx(expected, 1e-4, 1e-6)
    assert eager.graphs is None
    assert len(graphed.graphs) >= 2
    torch.testing.assert_close(export_state(graphed), export_state(eager), rtol=1e-3, atol=1e-5)
    if run.config.tasks.prediction:
        graphed_image, eager_image = (
            learner.auxiliary_losses.prediction.render_image(learner.agent).astype(int)
            for learner in (graphed, eager)
        )
        assert np.abs(graphed_image - eager_image).max() <= 1


@needs_gpu
def test_probe_accepts_the_gpu():
    assert DeviceContext.from_config("auto").is_cuda


@pytest.mark.parametrize("preset", PRESETS)
def test_graphs_equal_eager_execution(preset, device_context):
    assert_graphs_equal_eager(device_context, preset)


@pytest.mark.parametrize(
    "settings",
    [
        {"envs": 5, "agent.lstm": 8},
        {"learner.extrinsic_weight": 1, "learner.intrinsic_half_life": 50},
        {"curiosity.features": "vae"},
        {"curiosity.features": "pixels"},
        {"curiosity.reward": "episodic_counts:EpisodicCounts"},
        {"curiosity.reward": "test_rewards:Retaining"},
        {"env": "test_envs:Reach-v0", "curiosity.features": "inverse"},
    ],
    ids=lambda settings: str(settings)[:50],
)
def test_graphs_equal_eager_execution_with_other_settings(settings, device_context):
    assert_graphs_equal_eager(device_context, **settings)


@needs_gpu
@pytest.mark.usefixtures("local_cluster")
def test_both_backends_learn_on_the_gpu_with_equal_weights_and_a_cpu_resumes(tmp_path):
    settings = {"steps": 5000, "learner.device": "cuda"}
    on_ray = train(tmp_path / "ray", **settings)
    local = train(tmp_path / "local", **settings, **{"cluster.backend": "local"})
    assert local["score"] > 0.95
    assert local["weights_sha256"] == on_ray["weights_sha256"]
    on_cpu = {"steps": 6000, "learner.device": "cpu", "cluster.backend": "local"}
    assert train(tmp_path / "ray", **on_cpu)["score"] > 0.95
    assert foray.evaluate(tmp_path / "local", episodes=20)["mean"] > 0.8
    assert read_jsonl(tmp_path / "ray")[-1]["step"] >= 6000
