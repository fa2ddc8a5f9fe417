"""`cluster-up` and `cluster-down` against moto and a mock of Compute Engine's HTTP API."""

import errno
import itertools
import os
import shutil
import signal
import sys

import pytest
from fake_clouds import FakeComputeEngine, FakeEc2
from hosts import write_script
from moto import mock_aws
from workstation import write_run

from curiosity.core.errors import RunError

only_aws = pytest.mark.parametrize("cloud", ["aws"], indirect=True)
only_gcp = pytest.mark.parametrize("cloud", ["gcp"], indirect=True)


@pytest.fixture(params=["aws", "gcp"])
def cloud(request, monkeypatch):
    monkeypatch.setattr("deploy.providers.cloud.POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("deploy.providers.cloud.TIMEOUT_SECONDS", 20)
    if request.param == "gcp":
        yield FakeComputeEngine(monkeypatch)
        return
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    with mock_aws():
        yield FakeEc2(monkeypatch)


class Cluster:
    """A cluster outside the default region, whose `ray up` creates a head if none is running."""

    def __init__(self, workstation, cloud):
        self._workstation, self._cloud = workstation, cloud
        self.settings = {"ssh_from": "203.0.113.7/32", cloud.provider: cloud.section}
        self.state_directory = workstation.home / f".foray/clusters/foray-{cloud.provider}"
        self.name, self.head = "foray", None
        workstation.set_launcher(self.launch_head)
        write_run(workstation.head_runs / "first")

    def launch_head(self):
        if self._cloud.get_states().get(self.head) != "running":
            self.head = self._cloud.add_instance("head", cluster=self.name)

    def run_command(self, *argv, **overrides):
        settings = self.settings | {"name": self.name} | overrides
        return self._workstation.run_command(self._cloud.provider, *argv, **settings)

    def start_with_worker(self):
        assert self.run_command("up").exit_code == 0
        return self._cloud.add_instance("worker", cluster=self.name)

    def run_with_default_settings(self, *argv):
        # gcp.project has no default.
        return self._workstation.run_command(
            self._cloud.provider, *argv, gcp={"project": "test-project"}
        )


@pytest.fixture
def cluster(workstation, cloud):
    return Cluster(workstation, cloud)


def assert_down(result, cloud, workstation):
    assert (result.exit_code, result.is_reported_down, cloud.get_states()) == (0, True, {})
    assert workstation.list_fetched("first/checkpoints/*")


def assert_rejected(result, expected_text):
    assert result.exit_code != 0
    assert not result.is_reported_down
    assert expected_text in result.output


@pytest.mark.parametrize(
    ("cloud", "fault"),
    [
        *itertools.product(["aws", "gcp"], ["once", "response lost", "persistent"]),
        ("gcp", "not found"),
    ],
    indirect=["cloud"],
)
def test_exit_code_0_implies_no_instance_with_a_fault_at_each_api_call(
    workstation, cloud, cluster, fault
):
    cluster.start_with_worker()
    records = {path: path.read_bytes() for path in cluster.state_directory.glob("*.json")}

    def run_down(fault_index):
        cloud.reset()
        shutil.rmtree(workstation.home / "runs", ignore_errors=True)
        for path, content in records.items():
            path.write_bytes(content)
        cloud.add_instance("worker", "stopped")
        cloud.add_instance("worker")
        cloud.add_instance("head", "stopped")

        def get_fault(index, operation):
            if index == fault_index or (fault == "persistent" and index > fault_index):
                return 404 if fault == "not found" else 503, fault == "response lost"
            return None

        cloud.get_fault = get_fault
        return cluster.run_command("down")

    assert_down(run_down(sys.maxsize), cloud, workstation)
    exit_codes = set()
    for fault_index, operation in enumerate(list(cloud.calls)):
        is_read_only = operation.startswith(("GET", "Get", "Describe"))
        if fault == "response lost" and is_read_only:
            continue
        result = run_down(fault_index)
        exit_codes.add(result.exit_code)
        assert result.is_reported_down == (result.exit_code == 0)
        if result.exit_code != 0:
            cloud.get_fault = lambda *_: None
            result = cluster.run_command("down")
        assert_down(result, cloud, workstation)
    assert (0 in exit_codes) == (fault != "persistent")
    assert exit_codes != {0}


def test_down_follows_the_record_when_settings_are_omitted(workstation, cloud, cluster):
    cluster.start_with_worker()
    assert cluster.head in cluster.run_with_default_settings("status").output
    assert_down(cluster.run_with_default_settings("down"), cloud, workstation)
    assert_down(cluster.run_command("down"), cloud, workstation)


@only_gcp
def test_down_names_the_recorded_cluster_when_the_name_differs(cloud, cluster):
    cluster.start_with_worker()
    assert cluster.run_command("down").exit_code == 0
    cluster.name = "lab"
    cluster.start_with_worker()
    assert_rejected(cluster.run_with_default_settings("down"), "name: lab")
    assert_rejected(cluster.run_command("down", name="foray"), "name: lab")
    assert len(cloud.get_states()) == 2


def test_down_leaves_the_instances_of_another_cluster(cloud, cluster):
    cluster.start_with_worker()
    other_head = cloud.add_instance("head", cluster="foray-2")
    assert cluster.run_command("down").exit_code == 0
    assert cloud.get_states() == {other_head: "running"}


def test_up_rejects_another_location_while_instances_remain(cloud, cluster):
    cluster.start_with_worker()
    result = cluster.run_command("up", **{cloud.provider: cloud.moved_section})
    assert_rejected(result, "Run `make cluster-down` first")
    assert cluster.run_with_default_settings("down").exit_code == 0
    assert not cloud.get_states()


@only_aws
@pytest.mark.parametrize("has_record", [True, False])
def test_another_account_is_rejected(cloud, cluster, monkeypatch, has_record):
    cluster.start_with_worker()
    if not has_record:
        (cluster.state_directory / "record.json").unlink(missing_ok=True)
    monkeypatch.setenv("MOTO_ACCOUNT_ID", "111111111111")
    for command in ("down", "up"):
        assert_rejected(cluster.run_command(command), "credentials select AWS account 111111111111")


def test_down_finds_a_cluster_that_has_only_a_launcher_config(workstation, cloud, cluster):
    cluster.start_with_worker()
    (cluster.state_directory / "record.json").unlink(missing_ok=True)
    assert_down(cluster.run_with_default_settings("down"), cloud, workstation)


def test_down_without_any_record_succeeds_only_where_it_finds_instances(
    workstation, cloud, cluster
):
    cluster.start_with_worker()
    shutil.rmtree(cluster.state_directory)
    assert_rejected(cluster.run_with_default_settings("down"), "may be running elsewhere")
    assert_down(cluster.run_command("down"), cloud, workstation)


@only_gcp
def test_a_corrupt_record_is_reported(cluster):
    cluster.start_with_worker()
    (cluster.state_directory / "record.json").write_text("")
    assert_rejected(cluster.run_command("down"), "record.json is corrupt")


@pytest.mark.parametrize("state", ["stopped", "suspended"])
def test_a_stopped_head_is_fetched_and_deleted(workstation, cloud, cluster, state):
    cluster.start_with_worker()
    cloud.set_state(cluster.head, state)
    for worker_state in ("pending", "stopping", "stopped", "suspended"):
        cloud.add_instance("worker", worker_state)
    assert_rejected(cluster.run_command("fetch"), "The head is not running")
    assert_down(cluster.run_command("down"), cloud, workstation)


def test_a_stopped_head_that_cannot_start_is_kept(cloud, cluster):
    cluster.start_with_worker()
    cloud.set_state(cluster.head, "stopped")
    cloud.get_fault = lambda _, operation: (503, False) if "start" in operation.lower() else None
    assert_rejected(cluster.run_command("down"), "DISCARD_RUNS=yes")
    assert cluster.head in cloud.get_states()
    assert cluster.run_command("--discard-runs", "down").exit_code == 0
    assert not cloud.get_states()


@only_gcp
def test_every_head_is_fetched(workstation, cloud, cluster):
    cluster.start_with_worker()
    cloud.add_instance("head", "stopped")
    assert_down(cluster.run_command("down"), cloud, workstation)
    assert len(workstation.list_fetched("first")) == 2


def test_up_starts_a_stopped_head_instead_of_creating_another(cloud, cluster):
    worker = cluster.start_with_worker()
    head = cluster.head
    cloud.set_state(head, "stopped")
    assert cluster.run_command("up").exit_code == 0
    assert cloud.get_states() == {head: "running", worker: "running"}


def test_workers_are_deleted_after_the_head_is_gone(workstation, cloud, cluster):
    worker = cluster.start_with_worker()
    cloud.head_deletion_call_count = 12
    observed_states = []
    cloud.get_fault = lambda *_: observed_states.append(cloud.get_states())
    assert_down(cluster.run_command("down"), cloud, workstation)
    assert all(worker in states for states in observed_states if cluster.head in states)


@only_gcp
def test_an_instance_that_is_listed_late_is_deleted(workstation, cloud, cluster):
    cluster.start_with_worker()
    calls_while_empty = []

    def add_late_worker(index, operation):
        if not cloud.get_states():
            calls_while_empty.append(index)
            if len(calls_while_empty) == 3:
                cloud.add_instance("worker")

    cloud.get_fault = add_late_worker
    assert_down(cluster.run_command("down"), cloud, workstation)
    assert len(calls_while_empty) > 3


@only_gcp
def test_a_404_for_a_preempted_worker_does_not_abort_down(workstation, cloud, cluster):
    worker = cluster.start_with_worker()
    cloud.add_instance("worker")

    def preempt_worker(index, operation):
        if operation == cloud.delete_operation and cluster.head not in cloud.get_states():
            cloud.remove_instance(worker)

    cloud.get_fault = preempt_worker
    assert_down(cluster.run_command("down"), cloud, workstation)


def test_workers_are_deleted_even_if_the_head_cannot_be(cloud, cluster):
    cluster.start_with_worker()
    protection = ("ModifyInstanceAttribute", "POST instances setDeletionProtection")
    cloud.get_fault = lambda _, operation: (403, False) if operation in protection else None
    assert_rejected(cluster.run_command("down"), f"Cannot delete {cluster.head}")
    assert list(cloud.get_states()) == [cluster.head]


def test_the_head_is_protected_from_deletion_except_while_up_may_replace_it(
    workstation, cloud, cluster
):
    cluster.start_with_worker()
    protection = [cloud.is_protected(cluster.head)]
    workstation.set_launcher(lambda: protection.append(cloud.is_protected(cluster.head)))
    assert cluster.run_command("up").exit_code == 0
    assert [*protection, cloud.is_protected(cluster.head)] == [True, False, True]


def run_failing_up(workstation, cluster, failure):
    """Return the exit code of an `up` that fails, or gets a signal, once the head exists."""

    def launch_and_fail():
        cluster.launch_head()
        if failure == "error":
            raise RunError("ray failed with exit code 1.")
        assert callable(signal.getsignal(getattr(signal, failure)))
        os.kill(os.getpid(), getattr(signal, failure))

    workstation.set_launcher(launch_and_fail)
    try:
        return cluster.run_command("up").exit_code
    except SystemExit as error:
        return error.code


@pytest.fixture
def default_signal_handlers():
    """`nohup` and background shells start pytest with these signals ignored."""
    defaults = {signal.SIGHUP: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}
    previous = {signum: signal.signal(signum, handler) for signum, handler in defaults.items()}
    yield
    for signum, handler in previous.items():
        signal.signal(signum, handler)


@only_gcp
@pytest.mark.usefixtures("default_signal_handlers")
@pytest.mark.parametrize(
    ("failure", "expected_exit_code"),
    [("error", 1), ("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)],
)
def test_a_failed_first_up_deletes_its_head(
    workstation, cloud, cluster, failure, expected_exit_code, monkeypatch
):
    def write_to_closed_terminal(text):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        if failure == "SIGHUP":
            patch.setattr(sys.stderr, "write", write_to_closed_terminal)
        assert run_failing_up(workstation, cluster, failure) == expected_exit_code
    assert cluster.head
    assert not cloud.get_states()


def test_a_failed_up_keeps_an_earlier_head_and_reports_it_as_billed(workstation, cloud, cluster):
    cluster.start_with_worker()
    write_script(workstation.bin / "rsync", "exit 12")
    assert_rejected(cluster.run_command("up"), "billed until `make cluster-down`")
    (workstation.bin / "rsync").unlink()
    assert run_failing_up(workstation, cluster, "error") == 1
    assert cloud.is_protected(cluster.head)
    assert len(cloud.get_states()) == 2


def test_a_head_that_a_failed_up_cannot_delete_is_reported_and_recorded(
    workstation, cloud, cluster
):
    cloud.get_fault = lambda *_: (503, False) if cluster.head else None
    assert_rejected(cluster.run_command("up"), "billed until `make cluster-down`")
    cloud.get_fault = lambda *_: None
    assert_down(cluster.run_with_default_settings("down"), cloud, workstation)


@only_gcp
def test_down_is_rejected_while_up_is_in_progress(workstation, cluster):
    results = []
    workstation.set_launcher(lambda: results.append(cluster.run_command("down")))
    cluster.run_command("up")
    assert_rejected(results[0], "in progress")


@only_gcp
def test_down_fetches_runs_that_no_log_names(workstation, cloud, cluster):
    cluster.start_with_worker()
    sweep = workstation.head_root / "data/my sweep"
    write_run(sweep / "seed 1")
    (sweep / "sweep.yaml").write_text("grid: {}")
    (sweep / "unrelated.txt").touch()
    write_run(workstation.head_root / "tmp/ray/session_1/runtime_resources/uploaded")
    assert_down(cluster.run_command("down"), cloud, workstation)
    (copy,) = workstation.list_fetched(f"_absolute{sweep}")
    assert sorted(path.name for path in copy.iterdir()) == ["seed 1", "sweep.yaml"]
    assert list(copy.glob("seed 1/checkpoints/*"))
    assert not workstation.list_fetched("**/uploaded")
