"""Lists and stops a cluster's jobs through the Ray Jobs API."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from curiosity.core.errors import RunError
from deploy.providers.base import DASHBOARD_PORT, Provider

# Longer than RAY_JOB_STOP_WAIT_TIME_S, after which Ray kills a job.
STOP_TIMEOUT_SECONDS = 180


@contextmanager
def open_client(cluster: Provider) -> Iterator[JobSubmissionClient | None]:
    """Yield a client connected to the head, or None if Ray is not running there."""
    if cluster.run_in_job_environment("true") is None:
        yield None
        return
    with cluster.forward_ports(DASHBOARD_PORT, use_free_ports=True) as (port,):
        try:
            yield JobSubmissionClient(f"http://127.0.0.1:{port}")
        except AuthenticationError:
            raise RunError(
                "The cluster rejected this machine's token. Copy ~/.ray/auth_token from its head."
            ) from None


def list_active_jobs(client: JobSubmissionClient) -> dict[str, str]:
    """Return the entrypoint of each job that is not in a terminal state, by submission ID."""
    return {
        job.submission_id: job.entrypoint
        for job in client.list_jobs()
        if job.submission_id and not job.status.is_terminal()
    }


def stop_active_jobs(client: JobSubmissionClient) -> None:
    """Stop every job, and wait until it has exited or Ray has killed it."""
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for job_id in list_active_jobs(client):
        print(f"Stopping {job_id}.")
        client.stop_job(job_id)
    while remaining := list_active_jobs(client):
        if time.monotonic() > deadline:
            raise RunError(
                f"These jobs did not stop within {STOP_TIMEOUT_SECONDS} s: {', '.join(remaining)}."
            )
        time.sleep(1)
