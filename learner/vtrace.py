"""V-trace(λ) with ρ̄ = c̄ = 1 (Espeholt et al. 2018, section 4.1)."""

from typing import NamedTuple

from torch import Tensor

from curiosity.data.returns import ReturnInputs, compute_discounted_cumsum


class VTraceOutput(NamedTuple):
    value_targets: Tensor
    """[T, B]. On-policy, these are λ-returns."""
    advantages: Tensor
    """[T, B], without step t's own importance ratio. On-policy, these are GAE(λ)."""


def compute_vtrace(
    inputs: ReturnInputs, values: Tensor, importance_ratios: Tensor, gae_lambda: float
) -> VTraceOutput:
    """Compute value targets and advantages.

    Args:
        inputs: [T, B] rewards rₜ, discounts γₜ and next values V(sₜ₊₁).
        values: [T, B] V(sₜ).
        importance_ratios: [T, B] π(aₜ|sₜ) / μ(aₜ|sₜ), where μ is the behavior policy.
        gae_lambda: λ.
    """
    assert inputs.rewards.shape == values.shape == importance_ratios.shape
    clipped_ratios = importance_ratios.clamp(max=1)
    td_errors = inputs.rewards + inputs.discounts * inputs.next_values - values
    decays = gae_lambda * inputs.discounts * inputs.continues
    # vₜ − V(sₜ) is ρₜ times the advantage, so one recursion gives both.
    advantages = compute_discounted_cumsum(td_errors, decays * clipped_ratios.roll(-1, 0))
    return VTraceOutput(values + clipped_ratios * advantages, advantages)
