"""How `foray.train` chooses the run directory."""

from pathlib import Path

import pytest

from foray.cli.commands import run as run_command

from runs import QUICK_SETTINGS, format_flags

LOCAL_SETTINGS = QUICK_SETTINGS | {"cluster.backend": "local", "steps": 128}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORAY_RUNS", raising=False)


@pytest.mark.slow
def test_the_default_directory_does_not_depend_on_key_order_or_number_format():
    command = [
        "train",
        "ppo",
        *format_flags(LOCAL_SETTINGS | {"env": "FrozenLake-v1"}),
        "--emulator.kwargs",
    ]
    for kwargs in (
        "{success_rate: 1, map_name: 4x4}",
        "{map_name: 4x4, success_rate: 1}",
        "{map_name: 4x4, success_rate: 1.0}",
    ):
        assert run_command([*command, kwargs]) == 0
    assert len(list(Path("runs").iterdir())) == 1
