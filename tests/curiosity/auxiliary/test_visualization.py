"""Rendering predicted frames."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from curiosity.auxiliary.visualization import render_panels


@pytest.mark.parametrize("channel_count", [1, 2, 3])
@pytest.mark.parametrize("black_level", [0, -40])
def test_panels_undo_the_normalization(channel_count, black_level):
    pixels = np.random.default_rng(0).integers(0, 200, (3, 2, 4, 5, channel_count)) * 1.0
    pixels[1, 0, 0], pixels[1, 0, 1], pixels[2, 0, 2] = -300, 600, 0
    normalizer = SimpleNamespace(image_mean=100, image_scale=0.02, image_range=255 * 0.02)
    images = torch.tensor((pixels + black_level - 100) * 0.02).permute(0, 1, 4, 2, 3)
    expected = np.stack([*pixels, abs(pixels[1] - pixels[2])]).clip(0, 255)
    if channel_count != 3:
        expected = expected.mean(-1, keepdims=True).repeat(3, -1)
    panels = render_panels(normalizer, *images)
    assert panels.dtype == np.uint8
    np.testing.assert_allclose(panels, expected, atol=0.51)
