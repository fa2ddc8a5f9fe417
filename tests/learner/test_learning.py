"""Seeded runs in which agents must learn."""

from dataclasses import replace

import numpy as np
import pytest

from harness import LocalRun, compute_raw_rewards

pytestmark = pytest.mark.slow
SETTINGS = {"emulator.warmup_steps": 1024, "learner.precision": "float32"}


def test_ppo_solves_cartpole():
    assert LocalRun("ppo", env="CartPole-v1", steps=100_000, **SETTINGS).train_until(195)


def test_random_preset_stays_uniform():
    run = LocalRun("random", env="CartPole-v1")
    for _ in range(5):
        run.update()
    assert run.collect_trajectory().log_probs == pytest.approx(np.log(0.5), abs=1e-6)


def test_continuous_actions_reach_the_origin():
    run = LocalRun("ppo", env="test_envs:Reach-v0", steps=60_000, **SETTINGS)
    run.update()
    assert run.compute_score() < -10
    assert run.train_until(-4)


def test_only_the_lstm_solves_a_delayed_cue():
    settings = SETTINGS | {
        "env": "test_envs:Cue-v0",
        "emulator.kwargs": {"delay": 4},
        "steps": 40_000,
    }
    settings |= {"rollout.unroll": 16, "learner.minibatches": 2}
    assert LocalRun("ppo", **settings, agent={"lstm": 32}).train_until(0.95, episode_count=200)
    assert not LocalRun("ppo", **settings).train_until(0.7, episode_count=200)


def test_intrinsic_reward_finds_a_sparse_reward_that_ppo_does_not():
    settings = SETTINGS | {"env": "lighthouse:Lighthouse-v0", "steps": 150_000}
    assert LocalRun("multistep", **settings, learner={"extrinsic_weight": 2}).train_until(0.9)
    assert not LocalRun("ppo", **settings).train_until(0.1)


def test_episodic_example_finds_a_sparse_reward():
    settings = SETTINGS | {"env": "lighthouse:Lighthouse-v0", "steps": 200_000}
    reward = {"reward": "episodic_counts:EpisodicCounts"}
    assert LocalRun(**settings, curiosity=reward, learner={"extrinsic_weight": 2}).train_until(0.9)


def test_disagreement_example_decays_on_familiar_observations():
    reward = {"reward": "disagreement:Disagreement", "kwargs": {"models": 3}}
    run = LocalRun(env="CartPole-v1", curiosity=reward, **SETTINGS)
    familiar = run.collect_trajectory()
    novel = replace(familiar, frames={"vector": -10 * familiar.frames["vector"]})
    initial_reward = compute_raw_rewards(run, familiar).mean()
    history = [run.update() for _ in range(10)]
    assert len(run.learner.intrinsic_reward.models) == 3
    assert history[-1]["disagreement_loss"] < 0.7 * history[0]["disagreement_loss"]
    assert np.isfinite([metrics["intrinsic_reward"] for metrics in history]).all()
    # The logged reward need not decay, since the policy seeks new observations.
    final_reward = compute_raw_rewards(run, familiar).mean()
    assert 0 < final_reward < 0.7 * initial_reward
    assert compute_raw_rewards(run, novel).mean() > 2 * final_reward
