"""The multi-step reward as pure functions: equation 5 of the multi-step paper.

    p₀ = φ(sₜ)    pᵢ = f(pᵢ₋₁, aᵢ)    eᵢ = distance(pᵢ, φ(sₜ₊ᵢ))    rₜ = η/2 · Σ wᵢ eᵢ

A window has W steps, of which the first T are rewarded. The horizon is n.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, pad


def compute_squared_errors(
    model: Callable[[Tensor, Tensor], Tensor],
    features: Tensor,
    targets: Tensor,
    actions: Tensor,
    horizon: int,
    sample_actions: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Return ‖pᵢ − φ(sₜ₊ᵢ)‖², [n, T, B], and 0 where the target is outside the window.

    Args:
        model: The forward model f.
        features: [T, B, F, ...] φ before each step.
        targets: [W, B, G, ...] φ after each step. If G < F, as with a frame stack, the
            prediction's last G channels are compared.
        actions: [W, B, A] encoded actions.
        horizon: n.
        sample_actions: Maps predicted features to the encoded actions after the first, which
            then replace those taken.
    """
    rollout_length, window_length = len(features), len(targets)
    errors, prediction = [], features
    for offset in range(min(horizon, window_length)):
        steps = slice(offset, min(offset + rollout_length, window_length))
        prediction = prediction[: steps.stop - offset]
        step_actions = sample_actions(prediction) if sample_actions and offset else actions[steps]
        prediction = model(prediction, step_actions)
        compared = prediction[:, :, -targets.shape[2] :].float()
        error = mse_loss(compared, targets[steps].float(), reduction="none").flatten(2).sum(2)
        errors.append(pad(error, (0, 0, 0, rollout_length - len(error))))
    return pad(torch.stack(errors), (0, 0, 0, 0, 0, horizon - len(errors)))


def compute_valid_mask(
    dones: Tensor, final_observation_missing: Tensor, rollout_length: int, horizon: int
) -> Tensor:
    """Return whether each target is an observation of step t's episode in the window, [n, T, B].

    Args:
        dones: [W, B].
        final_observation_missing: [W, B].
        rollout_length: T.
        horizon: n.
    """
    padding = (0, 0, 0, rollout_length + horizon - 1 - len(dones))
    dones, is_missing = (
        pad(flags, padding, value=True).unfold(0, rollout_length, 1)
        for flags in (dones, final_observation_missing)
    )
    previous_done_counts = dones.cumsum(0) - dones.long()
    return ((previous_done_counts == 0) & ~is_missing).transpose(1, 2)


def compute_weighted_errors(errors: Tensor, valid_mask: Tensor, weights: Tensor) -> Tensor:
    """Return Σ wᵢ eᵢ over the valid terms, rescaled to the total weight, or 0 if none is. [T, B].

    Args:
        errors: [n, T, B].
        valid_mask: [n, T, B].
        weights: [n].
    """
    valid_weights = weights[:, None, None] * valid_mask
    valid_total = valid_weights.sum(0)
    rescaled = (valid_weights * errors).sum(0) * (weights.sum() / valid_total)
    return torch.where(valid_total > 0, rescaled, 0)
