"""Finds the runs on a head, and copies them to this machine."""

import re
import shutil
from pathlib import Path

from deploy.merge import merge_copy
from deploy.providers.base import Provider

SEARCH_ROOT = "/"
EXTERNAL_DIRECTORY = "_absolute"
"""Subdirectory of the local copy for runs from outside ~/foray-runs, by absolute path."""


def list_run_paths(cluster: Provider, lock_timeout: int = 0) -> dict[str, bool]:
    """Return each run's path on the head, and whether a process holds its lock.

    A path is relative if it is under ~/foray-runs. The files of sweeps are included.
    """
    script = Path(__file__).with_name("list_runs.sh").read_text()
    # On a user's own machine, searching the entire disk would copy runs unrelated to the cluster.
    roots = [SEARCH_ROOT] if cluster.has_ephemeral_head_disk else []
    output = cluster.run_on_head("bash", "-c", script, "list_runs", str(lock_timeout), *roots)
    entries = re.findall(r"\b(locked|unlocked|file) ([^\0]+)\0", output)
    return {path: state == "locked" for state, path in entries}


def get_local_path(destination: Path, run_path: str) -> Path:
    """Return the local path to which `fetch_runs` copies an entry of `list_run_paths`."""
    return destination / (EXTERNAL_DIRECTORY + run_path if run_path.startswith("/") else run_path)


def fetch_runs(cluster: Provider) -> Path:
    """Copy all runs of the head, and return the directory that holds the copy."""
    destination = Path("runs", f"{cluster.settings.name}-{cluster.get_head_node_id()}")
    external_paths = [path[1:] for path in list_run_paths(cluster) if path.startswith("/")]
    # Staging keeps the earlier copy unchanged if the transfer fails.
    staging_directory = destination / ".incoming"
    staging_directory.mkdir(parents=True, exist_ok=True)
    cluster.copy_from_head("foray-runs", ["."], staging_directory, destination)
    if external_paths:
        cluster.copy_from_head(
            "/",
            external_paths,
            staging_directory / EXTERNAL_DIRECTORY,
            destination / EXTERNAL_DIRECTORY,
        )
    for path, backup_path in merge_copy(staging_directory, destination).items():
        print(f"{path} has diverged from the head's version, and was moved to {backup_path}.")
    shutil.rmtree(staging_directory)
    print(f"The cluster's runs are in {destination}.")
    return destination
