"""Complete updates against a slow reference, and the settings that only the builder applies."""

import copy
import itertools

import numpy as np
import pytest
import torch

from curiosity.core.device import DeviceContext
from learner.state import export_state

from harness import make_noise_run
from reference_update import ReferenceLearner

# All weights and learning rates differ, so that swapping two changes the result.
SETTINGS = {
    "envs": 3,
    "rollout.unroll": 8,
    "emulator.kwargs": {"ending": 0.3},
    "agent.policy_gain": 0.5,
    "curiosity.weights": [1, 0.5, 0.25],
    "curiosity.distance": "squared",
    "curiosity.encoder": "small",
    "learner.extrinsic_weight": 0.7,
    "learner.extrinsic_discount": 0.8,
    "learner.extrinsic_scaling": "clip",
    "learner.intrinsic_weight": 1.3,
    "learner.intrinsic_discount": 0.9,
    "learner.intrinsic_scaling": "normalise",
    "learner.trace": 0.85,
    "learner.clip": 0.02,
    "learner.entropy_weight": 0.2,
    "learner.value_weight": 0.4,
    "learner.passes": 3,
    "learner.learning_rate": 1e-4,
    "learner.curiosity_passes": 2,
    "learner.curiosity_learning_rate": 3e-4,
    "learner.curiosity_loss_weight": 1.5,
    "learner.max_gradient_norm": 0.6,
}
RECURRENT = {"agent.lstm": 8, "agent.sees_action": True, "agent.sees_reward": True}
SINGLE_ROLLOUT = RECURRENT | {"envs": 1, "learner.intrinsic_weight": 0}
CASES = {
    "feed-forward": {},
    "joint gradient norm": {"learner.gradient_clipping": "joint"},
    "bounded reward": {"learner.max_normalized_reward": 0.3, "emulator.kwargs": {"ending": 0.9}},
    "recurrent": RECURRENT,
    "surprise": RECURRENT | {"tasks": {"prediction": 0.6, "surprise": 2, "decoder_share": 1}},
    "replay": SINGLE_ROLLOUT
    | {"tasks": {"pixel_control": 0.03, "value_replay": 0.45, "replay_steps": 8}},
    "reward prediction": SINGLE_ROLLOUT
    | {"rollout.unroll": 3, "emulator.kwargs": {"ending": 0}}
    | {"tasks": {"reward_prediction": 1.7, "replay_steps": 3}},
}


def record_minibatches(learner, num_envs):
    """Return a list that receives each minibatch's (time, env_index) pairs and reward indices."""
    minibatches, train_minibatch = [], learner.train_minibatch

    def record_minibatch(slot_count, indices, reward_indices=None):
        steps = [divmod(index, num_envs) for index in indices.tolist()]
        if learner.agent.core:
            steps = list(itertools.product(range(learner.rollout_length), indices.tolist()))
        minibatches.append((steps, None if reward_indices is None else reward_indices.tolist()))
        return train_minibatch(slot_count, indices, reward_indices)

    learner.train_minibatch = record_minibatch
    return minibatches


def collect_off_policy(run, generator):
    trajectory = run.collect_trajectory()
    noise = generator.normal(0, 0.5, trajectory.log_probs.shape).astype(np.float32)
    return copy.replace(trajectory, log_probs=trajectory.log_probs + noise)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("use_cpu_kernels", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_two_updates_match_reference(monkeypatch, case, use_cpu_kernels):
    monkeypatch.setattr(DeviceContext, "use_cpu_kernels", use_cpu_kernels)
    run, generator = make_noise_run("ppo", **SETTINGS | CASES[case]), np.random.default_rng(0)
    reference, initial = ReferenceLearner(run.config, run.learner), export_state(run.learner)
    minibatches = record_minibatches(run.learner, run.config.envs)
    for _ in range(2):
        minibatches.clear()
        trajectory = collect_off_policy(run, generator)
        metrics = run.update(trajectory)
        expected = reference.update(trajectory, minibatches)
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, 2e-3, 1e-5)
        assert metrics["gradient_norm"] > SETTINGS["learner.max_gradient_norm"]
    state = export_state(run.learner)
    for name, parameter in reference.networks.named_parameters():
        moments = reference.optimizer.state[parameter]
        # Adam amplifies the rounding noise of a zero gradient, as of a bias before a batch norm.
        if moments and moments["exp_avg"].abs().max() > 1e-7:
            mean_gradient = state[f"optimizer/{name}/exp_avg"]
            assert compute_relative_error(mean_gradient, moments["exp_avg"].numpy()) < 0.01, name
            change = parameter.detach().numpy() - initial[name]
            assert compute_relative_error(state[name] - initial[name], change) < 0.03, name


