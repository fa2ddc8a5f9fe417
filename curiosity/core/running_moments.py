"""A running mean and variance, by the parallel algorithm of Chan et al. (1979).

The moments are one float64 tensor [3, ...], so that a module can register them as a buffer:
the sample count, the mean, and the sum of squared differences from the mean.
"""

import torch
from torch import Tensor

COUNT, MEAN, SQUARED_ERROR = range(3)


def make_moments(*shape: int) -> Tensor:
    return torch.zeros(3, *shape, dtype=torch.float64)


def update_moments(moments: Tensor, samples: Tensor, decay: float = 1.0) -> None:
    """Add `samples` [N, ...] to `moments` [3, ...] in place. `decay` weights the old samples."""
    # Relative to the first sample, so that a constant has a variance of exactly 0.
    origin = samples[0].double()
    offsets = samples - origin[None]
    mean_offset = offsets.mean(0)
    count, mean_shift = moments[COUNT] * decay, origin + mean_offset - moments[MEAN]
    new_fraction = len(samples) / (count + len(samples))
    squared_error = (
        moments[SQUARED_ERROR] * decay
        + offsets.sub_(mean_offset).square_().sum(0)
        + mean_shift.square() * count * new_fraction
    )
    mean = moments[MEAN] + mean_shift * new_fraction
    moments.copy_(torch.stack([count + len(samples), mean, squared_error]))


def compute_variance(moments: Tensor) -> Tensor:
    """Return the population variance, [...], of `moments` [3, ...]."""
    return moments[SQUARED_ERROR] / moments[COUNT]
