"""Turn a study's trials into scheduler jobs, and record each trial's result."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

from cluster.ray.driver import TrainingRun, run_training
from cluster.training.callbacks import Callback
from cluster.training.signals import ControlFlags
from curiosity.core.errors import InputError, NonFiniteError
from foray.progress import TextReporter, format_result
from foray.sweep.scheduler import Job, ResourceLimiter, format_error
from foray.sweep.search.objective import (
    REPORTS_PER_RUN,
    PruningCallback,
    UnknownObjectiveError,
    read_final_value,
)
from foray.sweep.search.results import format_point, make_run_name, write_results
from foray.sweep.search.space import SearchSpace
from foray.sweep.search.study import SearchStudy
from foray.sweep.search.validation import prepare_trial_run


class _TrialControlFlags(ControlFlags):
    """A signal also stops `parent`, whereas the "stop" command stops only the trial."""

    def __init__(self, parent: ControlFlags) -> None:
        self._parent = parent
        super().__init__()

    @property
    def stop_requested(self) -> bool:
        return self._is_trial_stopped or self._parent.stop_requested

    @stop_requested.setter
    def stop_requested(self, value: bool) -> None:
        self._is_trial_stopped = value

    def request_stop(self) -> None:
        self._parent.request_stop()


class TrialExecutor:
    def __init__(
        self,
        space: SearchSpace,
        study: SearchStudy,
        directory: Path,
        callback: Callback,
        control_flags: ControlFlags,
    ) -> None:
        self._space, self._study, self._directory = space, study, directory
        self._callback, self._control_flags = callback, control_flags
        self._results_lock = threading.Lock()
        self.retryable_numbers: list[int] = []
        """The trials that an error other than invalid values or divergence left unfinished."""
        self.objective_error: UnknownObjectiveError | None = None

    def generate_jobs(self, numbers: list[int]) -> Iterator[Job]:
        """Start each trial of `numbers` when the scheduler requests a job."""
        for number in numbers:
            if self._control_flags.stop_requested:
                return
            point = self._study.start_trial(number)
            self._callback.on_log_message(f"Trial {number}: {format_point(point)}")
            names = {seed: make_run_name(number, seed) for seed in self._space.seeds}
            try:
                settings, _ = self._space.make_settings(point)
                runs = [
                    prepare_trial_run(settings | {"seed": seed}, name, self._directory)
                    for seed, name in names.items()
                ]
            except Exception as error:
                # The values of a trial that has already started were valid.
                is_new = not any((self._directory / name).exists() for name in names.values())
                self._record_error(number, error, is_new and isinstance(error, InputError))
            else:
                yield Job(runs[0], partial(self._execute_trial, number, runs))

    def _execute_trial(
        self,
        number: int,
        runs: list[TrainingRun],
        control_flags: ControlFlags,
        limit_resources: ResourceLimiter,
    ) -> None:
        try:
            runs = [limit_resources(run) for run in runs]
            self._train_seeds(number, runs, _TrialControlFlags(control_flags))
        except UnknownObjectiveError as error:
            self.objective_error = error
            self._control_flags.request_stop()
        except Exception as error:
            self._record_error(number, error, isinstance(error, NonFiniteError))

    def _train_seeds(self, number: int, runs: list[TrainingRun], flags: ControlFlags) -> None:
        """Train `runs` in order. The pruner sees the first one's progress, then running means."""
        objective, values = self._space.options.objective, []
        report_value = partial(self._study.report_value, number)
        pruning_callback = PruningCallback(runs[0], objective, report_value, flags)
        for index, run in enumerate(runs):
            if flags.stop_requested:
                return
            callback = TextReporter(f"{run.directory.path.name}: ") if index else pruning_callback
            summary = run_training(run, callback, flags)
            callback.on_log_message(format_result(summary))
            if not index:
                # A run that was already finished has had no status.
                pruning_callback.report_logged_values()
            is_pruned = pruning_callback.is_pruned
            if not is_pruned:
                # A run that its own callback stopped, as at `target_score`, is complete.
                if summary["status"] != "finished" and flags.stop_requested:
                    return
                values.append(read_final_value(run, objective))
                is_last = len(values) == len(runs)
                is_pruned = not is_last and report_value(REPORTS_PER_RUN + index, fmean(values))
            if is_pruned:
                self._study.discard_trial(number)
                self._publish_result(f"Trial {number} is pruned.")
                return
        self._study.complete_trial(number, fmean(values))
        self._publish_result(f"Trial {number} is complete: {objective} {fmean(values):.6g}.")

    def _record_error(self, number: int, error: Exception, is_permanent: bool) -> None:
        if is_permanent:
            self._study.discard_trial(number, str(error))
            self._publish_result(f"Trial {number} failed: {error}")
        else:
            self.retryable_numbers.append(number)
            self._callback.on_log_message(f"Trial {number} is unfinished: {format_error(error)}")

    def _publish_result(self, message: str) -> None:
        self._callback.on_log_message(message)
        with self._results_lock:
            write_results(self._space, self._study.list_trials(), self._directory)
