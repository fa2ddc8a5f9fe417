"""Write metrics.jsonl and episodes.jsonl, and forward the metrics to other writers."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import methodcaller
from pathlib import Path
from statistics import fmean
from typing import Any

from cluster.monitoring.records import TrainingCounters, UpdateResult
from cluster.monitoring.throughput import compute_wait_fractions
from cluster.monitoring.writers.background import BackgroundWriter

LOG_NAMES = ("metrics.jsonl", "episodes.jsonl")


class _JsonLinesFile:
    """Lines that cannot be written stay in memory, and each later call retries them."""

    def __init__(self, path: Path) -> None:
        self._path, self._unwritten_bytes = path, bytearray()
        path.touch()

    def append(self, records: Sequence[dict[str, Any]]) -> None:
        self._unwritten_bytes += "".join(json.dumps(record) + "\n" for record in records).encode()
        with suppress(OSError):
            self.flush(sync=False)

    def flush(self, *, sync: bool) -> None:
        # Opened each time, since an editor may have replaced the file.
        with self._path.open("ab", buffering=0) as file:
            while self._unwritten_bytes:
                del self._unwritten_bytes[: file.write(self._unwritten_bytes)]
            if sync:
                os.fsync(file.fileno())


class MetricsLogger:
    """The logs in `directory` must end at or before `step`."""

    def __init__(self, directory: Path, step: int) -> None:
        self._metrics, self._episodes = (_JsonLinesFile(directory / name) for name in LOG_NAMES)
        self._writers: list[BackgroundWriter] = []
        self._pending_updates: list[UpdateResult] = []
        self._pending_values: dict[str, list[float]] = defaultdict(list)
        self.logged_step = step

    def add_writer(self, writer: BackgroundWriter) -> None:
        """Forward later metrics to `writer`, which first discards those after `logged_step`."""
        writer.submit(methodcaller("discard_after", self.logged_step))
        self._writers.append(writer)

    def discard_after(self, step: int) -> None:
        """Continue from `step`. The caller truncates the log files."""
        self._pending_updates, self.logged_step = [], step
        self._pending_values.clear()
        self._call_writers("discard_after", step)

    def close_writers(self, *, has_failed: bool) -> None:
        for writer in self._writers:
            writer.close(has_failed=has_failed)

    def _call_writers(self, method: str, *arguments: Any) -> None:
        for writer in self._writers:
            writer.submit(methodcaller(method, *arguments))

    def add_update(self, update: UpdateResult) -> None:
        self._pending_updates.append(update)
        if update.image is not None:
            tag = "frame_prediction_truth_error"
            self._call_writers("write_image", update.step, tag, update.image)

    def add_values(self, values: Mapping[str, Sequence[float]]) -> None:
        """Add the values that callbacks logged during an update."""
        for name, series in values.items():
            self._pending_values[name] += series

    def write_line(self, counters: TrainingCounters) -> None:
        """Log the updates since the last line as one line of their means."""
        updates, self._pending_updates = self._pending_updates, []
        if not updates:
            return
        values, self._pending_values = self._pending_values, defaultdict(list)
        for update in updates:
            for name, value in update.metrics.items():
                values[name].append(value)
        seconds = sum(update.seconds for update in updates)
        line: dict[str, Any] = {
            "step": counters.step,
            "seconds": counters.seconds,
            "steps_per_second": (counters.step - self.logged_step) / seconds,
            "score": counters.score,
            "episodes": counters.episodes,
            **compute_wait_fractions(updates),
            **{name: fmean(series) for name, series in values.items()},
        }
        for name, mean in counters.compute_episode_means().items():
            line.setdefault(f"episode_{name}" if name in line else name, mean)
        self._episodes.append([episode for update in updates for episode in update.episodes])
        self._metrics.append([line])
        scalars = {
            name: value for name, value in line.items() if name != "step" and value is not None
        }
        self._call_writers("write_scalars", counters.step, scalars)
        self.logged_step = counters.step

    def sync(self) -> None:
        """Raise `OSError` unless every line is on disk."""
        self._episodes.flush(sync=True)
        self._metrics.flush(sync=True)
