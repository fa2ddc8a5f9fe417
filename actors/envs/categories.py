"""One-hot encoding of arrays of category indices, such as a grid world's cells."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from curiosity.core.errors import InputError, require


class OneHotEncoder:
    """Encodes each element of an observation separately, in row-major order.

    Args:
        key: The observation key, for error messages.
        counts: The number of categories of each element.
        starts: The first category of each element, broadcast to `counts`.
    """

    def __init__(self, key: str, counts: np.ndarray, starts: np.ndarray | int = 0) -> None:
        self._key, self._counts = key, counts.ravel().astype(np.int64)
        self._starts = np.broadcast_to(starts, counts.shape).ravel().astype(np.int64)
        self._offsets = np.cumsum(self._counts) - self._counts
        self.length = int(counts.sum(dtype=np.float64))

    @classmethod
    def from_space(
        cls, key: str, space: spaces.Space, channel_counts: Sequence[int] | None = None
    ) -> OneHotEncoder:
        """Use `channel_counts`, along the last axis of `space`, or else the bounds of `space`."""
        if channel_counts is not None:
            shape = space.shape or (1,)
            require(
                len(channel_counts) in (1, shape[-1]) and min(channel_counts, default=0) >= 1,
                f"emulator.observation_types: {key} has shape {shape}, so it needs 1 or "
                f"{shape[-1]} positive category counts, not {list(channel_counts)}.",
            )
            return cls(key, np.broadcast_to(channel_counts, shape))
        if isinstance(space, spaces.Discrete):
            return cls(key, np.array(space.n), int(space.start))
        if isinstance(space, spaces.MultiDiscrete):
            return cls(key, space.nvec, space.start)
        if isinstance(space, spaces.Box) and space.low.dtype.kind in "iu" and space.is_bounded():
            counts = space.high.astype(np.float64) - space.low + 1
            return cls(key, counts.clip(max=2**31), space.low)
        raise InputError(
            f"emulator.observation_types: {key} is {space}, which has no integer bounds. "
            f"List its category counts, such as {{{key}: [10]}}."
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map `values` [B, ...] to float32 [B, `length`]."""
        values = values.reshape(len(values), -1)
        indices = values.astype(np.int64) - self._starts
        is_invalid = (indices < 0) | (indices >= self._counts)
        if values.dtype.kind == "f":
            is_invalid |= values % 1 != 0
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            start = self._starts[column]
            raise InputError(
                f"The environment returned {values[row, column]} in {self._key!r}, whose "
                f"categories are {start} to {start + self._counts[column] - 1}. Set its type or "
                "its category counts in emulator.observation_types."
            )
        encoded = np.zeros((len(values), self.length), np.float32)
        encoded[np.arange(len(values))[:, None], indices + self._offsets] = 1
        return encoded
