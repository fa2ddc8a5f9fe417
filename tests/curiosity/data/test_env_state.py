"""`env_ids`, `is_first` and per-environment state: each step reaches a reward in order, once."""

from collections import Counter, defaultdict

import numpy as np
import pytest
import torch

import foray
from cluster.storage.run_directory import RunDirectory
from curiosity.config import CuriosityConfig
from curiosity.data.env_state import EnvStateTable

from harness import LocalRun, make_noise_run
from runs import read_jsonl, train

LOCAL = {"cluster.backend": "local"}
# Three of four groups in an update, so that an environment's batch column changes.
PARTIAL_UPDATES = {"rollout.group_size": 2, "rollout.groups_per_update": 3, "rollout.lag": 2}
SHORT_ROLLOUTS = {"rollout.unroll": 25, "emulator.warmup_steps": 256}
ARRIVAL_ORDER = PARTIAL_UPDATES | {
    "rollout.groups_per_update": 2,
    "rollout.order": "arrival",
    "actors": 2,
}


def train_audited(tmp_path, steps, env_kwargs, **settings):
    defaults = {
        "env": "test_envs:Clock-v0",
        "emulator.kwargs": env_kwargs,
        "curiosity.reward": "test_rewards:Auditing",
        "curiosity.kwargs": {"path": str(tmp_path / "audit.jsonl")},
        "learner.intrinsic_weight": 1,
        "learner.passes": 1,
    }
    return train(tmp_path / "run", steps=steps, **defaults | settings)


def get_clock_origin(env_id, restart_index, group_size):
    """Return the count from which a Clock with this global index starts."""
    group, index = divmod(env_id, group_size)
    seeds = np.random.SeedSequence(0, spawn_key=(group, restart_index))
    return int(seeds.generate_state(group_size + 1)[1 + index] >> 1) % 1000 * 10_000


def check_audit(tmp_path, summary, group_size):
    """Check every audited step against the environments' clocks, and return the restart counts."""
    names = ("rewards", "is_first", "ended", "episode_steps", "reward_sum")
    steps_by_env = defaultdict(list)
    for record in read_jsonl(tmp_path, "audit"):
        assert len(set(record["env_ids"])) == len(record["env_ids"])
        for env_index, env_id in enumerate(record["env_ids"]):
            steps_by_env[env_id] += zip(*(record[name][env_index] for name in names), strict=True)
    assert sorted(steps_by_env) == list(range(8))
    assert sum(map(len, steps_by_env.values())) == summary["steps"]
    restart_counts = Counter()
    for env_id, steps in steps_by_env.items():
        restart_index, previous_count, was_done, episode = 0, None, True, []
        for reward, is_first, is_done, episode_steps, reward_sum in steps:
            if abs(reward) % 10_000 == 1:
                origins = [get_clock_origin(env_id, index, group_size) for index in range(9)]
                restart_index = origins.index(abs(reward) - 1, restart_index + 1)
                restart_counts[env_id] += previous_count is not None
                assert is_first
            else:
                assert abs(reward) == previous_count + 1
                assert is_first == was_done
            assert is_first == (reward < 0)
            episode = [reward] if is_first else [*episode, reward]
            assert (episode_steps, reward_sum) == (len(episode), sum(episode))
            previous_count, was_done = abs(reward), is_done
    return restart_counts


@pytest.mark.slow
@pytest.mark.parametrize("ending", [0.02, 0.5, 1])
@pytest.mark.parametrize("lookahead", [0, 3, 20])
def test_partial_updates_with_lag_and_lookahead(tmp_path, monkeypatch, ending, lookahead):
    monkeypatch.setattr(CuriosityConfig, "horizon", lookahead + 1)
    summary = train_audited(tmp_path, 576, {"ending": ending}, **LOCAL | PARTIAL_UPDATES)
    assert not check_audit(tmp_path, summary, 2).total()
    assert read_jsonl(tmp_path / "run")[-1]["policy_lag"] >= 2


@pytest.mark.usefixtures("local_cluster")
def test_arrival_order_and_an_actor_restart(tmp_path):
    env_kwargs = {"ending": 0.02, "crash_marker": str(tmp_path / "crashed")}
    summary = train_audited(tmp_path, 3840, env_kwargs, **ARRIVAL_ORDER)
    assert summary["actor_restarts"] == 1
    assert check_audit(tmp_path, summary, 2).total() >= 4


