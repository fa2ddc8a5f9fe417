"""A user's environment behaves as in a plain Gymnasium loop, and cannot change Foray's state."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import ray
import torch

import foray
from actors.config import EnvConfig
from actors.envs.process_state import ProcessSettings
from actors.envs.registry import resolve_env_factory
from cluster.ray.actor_pool import RolloutActorPool
from cluster.ray.resources import allocate_resources
from cluster.training.run_spec import make_run_spec
from foray.cli.commands import run
from foray.config.loader import read_config_file
from foray.evaluation.evaluate import evaluate

from harness import LocalRun
from runs import QUICK_SETTINGS, read_jsonl, read_summary, train, wait_until

LOCAL = {"cluster.backend": "local", "steps": 128}


def read_scores(directory):
    return [episode["score"] for episode in read_jsonl(directory, "episodes")]


def evaluate_scores(directory):
    return [episode["score"] for episode in evaluate(directory, episodes=3)["episodes"]]


def run_loaded_step(directory):
    agent = foray.load(directory)
    with closing(agent.make_env()) as env:
        return env.step(agent.begin(env, env.reset(seed=0)[0]))[1]


def get_process_state():
    generators = (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
    return Path.cwd(), torch.get_default_dtype(), torch.is_grad_enabled(), np.geterr(), generators


@pytest.mark.slow
def test_autocast_and_grad_mode_do_not_reach_env(tmp_path, monkeypatch):
    monkeypatch.setattr("curiosity.core.device._has_native_bfloat16", lambda name: True)
    train(tmp_path, env="user_envs:TorchGradient-v0", **LOCAL)
    assert {*read_scores(tmp_path), *evaluate_scores(tmp_path), run_loaded_step(tmp_path)} == {1}


@pytest.mark.slow
def test_env_keeps_its_process_state_and_cannot_change_forays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "simulator").mkdir()
    kwargs = {"directory": str(tmp_path / "simulator"), "options": {"reward": 5}}
    expected_state, directory = get_process_state(), tmp_path / "run"
    train("run", env="user_envs:ProcessMutator-v0", emulator={"kwargs": kwargs}, **LOCAL)
    assert {*read_scores(directory), *evaluate_scores("run"), run_loaded_step("run")} == {5}
    assert read_config_file(directory / "config.yaml")["emulator.kwargs"]["options"] == {
        "reward": 5
    }
    assert get_process_state() == expected_state


def test_module_import_is_isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / "level").touch()
    (tmp_path / "chdir_module.py").write_text(
        "import os, gymnasium, user_envs\nos.chdir('assets')\n"
        "gymnasium.register('Level-v0', lambda: os.stat('level') and user_envs.OneStep())"
    )
    make_run_spec(foray.make_config(env="chdir_module:Level-v0"))
    assert Path.cwd() == tmp_path


def test_importing_entry_point_does_not_shift_constructor_draws(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "drawing_module.py").write_text("from user_envs import *\nrandom.random()")
    registration = gymnasium.envs.registration.EnvSpec("Draws-v0", "drawing_module:GlobalDraws")
    monkeypatch.setitem(gymnasium.registry, "Draws-v0", registration)
    env_factory = resolve_env_factory("Draws-v0", EnvConfig())
    assert env_factory.make_env().unwrapped.offset == env_factory.make_env().unwrapped.offset


@pytest.mark.usefixtures("local_cluster")
def test_global_generators_depend_only_on_seed(tmp_path):
    """The registration also holds a lock, so the actors must get it from the module."""
    settings = {"env": "user_envs:UnpicklableGlobalDraws-v0", "steps": 256}
    on_ray = train(tmp_path / "ray", actors=2, **settings)
    local = train(tmp_path / "local", **LOCAL | settings)
    train(tmp_path / "other", seed=1, **LOCAL | settings)
    assert on_ray["weights_sha256"] == local["weights_sha256"]
    scores = read_scores(tmp_path / "ray")
    assert scores == read_scores(tmp_path / "local") != read_scores(tmp_path / "other")
    assert len(set(scores)) == len(scores)
    assert evaluate_scores(tmp_path / "ray") == evaluate_scores(tmp_path / "local")
    assert run_loaded_step(tmp_path / "ray") == run_loaded_step(tmp_path / "local")


@pytest.mark.usefixtures("local_cluster")
@pytest.mark.parametrize("backend", [LOCAL, {"actors": 1, "steps": 128}], ids=["local", "ray"])
def test_each_instance_gets_its_index_and_is_closed(tmp_path, backend):
    env_config = {"kwargs": {"directory": str(tmp_path)}, "index_kwarg": "port"}
    train(tmp_path / "run", env="user_envs:PortOwner-v0", emulator=env_config, **backend)
    assert sorted(int(path.stem) for path in tmp_path.glob("*.lock")) == list(range(8))
    assert not list(tmp_path.glob("*.open"))
    evaluate_scores(tmp_path / "run")
    run_loaded_step(tmp_path / "run")
    assert not list(tmp_path.glob("*.open"))


def test_instances_are_closed_if_a_later_constructor_raises(tmp_path):
    (tmp_path / "2.open").touch()
    env_config = {"kwargs": {"directory": str(tmp_path)}, "index_kwarg": "port"}
    with pytest.raises(FileExistsError):
        train(tmp_path / "run", env="user_envs:PortOwner-v0", emulator=env_config, **LOCAL)
    assert [path.name for path in tmp_path.glob("*.open")] == ["2.open"]


@pytest.mark.usefixtures("local_cluster")
def test_rollout_longer_than_actor_timeout_is_not_a_hang(tmp_path):
    settings = {
        "env": "user_envs:Slow-v0",
        "envs": 1,
        "learner.minibatches": 1,
        "actors": 1,
        "steps": 16,
    }
    # Start from a checkpoint, so that only one rollout of 4.8 s is collected.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("user_envs.Slow.compute_reward", lambda self, action: 0.0)
        train(tmp_path, **LOCAL | settings)
    result = train(tmp_path, **settings | {"steps": 32, "cluster.actor_timeout": 3})
    assert (result["steps"], result["actor_restarts"]) == (32, 0)


@pytest.mark.usefixtures("local_cluster")
@pytest.mark.parametrize("order", ["ordered", "arrival"])
def test_late_actor_takes_groups_only_if_run_is_not_reproducible(tmp_path, monkeypatch, order):
    settings = {
        "env": "user_envs:PortOwner-v0",
        "emulator": {"kwargs": {"directory": str(tmp_path)}, "index_kwarg": "port"},
        "rollout": {"order": order, "groups_per_update": 1},
    }
    messages = []
    monkeypatch.setattr(
        "cluster.training.callbacks.Callback.on_log_message", lambda _, text: messages.append(text)
    )
    cpu_count = ray.cluster_resources()["CPU"]
    reservation = ray.util.placement_group([{"CPU": cpu_count - 1}])
    assert reservation.wait(60)
    wait_until(lambda: ray.available_resources().get("CPU") == 1)
    directory, control_flags = tmp_path / "ray", foray.api.ControlFlags()
    monkeypatch.setattr("foray.api.ControlFlags", lambda: control_flags)
    with ThreadPoolExecutor() as executor:
        try:
            future = executor.submit(train, directory, actors=2, **settings)
            wait_until(lambda: read_summary(directory)["steps"])
            ray.util.remove_placement_group(reservation)
            wait_until(lambda: any("started late" in m or "on 2 of 2" in m for m in messages))
            step_count = read_summary(directory)["steps"]
            wait_until(lambda: read_summary(directory)["steps"] > step_count + 512)
        finally:
            control_flags.stop_requested = True
    result = future.result()
    assert (result["abandoned_episodes"], result["actor_restarts"]) == (4 * (order == "arrival"), 0)


@pytest.mark.usefixtures("local_cluster")
def test_actor_on_a_node_that_joins_later_takes_groups(monkeypatch):
    cpu_count = int(ray.cluster_resources()["CPU"])
    reservation = ray.util.placement_group([{"CPU": cpu_count - 1}])
    assert reservation.wait(60)
    wait_until(lambda: ray.available_resources().get("CPU") == 1)
    run_spec = make_run_spec(foray.make_config("ppo", **QUICK_SETTINGS))
    with closing(
        RolloutActorPool(
            run_spec, allocate_resources(run_spec.config, is_local_cluster=False, gpu_count=0)
        )
    ) as pool:
        wait_until(lambda: pool.rebalance_groups() or pool.active_actors)
        monkeypatch.setattr("cluster.ray.actor_pool._count_cluster_cpus", lambda: cpu_count + 1)
        ray.util.remove_placement_group(reservation)
        assert wait_until(pool.rebalance_groups) == [1]
        assert any("A node has joined" in message for message in pool.log_messages)


def test_table_with_unequal_column_scales_is_learned():
    local_run = LocalRun("ppo", **QUICK_SETTINGS | {"env": "user_envs:Table-v0", "steps": 4000})
    assert local_run.run_spec.env_spec.vector == 144
    assert local_run.train_until(0.9)


@pytest.mark.slow
def test_frame_stack_applies_to_vectors_in_training_and_in_loaded_agent(tmp_path):
    settings = {"env": "user_envs:HiddenTarget-v0", "emulator.frame_stack": 2, "steps": 5000}
    assert train(tmp_path, **LOCAL | settings)["score"] > 0.85
    agent, scores = foray.load(tmp_path), []
    env = agent.make_env()
    for seed in range(40):
        observation, reward, *_ = env.step(agent.begin(env, env.reset(seed=seed)[0]))
        scores.append(env.step(agent.act(observation, reward))[1])
    assert np.mean(scores) > 0.8


def test_text_key_is_skipped_with_a_log_message(tmp_path, monkeypatch):
    messages = []
    monkeypatch.setattr(
        "cluster.training.callbacks.Callback.on_log_message", lambda _, text: messages.append(text)
    )
    train(tmp_path, env="user_envs:WithText-v0", **LOCAL)
    assert sum("['mission'], a Text space" in message for message in messages) == 1


def test_episode_metrics_cannot_replace_reserved_keys(tmp_path):
    assert 0 < train(tmp_path, env="user_envs:ReservedMetrics-v0", **LOCAL)["score"] < 1
    episode = read_jsonl(tmp_path, "episodes")[0]
    assert "explorer" not in episode
    assert (episode["length"], episode["env_explorer"], episode["keys"]) == (1, 77, 77)
    assert evaluate(tmp_path, episodes=1)["episodes"][0]["env_timed_out"] == 77


@pytest.mark.parametrize(
    ("env", "kwargs", "expected_message"),
    [
        ("user_envs:FixedResults-v0", "{step_result: [[0], 0, true, {}]}", "must return 5 values"),
        (
            "user_envs:LimitedFixedResults-v0",
            "{step_result: [[0], 0, true, {}]}",
            "return 5 values",
        ),
        ("user_envs:FixedResults-v0", "{step_result: [[0], null, true, true, {}]}", "`reward`"),
        ("user_envs:FixedResults-v0", "{step_result: [[0], 0, [1, 0], true, {}]}", "`terminated`"),
        ("user_envs:FixedResults-v0", "{step_result: [[0], 0, true, true, null]}", "`info`"),
        ("user_envs:FixedResults-v0", "{step_result: [null, 0, true, true, {}]}", "returned None"),
        ("user_envs:FixedResults-v0", "{reset_result: [0, 0]}", "return 2 values"),
        ("user_envs:ResetWithoutSeed-v0", "{}", "must accept `seed`"),
        ("user_envs:NormalizeObservation-v0", "{}", "Remove the wrapper"),
        ("user_envs:NormalizeReward-v0", "{}", "Remove the wrapper"),
        ("FrozenLake-v1", "{map_name: 5x5}", "{'map_name': '5x5'}: KeyError"),
        ("./envs/my.py:Foo-v0", "{}", "such as envs.my:Foo-v0"),
        ("my.py:Foo-v0", "{}", "without .py"),
    ],
)
def test_invalid_env_exits_with_status_2_before_the_run(
    tmp_path, capsys, env, kwargs, expected_message
):
    argv = ["train", "ppo", "--env", env, "--emulator.kwargs", kwargs, "--steps", "1"]
    assert run([*argv, "--cluster.backend", "local", "--out", str(tmp_path / "run")]) == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_default_device_is_private_to_process_settings():
    settings = ProcessSettings()
    with settings:
        torch.set_default_device("meta")
    assert torch.get_default_device().type == "cpu"
    with settings:
        assert torch.get_default_device().type == "meta"
