"""Layers and initializers that the networks share."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]
RELU: Activation = partial(nn.ReLU, inplace=True)
ELU: Activation = partial(nn.ELU, inplace=True)
LEAKY_RELU: Activation = partial(nn.LeakyReLU, 0.2, inplace=True)


def init_orthogonal[Layer: (nn.Linear, nn.Conv2d)](
    layer: Layer, gain: float = math.sqrt(2)
) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def init_glorot(layer: nn.Conv2d) -> nn.Conv2d:
    """Use smaller weights. They set the scale of ICM's reward, which is not normalized."""
    nn.init.xavier_uniform_(init_orthogonal(layer).weight)
    return layer


def build_mlp(widths: Sequence[int], activation: Activation = RELU) -> nn.Sequential:
    """Return linear layers from `widths[0]` to `widths[-1]`, each followed by the activation."""
    layers = [(init_orthogonal(nn.Linear(a, b)), activation()) for a, b in pairwise(widths)]
    return nn.Sequential(*(module for pair in layers for module in pair))


class Head(nn.Linear):
    """An output layer that stays float32, since probabilities and values need the precision."""

    def __init__(self, input_size: int, output_size: int, gain: float = 1.0) -> None:
        super().__init__(input_size, output_size)
        init_orthogonal(self, gain)

    def forward(self, hidden: Tensor) -> Tensor:
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            return super().forward(hidden.float())


class FoldedConv2d(nn.Conv2d):
    """Equal to `nn.Conv2d`, with each group of `stride` pixels in a row read as channels.

    Kernels are slow on few channels, and in channels-last memory the fold is only a view.
    """

    def forward(self, image: Tensor) -> Tensor:
        stride = self.stride[1]
        if image.shape[3] % stride or self.kernel_size[1] % stride:
            return super().forward(image)

        def fold_width(tensor: Tensor) -> Tensor:
            rows = tensor.permute(0, 2, 3, 1)
            return rows.reshape(*rows.shape[:2], -1, stride * rows.shape[3]).permute(0, 3, 1, 2)

        image, weight = fold_width(image), fold_width(self.weight)
        return torch.conv2d(image, weight, self.bias, (self.stride[0], 1))
