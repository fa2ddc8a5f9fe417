"""Reward scaling against reference loops."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from learner.reward_normalizer import EMA_DECAY, RewardNormalizer


@pytest.mark.slow
@given(st.integers(0, 10**6), st.booleans())
def test_discounted_sums_persist_per_env_across_updates(seed, is_episodic):
    torch.manual_seed(seed)
    normalizer, sums, sum_history = RewardNormalizer("normalise", 4, 0.9, None), np.zeros(4), []
    for env_ids in ([0, 1], [3, 2], [1, 3]):
        rewards, dones = torch.rand(5, 2), torch.rand(5, 2) < 0.3 * is_episodic
        normalizer.update_statistics(rewards, torch.tensor(env_ids), dones if is_episodic else None)
        for time in range(5):
            sums[env_ids] = 0.9 * sums[env_ids] + rewards[time].numpy()
            sum_history += sums[env_ids].tolist()
            sums[env_ids] *= ~dones[time].numpy()
    assert_close(normalizer(rewards), rewards / np.std(sum_history))


@given(st.integers(0, 10**6))
def test_standardization_decays_the_weight_of_earlier_updates(seed):
    torch.manual_seed(seed)
    normalizer = RewardNormalizer("standardise", 2, 0.9, None)
    discounted_sums, rewards, sums = np.zeros(2), [], []
    for update in range(4):
        new_rewards = torch.rand(5, 2) * (update + 1) + 7
        normalizer.update_statistics(new_rewards, torch.arange(2))
        rewards += new_rewards.flatten().tolist()
        weights = np.repeat(EMA_DECAY ** np.arange(update, -1, -1.0), 10)
        mean = np.average(rewards, weights=weights)
        for row in new_rewards.double().numpy():
            discounted_sums = 0.9 * discounted_sums + row - mean
            sums += discounted_sums.tolist()
    std = np.sqrt(np.cov(sums, aweights=weights, ddof=0))
    assert_close(normalizer(new_rewards), ((new_rewards.double() - mean) / std).float())


def test_constant_reward_is_standardized_to_zero():
    normalizer, rewards = RewardNormalizer("standardise", 1, 0.9, None), torch.full((3, 1), 0.1)
    for _ in range(3):
        normalizer.update_statistics(rewards, torch.tensor([0]))
    assert normalizer(rewards).abs().max() < 1e-6


def test_all_zero_rewards_are_normalized_to_zero():
    normalizer = RewardNormalizer("normalise", 1, 0.9, 10)
    normalizer.update_statistics(torch.zeros(3, 1), torch.tensor([0]))
    assert not normalizer(torch.zeros(3, 1)).any()


@pytest.mark.parametrize("mode", ["normalise", "standardise"])
def test_first_reward_after_a_million_zeros_is_clipped(mode):
    rewards = torch.zeros(1000, 1000)
    rewards[-1, 0] = 1
    bounded, unbounded = (RewardNormalizer(mode, 1000, 0.99, bound) for bound in (10, None))
    for normalizer in (bounded, unbounded):
        normalizer.update_statistics(rewards, torch.arange(1000))
    assert (bounded(-rewards).min(), bounded(rewards).max()) == (-10, 10)
    assert unbounded(rewards).max() == pytest.approx(1000, rel=0.01)


@pytest.mark.parametrize("offset", [100, -100])
def test_clipping_preserves_the_order_of_rewards_with_a_large_mean(offset):
    normalizer = RewardNormalizer("normalise", 2, 0.99, 10)
    rewards = torch.tensor([[-0.5, 0.5]]) + offset
    normalizer.update_statistics(rewards, torch.arange(2), dones=torch.ones(1, 2, dtype=torch.bool))
    assert_close(normalizer(rewards), rewards / 20)


@pytest.mark.parametrize(("mode", "expected"), [("clip", [-1, 0.5, 1]), ("none", [-30, 0.5, 30])])
def test_modes_without_statistics(mode, expected):
    assert RewardNormalizer(mode, 3, 0.9, 10)(torch.tensor([-30, 0.5, 30])).tolist() == expected
