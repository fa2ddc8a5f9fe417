"""Tensors that keep their address from one update to the next, as CUDA graphs require."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Workspace:
    """Named buffers. Each is allocated at its first use, and later uses get the same memory."""

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def allocate(
        self,
        name: str,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        spare_capacity: int = 0,
    ) -> Tensor:
        """Return the first `shape[0]` rows of a buffer with `spare_capacity` additional rows."""
        row_count, *row_shape = shape
        if name not in self._buffers:
            capacity = row_count + spare_capacity
            self._buffers[name] = torch.empty((capacity, *row_shape), dtype=dtype, device=device)
        return self._buffers[name].narrow(0, 0, row_count)

    def store(self, name: str, value: Tensor, spare_capacity: int = 0) -> Tensor:
        """Copy `value` [N, ...] into the buffer `name`, and return the copy."""
        return self.allocate(name, value.shape, value.dtype, value.device, spare_capacity).copy_(
            value
        )
