"""The Super Mario Bros. backend."""

import numpy as np
import pytest

from actors.config import EnvConfig
from actors.envs.backends.mario import ACTIONS, RIGHT, MarioProgress
from actors.envs.registry import resolve_env_factory

from harness import LocalRun
from vector_envs import make_vector_env, run_episode


@pytest.mark.slow
def test_episode_metrics_are_recorded_and_frames_are_copied():
    assert len(set(ACTIONS)) == 14
    vector_env = make_vector_env("SuperMarioBros-1-1-v0")
    first = vector_env.reset([0])["image"]
    expected = first.copy()
    _, _, episode_end = run_episode(vector_env, ACTIONS.index(RIGHT))
    assert np.array_equal(first, expected)
    assert first.shape == (1, 84, 84, 1)
    # The episode ends at the first Goomba, at about 300 pixels.
    assert episode_end.terminated
    assert 250 < episode_end.episode_metrics.pop("distance") < 350
    assert episode_end.episode_metrics == {"world": 1, "stage": 1, "flags": 0}


def test_distance_is_summed_over_stages():
    progress = MarioProgress()
    for stage, x_pos, flag in [
        (1, 3000, False),
        (1, 3161, True),
        (1, 3161, True),
        (2, 500, False),
        (2, 40, False),
    ]:
        progress.record_frame({"world": 1, "stage": stage, "x_pos": x_pos, "flag_get": flag})
    assert progress.get_episode_metrics() == {"distance": 3661, "world": 1, "stage": 2, "flags": 1}


@pytest.mark.slow
def test_combined_preset_trains_on_mario():
    run = LocalRun("combined", env="SuperMarioBros-v0", envs=2, emulator={"warmup_steps": 64})
    assert np.isfinite(list(run.update().values())).all()


@pytest.mark.parametrize("env_id", ["SuperMarioBros2USA-1-1-v0", "SuperMarioBros3-1-1-v0"])
@pytest.mark.slow
def test_later_mario_games_get_mario_actions_and_frame_skip(env_id):
    env_factory = resolve_env_factory(env_id, EnvConfig(max_episode_steps=1))
    vector_env = env_factory.make_vector_env(1)
    assert (vector_env.spec.actions.choices, env_factory.config.frame_skip) == ((14,), 4)
    vector_env.reset([0])
    assert vector_env.step(np.array([[4]])).episode_ends[0].episode_metrics["world"] == 1
    assert resolve_env_factory(env_id, EnvConfig(preprocessing_version=1)).backend == "gymnasium"
