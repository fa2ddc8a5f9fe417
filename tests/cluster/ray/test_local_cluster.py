"""The local cluster stays on loopback, makes no metadata request, and exits with its run."""

import os
import signal
from pathlib import Path

import psutil
import pytest
import ray

from cluster.ray.local_cluster import override_env_vars
from cluster.storage.run_directory import RunDirectory

from runs import (
    QUICK_SETTINGS,
    assert_steps_increase,
    filter_alive,
    format_flags,
    read_jsonl,
    read_summary,
    wait_until,
)


def test_override_env_vars_restores_the_environment_after_an_exception(monkeypatch):
    monkeypatch.setenv("FORAY_TEST_CHANGED", "old")
    expected = dict(os.environ)

    def raise_with_overrides():
        with override_env_vars({"FORAY_TEST_CHANGED": "new", "FORAY_TEST_ADDED": "1"}):
            os.environ["FORAY_TEST_SET_BY_RAY"] = "1"
            raise KeyError(os.environ["FORAY_TEST_CHANGED"], os.environ["FORAY_TEST_ADDED"])

    with pytest.raises(KeyError, match="'new', '1'"):
        raise_with_overrides()
    assert dict(os.environ) == expected


@pytest.mark.usefixtures("local_cluster")
def test_head_has_metadata_requests_and_usage_reports_disabled():
    children = filter_alive(psutil.Process().children())
    (head,) = [child for child in children if "cluster.ray.local_head" in child.cmdline()]
    env_vars = head.environ()
    assert Path(env_vars["HOME"]) != Path.home()
    assert (Path(env_vars["HOME"]) / "ray_bootstrap_config.yaml").exists()
    assert env_vars["RAY_USAGE_STATS_ENABLED"] == "0"
    assert env_vars["RAY_USAGE_STATS_REPORT_URL"] == "disabled"
    # This module imported Ray before the cluster started.
    assert ray._private.ray_constants.ENABLE_RAY_CLUSTER is False
    assert ray.util.get_node_ip_address() == "127.0.0.1"


def test_run_uses_only_loopback_and_stops_on_sigint_and_sigterm(tmp_path, spawn):
    directory = tmp_path / "run"
    argv = ["train", "ppo", *format_flags(QUICK_SETTINGS), "--steps=1e9", "--out", directory]
    process = spawn(*argv)
    wait_until(lambda: read_summary(directory)["steps"] > 5000)
    processes = [process, *process.children(recursive=True)]
    sockets = [socket for alive in filter_alive(processes) for socket in alive.net_connections()]
    hosts = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert "127.0.0.1" in hosts
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "Dashboard: http://127.0.0.1:" in output
    assert read_summary(directory)["status"] == "stopped"
    stop_step = read_summary(directory)["steps"]
    assert RunDirectory(directory).checkpoints.load(None, print).counters.step == stop_step
    wait_until(lambda: not filter_alive(processes), 30)
    assert not list((tmp_path / "home").iterdir())

    process = spawn(*argv, "--cluster.dashboard=false", "--actors=1")
    wait_until(lambda: read_summary(directory)["steps"] > stop_step + 1000)
    os.killpg(process.pid, signal.SIGTERM)
    assert f"from step {stop_step:,}" in process.communicate()[0]
    assert (process.returncode, read_summary(directory)["status"]) == (0, "stopped")
    assert min(row["score"] for row in read_jsonl(directory) if row["step"] > stop_step) > 0.9
    assert_steps_increase(directory)
