"""Write a search's table of trials and its best config."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.storage.run_directory import RunDirectory, serialize_config
from curiosity.core.atomic_write import write_atomically
from foray.config.loader import build_config
from foray.sweep.search.space import Point, SearchSpace

if TYPE_CHECKING:
    from foray.sweep.search.study import TrialRecord

BEST_CONFIG_FILE_NAME, TABLE_FILE_NAME = "best.yaml", "trials.csv"


def make_run_name(number: int, seed: int) -> str:
    return f"trial-{number:04d},seed={seed}"


def list_run_paths(space: SearchSpace, number: int, directory: Path) -> list[Path]:
    return [directory / make_run_name(number, seed) for seed in space.seeds]


def format_point(point: Point) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in point.items()
    )


def rank_complete_trials(space: SearchSpace, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Return the complete trials, best first. Ties keep the order of `trials`."""
    return sorted(
        (trial for trial in trials if trial.status == "complete"),
        key=lambda trial: trial.value or 0,
        reverse=space.options.direction == "maximize",
    )


def write_results(space: SearchSpace, trials: Sequence[TrialRecord], directory: Path) -> None:
    ranked = rank_complete_trials(space, trials)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["trial", "status", "objective", "steps", *space.axes, "error"])
    for trial in (*ranked, *(trial for trial in trials if trial.status != "complete")):
        summaries = [
            RunDirectory(path).read_summary()
            for path in list_run_paths(space, trial.number, directory)
        ]
        steps = sum(summary["steps"] for summary in summaries if summary)
        values = [trial.point.get(name, "") for name in space.axes]
        cells = [value if isinstance(value, str) else json.dumps(value) for value in values]
        writer.writerow([trial.number, trial.status, trial.value, steps, *cells, trial.error])
    write_atomically(directory / TABLE_FILE_NAME, text.getvalue().encode(errors="replace"))
    if ranked:
        settings, _ = space.make_settings(ranked[0].point)
        config = build_config(settings | {"mirror": None}, ())
        header = f"# Trial {ranked[0].number}. The search overwrites this file: edit a copy.\n"
        write_atomically(
            directory / BEST_CONFIG_FILE_NAME, (header + serialize_config(config)).encode()
        )
