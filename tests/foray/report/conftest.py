"""Synthetic run directories, whose statistics can be computed by hand."""

import json

import pytest

import foray
from cluster.storage.migrations import FORMAT
from cluster.storage.run_directory import RunDirectory
from foray.report.loading.discovery import find_runs
from foray.report.loading.grouping import group_runs
from foray.report.statistics.comparison import compare_groups
from foray.report.statistics.tables import TABLE_BUILDERS


def _write_run(path, scores, *, steps=None, status="finished", episode_metrics=None, **settings):
    """Write a run in which an episode ends every 10 steps, and 100 steps take one second."""
    directory = RunDirectory(path)
    path.mkdir(parents=True)
    directory.write_config(foray.make_config(**settings).resolve_batch_settings())
    directory.write_summary({"format": FORMAT, "status": status, "weights_sha256": None})
    waiting = {"learner_waiting": 0.25, "actors_waiting": 0.5}
    metrics = [
        {"step": step, "seconds": step / 100, "error_1": 1 / step, "error_2": 2 / step, **waiting}
        for step in range(100, (steps or 10 * len(scores)) + 1, 100)
    ]
    episodes = [
        {"step": 10 * count, "score": score, "length": 10, **(episode_metrics or {})}
        for count, score in enumerate(scores, 1)
    ]
    for name, records in (("metrics", metrics), ("episodes", episodes)):
        lines = [f"{json.dumps(record)}\n" for record in records]
        (path / f"{name}.jsonl").write_text("".join(lines))


def _write_group(directory, final_scores, **settings):
    """Write one run per final score: 100 episodes that score 0, then 100 with that score."""
    for seed, score in enumerate(final_scores):
        _write_run(directory / f"seed{seed}", [0] * 100 + [score] * 100, seed=seed, **settings)


def _build_tables(directory, threshold=None):
    (env_results,) = group_runs(find_runs([directory])[0])
    comparison = compare_groups(env_results, threshold)
    return {name: list(make_rows(comparison)) for name, make_rows in TABLE_BUILDERS.items()}


@pytest.fixture(scope="session")
def write_run():
    return _write_run


@pytest.fixture
def write_group():
    return _write_group


@pytest.fixture
def build_tables():
    return _build_tables
