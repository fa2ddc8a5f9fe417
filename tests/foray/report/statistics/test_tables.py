"""The rows of a report's tables, against values computed by hand."""

import math

import pytest


@pytest.mark.slow
def test_groups_are_labeled_by_differing_settings_and_compared(tmp_path, write_group, build_tables):
    write_group(tmp_path / "a", [10, 20, 20, 50, 1000], curiosity={"weights": [1, 0.2]})
    write_group(tmp_path / "b", [1, 2, 3, 4, 5], curiosity={"weights": [1]})
    tables = build_tables(tmp_path, threshold=10)
    high, low = tables["groups"]
    assert (high["group"], high["iqm"], high["mean"]) == ("weights=[1, 0.2]", 30, 220)
    assert (low["group"], low["iqm"], low["best_score"]) == ("weights=[1]", 3, 3)
    # The median seed ends at 20, so its moving average is 10 once half of its window scores 20.
    assert (high["steps_to_threshold"], high["seconds_to_threshold"]) == (1500, 15)
    assert (low["seeds_at_threshold"], low["steps_to_threshold"]) == (0, math.inf)
    (difference,) = tables["differences"]
    assert (difference["difference"], difference["pairs_won"]) == (27, 25)
    assert difference["verdict"] == "Higher"
    assert {row["learner_waiting"] for row in tables["runs"]} == {0.25}


def test_episode_metrics_are_aggregated_over_seeds(tmp_path, write_run, build_tables):
    for seed, cells in enumerate([9, 1, 2]):
        write_run(
            tmp_path / str(seed), [0] * 100, seed=seed, episode_metrics={"cells_visited": cells}
        )
    rows = {row["figure"]: row for row in build_tables(tmp_path)["progress"]}
    assert rows.keys() == {"length", "cells_visited"}
    assert [rows["cells_visited"][name] for name in ("iqm", "iqm_low", "iqm_high")] == [4, 1, 9]


def test_single_run_has_an_episode_interval_and_a_curve(tmp_path, write_run, build_tables):
    write_run(tmp_path / "run", [0] * 100 + [1, 3] * 50)
    tables = build_tables(tmp_path)
    (score,) = [row for row in tables["episodes"] if row["figure"] == "score"]
    # The standard deviation is sqrt(100/99), and Student's t for 99 degrees of freedom is 1.984.
    margin = 1.984 * math.sqrt(100 / 99) / 10
    assert [score["low"], score["high"]] == pytest.approx([2 - margin, 2 + margin], abs=1e-4)
    curve = {row["step"]: (row["seconds"], row["score"]) for row in tables["curves"]}
    assert (curve[1000], curve[1500], curve[2000]) == ((10, 0), (15, 1), (20, 2))


def test_two_seeds_get_no_interval_and_no_verdict(tmp_path, write_group, build_tables):
    write_group(tmp_path / "a", [100, 101], curiosity={"weights": [1, 0.2]})
    write_group(tmp_path / "b", [1, 2], curiosity={"weights": [1]})
    tables = build_tables(tmp_path)
    assert all(math.isnan(row["iqm_low"]) for row in tables["groups"])
    assert tables["differences"][0]["verdict"] == "Too few seeds"


def test_huge_score_does_not_cancel_later_scores(tmp_path, write_run, build_tables):
    write_run(tmp_path / "run", [1e20] + [3] * 199)
    assert build_tables(tmp_path)["groups"][0]["iqm"] == 3
