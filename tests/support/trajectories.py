"""Slice and concatenate trajectories on the host."""

import numpy as np

from curiosity.data.trajectory import STEP_FIELDS, Trajectory

TIME_MAJOR_FIELDS = ("policy_versions", *STEP_FIELDS)


def slice_trajectory(trajectory, env_index, start, stop):
    """Return one environment's steps. The recurrent state is valid only if `start` is 0."""
    envs, frame_stop = slice(env_index, env_index + 1), trajectory.history + stop + 1
    final_index = trajectory.final_index[start:stop, envs]
    dones = final_index >= 0
    return Trajectory(
        frames={key: frames[start:frame_stop, envs] for key, frames in trajectory.frames.items()},
        history_lengths=trajectory.history_lengths[start : stop + 1, envs],
        final_observations={
            key: frames[final_index[dones]] for key, frames in trajectory.final_observations.items()
        },
        final_index=np.where(dones, dones.cumsum(0) - 1, -1),
        recurrent_state=trajectory.recurrent_state[envs],
        **{name: getattr(trajectory, name)[start:stop, envs] for name in TIME_MAJOR_FIELDS},
    )


def concatenate_trajectories(trajectories):
    """Concatenate equally long trajectories along the environment axis."""
    keys, final_indices, offset = trajectories[0].frames, [], 0
    for trajectory in trajectories:
        final_indices.append(np.where(trajectory.dones, trajectory.final_index + offset, -1))
        offset += trajectory.dones.sum()
    return Trajectory(
        frames={key: np.concatenate([t.frames[key] for t in trajectories], 1) for key in keys},
        final_observations={
            key: np.concatenate([t.final_observations[key] for t in trajectories]) for key in keys
        },
        final_index=np.concatenate(final_indices, 1),
        recurrent_state=np.concatenate([t.recurrent_state for t in trajectories]),
        **{
            name: np.concatenate([getattr(t, name) for t in trajectories], 1)
            for name in ("history_lengths", *TIME_MAJOR_FIELDS)
        },
    )
