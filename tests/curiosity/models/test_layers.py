"""The shared layers."""

import pytest
import torch
from torch.testing import assert_close

from curiosity.models.layers import FoldedConv2d


@pytest.mark.parametrize("image_size", [84, 42])
def test_folded_convolution_matches_conv2d(image_size):
    layer, image = FoldedConv2d(3, 5, 8, 4), torch.randn(2, 3, image_size, image_size)
    assert_close(
        layer(image), torch.conv2d(image, layer.weight, layer.bias, 4), rtol=1e-4, atol=1e-4
    )
