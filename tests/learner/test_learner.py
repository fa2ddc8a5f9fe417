"""Complete updates: which weights they change, for every preset and precision."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from curiosity.core.device import DeviceContext
from curiosity.models.weights import flatten_weights
from foray.config.loader import PRESETS
from learner.state import export_state

from harness import LocalRun, make_noise_run, make_small_run, restore_learner


@pytest.mark.parametrize(("weight", "is_unchanged"), [(0, True), (0.1, False)])
def test_extrinsic_reward_affects_parameters_only_with_a_nonzero_weight(weight, is_unchanged):
    run = make_noise_run(**{"learner.extrinsic_weight": weight})
    restored_learner, trajectory = restore_learner(run), run.collect_trajectory()
    run.update(trajectory)
    restored_learner.update([replace(trajectory, rewards=5 - 3 * trajectory.rewards)], run.env_ids)
    assert (
        np.array_equal(flatten_weights(restored_learner), flatten_weights(run.learner))
        == is_unchanged
    )


def test_intrinsic_weight_halves_on_schedule():
    mixed = {"learner.extrinsic_weight": 1}
    decayed = make_noise_run(**mixed, **{"learner.intrinsic_half_life": 100})
    fixed = make_noise_run(**mixed, **{"learner.intrinsic_weight": 0.25})
    decayed.learner.steps = 200
    trajectory = decayed.collect_trajectory()
    assert decayed.update(trajectory) == fixed.update(trajectory)


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains_on_atari(preset):
    settings = {"rollout.unroll": 8, "emulator.warmup_steps": 64, "emulator.max_episode_steps": 11}
    run = LocalRun(preset, env="PongNoFrameskip-v4", envs=2, **settings)
    initial = export_state(run.learner)
    run.update()
    metrics = run.update()
    assert np.isfinite(list(metrics.values())).all()
    assert metrics["importance"] > 0.9
    final = export_state(run.learner)
    trainable = {name for name, weight in run.learner.named_parameters() if weight.requires_grad}
    changed = {name for name in trainable if not np.array_equal(initial[name], final[name])}
    assert changed == (set() if preset == "random" else trainable)


@pytest.mark.parametrize("encoder", ["small", "nature", "burda", "icm"])
@pytest.mark.parametrize(
    "settings", [{"reward": "rnd"}, {"features": "inverse"}, {"features": "vae"}], ids=str
)
def test_every_reward_encoder_trains(encoder, settings):
    run = make_noise_run(curiosity=settings | {"encoder": encoder})
    assert run.update()["curiosity_gradient_norm"] > 0


def test_bfloat16_agrees_with_float32():
    run = make_noise_run()
    bfloat16_learner = restore_learner(run, DeviceContext.from_config("cpu", "bfloat16"))
    trajectory = run.collect_trajectory()
    expected = run.update(trajectory)
    actual = bfloat16_learner.update([trajectory], run.env_ids)
    for name in ("intrinsic_reward", "error_1", "error_2", "entropy"):
        assert actual[name] == pytest.approx(expected[name], rel=0.02)


@pytest.mark.parametrize(
    "settings", [{"preset": "combined"}, {"curiosity.features": "pixels"}], ids=str
)
def test_update_does_not_depend_on_the_chunk_size(monkeypatch, settings):
    run = make_small_run(**settings, **{"learner.passes": 1})
    chunked_learner, trajectory = restore_learner(run), run.collect_trajectory()
    expected = run.update(trajectory)
    monkeypatch.setattr(DeviceContext, "chunk_size", 8)
    assert chunked_learner.update([trajectory], run.env_ids) == pytest.approx(expected, 1e-3, 1e-5)


def test_random_numbers_depend_on_the_seed_and_the_update_count():
    run = make_small_run("ppo")
    trajectory, torch_seeds = run.collect_trajectory(), set()
    for run.learner.seed, run.learner.updates in [(0, 0), (0, 1), (1, 0)]:
        run.update(trajectory)
        torch_seeds.add(torch.initial_seed())
    assert len(torch_seeds) == 3
    assert (run.learner.updates, run.learner.steps) == (1, 3 * 24)


def test_extrinsic_discounted_sums_restart_at_episode_ends():
    run = make_small_run("ppo")
    trajectory, expected = run.collect_trajectory(), np.zeros(4)
    trajectory = replace(trajectory, rewards=np.ones_like(trajectory.rewards))
    run.update(trajectory)
    assert trajectory.dones.any()
    for dones in trajectory.dones:
        expected = (0.99 * expected + 1) * ~dones
    assert run.learner.extrinsic_normalizer.discounted_sums.numpy() == pytest.approx(expected)
