"""Load from one run directory the data that a report shows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cluster.monitoring.records import SCORE_WINDOW_EPISODES
from cluster.monitoring.writers.jsonl import LOG_NAMES
from cluster.storage.run_directory import RunDirectory
from foray.config.validation import MUTABLE_SETTINGS_PATTERN, Settings
from foray.report.loading.logs import (
    MAX_METRIC_LINES,
    LogTable,
    Record,
    parse_records,
    read_complete_lines,
    read_log,
)
from foray.report.loading.series import Series, make_episode_curve
from foray.report.loading.settings import parse_run_settings

METRICS_LOG, EPISODES_LOG = LOG_NAMES
WAIT_METRICS = ("learner_waiting", "actors_waiting")
# The report shows these fields in other ways than as a curve of their own.
_UNPLOTTED_METRICS = {"step", "seconds", "score", "episodes", *WAIT_METRICS}
_UNPLOTTED_EPISODE_METRICS = {"step", "score", "explorer", "world", "stage"}


@dataclass(frozen=True, eq=False)
class RunResults:
    name: str
    path: Path
    summary: dict[str, Any]
    settings: Settings
    seed_key: tuple[Any, Any]
    """The seed and `init_from`. Two runs of a group with the same key are duplicates."""
    wall_time: Series
    """Training seconds by step, from step 0 to the last logged step."""
    scores: Series
    """The score of each episode by step, excluding explorer environments."""
    score_line_indices: np.ndarray
    """The index in episodes.jsonl of each entry of `scores`."""
    metrics: dict[str, Series]
    metric_line_count: int
    episode_metrics: dict[str, Series]
    wait_fractions: dict[str, float]
    """The time-weighted mean of each of `WAIT_METRICS` over the entire run."""
    furthest_stage: str | None
    warnings: list[str]

    @property
    def steps(self) -> int:
        return int(self.wall_time.x[-1])

    @property
    def seconds(self) -> float:
        return float(self.wall_time.y[-1])

    @property
    def status(self) -> str | None:
        return self.summary.get("status")

    def get_scores_until(self, step: float) -> Series:
        return self.scores[: np.searchsorted(self.scores.x, step, side="right")]

    def read_last_episodes(self, step: float) -> list[Record]:
        """Read the full records of the episodes in the score window at `step`."""
        episode_count = len(self.get_scores_until(step))
        indices = self.score_line_indices[:episode_count][-SCORE_WINDOW_EPISODES:]
        lines = read_complete_lines(self.path / EPISODES_LOG)
        return parse_records(lines[index] for index in indices if index < len(lines))


def load_run_results(name: str, directory: RunDirectory) -> RunResults:
    settings = parse_run_settings(directory.config_path.read_bytes(), directory.config_path)
    # An edit of config.yaml must not relabel the results.
    state = directory.read_state()
    trained_settings = parse_run_settings(state.trained_config, directory.config_path)
    settings |= {
        name: value
        for name, value in trained_settings.items()
        if not MUTABLE_SETTINGS_PATTERN.fullmatch(name)
    }
    # Read the metrics first: a run writes an interval's episodes before its metrics line.
    metrics = read_log(directory.path / METRICS_LOG, MAX_METRIC_LINES)
    episodes = read_log(directory.path / EPISODES_LOG)
    seconds = metrics.get_series("seconds")
    wall_time = Series(np.append(0, seconds.x), np.append(0, seconds.y))
    is_scored = (episodes["explorer"] != 1) & (episodes["step"] <= wall_time.x[-1])
    is_non_finite = is_scored & ~np.isfinite(episodes["score"])
    is_scored &= ~is_non_finite
    steps = episodes["step"][is_scored]
    return RunResults(
        name=name,
        path=directory.path,
        summary=state.summary,
        settings=settings,
        seed_key=(settings["seed"], settings["init_from"]),
        wall_time=wall_time,
        scores=Series(steps, episodes["score"][is_scored]),
        score_line_indices=episodes.line_indices[is_scored],
        metrics={
            name: metrics.get_series(name).downsample()
            for name in metrics.columns
            if name not in _UNPLOTTED_METRICS
        },
        metric_line_count=metrics.line_count,
        episode_metrics={
            name: make_episode_curve(Series(steps, values[is_scored]).drop_non_finite())
            for name, values in episodes.columns.items()
            if name not in _UNPLOTTED_EPISODE_METRICS
        },
        wait_fractions={name: _compute_time_weighted_mean(metrics, name) for name in WAIT_METRICS},
        furthest_stage=_find_furthest_stage(
            episodes["world"][is_scored], episodes["stage"][is_scored]
        ),
        warnings=_list_warnings(metrics, episodes, int(is_non_finite.sum())),
    )


def _compute_time_weighted_mean(metrics: LogTable, name: str) -> float:
    series = Series(metrics["seconds"], metrics[name]).drop_non_finite()
    durations = np.diff(series.x, prepend=0)
    return float(np.average(series.y, weights=durations)) if durations.sum() else np.nan


def _find_furthest_stage(worlds: np.ndarray, stages: np.ndarray) -> str | None:
    """Return the highest Mario level, given [episodes] `worlds` and `stages` (NaN if absent)."""
    is_valid = np.isfinite(worlds + stages)
    if not is_valid.any():
        return None
    world = worlds[is_valid].max()
    return f"World {world:.0f}-{stages[is_valid & (worlds == world)].max():.0f}"


def _list_warnings(metrics: LogTable, episodes: LogTable, non_finite_score_count: int) -> list[str]:
    counts = {
        f"Corrupt lines skipped in {METRICS_LOG}": metrics.corrupt_line_count,
        f"Corrupt lines skipped in {EPISODES_LOG}": episodes.corrupt_line_count,
        "Episodes skipped for a non-finite score": non_finite_score_count,
    }
    warnings = [f"{description}: {count:,}." for description, count in counts.items() if count]
    if metrics.non_finite_names:
        names = ", ".join(metrics.non_finite_names)
        warnings.append(f"NaN or infinite values are omitted from the plots of: {names}.")
    return warnings
