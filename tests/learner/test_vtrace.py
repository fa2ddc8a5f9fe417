"""V-trace against its definition."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from curiosity.data.returns import (
    make_episodic_inputs,
    make_non_episodic_inputs,
)
from learner.vtrace import compute_vtrace

from reference_update import DISCOUNT, compute_reference_return, find_last_step, make_random_inputs

SEEDS, LENGTHS = st.integers(0, 10**6), st.integers(1, 12)


@pytest.mark.slow
@given(SEEDS, LENGTHS, st.sampled_from([0, 0.5, 0.95, 1]))
def test_vtrace_equals_its_definition(seed, rollout_length, gae_lambda):
    inputs, values = make_random_inputs(seed, rollout_length)
    importance_ratios = torch.randn_like(values).exp()
    targets, advantages = compute_vtrace(inputs, values, importance_ratios, gae_lambda)
    rho = importance_ratios.clamp(max=1)
    td_errors = inputs.rewards + inputs.discounts * inputs.next_values - values
    for (s, b), _ in np.ndenumerate(values):
        last_time = find_last_step(inputs, s, b)
        correction = sum(
            math.prod(DISCOUNT * gae_lambda * rho[i, b] for i in range(s, t))
            * rho[t, b]
            * td_errors[t, b]
            for t in range(s, last_time + 1)
        )
        assert targets[s, b] == pytest.approx(float(values[s, b] + correction), abs=1e-6)
        bootstrap = inputs.next_values[s, b]
        if s < last_time:
            bootstrap = gae_lambda * targets[s + 1, b] + (1 - gae_lambda) * bootstrap
        expected = inputs.rewards[s, b] + inputs.discounts[s, b] * bootstrap - values[s, b]
        assert advantages[s, b] == pytest.approx(float(expected), abs=1e-6)


@given(SEEDS, LENGTHS, st.sampled_from([0, 0.5, 1]))
def test_on_policy_vtrace_is_the_lambda_return(seed, rollout_length, gae_lambda):
    inputs, values = make_random_inputs(seed, rollout_length)
    targets, advantages = compute_vtrace(inputs, values, torch.ones_like(values), gae_lambda)
    for (time, env_index), _ in np.ndenumerate(values):
        max_steps = find_last_step(inputs, time, env_index) - time + 1
        weights = [(1 - gae_lambda) * gae_lambda ** (n - 1) for n in range(1, max_steps)] + [
            gae_lambda ** (max_steps - 1)
        ]
        expected = sum(
            weight * compute_reference_return(inputs, time, env_index, DISCOUNT, n + 1)
            for n, weight in enumerate(weights)
        )
        assert targets[time, env_index] == pytest.approx(expected)
    assert_close(advantages, targets - values)


def test_episodic_return_bootstraps_only_at_truncation_and_non_episodic_return_continues():
    rewards, values = torch.tensor([[1.0, 1.0], [4.0, 4.0]]), torch.zeros(2, 2)
    dones, terminated = torch.tensor([[1, 1], [0, 0]]).bool(), torch.tensor([[1, 0], [0, 0]]).bool()
    final_values = torch.tensor([[10.0, 10.0], [0.0, 0.0]])
    episodic = make_episodic_inputs(rewards, final_values, dones, terminated, 0.5)
    assert compute_vtrace(episodic, values, values + 1, 1)[0][0].tolist() == [1, 1 + 0.5 * 10]
    non_episodic = make_non_episodic_inputs(rewards, values, 0.5)
    assert compute_vtrace(non_episodic, values, values + 1, 1)[0][0].tolist() == [1 + 0.5 * 4] * 2
