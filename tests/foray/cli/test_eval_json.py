"""`foray eval --json` writes only JSON to stdout."""

import json
import shutil
import subprocess
import sys

import pytest

from foray.cli.commands import run as run_command

from paths import FORMAT_1_RUN

PRINTING_MODULE = """
import ctypes, os, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
print("from Python")
os.system("echo from a subprocess")
ctypes.CDLL(None).puts(b"from C")
gymnasium.register("Printing-v0", CartPoleEnv, max_episode_steps=500)
"""


@pytest.mark.slow
def test_output_of_an_env_module_goes_to_stderr(tmp_path):
    run = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    (tmp_path / "printing.py").write_text(PRINTING_MODULE)
    arguments = ["eval", run, "--json", "--episodes=1", "--env=printing:Printing-v0"]
    result = subprocess.run(
        [sys.executable, "-m", "foray", *arguments], cwd=tmp_path, capture_output=True, check=True
    )
    assert json.loads(result.stdout)["step"] == 256
    assert result.stderr.count(b"from ") == 3


def test_a_non_finite_metric_is_null(monkeypatch, capsys):
    episodes = [{"score": 1.0, "timed_out": False, "ratio": x} for x in (float("nan"), 1.0)]
    monkeypatch.setattr("actors.evaluator.Evaluator.run_episodes", lambda *_: episodes)
    assert run_command(["eval", str(FORMAT_1_RUN), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [episode["ratio"] for episode in result["episodes"]] == [None, 1.0]
    assert (result["mean"], result["figures"]) == (1, {})


def test_an_interrupt_prints_no_result_and_exits_130(monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("actors.evaluator.Evaluator.run_episodes", raise_interrupt)
    assert run_command(["eval", str(FORMAT_1_RUN), "--json"]) == 130
    assert capsys.readouterr().out == ""
