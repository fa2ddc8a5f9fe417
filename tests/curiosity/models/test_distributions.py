"""Action distributions against `torch.distributions`."""

import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

from curiosity.data.specs import ActionSpec
from curiosity.models.distributions import DiagGaussian, MultiCategorical, encode_actions

CHOICES, CONTROLS = ActionSpec(choices=(2, 3)), ActionSpec(controls=2)


def test_multi_categorical_matches_pytorch():
    torch.manual_seed(0)
    distribution, logits = MultiCategorical(CHOICES), torch.randn(5).expand(100, 80, 5)
    factors = [Categorical(logits=chunk) for chunk in logits.split([2, 3], -1)]
    actions = distribution.sample(logits)
    log_probs = [factor.log_prob(actions[..., index]) for index, factor in enumerate(factors)]
    assert_close(distribution.log_prob(logits, actions), sum(log_probs))
    assert_close(distribution.entropy(logits), sum(factor.entropy() for factor in factors))
    probabilities = torch.cat([factor.probs[0, 0] for factor in factors])
    assert_close(encode_actions(actions, CHOICES).mean((0, 1)), probabilities, atol=0.02, rtol=0)


@torch.no_grad()
def test_diagonal_gaussian_matches_pytorch():
    torch.manual_seed(0)
    distribution, means = DiagGaussian(CONTROLS), torch.randn(100, 80, 2)
    assert distribution.log_std.tolist() == [-0.5, -0.5]
    distribution.log_std[1] = 0.7
    expected, actions = Normal(means, distribution.log_std.exp()), distribution.sample(means)
    assert_close(distribution.log_prob(means, actions), expected.log_prob(actions).sum(-1))
    assert_close(distribution.entropy(means), expected.entropy().sum(-1))
    assert_close((actions - means).std((0, 1)), expected.scale[0, 0], atol=0, rtol=0.03)


@pytest.mark.parametrize("distribution", [MultiCategorical(CHOICES), DiagGaussian(CONTROLS)])
def test_samples_depend_only_on_the_given_generator(distribution):
    inputs = torch.zeros(50, 2 if isinstance(distribution, DiagGaussian) else 5)
    samples = [distribution.sample(inputs, torch.Generator().manual_seed(1)) for _ in range(2)]
    assert torch.equal(*samples)


def test_choices_are_encoded_one_hot_and_controls_are_clipped():
    assert encode_actions(torch.tensor([[1, 2]]), CHOICES).tolist() == [[0, 1, 0, 0, 1]]
    assert encode_actions(torch.tensor([[-3, 0.5], [3, 0]]), CONTROLS).tolist() == [
        [-1, 0.5],
        [1, 0],
    ]
    assert (CHOICES.size, CHOICES.width, CONTROLS.size, CONTROLS.width) == (2, 5, 2, 2)
