"""Check that the cluster at RAY_ADDRESS is reachable and accepts the authentication token."""

import os
import subprocess
import sys

from cluster.ray.local_cluster import RAY_TELEMETRY_OFF_ENV_VARS

TIMEOUT_SECONDS = 30


def diagnose_cluster(address: str) -> str | None:
    """Return an error message or None. Uses a subprocess, as Ray's clients retry for minutes."""
    command = ["job", "list"] if address.startswith("http") else ["status"]
    try:
        result = subprocess.run(
            [sys.executable, "-m", "ray.scripts.scripts", *command, f"--address={address}"],
            env=os.environ | RAY_TELEMETRY_OFF_ENV_VARS,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no response in {TIMEOUT_SECONDS} s"
    return (
        (result.stderr.strip().splitlines() or ["request rejected"])[-1]
        if result.returncode
        else None
    )