@pytest.mark.slow
def test_resume_restarts_every_episode_and_the_state_is_not_saved(tmp_path):
    train_audited(tmp_path, 480, {"ending": 0.02}, **LOCAL | PARTIAL_UPDATES)
    summary = foray.resume(tmp_path / "run", steps=960, quiet=True)
    assert check_audit(tmp_path, summary, 2) == dict.fromkeys(range(8), 1)
    arrays = RunDirectory(tmp_path / "run").checkpoints.load(None, pytest.fail).arrays
    assert not [name for name in arrays if "episode_steps" in name]


@pytest.mark.slow
def test_video_uses_a_separate_env_state(tmp_path):
    audit = {"reward": "test_rewards:Auditing", "kwargs": {"path": str(tmp_path / "audit.jsonl")}}
    train(
        tmp_path / "run", "multistep", steps=128, curiosity=audit, env="test_envs:Dial-v0", **LOCAL
    )
    foray.evaluate(tmp_path / "run", episodes=1, video=tmp_path / "video.gif")
    video_record = read_jsonl(tmp_path, "audit")[-1]
    assert (video_record["env_ids"], video_record["episode_steps"][0][:6]) == (
        [0],
        [1, 2, 3, 4, 5, 1],
    )


@pytest.mark.slow
def test_episodic_counts_example_matches_reference_across_updates():
    reward = {"reward": "episodic_counts:EpisodicCounts"}
    run = LocalRun(env="lighthouse:Lighthouse-v0", envs=4, curiosity=reward, **SHORT_ROLLOUTS)
    counts = [Counter() for _ in range(4)]
    for _ in range(4):
        batch = run.make_batch(run.collect_trajectory())
        rewards = run.learner.compute_intrinsic_rewards(batch)
        positions = batch.next_observations["vector"].argmax(-1)
        for (time, env_index), position in np.ndenumerate(positions):
            counts[env_index][position] += 1
            assert rewards[time, env_index] == pytest.approx(counts[env_index][position] ** -0.5)
            if batch.ended[time, env_index]:
                counts[env_index].clear()


def test_batch_retained_by_a_reward_is_not_overwritten():
    run = make_noise_run(curiosity={"reward": "test_rewards:Retaining"})
    trajectories = [run.collect_trajectory(), run.collect_trajectory()]
    for trajectory in trajectories:
        run.update(trajectory)
    retained, expected = run.learner.intrinsic_reward.batches[0], run.make_batch(trajectories[0])
    for name in ("observations", "next_observations", "actions", "ended", "is_first"):
        torch.testing.assert_close(getattr(retained, name), getattr(expected, name), rtol=0, atol=0)


def test_state_that_is_modified_without_scan_is_kept_by_env_id():
    table = EnvStateTable({"a": torch.tensor(5), "b": torch.zeros(2)}, 4, torch.device("cpu"))
    for env_ids in torch.tensor([[3, 1], [1, 0]]):
        state = table.gather(env_ids)
        state.values["a"] += env_ids
        state.values["b"] = (state.values["b"] + 1).bfloat16()
        table.scatter(env_ids, state)
    values = table.gather(torch.arange(4)).values
    assert (values["a"].tolist(), values["b"][:, 0].tolist()) == ([5, 7, 5, 8], [1, 2, 0, 1])


def scan_twice(batch):
    batch.scan(lambda state, rewards: (state, rewards), batch.rewards)
    return batch.scan(lambda state, rewards: (state, rewards), batch.rewards)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (scan_twice, "called twice"),
        (lambda b: b.scan(lambda s, r: (s, r), b.rewards.T), r"input 0 has shape \[4, 12\]"),
        (lambda b: b.scan(lambda s, r: ({}, r), b.rewards), "make_env_state declared"),
        (lambda b: b.scan(lambda s, r: ({"n": s["n"].sum()}, r), b.rewards), r"must stay .* \[4\]"),
        (lambda b: b.scan(lambda s, r: ({"n": s["n"] / 2}, r), b.rewards), "must stay torch.int64"),
        (lambda b: b.select_envs(b.env_ids).env_state, "only in `reward`"),
    ],
)
def test_misuse_of_the_state_is_rejected(monkeypatch, reward, message):
    monkeypatch.setattr("test_rewards.Retaining.make_env_state", lambda _: {"n": torch.tensor(0)})
    monkeypatch.setattr("test_rewards.Retaining.reward", lambda _, batch: reward(batch))
    with pytest.raises(foray.InputError, match=message):
        make_noise_run(curiosity={"reward": "test_rewards:Retaining"}).update()
