"""PROVIDER=ssh end to end. It is one test, because each stage depends on the previous one."""

import json
import tarfile

import pytest
import redis
from cluster_monitoring import (
    TIMEOUT_SECONDS,
    SubmittedJob,
    assert_dashboard_has_data,
    get_json,
    make_train_args,
)
from hosts import USER, VENV, create_ssh_key, find_program

from runs import assert_steps_increase, read_summary, wait_until

DASHBOARD_URL = "http://127.0.0.1:8265"
SUBMIT_ARGV = ["ray", "job", "submit", "--working-dir", ".", "--", "python", "-m", "foray", "train"]
DMLAB_LIBRARIES = ["libosmesa6", "libsdl2-2.0-0"]
PARTITION_RULES = """
add table inet partition
add chain inet partition in { type filter hook input priority 0; }
add chain inet partition out { type filter hook output priority 0; }
add rule inet partition in iifname eth0 drop
add rule inet partition out oifname eth0 drop
"""


def provision_node(node, key):
    """Configure a host that has sshd and the pinned packages, but not Foray."""
    (node.bin / "uv").symlink_to(find_program("uv"))
    node.add_script("apt-get", 'echo "$@" >>~/apt-requests')
    node.add_script(
        "dpkg-query", '[[ "$*" != *libosmesa* && "$*" != *libsdl* ]] && /usr/bin/dpkg-query "$@"'
    )
    node.run_command("sh", "-c", f"rm -r {VENV}/lib/*/site-packages/*foray* {VENV}/bin/foray")
    # Detect an unresponsive node in about 25 s instead of 65 s.
    node.env_vars |= {
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_timeout_ms": "4000",
    }
    create_ssh_key(node.disk_directory / "host_key")
    assignments = " ".join(f"{name}={value}" for name, value in node.env_vars.items())
    (node.disk_directory / "sshd_config").write_text(
        f"HostKey {node.disk_directory}/host_key\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
        f"PasswordAuthentication no\nPidFile none\nLogLevel ERROR\nSetEnv {assignments}\n"
    )


def start_sshd(node):
    node.start_process(find_program("sshd"), "-D", "-e", "-f", node.disk_directory / "sshd_config")
    wait_until(lambda: node.get_listen_addresses(22))


def build_fake_grafana_archive(client):
    """Return the URL of an archive whose `grafana` stub records its environment variables."""
    client.add_script(
        "grafana", 'echo "$GF_SERVER_HTTP_ADDR $GF_PATHS_PROVISIONING" >~/grafana-start'
    )
    with tarfile.open(client.home / "grafana.tar.gz", "w:gz") as archive:
        archive.add(client.bin / "grafana", "grafana-1/bin/grafana")
    return (client.home / "grafana.tar.gz").as_uri()


def start_cluster(network):
    client, key = network.client, network.client.home / "key"
    create_ssh_key(key)
    nodes = [network.add_host(name) for name in ("head", "worker", "worker2")]
    for node in nodes:
        provision_node(node, key)
    head, *workers = (node.address for node in nodes)
    network.select_provider(
        "ssh",
        ssh={"head": head, "workers": workers, "user": USER, "key": key},
        head_cpus=1,
        worker_cpus=1,
        environment=VENV,
        dmlab_wheel=network.build_dmlab_wheel(),
        grafana_archive=build_fake_grafana_archive(client),
    )
    start_sshd(nodes[0])
    start_sshd(nodes[1])
    rejection = client.try_command("make", "cluster-up").stdout
    assert f"run rsync on: {workers[1]}." in rejection
    assert not (nodes[0].home / ".foray").exists()

    start_sshd(nodes[2])
    return nodes, client.run_command("make", "cluster-up")


def assert_nodes_are_installed(nodes):
    for node in nodes:
        script = "import deepmind_lab, foray; print(foray.__file__)"
        module_path = node.run_command(
            node.home / ".foray/source/deploy/node/run", "python", "-P", "-c", script
        )
        assert module_path.startswith(str(node.home / ".foray/source"))
        assert set(DMLAB_LIBRARIES) <= set((node.home / "apt-requests").read_text().split())
    assert "ppo" in nodes[0].run_command(VENV / "bin/foray", "presets")
    address, provisioning = (nodes[0].home / "grafana-start").read_text().split()
    assert address == "127.0.0.1"
    assert nodes[0].resolve_path(provisioning).joinpath("dashboards/boards.yaml").exists()


def assert_services_are_protected(client, head):
    for port in (8265, 6380, 9090):
        assert head.get_listen_addresses(port) == client.get_listen_addresses(port) == {"127.0.0.1"}
    unauthenticated = client.try_command(*SUBMIT_ARGV, HOME="/run", RAY_AUTH_MODE="disabled")
    assert unauthenticated.returncode
    assert "AuthenticationError" in unauthenticated.stdout
    with pytest.raises(OSError, match="401"):
        get_json(client, f"{DASHBOARD_URL}/api/jobs/")
    with client.enter_network(), pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url("redis://127.0.0.1:6380").ping()


