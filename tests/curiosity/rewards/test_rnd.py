"""Random network distillation against a reference loop."""

import numpy as np
import torch
from torch.testing import assert_close

from curiosity.core.sampling import sample_permutation

from harness import (
    compute_raw_rewards,
    make_feature_batch,
    make_noise_run,
)
from reference_update import build_observation


def test_rnd_reward_matches_reference():
    run = make_noise_run(curiosity={"reward": "rnd"})
    run.update()
    trajectory, rnd = run.collect_trajectory(), run.learner.intrinsic_reward
    expected = torch.zeros(12, 4)
    for (time, env_index), _ in np.ndenumerate(expected):
        stack = build_observation(
            trajectory, run.learner.agent.observation_normalizer, time, env_index, is_next=True
        )
        frame = {"image": stack["image"][:, -1:].clamp(-5, 5)}
        if not trajectory.final_observation_missing[time, env_index]:
            expected[time, env_index] = (
                rnd.predictor(frame) - rnd.target(frame)
            ).detach().norm() ** 2 / 2
    assert_close(compute_raw_rewards(run, trajectory), expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_loss_is_the_mean_error_on_a_random_quarter_of_the_clipped_next_frames():
    run = make_noise_run(curiosity={"reward": "rnd"})
    run.learner.agent.observation_normalizer.image_scale *= 10
    rnd, batch = run.learner.intrinsic_reward, make_feature_batch(run, run.collect_trajectory())
    frames = {"image": batch.next_observations["image"].flatten(0, 1)[:, -1:].clamp(-5, 5)}
    errors = (rnd.predictor(frames) - rnd.target(frames)).square().mean(1)
    with torch.random.fork_rng(devices=[]):
        sample = sample_permutation(48, errors.device)[:12]
    assert_close(rnd.losses(batch), {"distillation_loss": errors[sample].mean()})
    rnd.reward(batch)
    assert_close(rnd.metrics, {"error_1": (errors * ~batch.unseen.flatten()).mean()})


def test_target_is_frozen_and_neither_encoder_ends_in_an_activation():
    rnd = make_noise_run(curiosity={"reward": "rnd"}).learner.intrinsic_reward
    assert not any(parameter.requires_grad for parameter in rnd.target.parameters())
    for encoder in (rnd.target, rnd.predictor[0]):
        assert isinstance(encoder.output[-1], torch.nn.Identity)
