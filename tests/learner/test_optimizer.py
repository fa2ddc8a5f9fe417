"""Adam against PyTorch's."""

import torch
from torch.testing import assert_close

from learner.optimizer import Adam


def test_adam_matches_pytorch():
    actual_layer, expected_layer = (
        torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last) for _ in range(2)
    )
    expected_layer.load_state_dict(actual_layer.state_dict())
    optimizers = (
        Adam((*named, 0.01) for named in actual_layer.named_parameters()),
        torch.optim.Adam(expected_layer.parameters(), 0.01),
    )
    for image in torch.randn(5, 2, 3, 4, 4):
        expected_layer.zero_grad()
        for layer, optimizer in zip((actual_layer, expected_layer), optimizers, strict=True):
            layer(image).square().sum().backward()
            optimizer.step()
    assert_close(actual_layer.state_dict(), expected_layer.state_dict())
