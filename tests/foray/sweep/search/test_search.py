"""Hyperparameter search through `foray sweep`, on a task whose optimum is known."""

import csv
import json
import signal
import sys
from statistics import fmean

import pytest

import foray
from cluster.storage.run_directory import RunDirectory
from foray.cli.commands import run as run_command
from foray.sweep.search.space import parse_search_space
from foray.sweep.search.study import SearchStudy

from paths import REPOSITORY
from quadratic_env import OPTIMUM
from runs import QUICK_SETTINGS, assert_steps_increase, read_jsonl, read_summary, wait_until

SETTINGS = QUICK_SETTINGS | {
    "preset": "ppo",
    "env": "quadratic_env:Quadratic-v0",
    "steps": 256,
    "cluster.backend": "local",
    "record.log_steps": 128,
    "learner.passes": 1,
}
X_RANGE = "emulator.kwargs: {x: {min: -10, max: 10}}"


def format_search(grid=X_RANGE, search="trials: 3", extra="", **settings):
    shared = "".join(
        f"{name}: {json.dumps(value)}\n" for name, value in (SETTINGS | settings).items()
    )
    return f"{shared}search: {{{search}}}\ngrid: {{{grid}}}\n{extra}"


def write_search(directory, *arguments, **settings):
    """Write the sweep file, and return the command's arguments."""
    (directory / "search.yaml").write_text(format_search(*arguments, **settings))
    return ["sweep", str(directory / "search.yaml"), "--out", str(directory / "out")]


def read_trials(directory):
    with (directory / "out" / "trials.csv").open(newline="") as file:
        return sorted(csv.DictReader(file), key=lambda row: int(row["trial"]))


def get_run_path(directory, number, seed=0):
    return directory / "out" / f"trial-{int(number):04d},seed={seed}"


def get_x(row):
    return float(row["emulator.kwargs.x"])


def sample_values(directory, count, search):
    """Open the study, and complete `count` more trials with the value (x - 3)², without runs."""
    directory.mkdir(exist_ok=True)
    space = parse_search_space(format_search(search=f"trials: 99, {search}").encode(), "file")
    study = SearchStudy(space, directory, read_only=False)
    first_number = len(study.list_trials())
    for number in range(first_number, first_number + count):
        x = study.start_trial(number)["emulator.kwargs.x"]
        study.complete_trial(number, (x - OPTIMUM) ** 2)
    return [trial.point["emulator.kwargs.x"] for trial in study.list_trials()]


@pytest.fixture
def reported_names(monkeypatch):
    """Record the names of the reported runs, instead of rendering the report."""
    names = []

    def record_names(paths, _):
        names[:] = [path.name for path in paths]

    monkeypatch.setattr("foray.report.write_report", record_names)
    return names


