"""`foray.read_metrics` and `foray.read_episodes`."""

import json

import pytest

from curiosity.core.errors import InputError
from foray.report.loading.dataframes import read_episodes, read_metrics
from foray.report.loading.logs import MAX_METRIC_LINES

from paths import FORMAT_1_RUN
from runs import read_jsonl


@pytest.mark.parametrize(
    ("read_table", "log"), [(read_metrics, "metrics"), (read_episodes, "episodes")]
)
def test_table_of_a_released_run_equals_its_log(read_table, log):
    records = read_jsonl(FORMAT_1_RUN, log)
    table = read_table(str(FORMAT_1_RUN))
    assert table[list(records[0])].to_dict("records") == records
    assert set(table.run) == {FORMAT_1_RUN.name}


def test_sweep_has_a_column_for_each_differing_setting(tmp_path, write_group):
    write_group(tmp_path / "a", [1, 2], **{"curiosity.weights": [1]})
    write_group(tmp_path / "b", [5], **{"curiosity.weights": [1, 0.5]})
    episodes = read_episodes(tmp_path)
    assert list(episodes.columns[:6]) == [
        "run",
        "env",
        "group",
        "seed",
        "curiosity.weights",
        "step",
    ]
    scores = episodes.groupby(["curiosity.weights", "seed"]).score.max()
    assert scores.to_dict() == {("[1]", 0): 1, ("[1]", 1): 2, ("[1, 0.5]", 0): 5}
    metrics = read_metrics([tmp_path / "a" / "seed1", tmp_path / "b"])
    assert metrics.groupby("run").size().to_dict() == {"a/seed1": 20, "b/seed0": 20}


def test_incomplete_line_is_ignored_and_corrupt_line_is_reported(tmp_path, write_run):
    write_run(tmp_path / "run", [1], status="running")
    record = {"step": 20, "score": 2, "explorer": True, "success": True, "seed": 99}
    with (tmp_path / "run" / "episodes.jsonl").open("a") as file:
        file.write(f'corrupt\n{json.dumps(record)}\n{{"step": 30, "score": 3}}')
    with pytest.warns(UserWarning, match="run/episodes.jsonl: 1"):
        episodes = read_episodes(tmp_path)
    assert episodes.score.tolist() == [1, 2]
    assert episodes[~episodes.explorer].step.tolist() == [10]
    assert episodes.success.dtype == float
    assert (episodes.seed.tolist(), episodes.logged_seed[1]) == ([0, 0], 99)


def test_long_log_is_not_subsampled(tmp_path, write_run):
    line_count = MAX_METRIC_LINES + 1
    write_run(tmp_path / "run", [], steps=100 * line_count)
    assert read_metrics(tmp_path).step.tolist() == list(range(100, 100 * line_count + 1, 100))


def test_run_without_episodes_gives_an_empty_table_with_columns(tmp_path, write_run):
    with pytest.raises(InputError, match="contains none"):
        read_episodes(tmp_path)
    write_run(tmp_path / "run", [])
    episodes = read_episodes(tmp_path)
    assert episodes[~episodes.explorer].groupby("run").score.mean().empty
