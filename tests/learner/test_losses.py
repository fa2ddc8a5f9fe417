"""The actor-critic loss."""

import torch
from torch.testing import assert_close

from learner.losses import compute_surrogate_objective


def test_objective_clips_policy_ratios_and_weights_by_importance_ratios():
    policy_ratios, advantages = torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1])
    importance_ratios = torch.tensor([2.0, 1, 0.5, 1])
    assert_close(
        compute_surrogate_objective(policy_ratios, importance_ratios, advantages, 0.1),
        torch.tensor([1.1, -1.5, 0.25, -0.9]),
    )
    assert_close(
        compute_surrogate_objective(policy_ratios, importance_ratios, advantages, None),
        torch.tensor([1.5, -1.5, 0.25, -0.5]),
    )
