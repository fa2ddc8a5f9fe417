"""Join the Ray cluster that RAY_ADDRESS names, or start a local one on loopback.

Ray reads some environment variables at import, so this module imports it lazily.
"""

import logging
import os
import re
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from actors.config import parse_wrapper
from cluster.ray.local_cluster import (
    RAY_TELEMETRY_OFF_ENV_VARS,
    override_env_vars,
    start_local_cluster,
)
from cluster.training.callbacks import Callback
from cluster.training.run_spec import RunSpec
from cluster.training.threads import count_usable_cores
from curiosity.core.errors import InputError, RunError, require


def has_cluster() -> bool:
    """Return whether a run would join an existing cluster instead of starting a local one."""
    return _get_address() is not None or _is_connected()


def _get_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def check_address() -> None:
    """Raise `InputError` for an unusable RAY_ADDRESS, which Ray would retry for minutes."""
    address = _get_address()
    if address in (None, "auto") or _is_connected():
        return
    assert address
    address = redact_credentials(address)
    require(
        "://" not in address,
        f"RAY_ADDRESS is {address}, a job submission endpoint: use "
        "`ray job submit -- python -m foray ...`. To train on this machine, unset it.",
    )
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"RAY_ADDRESS is {address}, but the connection to it failed ({error}). "
            "To train on this machine, unset it."
        ) from error
    # A driver attaches to the raylet of its own machine, which Ray also finds by process name.
    require(
        any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])),
        f"RAY_ADDRESS is {address}, but this machine is not a node of a Ray cluster. "
        "Use `ray job submit -- python -m foray ...`, or `ray start --address` to join it.",
    )


def redact_credentials(text: str) -> str:
    return re.sub(r"://\S*@", "://***@", text)


@contextmanager
def connect(
    run_specs: Sequence[RunSpec], callback: Callback, *, parallel_run_count: int = 1
) -> Iterator[bool]:
    """Connect to Ray, and yield whether a local cluster was started.

    A local cluster gets enough logical CPUs for `parallel_run_count` of the runs at a time.
    """
    configs = [run_spec.config for run_spec in run_specs]
    if has_cluster():
        with _join_cluster(run_specs):
            yield False
    else:
        max_actor_count = max(config.actors or 1 for config in configs)
        cpu_count = max(count_usable_cores(), parallel_run_count * max_actor_count)
        with start_local_cluster(cpu_count, callback, dashboard=configs[0].cluster.dashboard):
            yield True


@contextmanager
def _join_cluster(run_specs: Sequence[RunSpec]) -> Iterator[None]:
    if _is_connected():
        yield
        return
    with override_env_vars(RAY_TELEMETRY_OFF_ENV_VARS):
        import ray

        # A Ray job has already uploaded its working directory.
        modules = [] if is_ray_job() else _find_user_modules(run_specs)
        try:
            ray.init(
                logging_level=logging.ERROR,
                runtime_env={"py_modules": modules} if modules else None,
            )
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise RunError(f"Cannot join the Ray cluster at {_get_address()}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


def _find_user_modules(run_specs: Sequence[RunSpec]) -> list[str]:
    """Return the paths of the uninstalled environment and network modules, to upload to nodes."""
    names = [run_spec.env_factory.module for run_spec in run_specs]
    names += [
        parse_wrapper(entry)[0]
        for run_spec in run_specs
        for entry in run_spec.env_factory.config.wrappers or ()
    ]
    names += [
        name.partition(":")[0]
        for run_spec in run_specs
        for name in run_spec.config.user_network_classes
    ]
    packages = {name.partition(".")[0] for name in names if name} & sys.modules.keys()
    files = [sys.modules[package].__file__ for package in packages]
    paths = {Path(file) for file in files if file and not Path(file).is_relative_to(sys.prefix)}
    return sorted({str(path.parent if path.stem == "__init__" else path) for path in paths})
