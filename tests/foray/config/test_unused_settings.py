"""A setting that would have no effect is rejected, except in a saved config."""

import shutil
from pathlib import Path

import pytest

import foray
from foray.cli.commands import run as run_command

from paths import FORMAT_1_RUN


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORAY_RUNS", raising=False)


@pytest.mark.parametrize(
    "command_line",
    [
        "ppo --curiosity.weights 1 0.5",
        "ppo --learner.intrinsic_discount 0.5",
        "multistep --learner.extrinsic_scaling none",
        "rnd --curiosity.features vae",
        "a3c --tasks.replay_steps 100",
        "unreal --tasks.decoder_width 8",
        "surprise --tasks.explorer_epsilon 0.5",
        "multistep-paper --agent.layer_norm true",
        "ppo --learner.minibatches 64",
        "multistep --curiosity.eta 2",
        "multistep --learner.intrinsic_weight 0.5",
        "ppo --emulator.image_size 42 --env CartPole-v1",
    ],
)
def test_an_unused_setting_is_rejected(command_line, capsys):
    assert (
        run_command(["train", *command_line.split(), "--cluster.backend=local", "--steps=1"]) == 2
    )
    assert f"{command_line.split()[1][2:]} would have no effect" in capsys.readouterr().err


def test_a_saved_config_with_an_unused_setting_stays_valid():
    run = Path(shutil.copytree(FORMAT_1_RUN, "run"))
    text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(text.replace("decoder_width: 16", "decoder_width: 8"))
    assert foray.make_config(file=run / "config.yaml").tasks.decoder_width == 8
    assert foray.resume(run, backend="local", quiet=True)["status"] == "finished"


@pytest.mark.parametrize(
    ("text", "exit_status"),
    [
        ("grid: {preset: [ppo, multistep]}\ncuriosity.width: 16", 0),
        ("grid: {preset: [ppo, a3c]}\ncuriosity.width: 16", 2),
        ("grid: {preset: [ppo, multistep], curiosity.width: [16, 512]}", 2),
        ("variants: {a: {preset: ppo}, b: {preset: ppo, curiosity.eta: 2}}", 2),
    ],
)
def test_a_sweep_cannot_vary_an_unused_setting(text, exit_status, capsys):
    Path("grid.yaml").write_text(f"env: CartPole-v1\n{text}")
    assert run_command(["sweep", "grid.yaml", "--out=out", "--dry-run"]) == exit_status
    assert ("no effect" in capsys.readouterr().err) == bool(exit_status)
