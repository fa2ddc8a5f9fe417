"""Flags, exit statuses and invalid input. No test here may start Ray."""

import re

import pytest

from cluster.storage.run_directory import lock_directory
from foray.cli.commands import run as run_command
from foray.config.loader import PRESETS

from runs import find_free_port


@pytest.fixture(autouse=True)
def forbid_ray(monkeypatch, tmp_path):
    monkeypatch.setattr("cluster.ray.driver.connect", lambda *_: pytest.fail("Ray was started"))
    monkeypatch.chdir(tmp_path)


def test_flags_set_their_config_fields(monkeypatch):
    configs = []
    summary = {"status": "finished", "steps": 1, "score": None}
    monkeypatch.setattr("foray.api.train", lambda config: configs.append(config) or summary)
    flags = "--steps 1e6 --out 007 --curiosity.weights 1 .5 --learner.clip null --agent.sees-action"
    assert (
        run_command(
            ["train", "burda", *flags.split(), "--emulator.kwargs", "{a: 1}", "--init-from=x"]
        )
        == 0
    )
    config = configs[0]
    assert (config.steps, config.out, config.curiosity.weights) == (10**6, "007", (1, 0.5))
    assert (config.learner.clip, config.agent.sees_action) == (None, True)
    assert (config.emulator.kwargs, config.init_from) == ({"a": 1}, "x")


@pytest.mark.parametrize(
    ("command_line", "pattern"),
    [
        ("trian", "'train'"),
        ("train multistp", "'multistep'"),
        ("train --env BreakoutNoFrameSkip-v4", "'BreakoutNoFrameskip-v4'"),
        ("train --env nowhere:Thing-v0", "working directory"),
        ("train --env CartPole-v1 --emulator.kwargs {mass:1}", "mass"),
        ("train --emulator.kwargs {noop_max:,}", "noop_max"),
        ("train --curiosity.wieghts 1", "'curiosity.weights'"),
        ("train --curiosity.distance sqared", "'squared'"),
        ("train --agent.encoder natur", "'nature'"),
        ("train --curiosity.reward rdn", "'rnd'"),
        ("train --curiosity.reward test_envs:gymnasium", "subclass of foray.IntrinsicReward"),
        ("train --curiosity.reward disagreement:Disagreement", "needs vector observations"),
        ("train --steps -5", "steps"),
        ("train --steps 1.5", "steps"),
        ("train --steps inf", "steps"),
        ("train --learner.learning_rate -1e-4", "learner.learning_rate"),
        ("train --learner.clip nan", "finite"),
        ("train --curiosity.weights 1 inf", "finite"),
        ("train --curiosity.weights 1 -1", "curiosity.weights.*-1"),
        ("train --curiosity.weights 0 0", "curiosity.weights.* 0"),
        ("train --curiosity.weights" + " 1" * 65, "curiosity.weights.*64.*65"),
        ("train --curiosity.actions imagined", "agent.encoder"),
        ("train --learner.intrinsic_weight 0", r"extrinsic_weight.*intrinsic_weight"),
        (
            "train combined --learner.extrinsic_weight 0 --learner.intrinsic_half_life null",
            "sees_reward",
        ),
        ("train --envs 30 --rollout.group_size 16", r"envs\W+30.*group_size\W+16"),
        (
            "train --envs 128 --rollout.groups_per_update 2 --rollout.lag 1",
            r"rollout\.lag( to| ?>=) ?3",
        ),
        ("train --rollout.order arrival", "groups_per_update"),
        ("train --mirror sftp://me:secret@host/run", "mirror.*password"),
        ("train --actors 3", "group_size"),
        ("train surprise --env Pendulum-v1", "Pendulum-v1.*image|image.*Pendulum-v1"),
        ("train --init-from nowhere", "not a run directory"),
        ("train --config nowhere.yaml", "No such file"),
        ("train --out /proc/foray", "Cannot write"),
        ("resume nowhere", "not a run directory"),
        ("resume nowhere --seed 1", "does not take --seed"),
    ],
)
def test_invalid_input_exits_2_and_writes_nothing(tmp_path, capsys, command_line, pattern):
    assert run_command(command_line.split()) == 2
    assert re.search(pattern, capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_a_batch_above_the_memory_limit_is_rejected(capsys):
    assert run_command(["train", "--envs=65536", "--rollout.unroll=512", "--out=run"]) == 2
    assert "64 GB" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "summary.json"])
def test_a_directory_with_unrelated_files_is_not_modified(tmp_path, capsys, name):
    (tmp_path / name).write_text("{}")
    for output_path in (tmp_path, tmp_path / name):
        assert run_command(["train", "--out", str(output_path)]) == 2
    assert f"other than a Foray run ({name})" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_locked_directory_is_rejected(tmp_path, capsys):
    with lock_directory(tmp_path):
        assert run_command(["train", "--out", str(tmp_path)]) == 2
    assert "in use by another run" in capsys.readouterr().err


def test_presets_lists_every_preset(capsys):
    assert run_command(["presets"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(PRESETS)


def test_a_module_that_shadows_a_package_is_reported(tmp_path, spawn):
    (tmp_path / "learner.py").write_text("raise SystemExit('ran')")
    process = spawn("train")
    assert "learner.py shadows Foray's package" in process.communicate()[0]
    assert process.returncode == 2


def test_an_unreachable_ray_address_is_rejected_before_connecting(monkeypatch, capsys):
    address = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr("cluster.ray.connection._is_connected", lambda: False)
    assert run_command(["train"]) == 2
    assert re.search(f"{address}.*Connection refused", capsys.readouterr().err)
