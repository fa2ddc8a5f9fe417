"""The Gymnasium backend."""

import numpy as np
import pytest

from harness import LocalRun
from vector_envs import make_vector_env, run_episode


@pytest.mark.slow
def test_mujoco_trains_with_multistep_paper_preset():
    run = LocalRun("multistep-paper", env="Hopper-v5", envs=2, emulator={"warmup_steps": 256})
    assert run.run_spec.env_spec.actions.controls == 3
    assert np.isfinite(list(run.update().values())).all()


def test_time_limit_can_exceed_registered_limit():
    length, _, episode_end = run_episode(
        make_vector_env("MountainCar-v0", max_episode_steps=300), 1
    )
    assert (length, episode_end.terminated) == (300, False)


def test_frame_skip_sums_rewards():
    assert run_episode(make_vector_env("MountainCar-v0", frame_skip=4), 1)[:2] == (50, -200)


def test_final_observation_is_copied_before_reset_reuses_the_buffer():
    vector_env = make_vector_env("test_envs:Noise-v0", image_size=36, max_episode_steps=1)
    vector_env.reset([0])
    step = vector_env.step(np.array([[0]]))
    final_image = step.episode_ends[0].final_observation["image"]
    assert not np.array_equal(final_image, step.frames["image"][0])
