"""The interface through which a run reports to its caller, and the built-in stopping callback."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, SupportsFloat

from cluster.config import RunConfig
from cluster.monitoring.records import SCORE_WINDOW_EPISODES, TrainingCounters
from cluster.monitoring.throughput import RunStatus
from curiosity.core.errors import InputError, require
from curiosity.core.registry import Registry

_LOGGER = logging.getLogger("foray")


class RunContext:
    """A callback's view of the run."""

    def __init__(self, config: RunConfig, directory: Path, log: Callable[[str], None]) -> None:
        self.config = config
        """The run's settings."""
        self.directory = directory
        """The run directory."""
        self.stop_requested = False
        """Whether this callback has called `request_stop`."""
        self._log, self._counters = log, TrainingCounters()
        self._logged_values: dict[str, list[float]] | None = None

    @property
    def step(self) -> int:
        """The agent steps trained so far."""
        return self._counters.step

    @property
    def score(self) -> float | None:
        """The mean of `recent_scores`, or None before the first episode has ended."""
        return self._counters.score

    @property
    def recent_scores(self) -> tuple[float, ...]:
        """The returns of the last 100 episodes, oldest first."""
        return tuple(self._counters.recent_scores)

    def log_metric(self, name: str, value: SupportsFloat) -> None:
        """Log a finite number. A line of metrics.jsonl has the mean since the previous line.

        Raises:
            InputError: If called outside `on_update` and `on_episode`, or with an invalid argument.
        """
        if self._logged_values is None:
            raise InputError(f"log_metric({name!r}) is available only in on_update and on_episode.")
        require(
            isinstance(name, str) and isinstance(value, SupportsFloat) and math.isfinite(value),
            f"log_metric takes a string and a finite number, not {name!r} and {value!r}.",
        )
        self._logged_values[name].append(float(value))

    def request_stop(self, reason: str = "a callback requested it") -> None:
        """Stop the run with a checkpoint, after the updates that are already in progress."""
        if not self.stop_requested:
            self.stop_requested = True
            self._log(f"Stopping: {reason}.")


class Callback:
    """Base class of callbacks. Every method is optional, and is called in the driver process.

    A callback is also a context manager, which is entered for the duration of the run.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def on_start(self, run: RunContext) -> None:
        """Called before training starts or resumes."""

    def on_episode(self, run: RunContext, episode: dict[str, Any]) -> None:
        """Called with each line of episodes.jsonl, before `on_update` of the same update."""

    def on_update(self, run: RunContext, metrics: dict[str, float]) -> None:
        """Called with the learner's metrics of each update."""

    def on_checkpoint(self, run: RunContext, path: Path) -> None:
        """Called after the checkpoint of `run.step` has been written to `path`."""

    def on_log_message(self, text: str) -> None:
        """Called with each log message."""
        _LOGGER.info(text)

    def on_status(self, status: RunStatus) -> None:
        """Called a few times a second, with the throughput that the progress bar shows."""


class TargetScore(Callback):
    """Stops the run once the mean return of a full window of episodes reaches `score`."""

    def __init__(self, score: float) -> None:
        self._target_score = score

    def on_start(self, run: RunContext) -> None:
        self._stop_if_reached(run)

    def on_update(self, run: RunContext, metrics: dict[str, float]) -> None:
        self._stop_if_reached(run)

    def _stop_if_reached(self, run: RunContext) -> None:
        score, is_window_full = run.score, len(run.recent_scores) >= SCORE_WINDOW_EPISODES
        if is_window_full and score is not None and score >= self._target_score:
            run.request_stop(
                f"the score {score:g} at step {run.step:,} has reached "
                f"target_score={self._target_score:g}"
            )


CALLBACKS: Registry[Callback] = Registry("callback", "cluster.training.callbacks:Callback")
CALLBACKS.register("logging", "cluster.training.callbacks:Callback")
