"""The files and commands of docs/tutorial.md, with fewer steps and seeds."""

import re
import shlex
import sys

import pytest

import foray
from foray.cli.commands import run as run_command

from paths import REPOSITORY

SHORT_FORMS = {
    "--steps 2e4": "--steps 1024 --rollout.unroll 32 --emulator.warmup_steps 64",
    "steps: 2e5": (
        "steps: 512\nenvs: 4\ncluster.backend: local\nrecord.log_steps: 256\n"
        "emulator.warmup_steps: 64\nemulator.max_episode_steps: 20\nlearner.minibatches: 1"
    ),
    "[0, 1, 2, 3, 4]": "[0]",
    "--out debug": "--out debug --emulator.max_episode_steps 20",
}


@pytest.mark.slow
def test_tutorial_runs_from_its_files_to_a_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    text = (REPOSITORY / "docs" / "tutorial.md").read_text()
    for original, short_form in SHORT_FORMS.items():
        assert original in text
        text = text.replace(original, short_form)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            assert run_command(shlex.split(block.replace("\\\n", ""))[1:]) == 0
        else:
            (tmp_path / {"python": "idea.py", "yaml": "compare.yaml"}[language]).write_text(block)
    assert {"changed_fraction", "intrinsic_reward", "success"} <= {*foray.read_metrics("debug")}
    assert len(list(tmp_path.glob("comparison/*/summary.json"))) == 3
    assert {path.suffix for path in tmp_path.glob("figures/*-score.*")} == {".pdf", ".png", ".svg"}
