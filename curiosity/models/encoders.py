"""The interface of an observation encoder, and the built-in convolutional ones."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from curiosity.data.frame_stack import Observations
from curiosity.data.specs import EnvSpec
from curiosity.models.layers import (
    ELU,
    LEAKY_RELU,
    RELU,
    FoldedConv2d,
    build_mlp,
    init_glorot,
    init_orthogonal,
)

VECTOR_WIDTH = 128


class Encoder(nn.Module):
    """Base class of encoders. Set `output_size` in `__init__`, and define `forward`.

    Args:
        spec: The shapes of the observations.
    """

    output_size: int
    """The length of the output for one observation."""
    image_feature_size = 0
    """The output length of `encode_images`, or 0 if that is not defined."""
    capturable = False
    """Whether a CUDA graph can capture `forward`. Otherwise the whole update runs eagerly."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()

    def forward(self, observations: Observations) -> Tensor:
        """Map "image" [N, stack × C, H, W] and "vector" [N, D], if present, to [N, output_size]."""
        raise NotImplementedError(f"{type(self).__name__} must define the method `forward`.")

    def encode_images(self, images: Tensor) -> Tensor:
        """Map `images` [N, C, H, W] to [N, `image_feature_size`], for `tasks.reward_prediction`."""
        raise NotImplementedError


class ConvEncoder(Encoder):
    """Convolutions for the image and one linear layer for the vector, concatenated.

    Args:
        spec: The shapes of the observations.
        final_activation: Whether the last linear layer has an activation. Features have none.
        layer_norm: Whether to normalize the last layer.
    """

    capturable = True
    compilable = True
    """`learner.compile` compiles the modules that set this."""
    layer_shapes: ClassVar[tuple[tuple[int, int, int, int], ...]]
    """Each convolution's channels, kernel size, stride and padding."""
    linear_width: ClassVar[int | None]
    """Of the layer after the convolutions, if there is one."""
    make_activation = staticmethod(RELU)
    init_convolution = staticmethod(init_orthogonal)

    def __init__(self, spec: EnvSpec, *, final_activation: bool, layer_norm: bool) -> None:
        super().__init__(spec)
        activation = self.make_activation
        self.convolutions = nn.Sequential()
        if spec.image:
            side, channels = spec.image[0], spec.image[2] * spec.stack
            self.image_feature_size = self._add_convolutions(side, channels)
        self.vector = build_mlp([spec.vector, VECTOR_WIDTH], activation) if spec.vector else None
        input_size = self.image_feature_size + (VECTOR_WIDTH if spec.vector else 0)
        self.output_size = (self.linear_width or input_size) if spec.image else VECTOR_WIDTH
        self.output = nn.Sequential()
        if self.linear_width or not spec.image:
            output_activation = activation if final_activation else nn.Identity
            self.output = build_mlp([input_size, self.output_size], output_activation)
        if layer_norm:
            self.output.insert(min(1, len(self.output)), nn.LayerNorm(self.output_size))
        self.to(memory_format=torch.channels_last)

    def _add_convolutions(self, side: int, channels: int) -> int:
        """Fill `convolutions` for a square image, and return the size of their flattened output."""
        for output_channels, kernel_size, stride, padding in self.layer_shapes:
            layer_class = nn.Conv2d if padding else FoldedConv2d
            layer = layer_class(channels, output_channels, kernel_size, stride, padding)
            self.convolutions.extend([self.init_convolution(layer), self.make_activation()])
            side, channels = (side + 2 * padding - kernel_size) // stride + 1, output_channels
        return side * side * channels

    def encode_images(self, images: Tensor) -> Tensor:
        # Flattening in memory order takes no copy.
        return self.convolutions(images).permute(0, 2, 3, 1).flatten(1)

    def forward(self, observations: Observations) -> Tensor:
        features = [self.encode_images(observations["image"])] if self.image_feature_size else []
        if self.vector:
            features.append(self.vector(observations["vector"]))
        return self.output(torch.cat(features, 1) if len(features) > 1 else features[0])


class SmallEncoder(ConvEncoder):
    """Mnih et al. 2016."""

    layer_shapes = ((16, 8, 4, 0), (32, 4, 2, 0))
    linear_width = 256


class NatureEncoder(ConvEncoder):
    """Mnih et al. 2015."""

    layer_shapes = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))
    linear_width = 512


class BurdaEncoder(NatureEncoder):
    """Burda et al. 2019."""

    make_activation = staticmethod(LEAKY_RELU)


class ICMEncoder(ConvEncoder):
    """Pathak et al. 2017."""

    layer_shapes = ((32, 3, 2, 1),) * 4
    linear_width = None
    make_activation = staticmethod(ELU)
    init_convolution = staticmethod(init_glorot)  # type: ignore[assignment]


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` [N, C, H, W] to the same shape."""
        return images + self.second(self.first(images.relu()).relu_())


class ImpalaEncoder(ConvEncoder):
    """The 15-layer residual network of Espeholt et al. 2018, figure 3."""

    stage_channels = (16, 32, 32)
    linear_width = 256

    def _add_convolutions(self, side: int, channels: int) -> int:
        # PyTorch's default initialization: with a gain of √2, each block would double the variance.
        for output_channels in self.stage_channels:
            self.convolutions.append(nn.Conv2d(channels, output_channels, 3, padding=1))
            self.convolutions.append(nn.MaxPool2d(3, stride=2, padding=1))
            self.convolutions.extend(ResidualBlock(output_channels) for _ in range(2))
            side, channels = (side + 1) // 2, output_channels
        self.convolutions.append(self.make_activation())
        return side * side * channels
