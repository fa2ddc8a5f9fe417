"""Surprise pursuit: its Q-learning targets, and the explorers that act on the Q-values."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from curiosity.auxiliary.surprise import ERROR_PLOT_TITLE
from curiosity.models.actor_critic import UnrollOutput
from curiosity.models.distributions import encode_actions

from harness import LocalRun, make_noise_run, make_small_run
from reference_update import compute_episodic_returns


@pytest.mark.parametrize("steps", [None, 1, 3])
@pytest.mark.parametrize("predict", ["pixels", "features"])
@torch.no_grad()
def test_surprise_targets_match_reference(steps, predict):
    run = make_noise_run("surprise", tasks={"surprise_steps": steps, "predict": predict})
    agent, auxiliary_loss = run.learner.agent, run.learner.auxiliary_losses.prediction
    trajectory = run.collect_trajectory()
    agent.surprise_q.weight *= 100
    batch = run.make_batch(trajectory)
    outputs = agent.unroll_with_bootstrap(batch)
    targets = auxiliary_loss.compute_targets(agent, batch, outputs)[0]["surprise"]
    auxiliary_loss.eval()
    surprise, next_images = torch.zeros(12, 4), batch.next_observations["image"]
    for (time, env_index), is_missing in np.ndenumerate(trajectory.final_observation_missing):
        action = encode_actions(batch.actions[time, env_index], run.run_spec.env_spec.actions)
        prediction = auxiliary_loss.decoder(
            torch.cat([outputs.hidden[time, env_index], action])[None]
        )
        stack = next_images[time, env_index][None]
        target = stack[:, -1:] if predict == "pixels" else auxiliary_loss.encoder({"image": stack})
        surprise[time, env_index] = 0 if is_missing else (prediction - target).square().mean()
    rewards = 0.01 * surprise / surprise.mean()
    next_values = agent.surprise_q(outputs.next_hidden).amax(-1)
    expected = compute_episodic_returns(trajectory, rewards, next_values, 0.99, steps or math.inf)
    assert targets.numpy() == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_q_head_converges_to_the_analytic_values():
    """An episode has two steps. The surprise of (state, action) is 1, 3, 2 and 6, so its mean is 3.

    With γ = ½, Q(1, ·) = (2, 6) and Q(0, ·) = (1, 3) + ½ · 6 = (4, 6), in units of 3 / (1 − γ).
    """
    tasks = {"prediction": 1, "surprise": 1, "predict": "features", "surprise_discount": 0.5}
    settings = {
        "env": "test_envs:Cue-v0",
        "emulator.kwargs": {"delay": 1},
        "rollout.unroll": 2,
        "envs": 2,
    }
    run = LocalRun(
        "ppo", tasks=tasks | {"surprise_steps": 1}, **settings, **{"emulator.warmup_steps": 64}
    )
    agent, auxiliary_loss = run.learner.agent, run.learner.auxiliary_losses.prediction
    batch = replace(
        run.make_batch(run.collect_trajectory()), actions=torch.tensor([[[0], [1]]] * 2)
    )
    hidden = torch.eye(agent.hidden_size)[torch.tensor([[0, 0], [1, 1], [2, 2]])]
    outputs = UnrollOutput(hidden[:-1], hidden[1:], hidden[1:])
    auxiliary_loss.compute_prediction_errors = lambda *_: (
        torch.tensor([[1.0, 3], [2, 6]]),
        torch.zeros(2, 2),
    )
    optimizer = torch.optim.SGD(agent.surprise_q.parameters(), 0.5)
    for _ in range(60):
        with torch.no_grad():
            targets = auxiliary_loss.compute_targets(agent, batch, outputs)[0]
        optimizer.zero_grad()
        inputs = SimpleNamespace(agent=agent, minibatch=batch, hidden=hidden[:-1], targets=targets)
        auxiliary_loss.compute_losses(inputs)["surprise_loss"].backward()
        optimizer.step()
    expected = torch.tensor([[4.0, 6], [2, 6]]) / 6
    assert_close(agent.surprise_q(hidden[:2, 0]), expected, atol=1e-3, rtol=0)


@pytest.mark.slow
@torch.no_grad()
def test_explorers_are_epsilon_greedy_and_record_behavior_probabilities():
    run = make_noise_run(
        "surprise", tasks={"explorers": 0.5, "explorer_epsilon": 0.3}, **{"rollout.unroll": 200}
    )
    agent, trajectory = run.learner.agent, run.collect_trajectory()
    batch = run.make_batch(trajectory)
    hidden = agent.unroll(batch)
    is_greedy = agent.surprise_q(hidden).argmax(-1) == batch.actions[..., 0]
    behavior_probabilities = torch.tensor(trajectory.log_probs).exp()
    assert_close(behavior_probabilities[:, ::2], torch.where(is_greedy, 0.8, 0.1)[:, ::2])
    assert is_greedy[:, ::2].float().mean() == pytest.approx(0.8, abs=0.06)
    policy_probabilities = agent.distribution.log_prob(agent.policy(hidden), batch.actions).exp()
    assert_close(
        behavior_probabilities[:, 1::2], policy_probabilities[:, 1::2], rtol=1e-3, atol=1e-4
    )
    assert sum("explorer" in episode for episode in run.episodes) == trajectory.dones[:, ::2].sum()


@torch.no_grad()
def test_metrics_image_and_video_panels_show_the_predictions():
    run = make_small_run("surprise")
    agent, auxiliary_loss = run.learner.agent, run.learner.auxiliary_losses.prediction
    batch = run.make_batch(run.collect_trajectory())
    outputs = agent.unroll_with_bootstrap(batch)
    _, metrics = auxiliary_loss.compute_targets(agent, batch, outputs)
    frames, next_frames = (
        o["image"][:, :, -1] for o in (batch.observations, batch.next_observations)
    )
    copy_errors = (next_frames - frames).square().mean((2, 3))
    assert batch.unseen.any()
    assert_close(metrics["copy_error"], copy_errors.mean())

    panels = auxiliary_loss.compute_video_panels(agent, batch)
    lines = panels.plots[ERROR_PLOT_TITLE]
    baseline = lines["Copying the last frame"]
    assert baseline.is_baseline
    assert_close(baseline.values, copy_errors.masked_fill(batch.unseen, torch.nan), equal_nan=True)
    assert_close(lines["Prediction"].values.nan_to_num().mean(), metrics["prediction_error"])
    assert_close(panels.action_values, {"Surprise Q-values": agent.surprise_q(outputs.hidden)})
    # The image has a row of frame, prediction, target and error for each of the last four steps.
    image = auxiliary_loss.render_image(agent).reshape(4, 36, 4, 36, 3)
    assert np.array_equal(image[:, :, 1], panels.images["Predicted frame"][-4:])
    assert np.array_equal(image[:, :, 3, :, 0] / 127.5, panels.heatmaps["Its error"][-4:])


def test_target_features_are_frozen_and_calibrated():
    run = make_small_run("ppo", tasks={"prediction": 1, "predict": "features"})
    encoder, batch = (
        run.learner.auxiliary_losses.prediction.encoder,
        run.make_batch(run.collect_trajectory()),
    )
    features = batch.frame_stacks.map(encoder, batch.observation_indices)
    assert not features.requires_grad
    assert features.square().mean() == pytest.approx(1, abs=0.25)
