"""Render predicted frames beside their targets."""

import numpy as np
import torch
from torch import Tensor

from curiosity.models.normalizer import ObservationNormalizer


def render_panels(
    normalizer: ObservationNormalizer, frames: Tensor, predictions: Tensor, targets: Tensor
) -> np.ndarray:
    """Return the frames, predictions, targets and absolute errors, as uint8 [4, N, H, W, 3].

    `frames`, `predictions` and `targets` are normalized, [N, C, H, W] each.
    """
    mean = normalizer.image_mean * normalizer.image_scale
    panels = [
        (images.permute(0, 2, 3, 1).float() + mean) / normalizer.image_range
        for images in (frames, predictions, targets)
    ]
    # Float images may have negative values.
    black_level = panels[2].min().clamp(max=0)
    errors = (panels[1] - panels[2]).abs()
    result = torch.stack([*(panel - black_level for panel in panels), errors]).clamp(0, 1)
    if result.shape[-1] != 3:
        result = result.mean(-1, keepdim=True).expand(-1, -1, -1, -1, 3)
    return (255 * result).round().byte().cpu().numpy()
