"""The multi-step reward against a reference loop, and its invariants."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from curiosity.models.distributions import encode_actions
from curiosity.rewards.multistep import ERROR_PLOT_TITLE

from harness import (
    compute_raw_rewards,
    get_module_prefixes,
    get_parameters_with_gradients,
    make_feature_batch,
    make_noise_run,
)
from reference_update import build_observation
from trajectories import concatenate_trajectories, slice_trajectory


@torch.no_grad()
def compute_reference_rewards(run, trajectory, policy=None):
    """Evaluate the reward's equation for one environment, step and prediction at a time."""
    reward, config = run.learner.intrinsic_reward, run.config.curiosity
    encode = reward.space.encoder if reward.space else lambda observation: observation["image"]
    observe = partial(build_observation, trajectory, run.learner.agent.observation_normalizer)
    rewards = torch.zeros(run.config.rollout.unroll, run.config.envs)
    for time, env_index in np.ndindex(rewards.shape):
        for member, predictor in zip(config.members, reward.predictors, strict=True):
            prediction = encode(observe(time, env_index))[None]
            total = valid_weight = 0
            for offset, weight in enumerate(member.weights):
                step = time + offset, env_index
                if trajectory.final_observation_missing[step]:
                    break
                action = torch.tensor(trajectory.actions[step])[None, None]
                if policy and offset:
                    action = policy(prediction)
                prediction = predictor.model(
                    prediction, encode_actions(action, reward.spec.actions)
                )
                difference = prediction - encode(observe(*step, is_next=True))
                norm = (difference if reward.space else difference[:, :, -1]).norm()
                total += weight * (norm if config.distance == "norm" else norm**2)
                valid_weight += weight
                if trajectory.dones[step]:
                    break
            if valid_weight:
                rescaled = total * sum(member.weights) / valid_weight
                rewards[time, env_index] += member.share * config.eta / 2 * rescaled
    return rewards


@pytest.mark.slow
@pytest.mark.parametrize(
    "curiosity",
    [
        {},
        {"weights": [0, 1]},
        {"weights": [0.3, 0, 1, 2], "distance": "norm", "eta": 3},
        {"weights": [1] * 12 + [0] * 52},
        {"weights": [1, 0.5, 0.2], "features": "inverse"},
        {"weights": [1, 0.5, 0.2], "features": "vae"},
        {"weights": [1, 0.5, 0.2], "features": "pixels"},
        {"weights": [1], "features": "inverse", "encoder": "icm", "blocks": 0, "beta": 0.2},
        {"ensemble": [{"weights": [1]}, {"weights": [0, 0, 1], "share": 0.5}]},
    ],
    ids=str,
)
def test_reward_matches_reference(curiosity):
    run = make_noise_run(curiosity=curiosity)
    run.update()
    trajectory = run.collect_trajectory()
    assert trajectory.terminated.any()
    assert trajectory.final_observation_missing.any()
    assert_close(
        compute_raw_rewards(run, trajectory),
        compute_reference_rewards(run, trajectory),
        rtol=1e-3,
        atol=1e-4,
    )


@pytest.mark.slow
def test_imagined_actions_come_from_the_policy_at_the_prediction():
    run = make_noise_run(
        agent={"encoder": "features"}, curiosity={"weights": [1, 1, 1], "actions": "imagined"}
    )
    agent = run.learner.agent
    with torch.no_grad():
        agent.policy.weight *= 1e8  # Sampling then equals argmax.
    trajectory = run.collect_trajectory()
    actual = compute_raw_rewards(run, trajectory)
    greedy = compute_reference_rewards(
        run, trajectory, lambda p: agent.policy(p).argmax(-1, keepdim=True)
    )
    assert_close(actual, greedy, rtol=1e-3, atol=1e-4)
    assert not torch.allclose(actual, compute_reference_rewards(run, trajectory), rtol=1e-4)


