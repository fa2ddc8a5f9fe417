"""A batch's observations against a reference loop, and the slots for final observations."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from curiosity.core.workspace import Workspace
from curiosity.data.batch import Batch
from curiosity.data.trajectory import count_final_slots
from curiosity.data.trajectory_buffer import TrajectoryBuffer

from harness import make_small_run
from reference_update import build_observation


@pytest.mark.parametrize("prestack", [False, True])
@pytest.mark.parametrize("frame_stack", [1, 3])
def test_reused_workspace_holds_every_observation_key_when_the_slot_count_grows(
    prestack, frame_stack
):
    run = make_small_run("a3c", **{"emulator.frame_stack": frame_stack})
    normalizer, device_context = (
        run.learner.agent.observation_normalizer,
        run.learner.device_context,
    )
    trajectory, workspace = run.collect_trajectory(), Workspace()
    # A vector key, next to the image and the previous action and reward.
    normalizer.vector_mean, normalizer.vector_scale = torch.zeros(2), torch.ones(2)
    trajectory = copy.replace(
        trajectory,
        **{
            name: frames | {"vector": frames["image"][..., 0, :2, 0].astype(np.float32)}
            for name in ("frames", "final_observations")
            if (frames := getattr(trajectory, name))
        },
    )
    buffer = TrajectoryBuffer(trajectory, 4, device_context)
    buffer.load([trajectory], run.env_ids)
    for slot_count in (count_final_slots(trajectory.dones), 6):
        arguments = buffer.trajectory, 6, slot_count, normalizer, device_context
        batch = Batch.build(*arguments, workspace=workspace, prestack=prestack)
    for is_next, observations in enumerate([batch.observations, batch.next_observations]):
        for step in np.ndindex(6, 4):
            actual = {key: values[step][None] for key, values in observations.items()}
            assert_close(actual, build_observation(trajectory, normalizer, *step, is_next=is_next))


@pytest.mark.parametrize(
    ("end_count", "expected"), [(0, 1), (1, 1), (2, 4), (4, 4), (5, 16), (16, 16), (17, 20)]
)
def test_final_slot_count_is_a_power_of_four_or_the_window_length(end_count, expected):
    assert count_final_slots(np.arange(20)[:, None] < [end_count, end_count // 2]) == expected


def test_observations_are_float32_under_bfloat16():
    run = make_small_run("ppo", **{"learner.precision": "bfloat16"})
    batch = run.make_batch(run.collect_trajectory())
    assert batch.frame_stacks.read(batch.observation_indices)["image"].dtype == torch.bfloat16
    assert batch.observations["image"].dtype == torch.float32