def assert_dashboards_show_run(client, token):
    assert_dashboard_has_data(client, "http://127.0.0.1:9090")
    actors = get_json(client, f"{DASHBOARD_URL}/logical/actors", token)["data"]["actors"].values()
    names = [actor["reprName"] for actor in actors if actor["state"] == "ALIVE"]
    assert sum("CartPole-v1" in name for name in names) == 4, names
    response = get_json(client, f"{DASHBOARD_URL}/api/v0/tasks?limit=1000", token)
    tasks = response["data"]["result"]["result"]
    assert {f"CartPole-v1 group {group}" for group in range(3)} <= {task["name"] for task in tasks}


def fail_and_restore_workers(job, crashed_worker, partitioned_worker):
    crashed_worker.power_off()
    job.wait_for_actors(2)
    job.wait_for_progress()
    partitioned_worker.run_command("nft", PARTITION_RULES)
    job.wait_for_actors(1)
    job.wait_for_progress()

    crashed_worker.boot()
    start_sshd(crashed_worker)
    partitioned_worker.run_command("nft", "delete table inet partition")
    job.wait_for_actors(3)
    job.wait_for_progress()


def read_saved_steps(directory):
    assert read_summary(directory)["status"] == "stopped"
    steps = read_summary(directory)["steps"]
    assert any(str(steps) in path.name for path in (directory / "checkpoints").iterdir())
    return steps


def list_process_names(node):
    # Newer releases of sshd have subprocesses with names such as sshd-session.
    return {name.partition("-")[0] for name in node.run_command("ps", "-e", "-o", "comm=").split()}


@pytest.mark.timeout(1500)
def test_a_run_survives_worker_failures_and_is_fetched(network):
    client = network.client
    nodes, launch_log = start_cluster(network)
    head = nodes[0]
    secret_files = [client.home / ".ray/auth_token", client.home / ".foray/secrets/redis_password"]
    token, password = (path.read_text().strip() for path in secret_files)

    # `make dashboard` prints the variables to export.
    tunnel = client.start_process("make", "dashboard")
    wait_until(lambda: "Ctrl-C" in tunnel.log.read_text(), TIMEOUT_SECONDS)
    lines = [line.split() for line in tunnel.log.read_text().splitlines()]
    client.env_vars |= dict(tokens[1].split("=") for tokens in lines if tokens[0] == "export")
    assert_services_are_protected(client, head)

    job = SubmittedJob(client, *SUBMIT_ARGV, *make_train_args(group_count=3))
    assert job.directory == head.home / "foray-runs/test-run"
    job.wait_for_actors(3)
    job.wait_for_progress()
    assert_nodes_are_installed(nodes)
    assert_dashboards_show_run(client, token)
    assert "test-run" in client.run_command("foray", "top", "--once")
    assert job.id in client.run_command("make", "cluster-status")
    assert f"jobs are active: {job.id}" in client.try_command("make", "cluster-up").stdout
    fail_and_restore_workers(job, *nodes[1:])

    client.run_command("ray", "job", "stop", job.id)
    job.process.wait(TIMEOUT_SECONDS)
    stopped_step = read_saved_steps(job.directory)
    assert read_summary(job.directory)["actor_restarts"] >= 2

    overrides = ["--steps", "256", "--out", "/tmp/external"]
    client.run_command(*SUBMIT_ARGV, *make_train_args(group_count=1), *overrides)

    resumed_job = SubmittedJob(
        client, "make", "submit", f"ARGS={' '.join(make_train_args(group_count=3))}"
    )
    resumed_job.wait_for_log_match(f"from step {stopped_step:,}")
    resumed_job.wait_for_progress()

    local_copy = client.resolve_path(f"runs/foray-{head.address}/test-run")
    client.run_command("make", "fetch")
    assert read_summary(local_copy)["status"] == "running"

    # A failed copy leaves the cluster and its job running.
    client.add_script("rsync", "exit 11")
    rejection = client.try_command("make", "cluster-down")
    assert rejection.returncode
    assert "still up" in rejection.stdout
    resumed_job.wait_for_progress()
    (client.bin / "rsync").unlink()

    client.run_command("make", "cluster-down")
    assert read_saved_steps(local_copy) > stopped_step
    assert_steps_increase(local_copy)
    assert read_summary(local_copy.parent / "_absolute/tmp/external")["status"] == "finished"
    wait_until(
        lambda: all(list_process_names(node) <= {"bash", "cat", "ps", "sshd"} for node in nodes), 60
    )
    assert "not running" in client.run_command("make", "cluster-status")

    logs = head.resolve_path("/tmp/ray/session_latest").readlink() / "logs"
    directories = [
        local_copy,
        head.resolve_path(logs),
        head.home / ".foray/services",
        client.home / ".foray/clusters",
    ]
    files = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in files] + [json.dumps([launch_log, job.log]).encode()]
    for secret in (token, password):
        assert not any(secret.encode() in content for content in contents)
