"""The batch that the learner builds from a rollout equals the actor's inputs and actions."""

from compression import zstd

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import foray
from cluster.training.serialization import CorruptMessageError, decode_message, encode_message
from curiosity.core.device import DeviceContext
from curiosity.data.batch import Batch
from curiosity.data.trajectory import RolloutMessage
from curiosity.data.trajectory_buffer import TrajectoryBuffer

from harness import LocalRun, make_noise_run


def record_observations(collector):
    observations, select_actions = [], collector.policy.select_actions

    def select_and_record():
        result = select_actions()
        observations.append(collector.policy.observations)
        return result

    collector.policy.select_actions = select_and_record
    return observations


def encode_and_decode(trajectory):
    return decode_message(encode_message(RolloutMessage(trajectory, [], 0.0))).trajectory


BREAKOUT = {
    "envs": 4,
    "emulator.warmup_steps": 64,
    "emulator.max_episode_steps": 9,
    "rollout.unroll": 12,
}


@pytest.mark.parametrize(
    "make_run",
    [
        lambda: make_noise_run(curiosity={"weights": [1] * 4}),
        lambda: make_noise_run("a3c", **{"emulator.frame_stack": 1}),
        pytest.param(lambda: LocalRun(**BREAKOUT), marks=pytest.mark.slow),
        pytest.param(
            lambda: LocalRun(**BREAKOUT, **{"emulator.grey": False}), marks=pytest.mark.slow
        ),
    ],
    ids=["noise", "prev_action_reward", "atari", "rgb atari"],
)
def test_learner_frame_stacks_equal_actor_inputs(make_run):
    run = make_run()
    collector = run.get_collector(0)
    actor_inputs, done_count = record_observations(collector), 0
    for start in (0, 12, 24):
        batch = run.make_batch(encode_and_decode(collector.collect_rollout(0)[0]))
        done_count += batch.ended.sum()
        for key, rebuilt in batch.observations.items():
            assert torch.equal(
                rebuilt,
                torch.stack([inputs[key] for inputs in actor_inputs[start : start + 12]]).float(),
            )
    assert done_count >= 3


@pytest.mark.parametrize("stacked", [True, False])
def test_on_demand_stacks_equal_prestacked_ones(stacked):
    run = make_noise_run("a3c")
    trajectory, learner = run.collect_trajectory(), run.learner
    buffer = TrajectoryBuffer(trajectory, 4, learner.device_context)
    buffer.load([trajectory], run.env_ids)
    arguments = (
        buffer.trajectory,
        12,
        12,
        learner.agent.observation_normalizer,
        learner.device_context,
    )
    prestacked, on_demand = (
        Batch.build(*arguments, prestack=prestack).frame_stacks for prestack in (True, False)
    )
    for indices in (
        prestacked.observation_indices[3:],
        torch.tensor([[len(prestacked) - 1, 0], [7, 7]]),
    ):
        expected = prestacked.read(indices, stacked=stacked)
        assert_close(on_demand.read(indices, stacked=stacked), expected, rtol=0, atol=0)


def test_final_observation_extends_its_episodes_stack():
    run = make_noise_run()
    trajectory = run.collect_trajectory()
    batch = run.make_batch(trajectory)
    current, following = batch.observations["image"], batch.next_observations["image"]
    is_missing = batch.unseen[:12]
    assert torch.equal(following[~is_missing][:, :-1], current[~is_missing][:, 1:])
    assert torch.equal(following[is_missing], current[is_missing])
    first = current[1:][batch.ended[:11]]
    assert torch.equal(first[:, 0], first[:, -1])


def test_lookahead_steps_start_next_rollout_with_their_policy_version():
    run = make_noise_run(curiosity={"weights": [1] * 4})
    first, second = (run.get_collector(0).collect_rollout(version)[0] for version in (5, 6))
    for field in ("actions", "log_probs", "rewards", "policy_versions", "terminated"):
        assert np.array_equal(getattr(first, field)[12:], getattr(second, field)[:3])
    assert second.policy_versions[:, 0].tolist() == [5] * 3 + [6] * 12


def test_episodes_are_scored_once_with_raw_rewards():
    run = make_noise_run(envs=1, curiosity={"weights": [1] * 4})
    trajectories = [run.collect_trajectory() for _ in range(8)]
    rewards = np.concatenate([t.rewards[:12, 0] for t in trajectories])
    episode_starts = np.flatnonzero(np.concatenate([t.dones[:12, 0] for t in trajectories])) + 1
    expected = [(values.sum(), len(values)) for values in np.split(rewards, episode_starts)[:-1]]
    assert [(episode["score"], episode["length"]) for episode in run.episodes] == expected


