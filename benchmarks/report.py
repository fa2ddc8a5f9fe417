"""Measure the time and peak memory of one report on a large synthetic sweep.

python benchmarks/report.py --runs 100 --lines 100000

Each run has --lines metric records like the `combined` preset's, and as many maze episodes, whose
records are the longest. A group's seeds hard-link the same logs, unless --copies is given, which
takes 110 MB of disk per run of 100,000 lines. The data is deleted afterward.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import foray
from actors.envs.maze.layout import CELLS
from cluster.monitoring.writers.jsonl import LOG_NAMES
from cluster.storage.migrations import FORMAT
from cluster.storage.run_directory import RunDirectory

METRIC_NAMES = """steps_per_second learner_waiting actors_waiting intrinsic_reward error_1 error_2
scaled_intrinsic_reward prediction_error copy_error advantage importance policy_loss value_loss
entropy kl prediction_loss surprise_loss pixel_control_loss value_replay_loss forward_loss
reward_prediction_loss gradient_norm policy_lag""".split()  # noqa: SIM905
STEPS_PER_LINE = 10_000
REPORT_SCRIPT = "import sys, foray.report; foray.report.write_report([sys.argv[1]], sys.argv[2])"


def write_logs(directory: Path, line_count: int, rng: np.random.Generator) -> None:
    scores = rng.poisson(np.linspace(2, rng.uniform(20, 60), line_count)).tolist()
    cell_lists = [np.flatnonzero(rng.random(CELLS) < 0.7).tolist() for _ in range(1000)]
    metrics_path, episodes_path = (directory / name for name in LOG_NAMES)
    with metrics_path.open("w") as metrics, episodes_path.open("w") as episodes:
        for count, score in enumerate(scores, 1):
            step, cells = count * STEPS_PER_LINE, cell_lists[count % len(cell_lists)]
            line = {"step": step, "seconds": step / 1234, "score": score, "episodes": count}
            values = dict(zip(METRIC_NAMES, rng.random(len(METRIC_NAMES)).tolist(), strict=True))
            print(json.dumps(line | values), file=metrics)
            episode = {"step": step, "score": float(score), "length": 900}
            episode_metrics = {
                "goals": score // 10,
                "apples": score % 10,
                "cells_visited": len(cells),
            }
            print(json.dumps(episode | episode_metrics | {"cells": cells}), file=episodes)


def write_sweep(
    directory: Path, run_count: int, seed_count: int, line_count: int, has_copies: bool
) -> None:
    for index in range(run_count):
        group, seed = divmod(index, seed_count)
        run = RunDirectory(directory / f"group{group}-seed{seed}")
        run.path.mkdir()
        weights = {"weights": [1, group / 20]}
        run.write_config(
            foray.make_config("combined", seed=seed, curiosity=weights).resolve_batch_settings()
        )
        run.write_summary({"format": FORMAT, "status": "finished", "weights_sha256": None})
        if not seed:
            write_logs(run.path, line_count, np.random.default_rng(group))
            continue
        for name in LOG_NAMES:
            source = directory / f"group{group}-seed0" / name
            shutil.copy(source, run.path) if has_copies else (run.path / name).hardlink_to(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10, help="runs per group")
    parser.add_argument("--lines", type=int, default=100_000)
    parser.add_argument("--copies", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="foray-report-") as name:
        directory = Path(name)
        write_sweep(directory, arguments.runs, arguments.seeds, arguments.lines, arguments.copies)
        page_path, start = directory / "report.html", time.monotonic()
        subprocess.run([sys.executable, "-c", REPORT_SCRIPT, directory, page_path], check=True)
        wall_seconds, usage = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        result = {
            "log_gigabytes": sum(log.stat().st_size for log in directory.glob("*/*.jsonl")) / 1e9,
            "wall_seconds": wall_seconds,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            # Linux counts in KiB, and macOS in bytes.
            "peak_megabytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
            "page_megabytes": page_path.stat().st_size / 1e6,
        }
    print(json.dumps({name: round(value, 1) for name, value in result.items()}, indent=2))


if __name__ == "__main__":
    main()
