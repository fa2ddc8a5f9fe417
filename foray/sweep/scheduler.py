"""Start a sweep's runs as resources become available.

Each run on Ray is driven by one thread of this process, and computes in Ray's worker processes.
"""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from cluster.config import RunConfig
from cluster.ray.driver import TrainingRun, run_training
from cluster.ray.sweep_allocator import SweepResourceAllocator, connect_sweep
from cluster.training.callbacks import Callback
from cluster.training.run_spec import RunSpec
from cluster.training.signals import ControlFlags
from curiosity.core.errors import InputError, RunError, require
from foray.progress import TextReporter, format_result

_POLL_INTERVAL_SECONDS = 0.2


@dataclass
class SweepResult:
    failed_names: list[str] = field(default_factory=list)
    is_stopped: bool = False


type ResourceLimiter = Callable[[TrainingRun], TrainingRun]


@dataclass(frozen=True)
class Job:
    """The work of one slot: a run, or several consecutive runs with equal resource needs."""

    run: TrainingRun
    """The first run, which determines the resources."""
    execute: Callable[[ControlFlags, ResourceLimiter], None]


class _JobThread(threading.Thread):
    def __init__(self, job: Job, allocator: SweepResourceAllocator) -> None:
        # A daemon thread, so that a second Ctrl-C exits without waiting for it.
        super().__init__(name=job.run.directory.path.name, daemon=True)
        self._job, self._limit_resources = job, partial(_limit_resources, allocator=allocator)
        self.config = self._limit_resources(job.run).run_spec.config
        self.control_flags = ControlFlags()

    def run(self) -> None:
        self._job.execute(self.control_flags, self._limit_resources)


def check_parallel(run_specs: Sequence[RunSpec], parallel: int | None) -> bool:
    """Reject a `parallel` that `run_specs` cannot use, and return whether any of them needs Ray."""
    has_ray_runs = any(run_spec.config.cluster.backend == "ray" for run_spec in run_specs)
    require(
        has_ray_runs or parallel in (None, 1),
        f"--parallel {parallel} needs Ray: with cluster.backend=local, runs are sequential.",
    )
    return has_ray_runs


def execute_runs(
    runs: Sequence[TrainingRun],
    finished_runs: Sequence[TrainingRun],
    callback: Callback,
    control_flags: ControlFlags,
    parallel: int | None,
) -> SweepResult:
    """Reopen `finished_runs` to retry their uploads, then train `runs`.

    Runs with the local backend go first, and sequentially, since they share PyTorch's global state.
    """
    result = SweepResult()
    ray_runs = [run for run in runs if run.run_spec.config.cluster.backend == "ray"]
    local_runs = [run for run in runs if run.run_spec.config.cluster.backend != "ray"]

    def make_job(run: TrainingRun) -> Job:
        return Job(run, lambda flags, limit: _execute_run(limit(run), flags, result))

    with control_flags.handle_signals():
        execute_locally(map(make_job, (*finished_runs, *local_runs)), control_flags)
        if ray_runs and not control_flags.stop_requested:
            run_specs = [run.run_spec for run in ray_runs]
            execute_on_ray(map(make_job, ray_runs), run_specs, callback, control_flags, parallel)
    result.is_stopped = control_flags.stop_requested
    return result


def _execute_run(run: TrainingRun, control_flags: ControlFlags, result: SweepResult) -> None:
    name = run.directory.path.name
    callback = TextReporter(f"{name}: ")
    try:
        callback.on_log_message(format_result(run_training(run, callback, control_flags)))
    except Exception as error:
        callback.on_log_message(f"Failed: {format_error(error)}")
        result.failed_names.append(name)


def format_error(error: Exception) -> str:
    """Return the message of an expected error, and the traceback of any other."""
    is_expected = isinstance(error, InputError | RunError | OSError)
    return str(error) if is_expected else "".join(traceback.format_exception(error))


def execute_locally(jobs: Iterator[Job], control_flags: ControlFlags) -> None:
    """Execute `jobs` sequentially on this thread, until a stop is requested."""
    while not control_flags.stop_requested and (job := next(jobs, None)):
        job.execute(control_flags, lambda run: run)


def execute_on_ray(
    jobs: Iterator[Job],
    run_specs: Sequence[RunSpec],
    callback: Callback,
    control_flags: ControlFlags,
    parallel: int | None,
) -> None:
    """Execute `jobs` concurrently, on a cluster that is sized for `run_specs`.

    `jobs` advances only when a slot is free, so a job can depend on the results of earlier ones.
    """
    with connect_sweep(run_specs, callback, parallel) as allocator:
        control_flags.install_handlers()
        callback.on_log_message(f"Running up to {allocator.slot_count} at a time.")
        pending: deque[_JobThread] = deque()
        running: list[_JobThread] = []
        requested_configs: list[RunConfig] = []
        while True:
            running = [thread for thread in running if thread.is_alive()]
            if control_flags.stop_requested:
                pending.clear()
                for thread in running:
                    thread.control_flags.request_stop()
            else:
                free_slot_count = allocator.slot_count - len(running) - len(pending)
                pending.extend(_JobThread(job, allocator) for job in islice(jobs, free_slot_count))
            if not (configs := [thread.config for thread in (*running, *pending)]):
                return
            if configs != requested_configs:
                allocator.request_resources(configs)
                requested_configs = configs
            if pending and allocator.has_capacity(configs[: len(running) + 1]):
                running.append(pending.popleft())
                running[-1].start()
            time.sleep(_POLL_INTERVAL_SECONDS)


def _limit_resources(run: TrainingRun, allocator: SweepResourceAllocator) -> TrainingRun:
    config = allocator.apply_resource_limits(run.run_spec.config)
    return replace(run, run_spec=replace(run.run_spec, config=config))
