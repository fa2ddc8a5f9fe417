"""`cluster-up` and `cluster-down` for PROVIDER=ssh, with real rsync and directories as nodes."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hosts import write_script
from ray.job_submission import JobStatus

from runs import QUICK_SETTINGS, format_flags, read_summary, wait_until


def is_running_ray(workstation, address):
    return "raylet" in (workstation.nodes / address / "home/processes").read_text()


@pytest.mark.parametrize("failure", ["unreachable", "stop fails", "Ray survives"])
def test_down_fails_if_a_node_is_not_stopped(workstation, run_ssh_command, failure):
    root = workstation.nodes / "worker"
    if failure == "unreachable":
        (root / "offline").touch()
    else:
        script = "exit 1" if failure == "stop fails" else "true"
        write_script(root / "home/.foray/source/deploy/node/stop", script)
    result = run_ssh_command("down")
    assert (result.exit_code, result.is_reported_down) == (1, False)
    assert "Could not stop worker" in result.output
    assert not is_running_ray(workstation, "worker2")

    (root / "offline").unlink(missing_ok=True)
    workstation.add_node("worker")
    assert run_ssh_command("down").exit_code == 0


@pytest.mark.parametrize("has_record", [True, False])
def test_down_stops_the_recorded_nodes_when_settings_are_omitted(
    workstation, run_ssh_command, has_record
):
    if not has_record:
        (workstation.home / ".foray/clusters/foray-ssh/record.json").unlink(missing_ok=True)
    assert workstation.run_command("ssh", "down").exit_code == 0
    assert not any(is_running_ray(workstation, name) for name in ("worker", "worker2"))


def test_up_stops_a_worker_that_the_settings_no_longer_list(workstation, run_ssh_command):
    assert run_ssh_command("up", workers=["worker"]).exit_code == 0
    assert [is_running_ray(workstation, name) for name in ("worker", "worker2")] == [True, False]


def test_a_mistyped_head_does_not_block_the_next_up(workstation):
    (workstation.add_node("typo") / "offline").touch()
    key = workstation.create_key()
    assert workstation.run_command("ssh", "up", ssh={"head": "typo", "key": key}).exit_code == 2
    assert workstation.run_command("ssh", "up", ssh={"head": "head", "key": key}).exit_code == 0


class FakeJobClient:
    """Like Ray, reports the job as STOPPED once its process has exited, even if it was killed."""

    def __init__(self, process, stop_signal):
        self._process, self._stop_signal = process, stop_signal

    def list_jobs(self):
        status = JobStatus.RUNNING if self._process.poll() is None else JobStatus.STOPPED
        return [SimpleNamespace(submission_id="job", entrypoint="foray train", status=status)]

    def stop_job(self, job):
        self._process.send_signal(self._stop_signal)


@pytest.fixture
def training_process(workstation, run_ssh_command):
    output_directory = workstation.head_runs / "first"
    settings = QUICK_SETTINGS | {"env": "CartPole-v1", "steps": "1e9", "cluster.backend": "local"}
    command = [sys.executable, "-m", "foray", "train", "ppo", *format_flags(settings)]
    with subprocess.Popen([*command, "--out", output_directory]) as process:
        try:
            wait_until(lambda: read_summary(output_directory)["steps"])
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_down_reports_a_job_that_was_killed_before_it_saved(
    workstation, run_ssh_command, training_process, stop_signal, monkeypatch
):
    # Without Ray, the process is a run that `cluster-down` cannot stop.
    result = run_ssh_command("down")
    assert (result.exit_code, result.is_reported_down) == (1, False)
    assert "training first" in result.output

    (workstation.head_root / "home/processes").write_text("gcs_server -v FORAY_CLUSTER=foray\n")
    client = FakeJobClient(training_process, stop_signal)
    monkeypatch.setattr("deploy.jobs.JobSubmissionClient", lambda address: client)
    result = run_ssh_command("down")
    assert result.is_reported_down
    if stop_signal == signal.SIGTERM:
        assert result.exit_code == 0
        (copy,) = workstation.list_fetched("first/summary.json")
        assert json.loads(copy.read_text())["status"] == "stopped"
    else:
        assert result.exit_code == 1
        assert "before they saved" in result.output
        assert "runs/foray-head/first" in result.output
