"""`foray doctor`: check the installation and its services, without starting any."""

import importlib.util
import os
import platform
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch

from cluster.monitoring.board_address import (
    BOARD_PASSWORD_FILE_ENV_VAR,
    BOARD_URL_ENV_VAR,
    has_board,
)
from cluster.monitoring.run_board import RunBoardClient
from cluster.ray.connection import redact_credentials
from cluster.ray.health import diagnose_cluster
from cluster.storage.recorder import get_library_versions
from cluster.training.threads import count_usable_cores
from curiosity.core.device import DeviceContext
from curiosity.core.errors import InputError, RunError


class CheckResult(NamedTuple):
    status: Literal["ok", "absent", "BROKEN"]
    component: str
    message: str


OPTIONAL_DEPENDENCIES = {
    "Mario": ("gym_super_mario_bros", "Install the extra foray-rl[mario]."),
    "MuJoCo": ("mujoco", "Install the extra foray-rl[mujoco]."),
    "MiniGrid": ("minigrid", "Install the extra foray-rl[minigrid]."),
    "ViZDoom": ("vizdoom", "Install the extra foray-rl[vizdoom]."),
    "Robotics": ("gymnasium_robotics", "Install the extra foray-rl[robotics]."),
    "EnvPool": ("envpool", "Install the extra foray-rl[envpool]."),
    "S3 and GCS": ("s3fs", "Install the extra foray-rl[cloud]."),
    "DeepMind Lab": ("deepmind_lab", "Build it from https://github.com/google-deepmind/lab."),
}


def _check_packages() -> Iterator[CheckResult]:
    versions = ", ".join(f"{name} {version}" for name, version in get_library_versions().items())
    yield CheckResult("ok", "Versions", versions)
    for component, (module, remedy) in OPTIONAL_DEPENDENCIES.items():
        if importlib.util.find_spec(module):
            yield CheckResult("ok", component, "installed")
        else:
            yield CheckResult("absent", component, remedy)


def _check_hardware() -> Iterator[CheckResult]:
    precision = str(DeviceContext.from_config().dtype).removeprefix("torch.")
    yield CheckResult(
        "ok", "CPU", f"{count_usable_cores()} {platform.machine()} cores, computing in {precision}"
    )
    try:
        device_context = DeviceContext.from_config("auto")
    except InputError as error:
        yield CheckResult("BROKEN", "GPU", str(error).replace("\n", " "))
        return
    if device_context.is_cuda:
        yield CheckResult("ok", "GPU", f"{torch.cuda.get_device_name()} ({device_context})")
    else:
        yield CheckResult(
            "absent", "GPU", "No NVIDIA GPU is visible: the learner will use the CPU."
        )


def _check_cluster() -> CheckResult:
    address = os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        return CheckResult(
            "absent", "Cluster", "Each run starts a local Ray cluster. Set RAY_ADDRESS to join one."
        )
    if error := diagnose_cluster(address):
        remedy = "Check the address, the tunnel and RAY_AUTH_TOKEN_PATH, or unset RAY_ADDRESS."
        return CheckResult("BROKEN", "Cluster", f"{address}: {error}. {remedy}")
    return CheckResult("ok", "Cluster", address)


def _check_run_board() -> CheckResult:
    if not has_board():
        return CheckResult(
            "absent", "Run board", f"For `foray top`, start Redis and set {BOARD_URL_ENV_VAR}."
        )
    try:
        return CheckResult("ok", "Run board", f"{len(RunBoardClient().list_runs())} live runs")
    except (InputError, RunError) as error:
        return CheckResult(
            "BROKEN",
            "Run board",
            f"{error} Check the server, {BOARD_URL_ENV_VAR} and {BOARD_PASSWORD_FILE_ENV_VAR}.",
        )


def run_diagnostics() -> None:
    """Print each check's result. Raise `RunError` if any is BROKEN; "absent" is not an error."""
    results = [*_check_packages(), *_check_hardware(), _check_cluster(), _check_run_board()]
    for status, component, message in results:
        print(f"{status:<8}{component:<14}{redact_credentials(message)}")
    if failed := [result.component for result in results if result.status == "BROKEN"]:
        raise RunError(f"Failed checks: {', '.join(failed)}.")
