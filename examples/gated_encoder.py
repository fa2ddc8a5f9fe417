r"""An encoder for the policy or the curiosity features: a gated MLP over the flat observation.

cd examples
foray train ppo --env CartPole-v1 --agent.encoder gated_encoder:GatedEncoder \
    --agent.encoder_kwargs '{width: 64}' --steps 1e5
"""

import math

import torch
from torch import Tensor, nn

import foray


class GatedEncoder(foray.Encoder):
    # Fixed shapes and no host synchronization, so that a GPU replays it as a CUDA graph.
    capturable = True

    def __init__(self, spec, width: int = 128) -> None:
        super().__init__(spec)
        input_size = spec.vector + (spec.stack * math.prod(spec.image) if spec.image else 0)
        self.layers = nn.Sequential(
            nn.Linear(input_size, 2 * width), nn.GLU(), nn.Linear(width, 2 * width), nn.GLU()
        )
        self.output_size = width

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        """Map "image" [N, C, H, W] and "vector" [N, D], where present, to [N, width]."""
        keys = [key for key in ("image", "vector") if key in observations]
        return self.layers(torch.cat([observations[key].flatten(1).float() for key in keys], 1))
