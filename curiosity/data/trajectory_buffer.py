"""The fixed device buffer into which each update's rollouts are copied."""

from collections.abc import Sequence

import numpy as np
import torch

from curiosity.core.device import DeviceContext
from curiosity.data.trajectory import STEP_FIELDS, DeviceTrajectory, Trajectory


class TrajectoryBuffer:
    """Concatenates trajectories along the environment axis, in memory that is allocated once.

    Copies to a GPU are asynchronous. The caller must synchronize before it loads again, and
    before it reuses the trajectories' frames.
    """

    def __init__(self, template: Trajectory, num_envs: int, device_context: DeviceContext) -> None:
        """Allocate for `num_envs` environments, with the length and dtypes of `template`."""
        device, allocate = device_context.device, device_context.allocate_host_tensor
        step_count = len(template.rewards)
        self._frame_count = template.history + step_count + 1
        self._final_offset = self._frame_count * num_envs
        arrays = {name: getattr(template, name) for name in ("history_lengths", *STEP_FIELDS)}
        self._host_fields = {
            name: allocate((len(array), num_envs, *array.shape[2:]), array.dtype)
            for name, array in arrays.items()
        }
        state, int64 = template.recurrent_state, np.dtype(np.int64)
        self._host_fields |= {
            "final_index": allocate((step_count, num_envs), int64),
            "recurrent_state": allocate((num_envs, state.shape[1]), state.dtype),
            "env_ids": allocate((num_envs,), int64),
        }
        # With one-step episodes, every step has a final frame.
        self._host_final_observations = {
            key: allocate((step_count * num_envs, *frames.shape[2:]), frames.dtype)
            for key, frames in template.frames.items()
        }
        # Environment-major, as in a message, so that a rollout's frames take one contiguous copy.
        frame_index = torch.arange(self._final_offset, device=device).view(num_envs, -1).T
        pools = {
            key: host.new_empty((self._final_offset + len(host), *host.shape[1:]), device=device)
            for key, host in self._host_final_observations.items()
        }
        fields = {
            name: torch.empty_like(host, device=device) for name, host in self._host_fields.items()
        }
        self.trajectory = DeviceTrajectory(pools, frame_index.contiguous(), **fields)

    @property
    def dones(self) -> np.ndarray:
        """[W, B], on the host."""
        return self._host_fields["final_index"].numpy() >= 0

    def load(self, trajectories: Sequence[Trajectory], env_ids: np.ndarray) -> None:
        """Overwrite `self.trajectory`. `env_ids` [B] identifies the concatenated environments."""
        host = {name: tensor.numpy() for name, tensor in self._host_fields.items()}
        for name in ("history_lengths", *STEP_FIELDS):
            np.concatenate([getattr(t, name) for t in trajectories], 1, out=host[name])
        np.concatenate([t.recurrent_state for t in trajectories], out=host["recurrent_state"])
        host["env_ids"][:] = env_ids
        env_offset = final_count = 0
        for trajectory in trajectories:
            envs = slice(env_offset, env_offset + len(trajectory.recurrent_state))
            final_slice = slice(final_count, final_count + int(trajectory.dones.sum()))
            final_index = self._final_offset + final_count + trajectory.final_index
            host["final_index"][:, envs] = np.where(trajectory.dones, final_index, -1)
            for key, pool in self.trajectory.frames.items():
                frames_by_env = pool[: self._final_offset].unflatten(0, (-1, self._frame_count))
                frames = torch.from_numpy(trajectory.frames[key].swapaxes(0, 1))
                frames_by_env[envs].copy_(frames, non_blocking=True)
                host_frames = self._host_final_observations[key].numpy()
                host_frames[final_slice] = trajectory.final_observations[key]
            env_offset, final_count = envs.stop, final_slice.stop
        for key, pool in self.trajectory.frames.items():
            host_finals = self._host_final_observations[key][:final_count]
            pool.narrow(0, self._final_offset, final_count).copy_(host_finals, non_blocking=True)
        for name, tensor in self._host_fields.items():
            getattr(self.trajectory, name).copy_(tensor, non_blocking=True)
