"""`cluster.backend: local` gives the same results as Ray, in the calling process."""

import subprocess
import sys

import pytest
import torch

import foray
from foray.cli.commands import run
from foray.sweep import run_sweep

from paths import CLEAN_ENV_VARS, SUPPORT
from runs import (
    QUICK_SETTINGS,
    assert_steps_increase,
    format_flags,
    read_jsonl,
    read_summary,
    train,
)

LOCAL_SETTINGS = {"cluster.backend": "local"}
ATARI_SETTINGS = {"env": "BreakoutNoFrameskip-v4", "emulator.max_episode_steps": 10, "steps": 192}
PARTIAL_BATCH_SETTINGS = {"rollout.group_size": 2, "rollout.groups_per_update": 3, "rollout.lag": 2}
PARTIAL_BATCH_SETTINGS |= {"rollout.unroll": 8}
LEARNER_SETTINGS = {"learner.threads": 2, "learner.passes": 1, "curiosity.width": 32}


@pytest.mark.usefixtures("local_cluster")
@pytest.mark.parametrize(
    ("preset", "settings", "actor_count"),
    [
        ("multistep", ATARI_SETTINGS | PARTIAL_BATCH_SETTINGS | LEARNER_SETTINGS, 2),
        ("combined", {"env": "test_envs:Noise-v0", "emulator.image_size": 36, "steps": 384}, 1),
    ],
    ids=["multistep", "combined"],
)
def test_backends_write_identical_runs_and_resume_across_backends(
    tmp_path, preset, settings, actor_count
):
    ray_directory, local_directory = tmp_path / "ray", tmp_path / "local"
    ray_summary = train(ray_directory, preset, actors=actor_count, **settings)
    local_summary = train(local_directory, preset, **settings | LOCAL_SETTINGS)
    assert ray_summary["weights_sha256"] == local_summary["weights_sha256"]
    assert ray_summary.keys() == local_summary.keys()
    assert {path.name for path in ray_directory.iterdir()} == {
        path.name for path in local_directory.iterdir()
    }
    assert read_jsonl(ray_directory)[-1].keys() == read_jsonl(local_directory)[-1].keys()

    steps = 2 * settings["steps"]
    assert run(["resume", str(ray_directory), f"--steps={steps}", "--cluster.backend=local"]) == 0
    resumed_summary = foray.resume(
        local_directory, steps=steps, actors=1, backend="ray", quiet=True
    )
    assert (
        resumed_summary["weights_sha256"]
        == read_summary(ray_directory)["weights_sha256"]
        != local_summary["weights_sha256"]
    )
    assert read_jsonl(ray_directory, "episodes") == read_jsonl(local_directory, "episodes") != []
    assert_steps_increase(ray_directory)


@pytest.mark.slow
def test_breakpoints_work_in_env_and_reward_and_ray_is_not_imported(tmp_path):
    settings = (
        QUICK_SETTINGS
        | LOCAL_SETTINGS
        | {"env": "test_envs:Debugged-v0", "steps": 1, "out": tmp_path / "run"}
    )
    settings["curiosity.reward"] = "test_rewards:Debugged"
    pdb_commands = ["p type(self).__name__, self.cue < 2", "c", "p batch.env_ids.tolist()"]
    pdb_commands += [
        "p 'ray' in __import__('sys').modules, __import__('psutil').Process().children()"
    ]
    result = subprocess.run(
        [sys.executable, "-m", "foray", "train", *format_flags(settings)],
        input="\n".join([*pdb_commands, "c", ""]),
        env=CLEAN_ENV_VARS | {"PYTHONPATH": str(SUPPORT)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    for expected in ("('Debugged', True)", str(list(range(8))), "(False, [])", "Finished at step"):
        assert expected in result.stdout


def test_pytorch_state_is_restored_and_ray_address_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:1")
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    thread_count, random_state = torch.get_num_threads(), torch.get_rng_state()
    result = train(tmp_path, steps=512, **LOCAL_SETTINGS, **{"learner.threads": thread_count + 1})
    assert result["bottleneck"] in ("learner", "actors")
    assert (torch.get_num_threads(), torch.backends.cudnn.deterministic) == (thread_count, False)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_env_exception_propagates_to_the_caller(tmp_path):
    (tmp_path / "trigger").write_text("raise")
    kwargs = {"trigger": str(tmp_path / "trigger"), "once": False}
    faulty_settings = {"env": "test_envs:Faulty-v0", "emulator.kwargs": kwargs}
    with pytest.raises(ZeroDivisionError, match="injected fault"):
        train(tmp_path / "run", **faulty_settings | LOCAL_SETTINGS)
    assert read_summary(tmp_path / "run")["status"] == "failed"


@pytest.mark.parametrize(
    "name", ["actors", "cluster.actor_timeout", "cluster.placement_timeout", "cluster.gpu_share"]
)
def test_ray_only_settings_are_rejected(name):
    with pytest.raises(foray.InputError, match=f"{name}=.* only to Ray"):
        foray.make_config(**LOCAL_SETTINGS, **{name: 2 if name == "actors" else 0.5})


@pytest.mark.slow
def test_sweep_runs_sequentially(tmp_path):
    sweep_path = tmp_path / "sweep.yaml"
    settings = (
        QUICK_SETTINGS | LOCAL_SETTINGS | {"preset": "ppo", "steps": 256, "grid": {"seed": [0, 1]}}
    )
    sweep_path.write_text("\n".join(f"{name}: {value}" for name, value in settings.items()))
    with pytest.raises(foray.InputError, match="--parallel 2 needs Ray"):
        run_sweep(sweep_path, tmp_path / "runs", parallel=2)
    run_sweep(sweep_path, tmp_path / "runs")
    summaries = [read_summary(path.parent) for path in (tmp_path / "runs").glob("*/summary.json")]
    results = [(summary["status"], summary["wire_bytes_per_step"]) for summary in summaries]
    assert results == [("finished", 0)] * 2