@pytest.mark.parametrize("weights", [[1], [1, 0]])
def test_one_weight_is_the_one_step_reward(weights):
    run = make_noise_run(curiosity={"weights": weights, "distance": "squared"})
    trajectory, reward = run.collect_trajectory(), run.learner.intrinsic_reward
    batch = run.make_batch(trajectory)
    with torch.no_grad():
        features, next_features = batch.encode_transitions(reward.space.encoder)
        predicted = reward.predictors[0].model(
            features, encode_actions(batch.actions, run.run_spec.env_spec.actions)
        )
    expected = (predicted - next_features).square().sum(-1) / 2 * ~batch.unseen
    assert_close(compute_raw_rewards(run, trajectory), expected[:12], rtol=1e-4, atol=1e-4)


def permute_envs(trajectory, order):
    return concatenate_trajectories(
        [slice_trajectory(trajectory, env_index, 0, len(trajectory.rewards)) for env_index in order]
    )


def test_permuting_envs_permutes_rewards():
    run = make_noise_run(curiosity={"weights": [1, 1, 1]})
    trajectory, order = run.collect_trajectory(), [2, 0, 3, 1]
    assert_close(
        compute_raw_rewards(run, permute_envs(trajectory, order)),
        compute_raw_rewards(run, trajectory)[:, order],
    )


def test_frames_of_one_env_change_only_its_rewards():
    run = make_noise_run(curiosity={"weights": [1, 1, 1]})
    trajectory = run.collect_trajectory()
    frames = trajectory.frames["image"].copy()
    frames[:, 1] //= 2
    original = compute_raw_rewards(run, trajectory)
    modified = compute_raw_rewards(run, replace(trajectory, frames={"image": frames}))
    assert torch.equal(original[:, [0, 2, 3]], modified[:, [0, 2, 3]])
    assert not torch.allclose(original[:, 1], modified[:, 1])