def test_scale_of_the_reward_loss_does_not_change_the_policy_update():
    runs = [make_noise_run(**{"learner.curiosity_loss_weight": weight}) for weight in (1, 1e6)]
    trajectory = runs[0].collect_trajectory()
    for run in runs:
        run.update(trajectory)
    torch.testing.assert_close(*(run.learner.agent.state_dict() for run in runs), rtol=0, atol=0)


@pytest.mark.slow
def test_sparse_extrinsic_reward_is_bounded_by_default():
    run = make_noise_run("ppo")
    trajectory, normalizer = run.collect_trajectory(), run.learner.extrinsic_normalizer
    normalizer.update_statistics(torch.zeros(250_000, 4), torch.arange(4))
    rewards = np.zeros_like(trajectory.rewards)
    rewards[-1, 0] = 1
    run.update(copy.replace(trajectory, rewards=rewards))
    assert normalizer(torch.tensor([1.0, 0, -1])).tolist() == [10, 0, -10]


@pytest.mark.parametrize("lstm", [0, 8])
@pytest.mark.parametrize(("num_envs", "minibatch_count"), [(4, 2), (5, 3), (2, 8)])
def test_each_epoch_trains_on_every_step_once_and_never_on_lookahead(
    lstm, num_envs, minibatch_count
):
    settings = {"envs": num_envs, "learner.minibatches": minibatch_count, "agent.lstm": lstm}
    run = make_noise_run("ppo", **SETTINGS | settings)
    minibatches = record_minibatches(run.learner, num_envs)
    run.update()
    count = min(num_envs, minibatch_count)
    epochs = [minibatches[start : start + count] for start in range(0, len(minibatches), count)]
    assert len(minibatches) == 3 * count
    for index, epoch in enumerate(epochs):
        assert sorted(step for steps, _ in epoch for step in steps) == list(np.ndindex(8, num_envs))
        env_indices = sorted(i for _, reward_indices in epoch for i in reward_indices or [])
        assert env_indices == (list(range(num_envs)) if index < 2 else [])
    assert lstm or epochs[0][0][0] != epochs[1][0][0]


@pytest.mark.slow
def test_lookahead_frames_change_the_rewards_but_not_the_forward_model():
    settings = SETTINGS | {"learner.max_gradient_norm": None, "emulator.kwargs": {"ending": 0}}
    runs = make_noise_run("ppo", **settings), make_noise_run("ppo", **settings)
    trajectory = runs[0].collect_trajectory()
    images = trajectory.frames["image"].copy()
    images[-2:] = 0
    original = runs[0].update(trajectory)
    modified = runs[1].update(copy.replace(trajectory, frames={"image": images}))
    assert original["intrinsic_reward"] != modified["intrinsic_reward"]
    torch.testing.assert_close(
        *(r.learner.intrinsic_reward.state_dict() for r in runs), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("precision", "is_native", "expected"),
    [
        ("auto", True, torch.bfloat16),
        ("auto", False, torch.float32),
        ("float32", True, torch.float32),
        ("bfloat16", False, torch.bfloat16),
    ],
)
def test_networks_run_in_the_chosen_precision(monkeypatch, precision, is_native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_native)
    assert DeviceContext.from_config("cpu", precision).dtype == expected
    run, dtypes = make_noise_run("ppo", **{"learner.precision": precision}), set()
    trajectory = run.collect_trajectory()
    run.learner.agent.encoder.register_forward_hook(lambda *call: dtypes.add(call[-1].dtype))
    run.update(trajectory)
    assert dtypes == {expected}


@pytest.mark.parametrize(
    ("precision", "is_native", "expected"),
    [
        ("bfloat16", False, torch.float32),
        ("bfloat16", True, torch.bfloat16),
        ("float32", True, torch.float32),
    ],
)
def test_actors_use_bfloat16_only_where_it_is_native(monkeypatch, precision, is_native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_native)
    run, dtypes = make_noise_run("ppo", **{"learner.precision": precision}), set()
    run.worker.agent.encoder.register_forward_hook(lambda *call: dtypes.add(call[-1].dtype))
    run.collect_trajectory()
    assert dtypes == {expected}


@pytest.mark.slow
def test_compiled_learner_runs_compiled_graphs_and_agrees():
    # Each further input shape would be traced separately.
    settings = {"curiosity.weights": [1], "learner.minibatches": 1}
    eager, compiled = (make_noise_run(**settings, learner={"compile": c}) for c in (False, True))
    trajectory, graphs = eager.collect_trajectory(), []

    def record_graph(graph, _inputs):
        graphs.append(graph)
        return graph

    # Traced as usual, but run without generating code, which takes a minute.
    with torch.compiler.set_stance(force_backend=record_graph):
        assert compiled.update(trajectory) == pytest.approx(eager.update(trajectory), abs=1e-4)
    assert any("conv2d" in graph.code for graph in graphs)
    assert any("log_softmax" in graph.code for graph in graphs)
    assert export_state(compiled.learner).keys() == export_state(eager.learner).keys()
