"""Random indices from the device's own generator, which a CUDA graph can capture."""

import torch
from torch import Tensor


def sample_permutation(count: int, device: torch.device) -> Tensor:
    """Return a random permutation of `range(count)`, [count]."""
    return torch.rand(count, device=device).argsort(stable=True)


def sample_indices(limits: Tensor, count: int) -> Tensor:
    """Return `count` uniform integers below each of `limits`, [*limits.shape, count].

    Unlike `torch.randint`, it reads the limits on the device. A limit of 0 gives 0.
    """
    fractions = torch.rand((*limits.shape, count), dtype=torch.float64, device=limits.device)
    return (fractions * limits[..., None]).long()
