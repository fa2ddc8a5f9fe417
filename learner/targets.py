"""What the epochs of an update train towards, computed once with the pre-update policy π₀."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from curiosity.data.returns import ReturnInputs
from learner.vtrace import VTraceOutput, compute_vtrace

type Targets = dict[str, Tensor]
"""[T, B, ...] each: "log_probs" under π₀, "importance_ratios" π₀/μ, normalized "advantages",
"value_targets" [T, B, heads], and those of the auxiliary losses."""


class ValueHeadInputs(NamedTuple):
    advantage_weight: Tensor | float
    return_inputs: ReturnInputs


def combine_value_heads(
    heads: Mapping[int, ValueHeadInputs],
    values: Tensor,
    importance_ratios: Tensor,
    gae_lambda: float,
) -> VTraceOutput:
    """Return V-trace targets, [T, B, heads], and the weighted sum of advantages, [T, B].

    Args:
        heads: The heads in use, by index. The others get the target 0.
        values: [T, B, heads].
        importance_ratios: [T, B] π₀/μ.
        gae_lambda: λ.
    """
    value_targets, advantages = torch.zeros_like(values), torch.zeros_like(importance_ratios)
    for head, (weight, inputs) in heads.items():
        output = compute_vtrace(inputs, values[..., head], importance_ratios, gae_lambda)
        value_targets[..., head] = output.value_targets
        advantages += weight * output.advantages
    return VTraceOutput(value_targets, advantages)


def compute_explained_variance(values: Tensor, value_targets: Tensor) -> Tensor:
    """Return 1 − Var(targets − values) / Var(targets), 0 if the latter is 0. Both are [T, B]."""
    variance = value_targets.var(correction=0)
    residual_variance = (value_targets - values).var(correction=0)
    return torch.where(variance > 1e-12, 1 - residual_variance / variance, 0)
