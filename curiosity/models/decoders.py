"""The image decoder."""

import math

import torch
from torch import Tensor, nn

from curiosity.models.layers import RELU


class ImageDecoder(nn.Module):
    """Three transposed convolutions from a latent vector to a square image."""

    def __init__(
        self, input_size: int, channels: int, image_size: int, width: int, *, batch_norm: bool
    ):
        super().__init__()
        self.image_size, self.grid_size = image_size, math.ceil(image_size / 12)
        self.linear = nn.Linear(input_size, self.grid_size**2 * 2 * width)

        def make_activation(channel_count: int) -> list[nn.Module]:
            return [nn.BatchNorm2d(channel_count), RELU()] if batch_norm else [RELU()]

        self.layers = nn.Sequential(
            *make_activation(2 * width),
            nn.ConvTranspose2d(2 * width, width, 3, 1, 1),
            *make_activation(width),
            nn.ConvTranspose2d(width, width, 5, 3, 1),
            *make_activation(width),
            # With the shuffle, this is a transposed 4×4/4 convolution at a fraction of the cost.
            nn.Conv2d(width, channels * 16, 1),
            nn.PixelShuffle(4),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, latents: Tensor) -> Tensor:
        """Decode `latents` [N, input_size] to [N, channels, image_size, image_size]."""
        grid = self.linear(latents).unflatten(1, (self.grid_size, self.grid_size, -1))
        return self.layers(grid.permute(0, 3, 1, 2))[..., : self.image_size, : self.image_size]
