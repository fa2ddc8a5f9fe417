"""Reports on made-up runs whose statistics can be worked by hand."""

import csv
import json
import math
import shutil

import pytest
from playwright.sync_api import sync_playwright

import foray
from cluster.storage.migrations import FORMAT
from cluster.storage.run_directory import RunDirectory
from foray.cli.commands import run as command
from foray.report import statistics
from foray.report.comparison import compare
from foray.report.finding import find_runs
from foray.report.groups import sort_runs
from foray.report.tables import TABLES

NAMES = ["=SUM(A1) é", "<img src=x onerror=alert(1)>", "plain $x^$ run"]


def write_run(path, scores, *, steps=None, status="finished", figures=None, **settings):
    """An episode ends every 10 steps, and 100 steps take a second."""
    run = RunDirectory(path)
    path.mkdir(parents=True)
    run.write_config(foray.make_config(**settings).resolve_batch_settings())
    run.write_summary({"format": FORMAT, "status": status, "weights_sha256": None})
    shares = {"learner_waiting": 0.25, "actors_waiting": 0.5}
    metrics = [
        {"step": step, "seconds": step / 100, "error_1": 1 / step, "error_2": 2 / step, **shares}
        for step in range(100, (steps or 10 * len(scores)) + 1, 100)
    ]
    episodes = [
        {"step": 10 * count, "score": score, "length": 10, **(figures or {})}
        for count, score in enumerate(scores, 1)
    ]
    for name, lines in (("metrics", metrics), ("episodes", episodes)):
        (path / f"{name}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def write_group(folder, finals, **settings):
    for seed, final in enumerate(finals):
        write_run(folder / f"seed{seed}", [0] * 100 + [final] * 100, seed=seed, **settings)


def tables(folder, threshold=None):
    (game,) = sort_runs(find_runs([folder])[0])
    return {name: list(rows(compare(game, threshold))) for name, rows in TABLES.items()}


def test_the_iqm_drops_a_quarter_at_each_end():
    assert statistics.iqm([100, 1, 2, 3]) == 2.5
    assert statistics.iqm([1, 2, 9]) == 4
    assert statistics.iqm([-50, 0, 1, 2, 3, 6, 7, 900]) == 3


def test_the_interval_of_three_seeds_is_their_range():
    # Each extreme is drawn three times running with probability 1/27, which is over 2.5%.
    assert statistics.estimate_iqm([9, 1, 2]) == statistics.Estimate(4, 1, 9)


def test_the_interval_of_a_difference():
    # Three draws from (0, 0, 3) average 0 with probability 8/27, and 3 with 1/27.
    assert statistics.estimate_difference([5, 5, 5], [0, 0, 3]) == statistics.Estimate(4, 2, 5)


def test_p_values_count_permutations_and_are_adjusted_for_their_number():
    apart, alike = ([6, 7, 8, 9, 10], [1, 2, 3, 4, 5]), ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])
    # Of the 252 ways to split ten seeds in half, two are this uneven.
    assert statistics.adjusted_p_values([apart]) == pytest.approx([2 / 252])
    assert statistics.adjusted_p_values([apart, alike]) == pytest.approx([4 / 252, 1])
    assert statistics.wins([1, 3], [1, 2]) == 2.5


def test_groups_are_named_by_what_differs_and_compared(tmp_path):
    write_group(tmp_path / "a", [10, 20, 20, 50, 1000], curiosity={"weights": [1, 0.2]})
    write_group(tmp_path / "b", [1, 2, 3, 4, 5], curiosity={"weights": [1]})
    result = tables(tmp_path, threshold=10)
    high, low = result["groups"]
    assert (high["group"], high["iqm"], high["mean"]) == ("weights=[1, 0.2]", 30, 220)
    assert (low["group"], low["iqm"], low["best_score"]) == ("weights=[1]", 3, 3)
    # The median seed ends at 20, so its mean is 10 once half of its window has risen.
    assert (high["steps_to_threshold"], high["seconds_to_threshold"]) == (1500, 15)
    assert (low["seeds_at_threshold"], low["steps_to_threshold"]) == (0, math.inf)
    (difference,) = result["differences"]
    assert (difference["difference"], difference["pairs_won"]) == (27, 25)
    assert difference["verdict"] == "Higher"
    assert {row["learner_waiting"] for row in result["runs"]} == {0.25}


