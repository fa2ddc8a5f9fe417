"""A single-node Ray cluster that listens only on loopback and contacts no other host.

Ray reads some environment variables at import, so this module imports it lazily.
"""

import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cluster.training.callbacks import Callback
from curiosity.core.errors import RunError

RAY_TELEMETRY_OFF_ENV_VARS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LOOPBACK_ENV_VARS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
# Foray's actors have their own `runtime_env`, so prestarted workers would be unused.
WORKER_ENV_VARS = {
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# Ray caches the first token that a process reads, so all local clusters of this process share one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def override_env_vars(overrides: Mapping[str, str]) -> Iterator[None]:
    """Apply `overrides`. On exit, restore all of `os.environ`, since Ray sets variables too."""
    saved = dict(os.environ)
    os.environ.update(overrides)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved)


def make_local_env_vars(home: Path) -> dict[str, str]:
    """Prepare `home`, and return the environment variables that confine Ray to this machine.

    The head process must also have HOME set to `home`.
    """
    token_path = home / "token"
    token_path.write_text(_TOKEN)
    # Unless HOME contains this file, Ray queries the cloud metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return (
        RAY_TELEMETRY_OFF_ENV_VARS
        | LOOPBACK_ENV_VARS
        | {"RAY_AUTH_TOKEN_PATH": str(token_path), "RAY_AUTH_TOKEN": _TOKEN}
    )


@contextmanager
def start_local_cluster(cpu_count: int, callback: Callback, *, dashboard: bool) -> Iterator[None]:
    """Start a local cluster and connect to it. Exiting the context shuts it down."""
    # Not TMPDIR, which is often too long for a Unix socket path.
    home = Path(tempfile.mkdtemp(prefix="foray-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))
    with ExitStack() as stack:
        stack.enter_context(override_env_vars(make_local_env_vars(home)))
        head = stack.enter_context(_start_head(home, cpu_count, dashboard))
        import ray
        from ray._private import ray_constants

        # If Ray was imported before this call, it has not read `LOOPBACK_ENV_VARS`.
        saved_value = ray_constants.ENABLE_RAY_CLUSTER
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", saved_value)
        ray_constants.ENABLE_RAY_CLUSTER = False
        assert head.stdout
        response = head.stdout.readline()
        if not response:
            raise RunError("The local Ray cluster failed to start. Its error output is above.")
        addresses = json.loads(response)
        ray.init(
            addresses["gcs"],
            logging_level=logging.ERROR,
            # Environments may read files under the user's real home directory.
            runtime_env={"env_vars": {"HOME": str(Path.home())}},
        )
        stack.callback(ray.shutdown)
        if addresses["dashboard"]:
            callback.on_log_message(f"Dashboard: http://{addresses['dashboard']}")
            callback.on_log_message(
                f"To log in, paste the token that this prints: cat {home / 'token'}"
            )
        yield


def _start_head(home: Path, cpu_count: int, dashboard: bool) -> subprocess.Popen[bytes]:
    python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    arguments = [str(home), str(cpu_count), str(dashboard)]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "cluster.ray.local_head", *arguments],
        env=os.environ | WORKER_ENV_VARS | {"HOME": str(home), "PYTHONPATH": python_path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Ray must survive a signal to the driver's process group until the checkpoint is saved.
        start_new_session=True,
    )
