"""Scale rewards to a range that the value heads can learn."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from curiosity.core.running_moments import MEAN, compute_variance, make_moments, update_moments
from curiosity.data.returns import compute_discounted_cumsum
from curiosity.data.specs import RewardScaling

EMA_DECAY = 0.9
"""Per update, of the statistics under `standardise`."""


class RewardNormalizer(nn.Module):
    """`normalise` divides by the running standard deviation of the discounted reward sums.

    `standardise` first subtracts the mean reward, and both statistics decay: an intrinsic reward
    shrinks as its model learns and jumps in a new scene, so old statistics do not apply.

    Both clip the result to ±`max_reward`, since a sparse reward has a tiny standard deviation.
    """

    discounted_sums: Tensor
    """[num_envs]."""
    sum_moments: Tensor
    reward_moments: Tensor

    def __init__(
        self,
        mode: RewardScaling | Literal["standardise"],
        num_envs: int,
        discount: float,
        max_reward: float | None,
    ) -> None:
        super().__init__()
        self.mode, self.discount, self.max_reward = mode, discount, max_reward
        self.register_buffer("discounted_sums", torch.zeros(num_envs, dtype=torch.float64))
        self.register_buffer("sum_moments", make_moments())
        self.register_buffer("reward_moments", make_moments())

    def update_statistics(
        self, rewards: Tensor, env_ids: Tensor, dones: Tensor | None = None
    ) -> None:
        """Add `rewards` [T, B] of `env_ids` [B]. The sums restart after `dones` [T, B]."""
        if self.mode in ("clip", "none"):
            return
        terms = rewards.to(torch.float64, copy=True)
        decay = EMA_DECAY if self.mode == "standardise" else 1.0
        update_moments(self.reward_moments, terms.flatten(), decay)
        if self.mode == "standardise":
            terms -= self.reward_moments[MEAN]
        continues = torch.ones_like(terms) if dones is None else 1 - dones.double()
        terms[0] += self.discount * self.discounted_sums[env_ids]
        discounts = self.discount * continues.roll(1, 0)
        reversed_sums = compute_discounted_cumsum(terms.flip(0), discounts.flip(0))
        self.discounted_sums[env_ids] = reversed_sums[0] * continues[-1]
        update_moments(self.sum_moments, reversed_sums.flatten(), decay)

    def forward(self, rewards: Tensor) -> Tensor:
        """Scale `rewards`, of any shape."""
        if self.mode == "clip":
            return rewards.clamp(-1, 1)
        if self.mode == "none":
            return rewards
        mean_reward = self.reward_moments[MEAN]
        offset = mean_reward if self.mode == "standardise" else torch.zeros_like(mean_reward)
        # The standard deviation of equal sums is only rounding error.
        min_std = (self.sum_moments[MEAN].abs() + offset.abs()) * 1e-3
        std = torch.maximum(compute_variance(self.sum_moments).sqrt(), min_std)
        bound = self.max_reward or math.inf
        # The mean maps to at most half the bound, or rewards of 100 and 101 would both be clipped.
        std = torch.maximum(std, (mean_reward - offset).abs() * (2 / bound))
        return ((rewards - offset) / torch.where(std > 0, std, 1)).float().clamp(-bound, bound)
