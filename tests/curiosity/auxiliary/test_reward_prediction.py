"""Reward prediction's loss."""

from dataclasses import replace
from types import SimpleNamespace

import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from harness import make_noise_run


@torch.no_grad()
def test_loss_is_the_cross_entropy_of_the_valid_windows_with_one_window_per_20_steps():
    run = make_noise_run("unreal", **{"agent.lstm": 8})
    agent, auxiliary_loss = run.learner.agent, run.learner.auxiliary_losses.reward_prediction
    auxiliary_loss.classifier.weight *= 100
    batch, pair_counts = run.make_batch(run.collect_trajectory()), []
    windows = replace(batch, rewards=torch.tensor([[9.0] * 4, [9] * 4, [-2, 0, 5, 0.5]]))
    valid_mask = torch.tensor([True, True, False, True])

    def sample_reward_windows(pair_count):
        pair_counts.append(pair_count)
        return windows, valid_mask

    inputs = SimpleNamespace(
        agent=agent, minibatch=batch, sample_reward_windows=sample_reward_windows
    )
    features = [agent.encoder.encode_images(images) for images in batch.observations["image"][:3]]
    logits = auxiliary_loss.classifier(torch.cat(features, 1))
    expected = cross_entropy(logits[valid_mask], torch.tensor([0, 1, 2]))
    assert_close(auxiliary_loss.compute_losses(inputs), {"reward_prediction_loss": expected})
    assert pair_counts == [2]
