"""`foray sweep`, from the sweep file to the report."""

import json
import os
import signal

import pytest

import foray
from cluster.ray.sweep_allocator import SweepResourceAllocator, count_slots
from foray.cli.commands import run as run_command

from runs import QUICK_SETTINGS, assert_steps_increase, read_summary, wait_until

GRID = "grid:\n  curiosity.weights: [[1], [1, 0.2]]\n  seed: [0, 1]\n"
RUN_NAMES = ["weights=1,seed=0", "weights=1+0.2,seed=0", "weights=1,seed=1", "weights=1+0.2,seed=1"]


def write_sweep_file(directory, text, **settings):
    shared = "".join(
        f"{name}: {json.dumps(value)}\n" for name, value in (QUICK_SETTINGS | settings).items()
    )
    (directory / "grid.yaml").write_text(shared + text)
    return directory / "grid.yaml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must define `grid` or `variants`"),
        ("grid: {sed: [0, 1]}", "seed"),
        ("grid: {seed: 3}", "must be a list"),
        ("grid: {learner.clip: {min: 0.1, max: 0.3}}", "A range needs `search"),
        ("grid: {seed: [1, 1]}", "2 times"),
        ("grid: {curiosity.weights: [1, 0.2]}", "a list of lists"),
        ("grid: {learner.clip: [0.1, -1]}", "Run clip=-1"),
        ("grid: {envs: [2, 4]}", "both in `grid` and outside it"),
        ("variants: {good: , bad: {env: Breakuot-v4}}", "Run bad"),
        (f"grid: {{seed: {[*range(101)]}, steps: {[*range(1, 101)]}}}", "the limit is 10,000"),
    ],
)
def test_invalid_sweep_is_rejected_before_anything_is_written(tmp_path, capsys, text, message):
    assert (
        run_command(
            ["sweep", str(write_sweep_file(tmp_path, text)), "--out", str(tmp_path / "out")]
        )
        == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_dry_run_lists_the_runs_and_writes_nothing(tmp_path, capsys):
    file = write_sweep_file(tmp_path, GRID, steps=1000)
    assert run_command(["sweep", str(file), "--out", str(tmp_path / "out"), "--dry-run"]) == 0
    *runs, total = capsys.readouterr().out.splitlines()
    assert [line.partition(":")[0] for line in runs] == RUN_NAMES
    assert "4,000 steps remaining" in total
    assert not (tmp_path / "out").exists()


def test_runs_are_allocated_cores_and_gpu_fractions():
    configs = [foray.make_config()] * 100
    assert count_slots(configs, core_count=2, gpu_count=0, is_local_cluster=True) == 1
    assert count_slots(configs, core_count=64, gpu_count=0, is_local_cluster=True) == 21
    assert count_slots(configs, core_count=8, gpu_count=2, is_local_cluster=False) == 8
    allocator = SweepResourceAllocator(slot_count=6, gpu_count=2, is_local_cluster=False)
    assert allocator.apply_resource_limits(configs[0]).cluster.gpu_share == 0.3333


@pytest.mark.usefixtures("local_cluster")
def test_interrupted_sweep_resumes_and_writes_its_report(tmp_path, spawn, capsys):
    output_directory = tmp_path / "out"
    variants = {
        f"clip{clip}-seed{seed}": {"learner.clip": clip, "seed": seed}
        for seed in (0, 1)
        for clip in (0.1, 0.2)
    }
    run_paths = [output_directory / name for name in variants]
    settings = {"preset": "ppo", "actors": 1, "cluster.dashboard": False, "variants": variants}
    # Unbounded at first, so that no run can finish before the signal.
    file = write_sweep_file(tmp_path, "", steps=10**9, **settings)
    argv = ["sweep", str(file), "--out", str(output_directory), "--parallel", "2"]
    process = spawn(*argv)
    wait_until(lambda: all(read_summary(path)["steps"] for path in run_paths[:2]))
    os.killpg(process.pid, signal.SIGINT)
    assert "Run the same command to resume the sweep" in process.communicate()[0]
    assert process.returncode == 0
    summaries = [read_summary(path) for path in run_paths]
    assert [summary.get("status") for summary in summaries] == ["stopped", "stopped", None, None]

    # Only the first run resumes on Ray, where starting a run takes seconds.
    for path in run_paths[1:]:
        variants[path.name]["cluster.backend"] = "local"
    steps = max(summary["steps"] for summary in summaries) + 256
    write_sweep_file(tmp_path, "", steps=steps, **settings)
    assert run_command(argv) == 0
    assert f"from step {summaries[0]['steps']:,}" in capsys.readouterr().out
    for path in run_paths:
        summary = read_summary(path)
        assert (summary["status"], summary["steps"]) == ("finished", steps)
        assert_steps_increase(path)
    page = (output_directory / "report.html").read_text()
    assert "4 runs in 2 groups" in page
    assert "Too few seeds" in page


@pytest.mark.usefixtures("local_cluster")
def test_failed_run_does_not_stop_the_next_run(tmp_path, capsys):
    text = "variants: {bad: {learner.learning_rate: 1e30}, good: }"
    file = write_sweep_file(tmp_path, text, preset="ppo", steps=512, actors=1)
    output_directory = tmp_path / "out"
    assert run_command(["sweep", str(file), "--out", str(output_directory), "--parallel=1"]) == 1
    assert "1 of 2 runs failed: bad" in capsys.readouterr().err
    statuses = [read_summary(output_directory / name)["status"] for name in ("bad", "good")]
    assert statuses == ["failed", "finished"]
    assert "bad failed: " in (output_directory / "report.html").read_text()
