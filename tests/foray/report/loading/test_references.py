"""Published scores: which runs they are shown for, and how."""

import pytest
from matplotlib.figure import Figure

from foray.report import write_report
from foray.report.loading.references import read_references
from foray.report.plots.references import draw_references

BREAKOUT, CORRIDOR = "BreakoutNoFrameskip-v4", "MiniGrid-KeyCorridorS3R3-v0"
RANDOM, BURDA = "Random policy", "One-step curiosity (Burda et al. 2019)"


@pytest.mark.parametrize(
    ("preset", "env", "settings", "expected_methods"),
    [
        ("multistep", BREAKOUT, {}, {RANDOM, BURDA}),
        ("ppo", BREAKOUT, {}, {RANDOM}),
        ("rnd", BREAKOUT, {}, {RANDOM}),
        ("multistep", "ALE/Breakout-v5", {}, {RANDOM}),
        ("multistep", BREAKOUT, {"emulator.max_episode_steps": 100}, set()),
        ("multistep", BREAKOUT, {"emulator.frame_skip": 2}, set()),
        ("multistep", BREAKOUT, {"emulator.kwargs": {"full_action_space": True}}, set()),
        ("rnd", CORRIDOR, {}, {"RIDE", "RND", "ICM"}),
        ("rnd", f"minigrid:{CORRIDOR}", {}, {"RIDE", "RND", "ICM"}),
        ("ppo", f"envpool/{CORRIDOR}", {}, {"No intrinsic reward"}),
        ("multistep", CORRIDOR, {}, set()),
        ("rnd", "CartPole-v1", {}, set()),
    ],
)
def test_references_match_the_environment_and_the_reward_setting(
    tmp_path, write_run, build_tables, preset, env, settings, expected_methods
):
    write_run(tmp_path / "run", [1] * 10, preset=preset, env=env, **settings)
    assert {row["group"] for row in build_tables(tmp_path)["references"]} == expected_methods


def test_each_score_has_either_a_step_count_or_a_budget():
    for reference in read_references():
        assert all((step is None) == bool(reference.budget) for step, _ in reference.scores)


def test_only_scores_near_the_runs_steps_are_drawn():
    axes = Figure().add_subplot()
    references = [reference for reference in read_references() if BREAKOUT in reference.envs]
    caption = draw_references(axes, references, max_run_steps=400_000)
    random_line, marks = axes.lines
    assert list(random_line.get_ydata()) == [1.7, 1.7]
    assert marks.get_xydata().tolist() == [[250_000, 2.1], [500_000, 6.2]]
    assert all(reference.source in caption for reference in references)


@pytest.mark.slow
def test_page_shows_approximate_scores_with_their_source(tmp_path, write_run):
    write_run(tmp_path / "run", [1] * 10, env="SpaceInvadersNoFrameskip-v4")
    write_report([tmp_path / "run"], tmp_path / "page.html", figures=tmp_path / "out")
    page = (tmp_path / "page.html").read_text()
    for text in ("≈ 200", "<b>148</b>", "1,000,000", "No sticky actions", "github.com/denncli"):
        assert text in page
    assert RANDOM in next((tmp_path / "out").glob("*-score.svg")).read_text()
