"""Callbacks that report training progress, as a progress bar or as log lines."""

import time
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from cluster.monitoring.throughput import RunStatus
from cluster.training.callbacks import Callback
from foray.terminal import escape_control_characters

LOG_INTERVAL_SECONDS = 10


class TextReporter(Callback):
    def __init__(self, prefix: str = "") -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._prefix, self._last_log_time = prefix, float("-inf")

    def on_log_message(self, text: str) -> None:
        self._console.print(escape_control_characters(self._prefix + text))

    def on_status(self, status: RunStatus) -> None:
        is_due = time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS
        if status.steps_per_second and is_due:
            self.on_log_message(format_progress(status))
            self._last_log_time = time.monotonic()


class ProgressBarReporter(TextReporter):
    """Falls back to log lines if stdout is not a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}"),
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=None)

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_log_message(self, text: str) -> None:
        super().on_log_message(text)
        self._bar.start()

    def on_status(self, status: RunStatus) -> None:
        if self._bar.disable:
            super().on_status(status)
        elif status.steps_per_second:
            text, total = format_progress(status), status.total_steps
            self._bar.update(self._task, description=text, completed=status.steps, total=total)


def format_result(summary: dict[str, Any]) -> str:
    score = "no finished episode" if summary["score"] is None else f"score {summary['score']:,.2f}"
    return f"{summary['status'].capitalize()} at step {summary['steps']:,}, {score}."


def format_progress(status: RunStatus) -> str:
    steps, score = f"{status.steps:,}/{status.total_steps:,}", f"score {format_score(status.score)}"
    if status.bottleneck is None:
        return f"{steps}  {score}"
    return (
        f"{steps}  {status.steps_per_second:,.0f} steps/s (limit: {status.bottleneck})  {score}  "
        f"{format_remaining_time(vars(status))} left"
    )


def format_score(score: float | None) -> str:
    return "none yet" if score is None else f"{score:,.2f}"


def format_remaining_time(status: dict[str, Any]) -> str:
    seconds = (status["total_steps"] - status["steps"]) / max(status["steps_per_second"], 1e-9)
    return str(timedelta(seconds=round(seconds))) if seconds < 1e9 else "?"