@pytest.mark.slow
def test_rewards_do_not_depend_on_rollout_length():
    reference = make_noise_run(curiosity={"weights": [1, 0.5, 0.5, 2]})
    results = []
    for rollout_length in (24, 8, 6, 4):
        run = make_noise_run(
            curiosity={"weights": [1, 0.5, 0.5, 2]}, **{"rollout.unroll": rollout_length}
        )
        run.learner.load_state_dict(reference.learner.state_dict())
        results.append(
            torch.cat(
                [
                    compute_raw_rewards(run, run.collect_trajectory())
                    for _ in range(24 // rollout_length)
                ]
            )
        )
    for result in results[1:]:
        assert_close(result, results[0], rtol=1e-4, atol=1e-4)


def test_concatenated_episodes_have_the_rewards_of_separate_episodes():
    run = make_noise_run(curiosity={"weights": [1, 1, 1]}, **{"rollout.unroll": 60})
    trajectory = run.collect_trajectory()
    first_end, second_end = np.flatnonzero(trajectory.dones[:, 0])[:2] + 1
    concatenated = compute_raw_rewards(run, trajectory)[:second_end, 0]
    episode_rewards = [
        compute_raw_rewards(run, slice_trajectory(trajectory, 0, start, stop), stop - start)[:, 0]
        for start, stop in [(0, first_end), (first_end, second_end)]
    ]
    assert_close(concatenated, torch.cat(episode_rewards), rtol=1e-4, atol=1e-4)


def compute_reward_losses(run, trajectory):
    batch = make_feature_batch(run, trajectory)
    return run.learner.intrinsic_reward.losses(batch.select_envs(torch.arange(batch.num_envs)))


ENCODER, FORWARD_MODEL = "intrinsic_reward.space.encoder", "intrinsic_reward.ensemble.0"


@pytest.mark.parametrize(
    ("curiosity", "expected"),
    [
        ({}, {"forward_loss": {FORWARD_MODEL}}),
        ({"features": "pixels"}, {"forward_loss": {FORWARD_MODEL}}),
        (
            {"features": "inverse"},
            {
                "forward_loss": {FORWARD_MODEL},
                "inverse_loss": {ENCODER, "intrinsic_reward.space.inverse"},
            },
        ),
        (
            {"features": "inverse", "beta": 0.2},
            {
                "forward_loss": {FORWARD_MODEL, ENCODER},
                "inverse_loss": {ENCODER, "intrinsic_reward.space.inverse"},
            },
        ),
        (
            {"features": "vae"},
            {
                "forward_loss": {FORWARD_MODEL},
                "vae_loss": {
                    ENCODER,
                    "intrinsic_reward.space.log_std",
                    "intrinsic_reward.space.decoders",
                },
            },
        ),
        (
            {"reward": "rnd"},
            {"distillation_loss": {f"intrinsic_reward.predictor.{layer}" for layer in (0, 2, 3)}},
        ),
    ],
    ids=lambda value: "-".join(value),
)
def test_each_reward_loss_trains_the_expected_networks(curiosity, expected):
    run = make_noise_run(curiosity=curiosity)
    losses = compute_reward_losses(run, run.collect_trajectory())
    assert {
        name: get_module_prefixes(get_parameters_with_gradients(run, loss), 3)
        for name, loss in losses.items()
    } == expected


@pytest.mark.parametrize("encoder", ["small", "features"])
def test_policy_never_trains_the_feature_space(encoder):
    run = make_noise_run(
        agent={"encoder": encoder, "hidden": [8]}, curiosity={"features": "inverse"}
    )
    hidden = run.learner.agent.unroll(make_feature_batch(run, run.collect_trajectory()))
    expected = {"agent.trunk", "agent.encoder"} if encoder == "small" else {"agent.trunk"}
    assert get_module_prefixes(get_parameters_with_gradients(run, hidden.sum()), 2) == expected


@torch.no_grad()
def test_icm_losses_are_weighted_by_beta():
    run = make_noise_run(curiosity={"features": "inverse", "weights": [1], "beta": 0.2})
    reward, trajectory = run.learner.intrinsic_reward, run.collect_trajectory()
    inverse_loss = reward.space.compute_losses(run.make_batch(trajectory))[0]["inverse_loss"]
    ((errors, valid_mask),) = reward.compute_prediction_errors(make_feature_batch(run, trajectory))
    expected = {
        "inverse_loss": 0.8 * inverse_loss,
        "forward_loss": 0.2 * (errors * valid_mask).mean() / 2,
    }
    assert_close(compute_reward_losses(run, trajectory), expected)


@pytest.mark.parametrize(
    ("settings", "names", "labels"),
    [
        ({"weights": [1, 1]}, ["error_1", "error_2"], ["1 step ahead", "2 steps ahead"]),
        (
            {"ensemble": [{"weights": [1]}, {"weights": [0, 1]}]},
            ["model_1_error_1", "model_2_error_1", "model_2_error_2"],
            ["Model 1, 1 step ahead", "Model 2, 1 step ahead", "Model 2, 2 steps ahead"],
        ),
    ],
)
@torch.no_grad()
def test_metrics_and_video_panels_report_the_valid_errors_per_feature(settings, names, labels):
    run = make_noise_run(curiosity=settings)
    reward, batch = run.learner.intrinsic_reward, make_feature_batch(run, run.collect_trajectory())
    reward.reward(batch)
    lines = reward.compute_video_panels(batch).plots[ERROR_PLOT_TITLE]
    assert (list(reward.metrics), list(lines)) == (names, labels)
    errors, valid_masks = map(torch.cat, zip(*reward.compute_prediction_errors(batch), strict=True))
    for index, (name, line) in enumerate(zip(names, lines.values(), strict=True)):
        expected = torch.where(valid_masks[index], errors[index] / reward.feature_size, torch.nan)
        assert_close(line.values, expected, equal_nan=True)
        assert_close(reward.metrics[name], expected.nanmean())
        assert line.delay == int(name[-1]) - 1


def test_pixel_errors_are_averaged_over_one_frame():
    assert (
        make_noise_run(curiosity={"features": "pixels"}).learner.intrinsic_reward.feature_size
        == 36**2
    )
