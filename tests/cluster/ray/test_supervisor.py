"""When processes are killed, crash or hang, the run recovers or fails with the cause."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray

import foray
from cluster.ray.request_queue import FAILURE_RESET_ROLLOUTS
from cluster.storage.run_directory import RunDirectory
from curiosity.core.errors import NonFiniteError

from runs import (
    QUICK_SETTINGS,
    assert_steps_increase,
    filter_alive,
    format_flags,
    read_summary,
    train,
    wait_until,
)

STEPS_PER_UPDATE = QUICK_SETTINGS["envs"] * QUICK_SETTINGS["rollout.unroll"]


def make_faulty_settings(trigger_path, once=True):
    kwargs = {"trigger": str(trigger_path), "once": once}
    return {"env": "test_envs:Faulty-v0", "emulator.kwargs": kwargs, "actors": 1}


def inject_fault(trigger_path, fault):
    trigger_path.with_suffix(".new").write_text(fault)
    trigger_path.with_suffix(".new").replace(trigger_path)


def wait_for_steps(directory, step_count=500):
    start_step = read_summary(directory)["steps"]
    wait_until(lambda: read_summary(directory)["steps"] > start_step + step_count)


def find_learners(driver):
    titles = ("ray::learner", "ray::LearnerActor")
    children = filter_alive(driver.children(recursive=True))
    return [child for child in children if " ".join(child.cmdline()).startswith(titles)]


def test_run_recovers_from_actor_learner_and_driver_failures(tmp_path, spawn, capsys):
    directory, trigger_path = tmp_path / "run", tmp_path / "trigger"
    settings = QUICK_SETTINGS | make_faulty_settings(trigger_path) | {"steps": 10**9}
    settings |= {"cluster.actor_timeout": 5, "cluster.dashboard": False}
    settings |= {"record.checkpoint_seconds": 1}
    process = spawn("train", "ppo", *format_flags(settings), "--out", directory)
    for count, fault in enumerate(["kill", "segfault", "hang"], 1):
        wait_for_steps(directory, (FAILURE_RESET_ROLLOUTS + 3) * STEPS_PER_UPDATE)
        inject_fault(trigger_path, fault)
        wait_until(lambda count=count: read_summary(directory)["actor_restarts"] == count)
    wait_for_steps(directory)

    wait_until(lambda: find_learners(process))[0].kill()
    wait_until(lambda: read_summary(directory)["learner_restarts"] == 1)
    wait_for_steps(directory)
    children = process.children(recursive=True)
    process.send_signal(signal.SIGKILL)
    wait_until(lambda: not filter_alive(children), 30)
    output = process.communicate()[0]
    assert "cluster.actor_timeout=5" in output
    assert "The learner died. Restarting from step" in output

    saved_step = RunDirectory(directory).checkpoints.load(None, print).counters.step
    summary = foray.resume(directory, steps=saved_step + 1280, backend="local")
    assert f"from step {saved_step:,}" in capsys.readouterr().out
    assert (summary["status"], summary["actor_restarts"]) == ("finished", 3)
    assert summary["abandoned_episodes"] >= 4 * 8
    assert_steps_increase(directory)


@pytest.mark.usefixtures("local_cluster")
def test_persistent_env_exception_fails_the_run_with_its_traceback(tmp_path):
    inject_fault(tmp_path / "trigger", "raise")
    expected = r"(?s)4 consecutive times.*test_envs.py.*ZeroDivisionError: injected fault"
    with pytest.raises(foray.RunError, match=expected):
        train(tmp_path / "run", **make_faulty_settings(tmp_path / "trigger", once=False))
    assert read_summary(tmp_path / "run")["status"] == "failed"


@pytest.mark.usefixtures("local_cluster")
def test_non_finite_reward_fails_the_run_and_leaves_a_finite_checkpoint(tmp_path):
    directory, trigger_path = tmp_path / "run", tmp_path / "trigger"
    settings = make_faulty_settings(trigger_path) | {"record.checkpoint_seconds": 0.1}
    with ThreadPoolExecutor() as executor:
        future = executor.submit(train, directory, **settings)
        wait_for_steps(directory)
        checkpoints = RunDirectory(directory).checkpoints
        wait_until(lambda: any(step > 0 for step in checkpoints.list_sizes()))
        inject_fault(trigger_path, "reward")
        with pytest.raises(NonFiniteError, match="non-finite reward"):
            future.result()
    checkpoint = checkpoints.load(None, pytest.fail)
    assert checkpoint.counters.step > 0
    assert all(np.isfinite(array).all() for array in checkpoint.arrays.values())


@pytest.mark.usefixtures("local_cluster")
def test_placement_timeout_reports_the_missing_resource(tmp_path):
    reservation = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    assert reservation.wait(60)
    try:
        with pytest.raises(foray.RunError, match=r"No actor could be scheduled.*0 free of 4"):
            train(tmp_path, **{"cluster.placement_timeout": 1})
    finally:
        ray.util.remove_placement_group(reservation)
