"""Read a run's objective from its metrics.jsonl, and report it while the run trains."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from cluster.monitoring.throughput import RunStatus
from cluster.ray.driver import TrainingRun
from cluster.training.signals import ControlFlags
from curiosity.core.errors import InputError, NonFiniteError, format_unknown_name
from foray.progress import TextReporter

REPORTS_PER_RUN = 10


class UnknownObjectiveError(InputError):
    """A finished run has not logged the objective's key."""


def _read_metrics(run: TrainingRun) -> Iterator[dict[str, Any]]:
    for line in run.directory.store.read_if_present("metrics.jsonl").splitlines():
        with suppress(ValueError):
            yield json.loads(line)


def read_final_value(run: TrainingRun, objective: str) -> float:
    """Return the last logged value of `objective`.

    Raises:
        UnknownObjectiveError: If no line has that key.
        NonFiniteError: If the value is null, NaN or infinite.
    """
    last_values = {name: value for line in _read_metrics(run) for name, value in line.items()}
    if objective not in last_values:
        raise UnknownObjectiveError(
            f"search.objective is not in the metrics.jsonl of {run.directory.path.name}. "
            f"{format_unknown_name('metric', objective, last_values or ['score'])}"
        )
    value = last_values[objective]
    if value is None or not math.isfinite(value):
        cause = ", since no episode has finished" if objective == "score" and value is None else ""
        raise NonFiniteError(f"The final {objective} is {json.dumps(value)}{cause}.")
    return value


class PruningCallback(TextReporter):
    """Reports the objective at the first regular log line after each tenth of the run.

    The values come from the log, so they do not depend on when `on_status` is called.
    """

    def __init__(
        self,
        run: TrainingRun,
        objective: str,
        report_value: Callable[[int, float], bool],
        control_flags: ControlFlags,
    ) -> None:
        """`report_value(report_index, value)` returns whether to prune the run."""
        super().__init__(f"{run.directory.path.name}: ")
        self._run, self._objective, self._config = run, objective, run.run_spec.config
        self._report_value, self._control_flags = report_value, control_flags
        self._report_index, self._read_step = 1, 0
        self.is_pruned = False

    def on_status(self, status: RunStatus) -> None:
        super().on_status(status)
        interval = self._config.record.log_steps
        if self._is_due(status.steps) and status.steps // interval > self._read_step // interval:
            self._read_step = status.steps
            self.report_logged_values()

    def _is_due(self, step: int) -> bool:
        is_reached = step * REPORTS_PER_RUN >= self._report_index * self._config.steps
        return is_reached and self._report_index < REPORTS_PER_RUN and not self.is_pruned

    def report_logged_values(self) -> None:
        """Report each value that is due, and stop the run if one prunes it."""
        interval, previous_step, value = self._config.record.log_steps, 0, None
        for line in _read_metrics(self._run):
            step, value = line["step"], line.get(self._objective, value)
            # A checkpoint also writes a line, at a step that depends on the wall clock.
            is_regular = step // interval > previous_step // interval
            previous_step = step
            while is_regular and step < self._config.steps and self._is_due(step):
                if value is not None and math.isfinite(value):
                    self.is_pruned = self._report_value(self._report_index, value)
                elif self._report_index == 1 and self._objective not in line:
                    self.on_log_message(f"metrics.jsonl has no key {self._objective!r} yet.")
                self._report_index += 1
        if self.is_pruned:
            self._control_flags.apply_command("stop")
