"""Run `foray train` as a subprocess, and measure its throughput, memory and CPU time."""

import json
import math
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_INTERVAL_SECONDS = 5


@dataclass(frozen=True)
class TrainingMeasurement:
    steps_per_second: float
    """Excludes the first update."""
    startup_seconds: float
    """From the start of the command to the end of the first update."""
    memory_megabytes: list[float]
    """The proportional set size of the process tree, at each sample."""
    cores_used: float
    """CPU seconds of the process tree per second of wall time."""
    learner_cores_used: float
    summary: dict


@dataclass(frozen=True)
class _ResourceSample:
    time: float
    megabytes: float
    cpu_seconds: float
    learner_cpu_seconds: float


def _sample_resources(root: psutil.Process) -> _ResourceSample | None:
    """Return None if no learner actor is running, as during shutdown or on the local backend."""
    now, memory_bytes, cpu_seconds, learner_cpu_seconds = time.monotonic(), 0, 0.0, None
    processes = [root, *root.children(recursive=True)]
    for process in processes:
        with suppress(psutil.Error):
            cpu_seconds += (process_seconds := sum(process.cpu_times()[:2]))
            if " ".join(process.cmdline()).lower().startswith("ray::learner"):
                learner_cpu_seconds = process_seconds
    if learner_cpu_seconds is None:
        return None
    for process in processes:
        with suppress(psutil.Error):
            memory_bytes += process.memory_full_info().pss
    return _ResourceSample(now, memory_bytes / 2**20, cpu_seconds, learner_cpu_seconds)


def _wait_for_updates(process: psutil.Popen, metrics_path: Path, update_count: int) -> None:
    """Return when `metrics_path` has `update_count` lines or `process` has exited."""
    while process.poll() is None:
        if metrics_path.exists() and metrics_path.read_bytes().count(b"\n") >= update_count:
            return
        time.sleep(0.1)


def measure_training(
    argv: Sequence[object], seconds: float = math.inf, output_directory: Path | None = None
) -> TrainingMeasurement:
    """Train until `seconds` after the first update, and for at least two updates.

    Without `output_directory`, the run directory is temporary.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = output_directory or Path(temporary_directory)
        metrics_path = output_directory / "metrics.jsonl"
        if metrics_path.exists():
            sys.exit(f"--out {output_directory} already contains a run.")
        command = [sys.executable, "-m", "foray", "train", *argv, "--out", output_directory]
        start_time = time.monotonic()
        process = psutil.Popen(
            [*map(str, command), "--record.log_steps", "1"], stdout=subprocess.DEVNULL
        )
        _wait_for_updates(process, metrics_path, 1)
        first_update_time, samples = time.monotonic(), []
        deadline = first_update_time + seconds
        while process.poll() is None and (remaining_seconds := deadline - time.monotonic()) > 0:
            with suppress(psutil.Error):
                if sample := _sample_resources(process):
                    samples.append(sample)
                process.wait(min(SAMPLE_INTERVAL_SECONDS, remaining_seconds))
        _wait_for_updates(process, metrics_path, 2)
        if process.poll() is None:
            process.send_signal(signal.SIGTERM)
        if exit_code := process.wait():
            sys.exit(f"Command exited with status {exit_code}: {command}")
        lines = metrics_path.read_text().splitlines()
        if len(lines) < 2:
            sys.exit("Measuring throughput requires at least two updates. Increase --steps.")
        first, last = json.loads(lines[0]), json.loads(lines[-1])
        start, end = (samples[0], samples[-1]) if samples else [_ResourceSample(0, 0, 0, 0)] * 2
        elapsed = end.time - start.time or math.nan
        return TrainingMeasurement(
            steps_per_second=(last["step"] - first["step"]) / (last["seconds"] - first["seconds"]),
            startup_seconds=first_update_time - start_time,
            memory_megabytes=[sample.megabytes for sample in samples],
            cores_used=(end.cpu_seconds - start.cpu_seconds) / elapsed,
            learner_cores_used=(end.learner_cpu_seconds - start.learner_cpu_seconds) / elapsed,
            summary=json.loads((output_directory / "summary.json").read_text()),
        )
