"""The curves that a report derives from a run's logs."""

import json

import pytest

from foray.report.loading.discovery import find_runs
from foray.report.loading.grouping import group_runs
from foray.report.plots.metrics import plot_metrics


@pytest.mark.slow
def test_success_is_shown_as_a_running_rate(tmp_path, write_run, build_tables):
    write_run(tmp_path / "run", [0] * 200)
    episodes = [{"step": 10 * count, "score": 0, "success": count > 175} for count in range(1, 201)]
    lines = [f"{json.dumps(episode)}\n" for episode in episodes]
    (tmp_path / "run" / "episodes.jsonl").write_text("".join(lines))
    runs, _ = find_runs([tmp_path])
    rates = runs[0].episode_metrics["success"]
    assert [rates.interpolate(step) for step in (1750, 1850, 2000)] == [0, 0.1, 0.25]
    (row,) = build_tables(tmp_path)["progress"]
    assert (row["figure"], row["iqm"]) == ("success", 0.25)
    assert b"success" in next(plot_metrics(group_runs(runs)[0])).svg
