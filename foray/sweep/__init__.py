"""`foray sweep`: train a grid of runs or a search on one Ray cluster, then write their report."""

from pathlib import Path

from cluster.ray.connection import check_address
from cluster.ray.driver import TrainingRun
from cluster.training.callbacks import Callback
from curiosity.core.errors import RunError, require
from foray.api import prepare_run, resolve_output_path
from foray.config.loader import parse_mapping, read_bytes
from foray.progress import TextReporter
from foray.sweep.directory import open_sweep_directory, require_sweep_or_empty, write_sweep_report
from foray.sweep.grid import add_error_context, expand_grid, require_distinct_methods
from foray.sweep.scheduler import check_parallel, execute_runs
from foray.sweep.search import run_search


def run_sweep(
    file: str | Path, out: str | Path, *, parallel: int | None = None, dry_run: bool = False
) -> None:
    """Train or resume every unfinished run of a sweep, then write its report.

    A sweep file with a `search` section is a hyperparameter search.

    Args:
        file: Path of the sweep file.
        out: Directory for the run directories and report.html.
        parallel: Maximum number of concurrent runs. Defaults to what the cluster's resources allow.
        dry_run: Only validate and list the runs.

    Raises:
        InputError: If an argument or any run's config is invalid. No run starts then.
        RunError: If a run failed, after the other runs have ended.
    """
    require(str(out), "--out is empty. Name a directory.")
    require(parallel is None or parallel >= 1, f"--parallel must be at least 1, got {parallel}.")
    output_directory = resolve_output_path(out).absolute()
    data, callback = read_bytes(file), TextReporter()
    require_sweep_or_empty(output_directory)
    if "search" in parse_mapping(data, file):
        run_search(data, file, output_directory, callback, parallel=parallel, dry_run=dry_run)
        return
    runs = []
    for name, config in expand_grid(data, file, output_directory).items():
        with add_error_context(name):
            runs.append(prepare_run(config))
            runs[-1].check(Callback())
    require_distinct_methods({run.directory.path.name: run.run_spec for run in runs})
    has_ray_runs = check_parallel([run.run_spec for run in runs], parallel)
    for run in runs:
        callback.on_log_message(f"{run.directory.path.name}: {_format_status(run)}")
    steps = sum(map(_count_remaining_steps, runs))
    callback.on_log_message(f"{len(runs)} runs in {output_directory}, {steps:,} steps remaining.")
    if dry_run:
        return
    if has_ray_runs:
        check_address()
    with open_sweep_directory(output_directory, data) as control_flags:
        unfinished_runs = [run for run in runs if not _is_finished(run)]
        # A finished run is reopened, without training, in case its last upload failed.
        mirrored_runs = [run for run in runs if run.run_spec.config.mirror and _is_finished(run)]
        result = execute_runs(unfinished_runs, mirrored_runs, callback, control_flags, parallel)
        if result.is_stopped:
            callback.on_log_message("Stopped. Run the same command to resume the sweep.")
        else:
            run_paths = [run.directory.path for run in runs if run.directory.read_summary()]
            write_sweep_report(run_paths, output_directory, callback)
    if result.failed_names:
        raise RunError(
            f"{len(result.failed_names)} of {len(runs)} runs failed: "
            f"{', '.join(result.failed_names)}. Run the same command to retry them."
        )


def _count_remaining_steps(run: TrainingRun) -> int:
    summary = run.directory.read_summary() or {"steps": 0}
    return max(0, run.run_spec.config.steps - summary["steps"])


def _is_finished(run: TrainingRun) -> bool:
    summary = run.directory.read_summary()
    return (
        summary is not None and summary["status"] == "finished" and not _count_remaining_steps(run)
    )


def _format_status(run: TrainingRun) -> str:
    if _is_finished(run):
        return "finished"
    summary = run.directory.read_summary()
    progress = f"{summary['status']} at {summary['steps']:,} of " if summary else ""
    return f"{progress}{run.run_spec.config.steps:,} steps on {run.run_spec.config.env}"
