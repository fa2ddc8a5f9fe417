"""The feature spaces' calibration and losses, against their definitions."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from harness import make_noise_run

VECTOR_ENV = {"env": "test_envs:Reach-v0", "emulator.max_episode_steps": 7}


def make_space_and_batch(features, settings):
    run = make_noise_run(curiosity={"features": features, "weights": [1]}, **settings)
    return run.learner.intrinsic_reward.space, run.make_batch(run.collect_trajectory())


def flatten_steps(observations):
    return {key: values.flatten(0, 1) for key, values in observations.items()}


@torch.no_grad()
def test_random_features_are_calibrated_to_zero_mean_and_unit_mean_variance():
    space, batch = make_space_and_batch("random", {})
    space.calibrate([batch])
    features = space.encoder(batch.frame_stacks.read(batch.observation_indices))
    assert features.mean(0).abs().max() < 1e-4
    assert features.var(0).mean() == pytest.approx(1, 1e-4)


@pytest.mark.parametrize("settings", [{}, VECTOR_ENV], ids=["discrete", "continuous"])
@torch.no_grad()
def test_inverse_loss_matches_its_definition(settings):
    space, batch = make_space_and_batch("inverse", settings)
    features = [
        space.encoder(flatten_steps(o)) for o in (batch.observations, batch.next_observations)
    ]
    predictions, actions = space.inverse(torch.cat(features, 1)), batch.actions.flatten(0, 1)
    if settings:
        errors = (predictions - actions.clamp(-1, 1)).square().sum(1) / 2
    else:
        errors = cross_entropy(predictions, actions[:, 0], reduction="none")
        assert batch.unseen.any()
    expected = {"inverse_loss": (errors * ~batch.unseen.flatten()).mean()}
    assert_close(space.compute_losses(batch)[0], expected)


@pytest.mark.parametrize("settings", [{}, VECTOR_ENV], ids=["image", "vector"])
@torch.no_grad()
def test_vae_loss_is_the_negative_elbo_per_observed_value(settings):
    space, batch = make_space_and_batch("vae", settings)
    # Some log standard deviations then exceed each limit.
    space.log_std.bias.copy_(torch.linspace(-12, 4, len(space.log_std.bias)))
    ((key, targets),) = (observations := flatten_steps(batch.observations)).items()
    mean = space.encoder(observations)
    posterior = Normal(mean, space.log_std(mean).clamp(-10, 2).exp())
    with torch.random.fork_rng(devices=[]):
        reconstructions = space.decoders[key](posterior.rsample())
    total = (
        kl_divergence(posterior, Normal(0, 1)).sum()
        + (reconstructions - targets).square().sum() / 2
    )
    assert_close(space.compute_losses(batch)[0], {"vae_loss": total / targets.numel()})
