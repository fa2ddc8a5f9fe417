"""PROVIDER=compose without an engine: Compose reads the file, and test hosts run the services."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from cluster_monitoring import (
    TIMEOUT_SECONDS,
    SubmittedJob,
    assert_dashboard_has_data,
    get_json,
    make_train_args,
)
from hosts import VENV, find_program

from paths import REPOSITORY
from runs import read_summary, wait_until


def get_compose_argv():
    bundled = REPOSITORY / ".tools/compose/bin/docker-compose"
    return [str(bundled)] if bundled.exists() else [find_program("docker"), "compose"]


def resolve_project(network, **settings):
    """Return the `docker compose config` of the project that `make cluster-up` starts."""
    client = network.client
    config = f'{shlex.join(get_compose_argv())} "${{argv[@]:1}}" config --format json'
    # The stub ignores every command except `up`, whose global options (the profile) it keeps.
    parse_up_options = (
        'all="$*"; [[ "$all" == *" up "* ]] || exit 0; read -ra argv <<<"${all%% up *}"'
    )
    client.add_script("docker", f"{parse_up_options}; {config} >~/project.json")
    network.select_provider("compose", **settings)
    client.run_command("make", "cluster-up")
    return json.loads((client.home / "project.json").read_text())


def test_the_project_follows_the_settings_and_publishes_only_on_loopback(network):
    wheel = network.build_dmlab_wheel()
    project = resolve_project(
        network, name="lab", compose={"workers": 5, "gpu": True}, dmlab_wheel=wheel
    )
    services = project["services"]
    assert set(services) == {"head", "worker", "gpu", "redis", "prometheus", "grafana"}
    images = {service["image"] for name, service in services.items() if name != "grafana"}
    assert images == {"lab-node"}
    assert services["worker"]["deploy"]["replicas"] == 5
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert {port["published"] for port in ports} == {"8265", "6380", "9090", "3000"}
    assert "runs" in [volume["source"] for volume in services["head"]["volumes"]]
    for secret in project["secrets"].values():
        path = Path(secret["file"])
        assert path.parent.stat().st_mode & 0o077 == 0
        assert path.read_text() not in json.dumps(project)

    network.client.add_script("docker", 'echo "$@"')
    assert network.client.run_command("make", "image") == "compose build head\n"
    context = Path(services["head"]["build"]["context"])
    assert (context / "deploy/node" / wheel.name).read_bytes() == wheel.read_bytes()
    instructions = [
        line.split() for line in (context / "deploy/Dockerfile").read_text().splitlines()
    ]
    copied_paths = [
        name for tokens in instructions if tokens[:1] == ["COPY"] for name in tokens[1:-1]
    ]
    assert all((context / name).exists() for name in copied_paths)
    assert [tokens[1] for tokens in instructions if tokens[:1] == ["USER"]] == ["1000"]


def start_service(network, project, name):
    """Run a service's command on a new host, with the checkout's .venv instead of the image's."""
    service, host = project["services"][name], network.add_host(name)
    for secret in service["secrets"]:
        shutil.copy(project["secrets"][secret["source"]]["file"], host.resolve_path("/run/secrets"))
    host.env_vars |= service["environment"] | {"FORAY_VENV": str(VENV)}
    host.start_process(
        *service["command"], directory=project["services"]["head"]["build"]["context"]
    )
    return host


@pytest.mark.timeout(900)
def test_the_services_commands_form_a_cluster_that_trains_and_is_scraped(network):
    client, project = network.client, resolve_project(network, head_cpus=0, worker_cpus=1)
    assert "gpu" not in project["services"]
    head, _, prometheus = (
        start_service(network, project, name) for name in ("head", "redis", "prometheus")
    )
    _, *health_check = project["services"]["head"]["healthcheck"]["test"]
    wait_until(
        lambda: head.get_listen_addresses(8265) and head.try_command(*health_check).returncode == 0,
        TIMEOUT_SECONDS,
    )
    start_service(network, project, "worker")

    client.env_vars |= {
        "RAY_API_SERVER_ADDRESS": "http://head:8265",
        "FORAY_REDIS_URL": "redis://redis:6380",
        "FORAY_REDIS_PASSWORD_FILE": project["secrets"]["redis_password"]["file"],
    }
    with pytest.raises(OSError, match="401"):
        get_json(client, f"http://{head.address}:8265/api/jobs/")
    job = SubmittedJob(
        client, "ray", "job", "submit", "--", "python", "-m", "foray", "train", *make_train_args(1)
    )
    job.wait_for_actors(1)
    assert_dashboard_has_data(client, f"http://{prometheus.address}:9090")
    assert list((head.home / ".foray/services/ray-boards").glob("*.json"))

    client.run_command("foray", "stop", "test-run")
    assert job.process.wait(TIMEOUT_SECONDS) == 0
    assert read_summary(job.directory)["status"] == "stopped"
