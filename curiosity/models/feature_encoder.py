"""The encoder of the feature space φ, with its calibrated statistics."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from curiosity.data.batch import Batch
from curiosity.data.frame_stack import Observations
from curiosity.data.specs import EnvSpec
from curiosity.models.encoder_factory import make_encoder


class FeatureEncoder(nn.Module):
    """Maps observations [N, ...] to standardized float32 features φ, [N, output_size]."""

    mean: Tensor
    scale: Tensor

    def __init__(self, name: str, spec: EnvSpec, kwargs: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.network = make_encoder(name, spec, kwargs, final_activation=False)
        self.output_size = self.network.output_size
        self.register_buffer("mean", torch.zeros(self.output_size))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, observations: Observations) -> Tensor:
        return (self.network(observations).float() - self.mean) * self.scale

    def calibrate(self, batches: Sequence[Batch]) -> None:
        """Set `mean` and `scale` so that φ has zero mean and unit mean square on `batches`."""
        outputs = [
            batch.frame_stacks.map(self.network, batch.observation_indices).flatten(0, 1)
            for batch in batches
        ]
        variance, mean = torch.var_mean(torch.cat(outputs).double(), 0)
        std = variance.mean().sqrt()
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(std > 1e-6, 1 / std, 1))
