"""The make targets that use a running cluster, for any provider."""

import os
import shlex
import signal
from contextlib import suppress

from curiosity.core.errors import RunError, require
from deploy import credentials, jobs
from deploy.lifecycle import format_other_clusters
from deploy.providers.base import (
    DASHBOARD_PORT,
    GRAFANA_PORT,
    PROMETHEUS_PORT,
    REDIS_PORT,
    Provider,
    format_nodes,
)
from deploy.subprocesses import RAY_EXECUTABLE, run_subprocess
from deploy.transfer import fetch_runs


def print_status(cluster: Provider) -> None:
    if other_clusters := format_other_clusters(cluster):
        print(other_clusters)
    if cluster.is_billed:
        print(f"Billed instances ({cluster.location}): {format_nodes(cluster.list_nodes()) or 0}")
    ray_status = cluster.get_head_node_id() and cluster.run_in_job_environment("ray", "status")
    print(ray_status or "The cluster is not running.")
    if ray_status:
        with jobs.open_client(cluster) as client:
            for job_id, entrypoint in (jobs.list_active_jobs(client) if client else {}).items():
                print(f"Job {job_id}: {entrypoint}")


def forward_dashboards(cluster: Provider) -> None:
    _require_head(cluster)
    password_path = shlex.quote(str(credentials.get_redis_password_path()))
    with (
        cluster.forward_ports(DASHBOARD_PORT, REDIS_PORT, PROMETHEUS_PORT, GRAFANA_PORT),
        suppress(KeyboardInterrupt),
    ):
        print(
            f"Ray:        {_format_url(DASHBOARD_PORT)}  (`ray get-auth-token` prints the token)\n"
            f"Grafana:    {_format_url(GRAFANA_PORT)}/d/foray\n"
            f"Prometheus: {_format_url(PROMETHEUS_PORT)}\n"
            "For `ray job` and `foray top`, in another terminal:\n"
            f"  export RAY_API_SERVER_ADDRESS={_format_url(DASHBOARD_PORT)}\n"
            f"  export FORAY_REDIS_URL=redis://127.0.0.1:{REDIS_PORT}\n"
            f"  export FORAY_REDIS_PASSWORD_FILE={password_path}\n"
            "Ctrl-C closes the tunnel and leaves the cluster running.",
            flush=True,
        )
        # The tunnel is the only child process, so `pause` returns when it exits.
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pause()
        raise RunError("The tunnel has closed. Run `make dashboard` again.")


def submit_job(cluster: Provider, arguments: list[str]) -> None:
    _require_head(cluster)
    with cluster.forward_ports(DASHBOARD_PORT, use_free_ports=True) as (port,):
        entrypoint = ["python", "-m", "foray", "train", *arguments]
        options = ("--address", _format_url(port), "--working-dir", ".", "--log-style=pretty")
        # Buffering would delay a piped or redirected log by minutes.
        env_vars = os.environ | {"PYTHONUNBUFFERED": "1"}
        run_subprocess(RAY_EXECUTABLE, "job", "submit", *options, "--", *entrypoint, env=env_vars)


def download_runs(cluster: Provider) -> None:
    _require_head(cluster)
    if not cluster.is_billed:
        cluster.start_stopped_head()
    fetch_runs(cluster)


def _require_head(cluster: Provider) -> None:
    message = f"There is no cluster {cluster.settings.name!r}: run `make cluster-up`."
    require(cluster.get_head_node_id(), message)


def _format_url(port: int) -> str:
    return f"http://127.0.0.1:{port}"
