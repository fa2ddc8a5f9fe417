"""Hyperparameter search: Optuna samples and prunes trials, and the sweep's scheduler runs them."""

import importlib.util
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.ray.connection import check_address
from cluster.training.callbacks import Callback
from curiosity.core.errors import RunError, require
from foray.sweep.directory import open_sweep_directory, write_sweep_report
from foray.sweep.scheduler import check_parallel, execute_locally, execute_on_ray
from foray.sweep.search.results import (
    BEST_CONFIG_FILE_NAME,
    TABLE_FILE_NAME,
    format_point,
    list_run_paths,
    rank_complete_trials,
    write_results,
)
from foray.sweep.search.space import Range, SearchSpace, parse_search_space
from foray.sweep.search.validation import check_search_space

if TYPE_CHECKING:
    from foray.sweep.search.study import TrialRecord

_REPORTED_TRIAL_COUNT = 5


def run_search(
    data: bytes,
    source: object,
    directory: Path,
    callback: Callback,
    *,
    parallel: int | None,
    dry_run: bool,
) -> None:
    """Start or resume the search that the sweep file's `data` defines. See `run_sweep`."""
    space = parse_search_space(data, source)
    require(importlib.util.find_spec("optuna"), "A search needs the extra foray-rl[search].")
    from foray.sweep.search.study import SearchStudy
    from foray.sweep.search.trials import TrialExecutor

    trials = SearchStudy(space, directory, read_only=True).list_trials()
    run_specs = check_search_space(space, directory)
    uses_ray = check_parallel(run_specs, parallel)
    _log_plan(space, trials, run_specs[0].config.steps, callback)
    if dry_run:
        return
    if uses_ray:
        check_address()
    with open_sweep_directory(directory, data) as control_flags:
        study = SearchStudy(space, directory, read_only=False)
        executor = TrialExecutor(space, study, directory, callback, control_flags)
        numbers = _list_remaining_numbers(space, study.list_trials())
        jobs = executor.generate_jobs(numbers)
        with control_flags.handle_signals():
            if uses_ray and numbers:
                # The slot count is at most the number of specs.
                run_specs = list(islice(cycle(run_specs), max(len(run_specs), len(numbers))))
                execute_on_ray(jobs, run_specs, callback, control_flags, parallel)
            else:
                execute_locally(jobs, control_flags)
        trials = study.list_trials()
        write_results(space, trials, directory)
        if executor.objective_error:
            raise executor.objective_error
        _log_results(space, trials, directory, callback)
        ranked = rank_complete_trials(space, trials)
        if not control_flags.stop_requested:
            # Pruned trials have trained for fewer steps, so they are not compared.
            run_paths = [
                path
                for trial in ranked[:_REPORTED_TRIAL_COUNT]
                for path in list_run_paths(space, trial.number, directory)
                if path.exists()
            ]
            write_sweep_report(run_paths, directory, callback)
    if executor.retryable_numbers:
        raise RunError(
            f"An error interrupted these trials: {sorted(executor.retryable_numbers)}. "
            "Run the same command to retry them."
        )
    if _list_remaining_numbers(space, trials):
        callback.on_log_message("Stopped. Run the same command to resume the search.")
    elif not ranked:
        raise RunError(f"All {len(trials)} trials failed. See {directory / TABLE_FILE_NAME}.")


def _list_remaining_numbers(space: SearchSpace, trials: Sequence[TrialRecord]) -> list[int]:
    """Return the numbers of the unfinished trials, followed by those of the new ones."""
    unfinished = [trial.number for trial in trials if trial.status == "unfinished"]
    numbers = [*unfinished, *range(len(trials), space.options.trials)]
    return [number for number in numbers if number < space.options.trials]


def _log_plan(
    space: SearchSpace, trials: Sequence[TrialRecord], steps: int, callback: Callback
) -> None:
    for name, axis in space.axes.items():
        if isinstance(axis, Range):
            kind = f"{'log' if axis.log else 'linear'}{', integer' if axis.integer else ''}"
            callback.on_log_message(f"{name}: {axis.min:g} to {axis.max:g} ({kind})")
        else:
            callback.on_log_message(f"{name}: one of {axis}")
    options, remaining_count = space.options, len(_list_remaining_numbers(space, trials))
    callback.on_log_message(
        f"Objective: {options.direction} the mean {options.objective} over seeds {space.seeds}.\n"
        f"{remaining_count} of {options.trials} trials remaining, "
        f"at most {remaining_count * len(space.seeds) * steps:,} steps."
    )


def _log_results(
    space: SearchSpace, trials: Sequence[TrialRecord], directory: Path, callback: Callback
) -> None:
    counts = Counter(trial.status for trial in trials)
    counts_text = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    callback.on_log_message(f"Trials ({counts_text or 'none'}): {directory / TABLE_FILE_NAME}")
    if ranked := rank_complete_trials(space, trials):
        best = ranked[0]
        callback.on_log_message(
            f"Best: trial {best.number}, {space.options.objective} {best.value:.6g}, with "
            f"{format_point(best.point)}.\nSelection inflates that value. Confirm it with new "
            f"seeds: foray train --config {directory / BEST_CONFIG_FILE_NAME} --seed SEED"
        )