def test_the_emulators_own_figures_are_compared_over_seeds(tmp_path):
    for seed, cells in enumerate([9, 1, 2]):
        write_run(tmp_path / str(seed), [0] * 100, seed=seed, figures={"cells_visited": cells})
    rows = {row["figure"]: row for row in tables(tmp_path)["progress"]}
    assert rows.keys() == {"length", "cells_visited"}
    assert [rows["cells_visited"][name] for name in ("iqm", "iqm_low", "iqm_high")] == [4, 1, 9]


def test_one_run_has_an_interval_over_its_last_episodes_and_a_curve(tmp_path):
    write_run(tmp_path / "run", [0] * 100 + [1, 3] * 50)
    result = tables(tmp_path)
    (score,) = [row for row in result["episodes"] if row["figure"] == "score"]
    # The deviation is the root of 100/99, and Student's t for 99 degrees is 1.984.
    margin = 1.984 * math.sqrt(100 / 99) / 10
    assert [score["low"], score["high"]] == pytest.approx([2 - margin, 2 + margin], abs=1e-4)
    curve = {row["step"]: (row["seconds"], row["score"]) for row in result["curves"]}
    assert (curve[1000], curve[1500], curve[2000]) == ((10, 0), (15, 1), (20, 2))


def test_two_seeds_get_no_interval_and_no_verdict(tmp_path):
    write_group(tmp_path / "a", [100, 101], curiosity={"weights": [1, 0.2]})
    write_group(tmp_path / "b", [1, 2], curiosity={"weights": [1]})
    result = tables(tmp_path)
    assert all(math.isnan(row["iqm_low"]) for row in result["groups"])
    assert result["differences"][0]["verdict"] == "Too few seeds"


def test_runs_of_different_lengths_are_compared_at_one_step(tmp_path):
    write_run(tmp_path / "short", [2] * 200, seed=0)
    write_run(tmp_path / "long", [4] * 200 + [50] * 100, seed=1)
    write_run(tmp_path / "begun", [9] * 10, seed=2, status="running")
    write_run(tmp_path / "scoreless", [], steps=2000, seed=3)
    result = tables(tmp_path)
    (group,) = result["groups"]
    assert (group["compared_at_step"], group["iqm"], group["seeds_left_out"]) == (2000, 3, 2)
    runs = {row["run"]: row for row in result["runs"]}
    assert (runs["long"]["score"], runs["long"]["last_score"]) == (4, 50)
    assert runs["begun"]["left_out_because"] == "it has only 100 steps"
    assert runs["scoreless"]["left_out_because"] == "it has no finished episode"


def test_a_half_written_last_line_is_not_read(tmp_path):
    write_run(tmp_path / "run", [1] * 100, status="running")
    whole = repr(tables(tmp_path))
    for name, half in (("metrics", '{"step": 1100, "seco'), ("episodes", '{"step": 5, "score": 9')):
        with (tmp_path / "run" / f"{name}.jsonl").open("a") as log:
            log.write(half)
    assert repr(tables(tmp_path)) == whole
    assert find_runs([tmp_path])[0][0].notes == []


def test_a_lone_run_without_an_episode_has_a_page(tmp_path):
    write_run(tmp_path / "run", [], steps=300)
    assert command(["report", str(tmp_path / "run"), "--out", str(tmp_path / "page.html")]) == 0
    assert "No run has finished an episode" in (tmp_path / "page.html").read_text()


