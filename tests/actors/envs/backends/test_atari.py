"""The Atari backend."""

import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch

from actors.config import EnvConfig
from actors.envs.registry import resolve_env_factory

from harness import LocalRun, compute_raw_rewards
from vector_envs import make_vector_env, run_episode


@pytest.mark.parametrize(("max_episode_steps", "terminated"), [(20, False), (4500, True)])
@pytest.mark.slow
def test_final_observation_is_marked_missing(max_episode_steps, terminated):
    config = EnvConfig(max_episode_steps=max_episode_steps)
    vector_env = resolve_env_factory("BreakoutNoFrameskip-v4", config).make_vector_env(1)
    previous = vector_env.reset([0])
    while not (step := vector_env.step(np.array([[1]]))).episode_ends:
        previous = step.frames
    episode_end = step.episode_ends[0]
    assert (episode_end.terminated, episode_end.final_observation_missing) == (terminated, True)
    assert np.array_equal(episode_end.final_observation["image"], previous["image"][0])


@pytest.mark.slow
def test_time_limit_bootstraps_from_last_real_stack_without_intrinsic_reward():
    env_config = {"max_episode_steps": 6, "warmup_steps": 64, "image_size": 36}
    run = LocalRun(env="PongNoFrameskip-v4", envs=2, emulator=env_config, rollout={"unroll": 8})
    trajectory = run.collect_trajectory()
    batch = run.make_batch(trajectory, 8)
    dones = batch.ended[:8]
    assert dones.sum() == 2
    assert not batch.terminated.any()
    assert torch.equal(batch.next_observations["image"][dones], batch.observations["image"][dones])
    assert torch.equal(compute_raw_rewards(run, trajectory, 8) == 0, dones)


@pytest.fixture
def resolve_variant(monkeypatch):
    def resolve(preprocessing_version=None, **kwargs):
        registration = gymnasium.envs.registration.EnvSpec(
            "Variant-v0", "ale_py.env:AtariEnv", kwargs={"game": "breakout", **kwargs}
        )
        monkeypatch.setitem(gymnasium.registry, "Variant-v0", registration)
        config = EnvConfig(preprocessing_version=preprocessing_version)
        return resolve_env_factory("Variant-v0", config)

    return resolve


def test_registered_ram_observation_is_applied(resolve_variant):
    spec = resolve_variant(obs_type="ram").make_vector_env(1).spec
    assert (spec.image, spec.vector) == (None, 128)
    assert resolve_variant(1, obs_type="ram").make_vector_env(1).spec.image == (84, 84, 1)


def test_registered_mode_and_continuous_actions_are_applied(resolve_variant):
    env_factory = resolve_variant(mode=4, continuous=True)
    assert env_factory.make_env().unwrapped._game_mode == 4
    spec = env_factory.make_vector_env(1).spec
    assert (spec.image, spec.stack, spec.actions.controls) == ((84, 84, 1), 4, 3)


def test_registered_frame_skip_color_and_time_limit_are_applied(resolve_variant):
    env_factory = resolve_variant(frameskip=2, obs_type="rgb", max_num_frames_per_episode=100)
    config, spec = env_factory.config, env_factory.make_vector_env(1).spec
    assert (env_factory.backend, config.frame_skip, config.max_episode_steps) == ("atari", 2, 50)
    assert (spec.image, spec.sticky_actions) == ((84, 84, 3), 0.25)


def test_every_builtin_id_uses_backend_defaults():
    resolve_env_factory("Pong-v4", EnvConfig())
    ids = [
        env_id
        for env_id, registration in gymnasium.registry.items()
        if registration.entry_point == "ale_py.env:AtariEnv"
    ]
    env_factories = [resolve_env_factory(env_id, EnvConfig()) for env_id in ids]
    assert {
        (factory.backend, factory.config.frame_skip, factory.config.max_episode_steps)
        for factory in env_factories
    } == {("atari", 4, 4500)}


@pytest.mark.slow
def test_actor_does_not_register_id_twice():
    """An actor unpickles the environment in a process that has not imported ale-py."""
    env_factory = resolve_env_factory("PongNoFrameskip-v4", EnvConfig())
    script = "import pickle, sys; pickle.load(sys.stdin.buffer).make_vector_env(1).close()"
    result = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(env_factory), capture_output=True
    )
    assert (result.returncode, b"Overriding" in result.stderr) == (0, False)


@pytest.mark.parametrize(
    ("env", "sticky"), [("BreakoutNoFrameskip-v4", 0), ("ALE/Breakout-v5", 0.25)]
)
@pytest.mark.slow
def test_registered_sticky_actions_apply_without_fire_reset(env, sticky):
    vector_env = make_vector_env(env, max_episode_steps=400)
    assert vector_env.spec.sticky_actions == sticky
    length, _, episode_end = run_episode(vector_env, 0)
    assert (length, episode_end.terminated) == (400, False)


@pytest.mark.slow
def test_scores_are_unclipped_and_span_all_lives():
    """Compare with ale-py's single environment, stepped frame by frame."""
    length, score, episode_end = run_episode(
        make_vector_env("SpaceInvadersNoFrameskip-v4", kwargs={"noop_max": 0}), 1
    )
    reference = gymnasium.make("SpaceInvadersNoFrameskip-v4")
    reference.reset(seed=0)
    rewards, terminated = [], False
    while not terminated:
        _, reward, terminated, _, _ = reference.step(1)
        rewards.append(reward)
    assert episode_end.terminated
    assert score == sum(rewards) > 100
    assert abs(length - len(rewards) / 4) <= 1
