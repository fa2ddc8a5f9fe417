"""Find and load the runs under the directories that a user names."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cluster.storage.run_directory import RunDirectory
from curiosity.core.errors import InputError, require
from foray.report.loading.run_results import METRICS_LOG, RunResults, load_run_results

# `make fetch` keeps its backups and its incomplete copies in the last two.
_SKIPPED_DIRECTORIES = {"lost+found", ".replaced", ".incoming"}


def find_runs(roots: Sequence[str | Path]) -> tuple[list[RunResults], list[str]]:
    """Return each run under `roots` once, and an error message for each unreadable run."""
    require(roots, "Name at least one run directory, or a directory that contains runs.")
    directories: dict[Path, RunDirectory] = {}
    for root in roots:
        # Not resolved, so that a run behind a symlink takes the symlink's name.
        path = Path(os.path.normpath(Path(root).expanduser().absolute()))
        require(path.exists(), f"{path} does not exist.")
        require(path.is_dir(), f"{path} is not a directory.")
        found = list(_walk_run_directories(path))
        require(found, f"{path} is not a run directory, and contains none.")
        for directory in found:
            directories.setdefault(directory.path.resolve(), directory)

    parent = os.path.commonpath([directory.path.parent for directory in directories.values()])
    runs, load_errors = [], []
    for directory in directories.values():
        name = str(directory.path.relative_to(parent))
        try:
            require(directory.read_summary(), "summary.json is missing or corrupt.")
            runs.append(load_run_results(name, directory))
        except (InputError, OSError) as error:
            load_errors.append(f"Skipped run {name}: {error}")
    require(runs, "\n".join(["No run is readable.", *load_errors]))
    return runs, load_errors


def _walk_run_directories(root: Path) -> Iterator[RunDirectory]:
    visited = set()
    for path, children, file_names in os.walk(root, onerror=_raise_read_error, followlinks=True):
        directory = RunDirectory(path)
        real_path = directory.path.resolve()
        children[:] = [] if real_path in visited else sorted(set(children) - _SKIPPED_DIRECTORIES)
        visited.add(real_path)
        if {METRICS_LOG, directory.config_path.name} <= set(file_names) or directory.read_summary():
            children.clear()
            yield directory


def _raise_read_error(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