def test_a_report_replaces_no_one_elses_file(tmp_path, capsys):
    write_run(tmp_path / "run", [1] * 100)
    (tmp_path / "mine.html").write_text("mine")
    assert command(["report", str(tmp_path / "run"), "--out", str(tmp_path / "mine.html")]) == 2
    assert "no report wrote it" in capsys.readouterr().err
    assert (tmp_path / "mine.html").read_text() == "mine"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of two games, with awkward names."""
    folder = tmp_path_factory.mktemp("report")
    maze = {"preset": "combined", "figures": {"cells": [0, 1, 2], "cells_visited": 3}}
    for seed, name in enumerate(NAMES):
        write_run(folder / "runs" / name, range(seed, 200 + seed), seed=seed, **maze)
    stage = {"distance": 700, "world": 1, "stage": 2, "flags": 1}
    write_run(folder / "runs" / "mario", range(100), env="SuperMarioBros-v0", figures=stage)
    words = ["report", folder / "runs", "--out", folder / "page.html", "--figures", folder / "out"]
    assert command(list(map(str, words))) == 0
    return folder


def test_names_stay_text_in_the_csv_and_figures_are_exported(report):
    with (report / "out" / "runs.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["run"]: row for row in csv.DictReader(file)}
    assert rows.keys() == {f"'{NAMES[0]}", *NAMES[1:], "mario"}
    assert rows["mario"]["furthest_stage"] == "World 1-2"
    pictures = list((report / "out").glob("*.png"))
    assert any("coverage" in path.name for path in pictures)
    for path in pictures:
        assert path.read_bytes().startswith(b"\x89PNG")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_the_page_opens_in_a_browser_without_an_error_or_a_request(report):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "This test needs Chromium on the PATH."
    address, problems, requests = (report / "page.html").as_uri(), [], []
    with sync_playwright() as playwright:
        # The browser's own look-ups, such as for updates, must not leave the machine.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=chromium, args=offline).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        names = page.locator("table.runs td:first-child").all_inner_texts()
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert sorted(names) == sorted([*NAMES, "mario"])
    assert len(widths) == len(list((report / "out").glob("*.png")))
    assert min(widths) > 0
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_figures_hold_only_the_last_report_and_the_users_files(tmp_path):
    write_group(tmp_path / "runs/a", [1], preset="ppo")
    write_group(tmp_path / "runs/b", [2], preset="rnd")
    figures = tmp_path / "figures"

    def write_report(directory):
        options = ["--out", str(tmp_path / "page.html"), "--figures", str(figures)]
        return command(["report", str(tmp_path / directory), *options])

    assert write_report("runs") == 0
    shutil.copy(figures / "differences.csv", figures / "table-2.csv")
    assert write_report("runs/a") == 0
    assert not (figures / "differences.csv").exists()
    assert (figures / "table-2.csv").exists()
    with (figures / "curves.csv").open("a") as table:
        table.write("my note\n")
    assert write_report("runs/a") == 2
    assert (figures / "curves.csv").read_bytes().endswith(b"my note\n")


def test_runs_that_differ_in_precision_are_two_groups(tmp_path):
    for precision, score in [("float32", 1), ("bfloat16", 5)]:
        write_group(tmp_path / precision, [score] * 2, learner={"precision": precision})
    groups = {row["group"]: (row["seeds"], row["iqm"]) for row in tables(tmp_path)["groups"]}
    assert groups == {"precision=float32": (2, 1), "precision=bfloat16": (2, 5)}


@pytest.mark.parametrize("are_sources_present", [True, False])
def test_seeds_with_their_own_pretrained_runs_are_one_group(tmp_path, are_sources_present):
    for preset, score in [("ppo", 1), ("rnd", 5)]:
        if are_sources_present:
            write_group(tmp_path / preset, [0] * 3, preset=preset)
        for seed in range(3):
            source = tmp_path / preset / f"seed{seed}"
            write_run(tmp_path / f"runs/{preset}{seed}", [score] * 100, seed=seed, init_from=source)
    rows = tables(tmp_path / "runs")["groups"]
    assert [(row["seeds"], row["iqm"]) for row in rows] == [(3, 5), (3, 1)]


@pytest.mark.parametrize(("status", "count"), [("running", 3), ("stopped", 1), ("finished", 1)])
def test_one_finished_trial_does_not_set_the_common_step(tmp_path, status, count):
    write_run(tmp_path / "trial", [0] * 10, seed=9)
    for seed in range(count):
        write_run(tmp_path / f"seed{seed}", [1] * 1000, seed=seed, status=status)
    (group,) = tables(tmp_path)["groups"]
    assert (group["compared_at_step"], group["iqm"], group["seeds_left_out"]) == (10_000, 1, 1)


def test_one_huge_score_does_not_cancel_later_ones(tmp_path):
    write_run(tmp_path / "run", [1e20] + [3] * 199)
    assert tables(tmp_path)["groups"][0]["iqm"] == 3


def test_the_backups_of_a_fetch_are_not_runs(tmp_path):
    for name in ("run", ".replaced/1/run", ".incoming/run"):
        write_run(tmp_path / name, [1] * 10)
    assert [run.name for run in find_runs([tmp_path])[0]] == ["run"]
