"""Grouping of runs, and the common step at which they are compared."""

import pytest


def test_runs_of_different_lengths_are_compared_at_the_common_step(
    tmp_path, write_run, build_tables
):
    write_run(tmp_path / "short", [2] * 200, seed=0)
    write_run(tmp_path / "long", [4] * 200 + [50] * 100, seed=1)
    write_run(tmp_path / "started", [9] * 10, seed=2, status="running")
    write_run(tmp_path / "scoreless", [], steps=2000, seed=3)
    tables = build_tables(tmp_path)
    (group,) = tables["groups"]
    assert (group["compared_at_step"], group["iqm"], group["seeds_left_out"]) == (2000, 3, 2)
    runs = {row["run"]: row for row in tables["runs"]}
    assert (runs["long"]["score"], runs["long"]["last_score"]) == (4, 50)
    assert runs["started"]["left_out_because"] == "it has only 100 steps"
    assert runs["scoreless"]["left_out_because"] == "it has no finished episode"


@pytest.mark.parametrize(("status", "run_count"), [("running", 3), ("stopped", 1), ("finished", 1)])
def test_finished_pilot_run_does_not_set_the_common_step(
    tmp_path, status, run_count, write_run, build_tables
):
    write_run(tmp_path / "pilot", [0] * 10, seed=9)
    for seed in range(run_count):
        write_run(tmp_path / f"seed{seed}", [1] * 1000, seed=seed, status=status)
    (group,) = build_tables(tmp_path)["groups"]
    assert (group["compared_at_step"], group["iqm"], group["seeds_left_out"]) == (10_000, 1, 1)


def test_runs_that_differ_in_precision_form_two_groups(tmp_path, write_group, build_tables):
    for precision, score in [("float32", 1), ("bfloat16", 5)]:
        write_group(tmp_path / precision, [score] * 2, learner={"precision": precision})
    groups = {row["group"]: (row["seeds"], row["iqm"]) for row in build_tables(tmp_path)["groups"]}
    assert groups == {"precision=float32": (2, 1), "precision=bfloat16": (2, 5)}


@pytest.mark.slow
@pytest.mark.parametrize("has_sources", [True, False])
def test_seeds_with_separate_pretrained_runs_form_one_group(
    tmp_path, has_sources, write_run, write_group, build_tables
):
    for preset, score in [("ppo", 1), ("rnd", 5)]:
        if has_sources:
            write_group(tmp_path / preset, [0] * 3, preset=preset)
        for seed in range(3):
            source = tmp_path / preset / f"seed{seed}"
            write_run(tmp_path / f"runs/{preset}{seed}", [score] * 100, seed=seed, init_from=source)
    rows = build_tables(tmp_path / "runs")["groups"]
    assert [(row["seeds"], row["iqm"]) for row in rows] == [(3, 5), (3, 1)]
