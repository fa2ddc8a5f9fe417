"""The pure functions of the multi-step reward."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from curiosity.rewards.horizon import (
    compute_squared_errors,
    compute_valid_mask,
    compute_weighted_errors,
)


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 12))
def test_perfect_model_has_zero_error_across_resets(seed, horizon, rollout_length):
    torch.manual_seed(seed)
    window_length = rollout_length + horizon - 1
    actions, dones = (
        torch.randint(5, (window_length, 3, 2)).float(),
        torch.rand(window_length, 3) < 0.3,
    )
    states, state = [], torch.zeros(3, 2)
    for time in range(window_length):
        states.append(state)
        state = torch.where(dones[time, :, None], 100.0, state + actions[time])
    features = torch.stack(states)
    errors = compute_squared_errors(
        torch.add, features[:rollout_length], features + actions, actions, horizon
    )
    valid_mask = compute_valid_mask(dones, torch.zeros_like(dones), rollout_length, horizon)
    assert not compute_weighted_errors(errors, valid_mask, torch.rand(horizon)).any()


def test_gradients_flow_through_the_intermediate_predictions():
    scale = torch.tensor(2.0, requires_grad=True)
    ones = torch.ones(2, 1, 1)
    errors = compute_squared_errors(lambda p, _: scale * p, ones[:1], 0 * ones, ones, horizon=2)
    errors[1].sum().backward()
    assert scale.grad == 4 * 2**3  # The second error is scale⁴.
