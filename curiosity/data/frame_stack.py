"""The normalized, stacked observations of a trajectory, on the learner's device."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from curiosity.core.device import DeviceContext
from curiosity.core.workspace import Workspace
from curiosity.data.trajectory import DeviceTrajectory

type Observations = dict[str, Tensor]
"""Normalized observations, by key.

"image" is [N, stack × C, H, W], oldest frame first, "vector" [N, D], "prev_action_reward" [N, E].
"""

type Normalize = Callable[[str, Tensor], Tensor]
"""Maps an observation key and its raw frames [N, ...] to float32 values."""


def _compute_stack_index(trajectory: DeviceTrajectory, final_times: Tensor) -> Tensor:
    """Return the frame indices of each observation's stack, [(W + 1 + K) × B, stack].

    Frames are numbered time-major, with the K × B final frames last. `final_times` is [K, B].
    """
    frame_count, num_envs = trajectory.frame_index.shape
    history_length, device = frame_count - len(trajectory.history_lengths), final_times.device
    frame_indices = torch.arange((frame_count + len(final_times)) * num_envs, device=device)
    frame_indices = frame_indices.view(-1, num_envs, 1)
    offsets = torch.arange(history_length, -1, -1, device=device)
    offsets = offsets.minimum(trajectory.history_lengths[..., None])
    stacks = frame_indices[history_length:frame_count] - offsets * num_envs
    previous_stacks = stacks.take_along_dim(final_times[..., None], 0)
    final_stacks = torch.cat([previous_stacks[..., 1:], frame_indices[frame_count:]], -1)
    is_missing = trajectory.final_observation_missing.gather(0, final_times)[..., None]
    final_stacks = torch.where(is_missing, previous_stacks, final_stacks)
    return torch.cat([stacks, final_stacks]).flatten(0, 1)


class FrameStackBuffer:
    """Every observation of a trajectory, addressed by observation index.

    The (W + 1) × B observations come first, time-major, followed by the K × B final observation
    slots. An episode's first stack repeats its first frame.
    """

    def __init__(
        self,
        trajectory: DeviceTrajectory,
        final_times: Tensor,
        normalize: Normalize,
        device_context: DeviceContext,
        workspace: Workspace,
        *,
        spare_capacity: int,
        prestack: bool,
    ) -> None:
        """Normalize the frames into `workspace`.

        Args:
            final_times: [K, B] time index of the step that each final observation follows.
            spare_capacity: Number of observations to reserve for a later batch with a larger K.
            prestack: Interleave every stack's frames now, instead of at each read. That is faster
                on a CPU if each is read several times, and takes `stack` times the memory.
        """
        self.device_context = device_context
        device = device_context.device
        stack_index = _compute_stack_index(trajectory, final_times)
        self._stack_index = workspace.store("stack_index", stack_index, spare_capacity)
        indices = torch.arange(len(self), device=device)
        self.observation_indices = workspace.store("observation_indices", indices, spare_capacity)
        final_index = trajectory.final_index.gather(0, final_times).clamp(min=0)
        pool_indices = torch.cat([trajectory.frame_index, final_index]).flatten()
        self._observations: dict[str, Tensor] = {}
        self._image_frames: Tensor | None = None
        for key, pool in trajectory.frames.items():
            if key != "image":
                values = normalize(key, pool.index_select(0, pool_indices[stack_index[:, -1]]))
                self._observations[key] = workspace.store(key, values, spare_capacity)
                continue
            shape, dtype = (len(pool_indices), *pool.shape[1:]), device_context.dtype
            frames = workspace.allocate("image_frames", shape, dtype, device, spare_capacity)
            for output, index in self._split_chunks(frames, pool_indices):
                output.copy_(normalize(key, pool.index_select(0, index)))
            if stack_index.shape[1] == 1:
                self._observations[key] = frames.unsqueeze(3)
            elif prestack:
                shape = self._get_stacked_shape(frames, stack_index)
                images = workspace.allocate(key, shape, dtype, device, spare_capacity)
                self._observations[key] = self._stack_frames(frames, stack_index, images)
            else:
                self._image_frames = frames

    def __len__(self) -> int:
        return len(self._stack_index)

    def clone(self) -> FrameStackBuffer:
        """Return a copy that shares no memory with the workspace."""
        result = copy.copy(self)
        result.observation_indices = self.observation_indices.clone()
        result._stack_index = self._stack_index.clone()
        result._observations = {key: values.clone() for key, values in self._observations.items()}
        if self._image_frames is not None:
            result._image_frames = self._image_frames.clone()
        return result

    def read(self, indices: Tensor, *, stacked: bool = True) -> Observations:
        """Return the observations at `indices` (any shape), [indices.numel(), ...] each.

        If `stacked` is false, "image" has only the newest frame's C channels.
        """
        result = {key: self.read_key(key, indices) for key in self._observations}
        if (frames := self._image_frames) is not None:
            index = self._select_observations(self._stack_index, indices)
            if stacked:
                images = frames.new_empty(self._get_stacked_shape(frames, index))
                result["image"] = self._stack_frames(frames, index, images)
            else:
                result["image"] = frames.index_select(0, index[:, -1]).unsqueeze(3)
        if "image" in result:
            image = result["image"] if stacked else result["image"][:, :, :, -1:].contiguous()
            result["image"] = image.flatten(3).permute(0, 3, 1, 2)
        return result

    def read_key(self, key: str, indices: Tensor) -> Tensor:
        """Return a non-image `key` at `indices` (any shape), [indices.numel(), ...]."""
        return self._select_observations(self._observations[key], indices)

    def map(
        self, network: Callable[[Observations], Tensor], indices: Tensor, *, stacked: bool = True
    ) -> Tensor:
        """Apply `network` to the observations at `indices`, and return [*indices.shape, ...].

        It runs in chunks if gradients are disabled.
        """
        chunk_size = indices.numel() if torch.is_grad_enabled() else self.device_context.chunk_size
        chunks = indices.flatten().split(chunk_size)
        outputs = [network(self.read(chunk, stacked=stacked)) for chunk in chunks]
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).unflatten(0, indices.shape)

    def _select_observations(self, values: Tensor, indices: Tensor) -> Tensor:
        """Return `values` [len(self), ...] at `indices` (any shape), [indices.numel(), ...]."""
        # A contiguous view of `observation_indices` is a range, which needs no read and no copy.
        is_view = indices.untyped_storage() is self.observation_indices.untyped_storage()
        if is_view and indices.is_contiguous():
            return values.narrow(0, int(indices.storage_offset()), indices.numel())
        return values.index_select(0, indices.flatten())

    @staticmethod
    def _get_stacked_shape(frames: Tensor, stack_index: Tensor) -> tuple[int, ...]:
        """Return [N, H, W, stack, C] for `frames` [F, H, W, C] and `stack_index` [N, stack]."""
        _, height, width, channels = frames.shape
        return len(stack_index), height, width, stack_index.shape[1], channels

    def _stack_frames(self, frames: Tensor, stack_index: Tensor, images: Tensor) -> Tensor:
        """Gather `frames` [F, H, W, C] at `stack_index` [N, stack] into `images`, and return it."""
        for output, index in self._split_chunks(images, stack_index):
            gathered = frames.index_select(0, index.flatten()).unflatten(0, index.shape)
            output.copy_(gathered.permute(0, 2, 3, 1, 4))
        return images

    def _split_chunks(self, output: Tensor, index: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Split `output` [N, ...] and `index` [N, ...] into chunks that fit the CPU cache."""
        chunk_size = self.device_context.chunk_size // 8
        return list(zip(output.split(chunk_size), index.split(chunk_size), strict=True))
