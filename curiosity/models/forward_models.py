"""Forward models: from features and an encoded action to the next features."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, leaky_relu

from curiosity.data.specs import EnvSpec

NEGATIVE_SLOPE = 0.2


class ActionLinear(nn.Module):
    """A linear layer on the concatenation of its input and the encoded action."""

    def __init__(self, input_size: int, action_size: int, output_size: int) -> None:
        super().__init__()
        self.layer = nn.Linear(input_size + action_size, output_size)
        nn.init.xavier_uniform_(self.layer.weight)

    def forward(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """Map `inputs` [..., input_size] and `actions` [..., action_size] to [..., output_size]."""
        return self.layer(torch.cat([inputs, actions.to(inputs.dtype)], -1))


class MLPForwardModel(nn.Module):
    """The residual MLP of Burda et al., in which every layer also receives the action.

    With `block_count` = 0, it is the model of Pathak et al.
    """

    compilable = True

    def __init__(self, feature_size: int, action_size: int, width: int, block_count: int) -> None:
        super().__init__()
        self.first = ActionLinear(feature_size, action_size, width)
        blocks = range(block_count)
        self.inner = nn.ModuleList(ActionLinear(width, action_size, width) for _ in blocks)
        self.outer = nn.ModuleList(ActionLinear(width, action_size, width) for _ in blocks)
        self.last = ActionLinear(width, action_size, feature_size)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """Predict the next `features` [..., feature_size] given `actions` [..., action_size]."""
        hidden = leaky_relu(self.first(features, actions), NEGATIVE_SLOPE)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            hidden = hidden + outer(leaky_relu(inner(hidden, actions), NEGATIVE_SLOPE), actions)
        return self.last(hidden, actions)


class UNetForwardModel(nn.Module):
    """A small U-Net around an `MLPForwardModel`. It appends its predicted frame to the stack."""

    def __init__(self, spec: EnvSpec, width: int, block_count: int) -> None:
        super().__init__()
        assert spec.image
        image_size, _, self.channels = spec.image
        stacked_channels = self.channels * spec.stack
        self.down = nn.ModuleList(
            [
                nn.Conv2d(stacked_channels, 32, 8, 4, 2),
                nn.Conv2d(32, 32, 4, 2, 1),
                nn.Conv2d(32, 32, 4, 2, 1),
            ]
        )
        bottleneck_size = 32 * (image_size // 16) ** 2
        self.middle = MLPForwardModel(bottleneck_size, spec.actions.width, width, block_count)
        self.up = nn.ModuleList(nn.Conv2d(32, 32, 3, 1, 1) for _ in range(2))
        self.last = nn.Sequential(nn.Conv2d(32, self.channels * 16, 3, 1, 1), nn.PixelShuffle(4))
        self.to(memory_format=torch.channels_last)

    def forward(self, stacks: Tensor, actions: Tensor) -> Tensor:
        """Predict the next `stacks` [T, B, stack × C, H, W] given encoded `actions` [T, B, E]."""
        images = hidden = stacks.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        skip_connections = []
        for layer in self.down:
            hidden = leaky_relu(layer(hidden), NEGATIVE_SLOPE)
            skip_connections.append(hidden)
        residual = self.middle(hidden.flatten(1), actions.flatten(0, 1))
        hidden = hidden + residual.view(hidden.shape)
        for layer, skip in zip(self.up, reversed(skip_connections[:-1]), strict=True):
            upsampled = interpolate(hidden, skip.shape[-2:])
            hidden = skip + leaky_relu(layer(upsampled), NEGATIVE_SLOPE)
        frame = self.last(hidden)
        if frame.shape[-2:] != images.shape[-2:]:
            frame = interpolate(frame, images.shape[-2:])
        next_stacks = torch.cat([images[:, self.channels :], frame.to(images.dtype)], 1)
        return next_stacks.view(stacks.shape)
