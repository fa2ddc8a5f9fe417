"""The replay buffer returns stored steps, uniformly, within its step and byte limits."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from curiosity.core.errors import InputError
from curiosity.data.batch import Batch
from curiosity.data.trajectory_buffer import TrajectoryBuffer
from learner.replay_buffer import ReplayBuffer

from harness import make_noise_run

LOOKAHEAD = {"learner.intrinsic_weight": 1, "curiosity.weights": [1, 1, 1]}


def fill_replay_buffer(run, rollout_count, reward_scale=1, **limits):
    """Replace each step's log-probability with a label for `decode_label`, and store it."""
    replay_buffer = ReplayBuffer(12, **{"max_steps": 10**4, "max_bytes": 10**9} | limits)
    stored = []
    for index in range(rollout_count):
        trajectory = run.collect_trajectory()
        labels = 1000 * index + 10 * np.arange(len(trajectory.rewards))[:, None] + np.arange(4)
        rewards = trajectory.rewards * reward_scale
        stored.append(replace(trajectory, log_probs=labels.astype(np.float32), rewards=rewards))
        buffer = TrajectoryBuffer(trajectory, 4, run.learner.device_context)
        buffer.load(stored[-1:], run.env_ids)
        replay_buffer.add(buffer.trajectory, buffer.dones)
    torch.manual_seed(0)
    return replay_buffer, stored


def decode_label(label):
    """Return the rollout index, time and environment index."""
    return int(label) // 1000, int(label) % 1000 // 10, int(label) % 10


def build_batch(run, sample, slot_count):
    normalizer, device_context = (
        run.learner.agent.observation_normalizer,
        run.learner.device_context,
    )
    return Batch.build(sample, len(sample.rewards), slot_count, normalizer, device_context)


def get_rollout_indices(replay_buffer):
    labels = [replay_buffer.sample_sequences(200).log_probs[0]]
    windows, valid_mask = replay_buffer.sample_windows(200)
    labels.append(windows.log_probs[0, valid_mask])
    return {decode_label(label)[0] for label in torch.cat(labels)}


@pytest.mark.slow
def test_reward_windows_match_a_reference_search():
    run = make_noise_run("unreal", **LOOKAHEAD)
    replay_buffer, stored = fill_replay_buffer(run, 2)
    is_rewarded = {
        (index, time, env_index): trajectory.rewards[time + 2, env_index] != 0
        for index, trajectory in enumerate(stored)
        for time, env_index in np.ndindex(10, 4)
        if not trajectory.dones[time : time + 2, env_index].any()
    }
    windows, valid_mask = replay_buffer.sample_windows(2000)
    assert valid_mask.all()
    assert (windows.rewards[2] != 0).sum() == 2000
    counts = Counter(map(decode_label, windows.log_probs[0]))
    assert counts.keys() == is_rewarded.keys()
    for origin, has_reward in is_rewarded.items():
        expected = 2000 / list(is_rewarded.values()).count(has_reward)
        assert abs(counts[origin] - expected) < 5 * expected**0.5
    windows = replay_buffer.sample_windows(20)[0]
    images = build_batch(run, windows, 1).observations["image"]
    for sample_index, (index, time, env_index) in enumerate(
        map(decode_label, windows.log_probs[0])
    ):
        expected = run.make_batch(stored[index]).observations["image"][time : time + 3, env_index]
        assert torch.equal(images[:, sample_index], expected)


@pytest.mark.parametrize(("ending", "expected"), [(0.1, [0, 0, 1, 1]), (1, [0, 0, 0, 0])])
def test_missing_window_class_is_masked_out_of_the_loss(ending, expected):
    run = make_noise_run("unreal", **{"emulator.kwargs": {"ending": ending}})
    windows, valid_mask = fill_replay_buffer(run, 1, reward_scale=0)[0].sample_windows(2)
    assert valid_mask.tolist() == expected
    batch = build_batch(run, windows, 1)
    inputs = SimpleNamespace(
        agent=run.learner.agent,
        minibatch=batch,
        sample_reward_windows=lambda _: (batch, valid_mask),
    )
    (loss,) = run.learner.auxiliary_losses.reward_prediction.compute_losses(inputs).values()
    assert loss.item() == pytest.approx(np.log(3) * any(expected), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [0.15, 1])
@torch.no_grad()
def test_replayed_sequences_equal_the_stored_rollouts_after_the_ring_wraps(ending):
    run = make_noise_run("unreal", **LOOKAHEAD, **{"emulator.kwargs": {"ending": ending}})
    replay_buffer, stored = fill_replay_buffer(run, 8, max_steps=3 * 48)
    agent, sequences = run.learner.agent, replay_buffer.sample_sequences(120)
    originals = [agent.unroll_with_bootstrap(run.make_batch(t)).next_hidden for t in stored]
    batch = build_batch(run, sequences, replay_buffer.final_slot_count)
    replayed = agent.unroll_with_bootstrap(batch).next_hidden
    origins = [decode_label(label) for label in sequences.log_probs[0]]
    assert set(origins) == {(5 + index, 0, env_index) for index, env_index in np.ndindex(3, 4)}
    assert sequences.env_ids.tolist() == [env_index for _, _, env_index in origins]
    for sample_index, (index, _, env_index) in enumerate(origins):
        assert_close(
            replayed[:, sample_index], originals[index][:, env_index], rtol=1e-3, atol=1e-4
        )


@pytest.mark.slow
def test_buffer_keeps_the_newest_steps_within_both_limits():
    """A rollout has 60 frames of 1,312 bytes, and up to 48 final observations."""
    run = make_noise_run("unreal", **{"emulator.kwargs": {"ending": 0}})
    assert get_rollout_indices(fill_replay_buffer(run, 6, max_steps=100)[0]) == {4, 5}
    replay_buffer = fill_replay_buffer(run, 6, max_bytes=300_000)[0]
    assert get_rollout_indices(replay_buffer) == {3, 4, 5}
    assert sum(pool.nbytes for pool in replay_buffer.sample_sequences(1).frames.values()) <= 300_000
    with pytest.raises(InputError, match="replay_megabytes"):
        fill_replay_buffer(run, 1, max_bytes=100)


@pytest.mark.slow
def test_final_observations_count_toward_the_byte_limit():
    run = make_noise_run("unreal", **{"emulator.kwargs": {"ending": 0.5}})
    assert get_rollout_indices(fill_replay_buffer(run, 6, max_bytes=300_000)[0]) == {4, 5}


def test_final_observation_in_the_first_pool_entry_ends_its_episode():
    run = make_noise_run("unreal")
    replay_buffer, _ = fill_replay_buffer(run, 1)
    sample = replay_buffer.sample_sequences(8)
    dones = sample.final_index >= 0
    assert dones.any()
    sample = replace(sample, final_index=sample.final_index.clamp(max=0))
    assert build_batch(run, sample, replay_buffer.final_slot_count).ended.equal(dones)
