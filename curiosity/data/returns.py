"""Discounted returns as pure functions. Every tensor is [T, B, ...], or broadcasts to it."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ReturnInputs:
    """The rewards, discounts and bootstrap values that define a return."""

    rewards: Tensor
    discounts: Tensor
    """γ, or 0 at a terminal step."""
    next_values: Tensor
    """The value estimate at each step's next observation."""
    continues: Tensor
    """Whether step t + 1 belongs to the same return."""


def make_episodic_inputs(
    rewards: Tensor, next_values: Tensor, dones: Tensor, terminated: Tensor, discount: float
) -> ReturnInputs:
    """Define a return that stops at termination, and bootstraps at truncation.

    Args:
        rewards: [T, B, ...].
        next_values: [T, B, ...] values at the next observations, which are final where `dones`.
        dones: [T, B, ...] steps that ended an episode.
        terminated: [T, B, ...] steps that reached a terminal state.
    """
    return ReturnInputs(rewards, discount * ~terminated, next_values, ~dones)


def make_non_episodic_inputs(
    rewards: Tensor, next_values_after_reset: Tensor, discount: float
) -> ReturnInputs:
    """Define a return that continues across episode ends. Both tensors are [T, B, ...]."""
    continues = torch.ones_like(rewards, dtype=torch.bool)
    return ReturnInputs(rewards, discount * continues, next_values_after_reset, continues)


def compute_discounted_cumsum(terms: Tensor, decays: Tensor) -> Tensor:
    """Compute x[t] = terms[t] + decays[t] × x[t + 1], with x[T] = 0, in O(log T) operations.

    `terms` and the result are [T, B, ...], and `decays` [T, ...] broadcasts to them.
    """
    sums, decays, span = terms.clone(), decays.to(terms.dtype, copy=True), 1
    # After each iteration, sums[t] covers `span` steps from t, and decays[t] is their product.
    while span < len(terms):
        sums[:-span] += decays[:-span] * sums[span:]
        decays[:-span] = decays[:-span] * decays[span:]
        span *= 2
    return sums


def compute_n_step_returns(inputs: ReturnInputs, n_steps: int | None = None) -> Tensor:
    """Compute rₜ + γ rₜ₊₁ + … + γⁿ V(sₜ₊ₙ), [T, B, ...].

    n is `n_steps` (unlimited if None), or less where the return or the rollout ends first.
    """
    has_next_step = torch.cat([inputs.continues[:-1], torch.zeros_like(inputs.continues[:1])])
    if n_steps is None or n_steps >= len(has_next_step):
        terms = inputs.rewards + inputs.discounts * inputs.next_values * ~has_next_step
        return compute_discounted_cumsum(terms, inputs.discounts * has_next_step)
    bootstrap_values = inputs.next_values
    for _ in range(n_steps):
        returns = inputs.rewards + inputs.discounts * bootstrap_values
        bootstrap_values = torch.where(has_next_step, returns.roll(-1, 0), inputs.next_values)
    return returns
