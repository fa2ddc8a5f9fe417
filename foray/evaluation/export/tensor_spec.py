"""The description of one input or output of an exported policy."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    """A NumPy dtype's name."""
    shape: tuple[int, ...]
    """Without the leading batch axis."""
    description: str

    def make_zeros(self, batch_size: int) -> np.ndarray:
        return np.zeros((batch_size, *self.shape), self.dtype)
