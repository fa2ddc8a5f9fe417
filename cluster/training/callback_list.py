"""Construct a run's callbacks, and dispatch its events to them."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

from cluster.config import RunConfig
from cluster.monitoring.records import RUN_METRIC_NAMES, TrainingCounters, UpdateResult
from cluster.monitoring.throughput import RunStatus
from cluster.training.callbacks import CALLBACKS, Callback, RunContext, TargetScore
from curiosity.core.errors import require
from curiosity.core.registry import translate_component_errors


def check_callbacks(config: RunConfig) -> None:
    """Check each configured callback's base class and kwargs, without constructing it."""
    for entry in config.callbacks:
        with translate_component_errors("callbacks", entry.name):
            inspect.signature(CALLBACKS.resolve_class(entry.name)).bind(**entry.kwargs)


def make_callbacks(config: RunConfig) -> list[Callback]:
    callbacks: list[Callback] = []
    for entry in config.callbacks:
        with translate_component_errors("callbacks", entry.name):
            callbacks.append(CALLBACKS.resolve_class(entry.name)(**deepcopy(entry.kwargs)))
    if config.target_score is not None:
        callbacks.append(TargetScore(config.target_score))
    return callbacks


class CallbackList(Callback):
    """Calls `reporter`, whose context the caller has entered, and then each of `callbacks`."""

    def __init__(
        self, config: RunConfig, directory: Path, reporter: Callback, callbacks: Sequence[Callback]
    ) -> None:
        self._reporter, self._callbacks, self._stack = reporter, callbacks, ExitStack()
        self._contexts = [
            (callback, RunContext(config, directory, self.on_log_message))
            for callback in (reporter, *callbacks)
        ]
        self._metric_owners: dict[str, Callback] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for callback in self._callbacks:
                stack.enter_context(callback)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._stack.__exit__(*exception_info)

    @property
    def stop_requested(self) -> bool:
        """Separate from `ControlFlags`, which would stop a sweep's other runs too."""
        return any(context.stop_requested for _, context in self._contexts)

    def on_log_message(self, text: str) -> None:
        self._reporter.on_log_message(text)
        for callback in self._callbacks:
            # The base method would send the message to the logger once for each callback.
            if type(callback).on_log_message is not Callback.on_log_message:
                callback.on_log_message(text)

    def on_status(self, status: RunStatus) -> None:
        for callback, _ in self._contexts:
            callback.on_status(status)

    def dispatch_start(self, counters: TrainingCounters) -> None:
        for callback, context in self._contexts:
            context._counters = counters
            callback.on_start(context)

    def dispatch_checkpoint(self, counters: TrainingCounters, path: Path) -> None:
        for callback, context in self._contexts:
            context._counters = counters
            callback.on_checkpoint(context, path)

    def dispatch_update(
        self, counters: TrainingCounters, update: UpdateResult
    ) -> dict[str, list[float]]:
        """Dispatch `update` and its episodes, and return the values that the callbacks logged."""
        logged: dict[str, list[float]] = {}
        for callback, context in self._contexts:
            values: dict[str, list[float]] = defaultdict(list)
            context._counters, context._logged_values = counters, values
            for episode in update.episodes:
                callback.on_episode(context, dict(episode))
            callback.on_update(context, dict(update.metrics))
            context._logged_values = None
            for name in values:
                owner = self._metric_owners.setdefault(name, callback)
                require(owner is callback, _format_duplicate_metric(callback, name))
            logged |= values
        if self._metric_owners:
            used_names = RUN_METRIC_NAMES.union(update.metrics, *counters.recent_episode_values)
            for name, owner in self._metric_owners.items():
                require(name not in used_names, _format_duplicate_metric(owner, name))
        return logged


def _format_duplicate_metric(callback: Callback, name: str) -> str:
    return (
        f"The callback {type(callback).__name__} logs a metric named {name!r}, but this run "
        "already logs another value under that name. Rename it."
    )