def test_learner_lstm_reproduces_behavior_log_probs():
    run = make_noise_run("a3c", curiosity={"weights": [1] * 4}, **{"learner.intrinsic_weight": 1})
    agent = run.learner.agent
    with torch.no_grad():
        agent.policy.weight *= 300
    for _ in range(3):
        trajectory = run.collect_trajectory()
        batch = run.make_batch(trajectory)
        with torch.no_grad():
            log_probs = agent.distribution.log_prob(
                agent.policy(agent.unroll(batch)), batch.actions[:12]
            )
        assert_close(log_probs, torch.tensor(trajectory.log_probs[:12]), rtol=1e-3, atol=1e-4)
    assert trajectory.recurrent_state.any()


@pytest.mark.parametrize("use_cpu_kernels", [True, False])
@pytest.mark.parametrize("end_probability", [0, 0.15, 1])
@pytest.mark.parametrize("preset", ["a3c", "ppo"])
def test_bootstrap_outputs_use_the_final_observation_and_its_episodes_state(
    monkeypatch, preset, end_probability, use_cpu_kernels
):
    monkeypatch.setattr(DeviceContext, "use_cpu_kernels", use_cpu_kernels)
    lookahead = {"learner.intrinsic_weight": 1, "curiosity.weights": [1] * 4}
    run = make_noise_run(preset, **lookahead, **{"emulator.kwargs": {"ending": end_probability}})
    agent, batch = run.learner.agent, run.make_batch(run.collect_trajectory())
    state = batch.recurrent_state
    with torch.no_grad():
        outputs = agent.unroll_with_bootstrap(batch)
        for time in range(12):
            hidden, state = agent.step(
                batch.frame_stacks.read(batch.observation_indices[time]), state
            )
            assert_close(outputs.hidden[time], hidden, rtol=1e-3, atol=1e-4)
            following = agent.step(
                batch.frame_stacks.read(batch.next_observation_indices[time]), state
            )[0]
            assert_close(outputs.next_hidden[time], following, rtol=1e-3, atol=1e-4)
            state = state * ~batch.ended[time, :, None]


def test_message_size_limit_includes_header_and_frames(monkeypatch):
    trajectory = make_noise_run().collect_trajectory()
    data = encode_message(RolloutMessage(trajectory, [], 0.0))
    monkeypatch.setattr(
        "cluster.training.serialization.MAX_BYTES", trajectory.frames["image"].nbytes
    )
    with pytest.raises(CorruptMessageError, match="the limit is"):
        decode_message(data)


def test_corrupt_and_oversized_messages_are_rejected(monkeypatch):
    data = encode_message(RolloutMessage(make_noise_run().collect_trajectory(), [], 0.0))
    flipped = data[:900] + bytes([data[900] ^ 1]) + data[901:]
    for corrupt_data in (b"", b"junk", data[:-9], data + b"x", flipped, zstd.compress(b"\x01")):
        with pytest.raises(CorruptMessageError):
            decode_message(corrupt_data)
    monkeypatch.setattr("cluster.training.serialization.MAX_BYTES", 1000)
    with pytest.raises(CorruptMessageError, match="limit is 1,000"):
        decode_message(data)


def test_previous_reward_is_zero_at_episode_start_and_kept_in_final_observation():
    trajectory = make_noise_run("a3c").collect_trajectory()
    encoded_rewards, dones = np.arcsinh(trajectory.rewards), trajectory.dones
    inputs = trajectory.frames["prev_action_reward"][trajectory.history + 1 :]
    final_inputs = trajectory.final_observations["prev_action_reward"][
        trajectory.final_index[dones]
    ]
    assert dones.any()
    assert not inputs[dones].any()
    assert inputs[~dones][:, -1] == pytest.approx(encoded_rewards[~dones])
    assert final_inputs[:, -1] == pytest.approx(encoded_rewards[dones])
    assert np.array_equal(final_inputs[:, :-1].argmax(1), trajectory.actions[dones][:, 0])


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_non_finite_error_names_its_source(tmp_path, fault):
    env_config = {"kwargs": {"trigger": str(tmp_path / "trigger")}, "warmup_steps": 64}
    run = LocalRun(env="test_envs:Faulty-v0", envs=2, emulator=env_config)
    (tmp_path / "trigger").write_text(fault)
    with pytest.raises(foray.RunError, match=f"non-finite {fault}"):
        run.collect_trajectory()
