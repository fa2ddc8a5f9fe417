"""The actor-critic loss: PPO's clipped objective, weighted by V-trace's importance ratio."""

import torch
from torch import Tensor

from curiosity.models.actor_critic import EXTRINSIC, INTRINSIC, ActorCritic
from learner.config import LearnerConfig
from learner.metrics import DIAGNOSTICS_SOURCE, Metrics, tag_metrics
from learner.targets import Targets


def compute_surrogate_objective(
    policy_ratios: Tensor, importance_ratios: Tensor, advantages: Tensor, clip: float | None
) -> Tensor:
    """Return min(1, π₀/μ) · min(q·A, clip(q, 1 − ε, 1 + ε)·A), [T, B].

    Args:
        policy_ratios: [T, B] q = π/π₀, where π₀ is the pre-update policy.
        importance_ratios: [T, B] π₀/μ, where μ is the behavior policy.
        advantages: [T, B] A.
        clip: ε, or None for no clipping.
    """
    objective = policy_ratios * advantages
    if clip is not None:
        objective = torch.minimum(objective, policy_ratios.clamp(1 - clip, 1 + clip) * advantages)
    return importance_ratios.clamp(max=1) * objective


def compute_actor_critic_loss(
    agent: ActorCritic,
    config: LearnerConfig,
    hidden: Tensor,
    actions: Tensor,
    targets: Targets,
    entropy_weight: Tensor,
) -> tuple[Tensor, Metrics]:
    """Return the scalar loss and its terms, for `hidden` [T, B, size] and `actions` [T, B, A].

    `entropy_weight` is 0-d, so that a CUDA graph reads its scheduled value.
    """
    distribution_inputs = agent.policy(hidden)
    log_ratios = agent.distribution.log_prob(distribution_inputs, actions) - targets["log_probs"]
    policy_ratios = log_ratios.exp()
    objective = compute_surrogate_objective(
        policy_ratios, targets["importance_ratios"], targets["advantages"], config.clip
    )
    head_losses = (agent.value(hidden) - targets["value_targets"]).square().mean((0, 1))
    weights = {EXTRINSIC: config.extrinsic_weight, INTRINSIC: config.intrinsic_weight}
    value_loss = torch.stack([head_losses[head] for head in weights if weights[head]]).sum()
    policy_loss, entropy = -objective.mean(), agent.distribution.entropy(distribution_inputs).mean()
    loss = policy_loss + config.value_weight * value_loss - entropy_weight * entropy
    metrics = {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": (policy_ratios - 1 - log_ratios).mean(),
    }
    if config.clip is not None:
        clip_fraction = ((policy_ratios - 1).abs() > config.clip).float().mean()
        metrics |= tag_metrics({"clip_fraction": clip_fraction}, DIAGNOSTICS_SOURCE)
    return loss, metrics
