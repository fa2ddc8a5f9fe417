"""Pixel control's Q-learning targets."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from harness import make_noise_run
from reference_update import compute_episodic_returns
from trajectories import slice_trajectory


@pytest.mark.slow
@torch.no_grad()
def test_pixel_control_targets_match_reference():
    run = make_noise_run("unreal", **{"emulator.image_size": 84})
    agent, auxiliary_loss = run.learner.agent, run.learner.auxiliary_losses.pixel_control
    trajectory = run.collect_trajectory()
    batch = run.make_batch(trajectory)
    outputs = agent.unroll_with_bootstrap(batch)
    frames = trajectory.frames["image"][trajectory.history :, ..., 0] / 255
    rewards = np.zeros((12, 4, 20, 20))
    for (time, env_index), index in np.ndenumerate(trajectory.final_index):
        final_frame = trajectory.final_observations["image"][index, ..., 0] / 255
        changes = abs(
            (final_frame if index >= 0 else frames[time + 1, env_index]) - frames[time, env_index]
        )
        for row, cell_column in np.ndindex(20, 20):
            top, left = 2 + 4 * row, 2 + 4 * cell_column
            rewards[time, env_index, row, cell_column] = changes[
                top : top + 4, left : left + 4
            ].mean()
    next_values = auxiliary_loss(outputs.next_hidden).amax(2).numpy()
    targets = auxiliary_loss.compute_q_targets(agent, batch, outputs)
    expected = compute_episodic_returns(trajectory, rewards, next_values, 0.9)
    np.testing.assert_allclose(targets, expected, rtol=1e-3, atol=1e-5)


@torch.no_grad()
def test_no_replayed_target_depends_on_the_next_episode():
    run = make_noise_run("unreal")
    agent, auxiliary_loss = run.learner.agent, run.learner.auxiliary_losses.pixel_control
    trajectory = run.collect_trajectory()
    time, env_index = np.argwhere(trajectory.dones[:9])[-1]
    rollout = slice_trajectory(trajectory, env_index, 0, 12)
    frames = {key: value.copy() for key, value in rollout.frames.items()}
    frames["image"][rollout.history + time + 1 :] //= 2
    batches = [run.make_batch(variant) for variant in (rollout, replace(rollout, frames=frames))]
    original, modified = (
        auxiliary_loss.compute_q_targets(agent, batch, agent.unroll_with_bootstrap(batch))
        for batch in batches
    )
    assert_close(original[: time + 1], modified[: time + 1])
    assert not torch.allclose(original[time + 1 :], modified[time + 1 :])


@pytest.mark.parametrize(("image_size", "grid_size", "map_size"), [(84, 20, 9), (42, 9, 4)])
@torch.no_grad()
def test_q_values_combine_a_value_with_centered_advantages(image_size, grid_size, map_size):
    run = make_noise_run("unreal", **{"emulator.image_size": image_size, "agent.lstm": 8})
    auxiliary_loss, hidden = run.learner.auxiliary_losses.pixel_control, torch.randn(2, 8)
    maps = auxiliary_loss.linear(hidden).view(2, map_size, map_size, 32).movedim(-1, 1)
    value, advantages = auxiliary_loss.dueling(maps)[..., :grid_size, :grid_size].split([1, 3], 1)
    assert_close(
        auxiliary_loss(hidden[None])[0], value + advantages - advantages.mean(1, keepdim=True)
    )
