"""Reusable host buffers that hold rollout frames until they are copied to the device."""

from collections import defaultdict, deque

import numpy as np

from curiosity.core.device import DeviceContext
from curiosity.data.trajectory import Trajectory


class FrameBufferPool:
    """Thread-safe. It grows to one buffer for each rollout in flight, pinned for a GPU."""

    def __init__(self, device_context: DeviceContext) -> None:
        self._device_context = device_context
        self._free_buffers: defaultdict[tuple, deque[np.ndarray]] = defaultdict(deque)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        try:
            return self._free_buffers[shape, dtype].pop()
        except IndexError:
            return self._device_context.allocate_host_tensor(shape, dtype).numpy()

    def release(self, trajectory: Trajectory) -> None:
        """Reclaim the buffers behind `trajectory.frames`, which are [frames, B, ...] views."""
        for frames in trajectory.frames.values():
            buffer = frames.swapaxes(0, 1)
            self._free_buffers[buffer.shape, buffer.dtype].append(buffer)
