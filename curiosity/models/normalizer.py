"""Observation statistics, computed once from random actions and then frozen."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from curiosity.core.running_moments import MEAN, compute_variance, make_moments, update_moments
from curiosity.data.specs import EnvSpec
from curiosity.data.trajectory import Trajectory

# Keeps the float64 copy of a chunk in the CPU cache.
CHUNK_VALUE_COUNT = 2**18


class ObservationNormalizer(nn.Module):
    """Images have a mean per pixel and one standard deviation. Vectors have both per element.

    The `one_hot_ranges` of a vector are left as they are: standardizing would magnify each
    category in proportion to its rarity in the warm-up.
    """

    image_mean: Tensor
    image_scale: Tensor
    image_range: Tensor
    """From black to white, in normalized units."""
    vector_mean: Tensor
    vector_scale: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self._one_hot_ranges, self._vector_length = spec.one_hot_ranges, spec.vector
        self.register_buffer("image_mean", torch.zeros(spec.image or 0))
        self.register_buffer("image_scale", torch.ones(()))
        self.register_buffer("image_range", torch.ones(()))
        self.register_buffer("vector_mean", torch.zeros(spec.vector))
        self.register_buffer("vector_scale", torch.ones(spec.vector))

    def calibrate(self, trajectories: Sequence[Trajectory]) -> None:
        for key in trajectories[0].frames.keys() - {"prev_action_reward"}:
            mean_buffer = self.get_buffer(f"{key}_mean")
            moments = make_moments(*mean_buffer.shape)
            for trajectory in trajectories:
                frames = torch.tensor(trajectory.frames[key][trajectory.history + 1 :])
                chunk_size = max(1, CHUNK_VALUE_COUNT // mean_buffer.numel())
                for chunk in frames.flatten(0, 1).split(chunk_size):
                    update_moments(moments, chunk)
            variance, magnitude = compute_variance(moments), moments[MEAN].abs()
            if key == "image":
                variance, magnitude = variance.mean(), magnitude.max()
            # A constant has no variance, so its magnitude is the best estimate of its scale.
            std = torch.where(variance > 0, variance.sqrt(), magnitude.where(magnitude > 0, 1))
            mean_buffer.copy_(moments[MEAN])
            self.get_buffer(f"{key}_scale").copy_(1 / std)
        for start, stop in self._one_hot_ranges:
            self.vector_mean[start:stop], self.vector_scale[start:stop] = 0, 1
        if images := [t.frames["image"] for t in trajectories if "image" in t.frames]:
            raw_range = 255 if images[0].dtype == np.uint8 else max(map(np.ptp, images))
            self.image_range.copy_(self.image_scale * float(raw_range or 1))

    def forward(self, observation_key: str, frames: Tensor) -> Tensor:
        """Normalize `frames` [N, ...] to float32."""
        if observation_key == "image":
            return frames.to(torch.float32, copy=True).sub_(self.image_mean).mul_(self.image_scale)
        if observation_key == "vector":
            return self._normalize_vectors(frames)
        return frames

    def _normalize_vectors(self, vectors: Tensor) -> Tensor:
        if self._one_hot_ranges == ((0, self._vector_length),):
            return vectors
        # A trained policy reaches values far outside the warm-up's range. Unlike clipping,
        # asinh bounds their growth and keeps them distinct.
        normalized = ((vectors - self.vector_mean) * self.vector_scale).asinh()
        for start, stop in self._one_hot_ranges:
            normalized[..., start:stop] = vectors[..., start:stop]
        return normalized
