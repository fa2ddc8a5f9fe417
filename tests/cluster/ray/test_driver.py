"""Complete runs, on Ray wherever the backend matters."""

import errno
import threading
from pathlib import Path

import numpy as np
import pytest
import ray
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.event_file_writer import EventFileWriter

import foray
from cluster.storage.run_directory import RunDirectory
from cluster.training.callbacks import Callback

from paths import EXAMPLES
from runs import assert_steps_increase, read_jsonl, train, train_locally, wait_until

pytestmark = pytest.mark.slow


def assert_agent_learned(directory, summary, lag):
    assert (summary["status"], summary["steps"]) == ("finished", 5120)
    metrics = read_jsonl(directory)
    assert metrics[0]["score"] < 0.8 < 0.95 < summary["score"]
    assert {row["policy_lag"] for row in metrics[2:]} == {lag}
    assert_steps_increase(directory)
    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("score")] == [row["step"] for row in metrics]


@pytest.mark.usefixtures("local_cluster")
def test_agent_learns_with_policy_lag(tmp_path):
    summary = train(tmp_path, steps=5000, actors=1, **{"rollout.lag": 4})
    assert_agent_learned(tmp_path, summary, lag=4)


@pytest.mark.usefixtures("local_cluster")
def test_on_policy_run_learns_resumes_and_initializes_another_run(tmp_path):
    source, target, on_policy = tmp_path / "source", tmp_path / "target", {"rollout.lag": 0}
    summary = train_locally(source, steps=5000, **on_policy)
    assert_agent_learned(source, summary, lag=0)
    assert train_locally(source, steps=5000, **on_policy) == summary
    with pytest.raises(foray.InputError, match=r"seed\D+0\D+1"):
        train_locally(source, seed=1, **on_policy)

    resumed = foray.resume(source, steps=6400, quiet=True)
    assert (resumed["steps"], resumed["abandoned_episodes"]) == (6400, 8)
    assert min(row["score"] for row in read_jsonl(source) if row["step"] > 5000) > 0.9
    assert_steps_increase(source)

    assert train(target, steps=512, seed=1, actors=1, init_from=source, **on_policy)["score"] > 0.9
    assert read_jsonl(target)[0]["score"] > 0.9
    assert {row["policy_lag"] for row in read_jsonl(target)} == {0}


@pytest.mark.usefixtures("local_cluster")
def test_actor_count_does_not_change_the_result(tmp_path, monkeypatch):
    # Four groups and three per update, so two actors return rollouts out of request order.
    settings = {"env": "CartPole-v1", "steps": 2000, "rollout.lag": 2}
    settings |= {"rollout.group_size": 2, "rollout.groups_per_update": 3}
    statuses, results = [], []
    monkeypatch.setattr(Callback, "on_status", lambda _, status: statuses.append(status))
    for expected_groups in ([[0, 1, 2, 3]], [[0, 2], [1, 3]]):
        # An actor that has no free CPU at start-up would stay idle.
        wait_until(lambda: ray.available_resources().get("CPU", 0) >= 2)
        directory = tmp_path / str(len(expected_groups))
        summary = train(directory, actors=len(expected_groups), **settings)
        assert [actor.groups for actor in statuses[-1].actors] == expected_groups
        results.append((summary["weights_sha256"], read_jsonl(directory, "episodes")))
    assert results[0] == results[1]


@pytest.mark.usefixtures("local_cluster")
def test_large_cluster_config_trains_within_its_lag(tmp_path):
    overrides = {"env": "CartPole-v1", "actors": 2, "rollout.unroll": 4, "record.log_steps": 1}
    config = foray.make_config(
        None, EXAMPLES / "large-cluster.yaml", out=tmp_path, steps=10 * 2048, **overrides
    )
    assert foray.train(config, quiet=True)["status"] == "finished"
    metrics = read_jsonl(tmp_path)
    assert (config.group_count, len(metrics)) == (128, 10)
    # One step in four is look-ahead, which was collected in the group's previous rollout.
    assert 2 < max(row["policy_lag"] for row in metrics) <= config.rollout.lag * 1.25 + 0.25
    assert all(0 <= row["actors_waiting"] < 1 for row in metrics)


def test_surprise_preset_logs_losses_and_images_and_excludes_explorers_from_the_score(tmp_path):
    maze = {"env": "foray/RandomGoalMaze-v0", "emulator.max_episode_steps": 32}
    summary = train_locally(tmp_path, "surprise", **maze, tasks={"explorers": 0.25})
    tasks = ["pixel_control", "reward_prediction", "value_replay", "prediction", "surprise"]
    assert {f"{task}_loss" for task in tasks} <= read_jsonl(tmp_path)[-1].keys()
    episodes = read_jsonl(tmp_path, "episodes")
    scored_episodes = [episode for episode in episodes if "explorer" not in episode]
    assert (len(episodes), len(scored_episodes)) == (16, 12)
    assert {"goals", "apples", "cells_visited"} <= scored_episodes[0].keys()
    counters = RunDirectory(tmp_path).checkpoints.load(None, print).counters
    assert counters.recent_scores == [episode["score"] for episode in scored_episodes]
    assert summary["score"] == pytest.approx(np.mean(counters.recent_scores))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert events.Images("frame_prediction_truth_error")[-1].width == 4 * 84


def test_non_finite_loss_fails_the_run_and_is_named(tmp_path):
    with pytest.raises(foray.RunError, match=r"finite.*at step .*value_loss"):
        train_locally(tmp_path, **{"learner.learning_rate": 1e30})
    assert RunDirectory(tmp_path).checkpoints.load(None, pytest.fail).counters.step == 0


@pytest.mark.parametrize("fault", ["raise", "block"])
def test_tensorboard_failure_does_not_fail_the_run(tmp_path, monkeypatch, fault):
    called, released = threading.Event(), threading.Event()

    def add_event(*_):
        called.set()
        if fault == "block":
            released.wait()
        raise RuntimeError("injected failure")

    monkeypatch.setattr(EventFileWriter, "add_event", add_event)
    monkeypatch.setattr("cluster.monitoring.writers.background.CLOSE_TIMEOUT_SECONDS", 0.1)
    try:
        assert train_locally(tmp_path)["status"] == "finished"
        assert called.wait(60)
    finally:
        released.set()


def test_log_write_failure_does_not_prevent_a_checkpoint(tmp_path, monkeypatch):
    directory, open_path = tmp_path / "run", Path.open

    def fail_until_final_checkpoint(path, mode="r", *arguments, **options):
        if mode == "ab" and not list(directory.glob("checkpoints/*512.safetensors")):
            raise OSError(errno.EIO, "Input/output error")
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", fail_until_final_checkpoint)
    assert train_locally(directory)["status"] == "finished"
    assert_steps_increase(directory)