@pytest.mark.parametrize(
    ("grid", "search", "message"),
    [
        (X_RANGE, "", "search: trials is missing"),
        (X_RANGE, "trials: 0", "search: trials is invalid"),
        (X_RANGE, "trials: true", "trials cannot be True"),
        (X_RANGE, "trails: 3", "The nearest is 'trials'"),
        (X_RANGE, "trials: 3, objective: entropy", "needs search.direction"),
        (f"{X_RANGE}, seed: [0, 1]", "trials: 5001", "the limit is 10,000"),
        (f"{X_RANGE}, seed: [1, 1]", "trials: 3", "duplicate"),
        ("seed: [0, 1]", "trials: 3", "needs a range"),
        ("seed: {min: 0, max: 9}", "trials: 3", "seed must be a list"),
        ("mirror: [a, b]", "trials: 3", "same in every trial"),
        ("learner.clip: {min: 0.3, max: 0.1}", "trials: 3", "needs min < max"),
        ("learner.clip: {min: 0.1}", "trials: 3", "max is missing"),
        ("learner.clip: {min: 0.1, max: .nan}", "trials: 3", "max is invalid"),
        ("learner.clip: {low: 0.1, high: 1}", "trials: 3", "The keys are min, max, log, integer"),
        ("learner.clip: {min: 0, max: 1, log: true}", "trials: 3", "needs min > 0"),
        ("learner.clip: {min: -1, max: 1}", "trials: 3", "No valid trial with learner.clip=-1"),
        ("learner.clip: [0.1, -1]", "trials: 3", "No valid trial with learner.clip=-1"),
        ("rollout.lag: {min: 1, max: 2.5}", "trials: 3", "is an integer range"),
        ("agent.lstm_size: {min: 1, max: 2}", "trials: 3", "Unknown key"),
        ("agent.encoder: {min: 1, max: 2}", "trials: 3", "is not a number"),
        ("record.keep: {min: 2, max: 9}", "trials: 3", "does not change what is learned"),
        ("curiosity.width: {min: 8, max: 64}", "trials: 3", "would have no effect"),
        ("emulator.image_size: {min: 42, max: 64}", "trials: 3", "would have no effect"),
        ("emulator.kwargs: {y: {min: 0, max: 1}}", "trials: 3", "'y'"),
    ],
)
def test_invalid_search_is_rejected_before_anything_is_written(
    tmp_path, capsys, grid, search, message
):
    assert run_command(write_search(tmp_path, grid, search)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_fixed_setting_that_no_trial_reads_is_rejected(tmp_path, capsys):
    assert run_command(write_search(tmp_path, **{"curiosity.width": 8})) == 2
    assert "curiosity.width would have no effect" in capsys.readouterr().err


def test_missing_optuna_names_the_extra(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert run_command(write_search(tmp_path)) == 2
    assert "foray-rl[search]" in capsys.readouterr().err


def test_dry_run_of_the_example_lists_the_space_and_writes_nothing(tmp_path, capsys):
    file = REPOSITORY / "examples" / "search.yaml"
    assert run_command(["sweep", str(file), "--out", str(tmp_path / "out"), "--dry-run"]) == 0
    output = capsys.readouterr().out
    assert "learner.learning_rate: 1e-05 to 0.01 (log)" in output
    assert "learner.passes: 1 to 8 (linear, integer)" in output
    assert "20 of 20 trials remaining, at most 4,000,000 steps" in output
    assert not (tmp_path / "out").exists()


def test_variant_omits_a_searched_setting_that_it_does_not_read():
    variants = "variants: {off: , on: {preset: multistep}}"
    text = format_search("curiosity.width: {min: 8, max: 64}", extra=variants)
    space = parse_search_space(text.encode(), "file")
    assert space.make_settings({"variant": "on", "curiosity.width": 9})[0]["curiosity.width"] == 9
    assert "curiosity.width" not in space.make_settings({"variant": "off", "curiosity.width": 9})[0]


def test_samples_follow_the_scale_and_type_of_each_axis(tmp_path):
    grid = (
        "learner.learning_rate: {min: 1e-8, max: 1, log: true}, learner.clip: {min: 1e-8, max: 1}, "
        "rollout.lag: {min: 1, max: 3}, curiosity.weights: [[1], [1, 0.2]]"
    )
    space = parse_search_space(format_search(grid).encode(), "file")
    study = SearchStudy(space, tmp_path, read_only=True)
    points = [study.start_trial(number) for number in range(40)]
    assert 10 < sum(point["learner.learning_rate"] < 1e-4 for point in points) < 30
    assert 10 < sum(point["learner.clip"] < 0.5 for point in points) < 30
    assert {repr(point["rollout.lag"]) for point in points} == {"1", "2", "3"}
    assert {tuple(point["curiosity.weights"]) for point in points} == {(1,), (1, 0.2)}


@pytest.mark.slow
def test_samples_depend_on_the_seed_and_direction_and_not_on_restarts(tmp_path):
    expected = sample_values(tmp_path / "a", 20, "direction: minimize")
    maximizing = sample_values(tmp_path / "d", 20, "direction: maximize")
    near, far = (fmean(abs(x - OPTIMUM) for x in xs[5:]) for xs in (expected, maximizing))
    # A uniform sample's mean distance is 5.45.
    assert near < 5.45 < far
    sample_values(tmp_path / "b?%{}", 3, "direction: minimize")
    assert sample_values(tmp_path / "b?%{}", 5, "direction: minimize") == expected[:8]
    assert sample_values(tmp_path / "c", 1, "seed: 1") != expected[:1]


@pytest.mark.slow
def test_search_finds_the_optimum_and_writes_a_config_that_trains(tmp_path, reported_names):
    assert run_command(write_search(tmp_path, search="trials: 16")) == 0
    trials = read_trials(tmp_path)
    complete = [row for row in trials if row["status"] == "complete"]
    assert len(trials) == 16
    for row in complete:
        assert float(row["objective"]) == pytest.approx(-((get_x(row) - OPTIMUM) ** 2), abs=1e-4)
    best = max(complete, key=lambda row: float(row["objective"]))
    assert abs(get_x(best) - OPTIMUM) < 0.5
    assert reported_names[0] == get_run_path(tmp_path, best["trial"]).name
    argv = ["train", "--config", str(tmp_path / "out/best.yaml"), "--out", str(tmp_path / "run")]
    assert run_command(argv) == 0
    expected = read_summary(get_run_path(tmp_path, best["trial"]))
    assert read_summary(tmp_path / "run")["weights_sha256"] == expected["weights_sha256"]


@pytest.mark.slow
def test_pruned_trial_stops_with_a_checkpoint_and_is_not_compared(tmp_path):
    # The trainer reports at each milestone, so the stop does not depend on the machine's speed.
    settings = {"steps": 1280, "record.milestone_steps": 128}
    grid, search = f"{X_RANGE}, seed: [0, 1]", "trials: 4, startup_trials: 1"
    assert run_command(write_search(tmp_path, grid, search, **settings)) == 0
    trials, page = read_trials(tmp_path), (tmp_path / "out" / "report.html").read_text()
    assert {row["status"] for row in trials} == {"complete", "pruned"}
    for row in trials:
        path = get_run_path(tmp_path, row["trial"])
        assert (path.name in page) == (row["status"] == "complete")
        if row["status"] == "pruned":
            summary = read_summary(path)
            assert (summary["status"], row["objective"]) == ("stopped", "")
            assert 0.3 * 1280 <= summary["steps"] == int(row["steps"]) <= 0.5 * 1280
            assert max(RunDirectory(path).read_state().headers) == summary["steps"]
            assert not get_run_path(tmp_path, row["trial"], seed=1).exists()


@pytest.mark.slow
@pytest.mark.usefixtures("reported_names")
def test_objective_is_the_mean_over_seeds_and_a_misspelled_one_can_be_corrected(tmp_path, capsys):
    grid = "learner.learning_rate: {min: 1e-4, max: 1e-2}, seed: [4, 5]"
    search = "trials: 2, direction: minimize, objective: "
    env = "test_envs:Cue-v0"
    assert run_command(write_search(tmp_path, grid, search + "entrpy", env=env)) == 2
    assert "The nearest is 'entropy'" in capsys.readouterr().err
    assert [row["status"] for row in read_trials(tmp_path)] == ["unfinished"]
    assert run_command(write_search(tmp_path, grid, search + "entropy", env=env)) == 0
    trials = read_trials(tmp_path)
    for row in trials:
        values = [
            read_jsonl(get_run_path(tmp_path, row["trial"], s))[-1]["entropy"] for s in (4, 5)
        ]
        assert values[0] != values[1]
        assert float(row["objective"]) == fmean(values)
    best = min(trials, key=lambda row: float(row["objective"]))
    config = foray.make_config(file=tmp_path / "out" / "best.yaml")
    assert config.learner.learning_rate == float(best["learner.learning_rate"])


@pytest.mark.slow
@pytest.mark.usefixtures("reported_names")
def test_invalid_or_diverged_trial_fails_alone(tmp_path):
    # Of the group sizes, only 2 and 4 divide envs=8.
    grid = "rollout.group_size: {min: 2, max: 4}, learner.learning_rate: [1e-3, 1e30]"
    assert run_command(write_search(tmp_path, grid, "trials: 8, startup_trials: 8")) == 0
    outcomes = set()
    for row in read_trials(tmp_path):
        is_invalid, diverges = (
            row["rollout.group_size"] == "3",
            "e+30" in row["learner.learning_rate"],
        )
        expected = "must be a multiple" if is_invalid else "finite" if diverges else ""
        assert row["status"] == ("failed" if expected else "complete")
        assert expected in row["error"]
        outcomes.add(expected)
    assert len(outcomes) == 3


@pytest.mark.slow
@pytest.mark.usefixtures("reported_names")
def test_disk_error_leaves_the_trial_to_be_retried(tmp_path, capsys, monkeypatch):
    def raise_disk_error(*_):
        raise OSError("No space left on device")

    argv = write_search(tmp_path, search="trials: 1")
    with monkeypatch.context() as patch:
        patch.setattr("cluster.storage.recorder.Recorder.save", raise_disk_error)
        assert run_command(argv) == 1
    assert "interrupted these trials: [0]" in capsys.readouterr().err
    assert run_command(argv) == 0
    assert [row["status"] for row in read_trials(tmp_path)] == ["complete"]


@pytest.mark.usefixtures("reported_names")
def test_search_resumes_after_sigint_and_sigkill_and_extends(tmp_path, spawn, capsys):
    settings = {"steps": 12_800, "record.milestone_steps": 1280}
    argv, path = write_search(tmp_path, search="trials: 1", **settings), get_run_path(tmp_path, 0)
    process = spawn(*argv)
    wait_until(lambda: read_summary(path)["steps"])
    process.send_signal(signal.SIGINT)
    assert "Run the same command to resume" in process.communicate()[0]
    [interrupted], stopped = read_trials(tmp_path), read_summary(path)
    assert (process.returncode, interrupted["status"]) == (0, "unfinished")

    process = spawn(*argv)
    wait_until(lambda: read_summary(path)["steps"] > stopped["steps"] + 1280)
    process.kill()
    assert f"from step {stopped['steps']:,}" in process.communicate()[0]
    assert read_summary(path)["status"] == "running"

    assert run_command(write_search(tmp_path, X_RANGE.replace("-10", "-9"), **settings)) == 2
    assert "grid.emulator.kwargs.x was" in capsys.readouterr().err
    assert run_command(write_search(tmp_path, search="trials: 2", **settings)) == 0
    assert "from step" in capsys.readouterr().out
    first, second = read_trials(tmp_path)
    assert (first["status"], second["status"]) == ("complete", "complete")
    assert get_x(interrupted) == get_x(first) != get_x(second)
    assert read_summary(path)["id"] == stopped["id"]
    assert_steps_increase(path)


@pytest.mark.usefixtures("local_cluster", "reported_names")
def test_trials_run_concurrently_on_ray_and_divergence_fails_one(tmp_path, capsys):
    grid = "learner.learning_rate: [1e-3, 1e30]"
    argv = write_search(tmp_path, grid, "trials: 2", actors=1, **{"cluster.backend": "ray"})
    assert run_command([*argv, "--parallel", "2"]) == 0
    output = capsys.readouterr().out
    assert output.index("seed=0: Run directory", output.index("trial-0001")) < min(
        output.index(" is complete"), output.index(" failed: ")
    )
    statuses = {row["learner.learning_rate"]: row["status"] for row in read_trials(tmp_path)}
    assert statuses == {"0.001": "complete", "1e+30": "failed"}


@pytest.mark.slow
@pytest.mark.usefixtures("reported_names")
def test_trial_that_reaches_target_score_is_complete(tmp_path):
    argv = write_search(tmp_path, search="trials: 1", steps=10**6, target_score=-1e9)
    assert run_command(argv) == 0
    assert [row["status"] for row in read_trials(tmp_path)] == ["complete"]
    assert read_summary(get_run_path(tmp_path, 0))["steps"] < 10**6
