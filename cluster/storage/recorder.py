"""Write the learner's reports to a run directory as logs, checkpoints and a summary."""

import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from cluster.config import RunConfig
from cluster.monitoring.records import LearnerReport, TrainingCounters, UpdateResult
from cluster.monitoring.writers.background import BackgroundWriter
from cluster.monitoring.writers.jsonl import LOG_NAMES, MetricsLogger
from cluster.monitoring.writers.tensorboard import TensorBoardWriter
from cluster.monitoring.writers.wandb import WandbWriter
from cluster.storage.checkpoint_format import Checkpoint, CheckpointHeader, RunIdentity
from cluster.storage.checkpoints import get_file_name
from cluster.storage.log_files import truncate_log
from cluster.storage.migrations import FORMAT
from cluster.storage.recovery import ResumePoint
from cluster.storage.run_directory import TENSORBOARD_DIRECTORY, RunDirectory, serialize_config
from curiosity.core.errors import InputError

VERSIONED_LIBRARIES = ("foray-rl", "torch", "ray", "gymnasium", "ale-py", "numpy")


def get_library_versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in VERSIONED_LIBRARIES}
    return {"python": platform.python_version()} | versions


class Recorder:
    def __init__(
        self,
        directory: RunDirectory,
        config: RunConfig,
        env_record: dict[str, Any],
        resume_point: ResumePoint,
        log: Callable[[str], None],
    ) -> None:
        self._directory, self._config, self._log = directory, config, log
        self.name = directory.path.name
        self._versions = get_library_versions()
        self.identity = RunIdentity(resume_point.run_id, serialize_config(config), env_record)
        self.checkpoint = checkpoint = resume_point.checkpoint
        """The last saved checkpoint."""
        self.counters = replace(checkpoint.counters) if checkpoint else TrainingCounters()
        self._weights_sha256 = checkpoint and checkpoint.weights_sha256
        self._last_save_time = time.monotonic()
        # The summary is written first: it marks the directory as a run.
        self.write_summary("running")
        directory.write_config(config)
        self._metrics_logger = MetricsLogger(directory.path, self.counters.step)

    def start_writers(self) -> None:
        """Start TensorBoard and W&B logging. Only invalid W&B settings or credentials raise."""
        path, logger = self._directory.path, self._metrics_logger
        tensorboard_writer = TensorBoardWriter(path / TENSORBOARD_DIRECTORY)
        logger.add_writer(BackgroundWriter("TensorBoard", tensorboard_writer, self._log))
        if self._config.record.wandb:
            self._log(f"W&B project: {self._config.record.wandb}")
            try:
                wandb_writer = WandbWriter(path, self._config)
            except InputError:
                raise
            except Exception as error:
                self._log(f"W&B did not start ({error}). metrics.jsonl is unaffected.")
            else:
                logger.add_writer(BackgroundWriter("W&B", wandb_writer, self._log))

    def restore_last_checkpoint(self) -> None:
        """Reset the counters and logs to the last checkpoint, after the learner state is lost."""
        self.counters = replace(
            self.checkpoint.counters if self.checkpoint else TrainingCounters(),
            actor_restarts=self.counters.actor_restarts,
            learner_restarts=self.counters.learner_restarts,
        )
        self._metrics_logger.sync()
        for name in LOG_NAMES:
            truncate_log(self._directory.store, name, self.counters.step)
        self._metrics_logger.discard_after(self.counters.step)

    def get_next_checkpoint_step(self, step: int) -> int:
        """Return the step after `step` at which a checkpoint is due: a milestone, or the end."""
        interval, last_step = self._config.record.milestone_steps, self._config.steps
        return min(last_step, (step // interval + 1) * interval) if interval else last_step

    def add_report(
        self,
        report: LearnerReport,
        on_update: Callable[[TrainingCounters, UpdateResult], Mapping[str, list[float]]]
        | None = None,
    ) -> None:
        """Count and log `report`. `on_update` returns further values to log with each update."""
        counters, interval = self.counters, self._config.record.log_steps
        counters.restart_counts = report.restart_counts
        counters.actor_restarts += report.actor_restarts
        has_logged = False
        for update in report.updates:
            counters.add_update(update, self._config.record.milestone_steps)
            self._metrics_logger.add_update(update)
            if on_update:
                self._metrics_logger.add_values(on_update(counters, update))
            if counters.step // interval > self._metrics_logger.logged_step // interval:
                self._metrics_logger.write_line(counters)
                has_logged = True
        if has_logged:
            with suppress(OSError):
                self.write_summary("running")

    def get_checkpoint_path(self, step: int) -> Path:
        return self._directory.path / get_file_name(step)

    def is_saved(self, step: int) -> bool:
        return self.checkpoint is not None and self.checkpoint.counters.step >= step

    @property
    def is_checkpoint_due(self) -> bool:
        is_overdue = (
            time.monotonic() - self._last_save_time > self._config.record.checkpoint_seconds
        )
        return not self.checkpoint or is_overdue

    def save(self, arrays: Mapping[str, np.ndarray]) -> list[CheckpointHeader]:
        """Save a checkpoint, even if the logs cannot be written. Return the pruned headers."""
        self._metrics_logger.write_line(self.counters)
        try:
            self._metrics_logger.sync()
        except OSError as error:
            self._log(f"Cannot write the logs ({error}). Their new lines are kept in memory.")
        checkpoint = Checkpoint(arrays, replace(self.counters), self.identity)
        pruned = self._directory.checkpoints.save(checkpoint, self._config.record.keep)
        self.checkpoint, self._weights_sha256 = checkpoint, checkpoint.weights_sha256
        self._last_save_time = time.monotonic()
        with suppress(OSError):
            self.write_summary("running")
        return pruned

    def finish(self) -> dict[str, Any]:
        """Write and return the final summary. Raise `OSError` if log lines would be lost."""
        self._metrics_logger.sync()
        is_finished = self.counters.step >= self._config.steps
        return self.write_summary("finished" if is_finished else "stopped")

    def write_summary(self, status: str, error: str | None = None) -> dict[str, Any]:
        counters = self.counters
        group_restart_count = sum(count - 1 for count in counters.restart_counts)
        summary = {
            "format": FORMAT,
            "id": self.identity.run_id,
            "status": status,
            "error": error,
            "steps": counters.step,
            "score": counters.score,
            "episodes": counters.episodes,
            "abandoned_episodes": group_restart_count * self._config.group_size,
            "seconds": counters.seconds,
            "steps_per_second": counters.step / counters.seconds if counters.step else None,
            "wire_bytes_per_step": counters.wire_bytes / counters.step if counters.step else None,
            "bottleneck": counters.bottleneck,
            "actor_restarts": counters.actor_restarts,
            "learner_restarts": counters.learner_restarts,
            "weights_sha256": self._weights_sha256,
            "env": self.identity.env,
            "versions": self._versions,
        }
        self._has_failed = status == "failed"
        self._directory.write_summary(summary)
        return summary

    def close_writers(self) -> None:
        self._metrics_logger.close_writers(has_failed=self._has_failed)
