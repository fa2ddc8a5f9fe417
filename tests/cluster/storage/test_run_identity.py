"""A run keeps its settings and results, and opening it executes none of its files."""

import json
import os
import shutil
import sys

import pytest

import foray
from actors.envs.backends import gymnasium as gymnasium_backend
from foray.cli.commands import run as run_command
from foray.report.loading.discovery import find_runs

from paths import FORMAT_1_RUN
from runs import QUICK_SETTINGS, read_files, read_summary, train_locally

PAYLOAD = "import pathlib; pathlib.Path(__file__).with_name('executed').touch()\n"


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("template")
    train_locally(path, env="CartPole-v1")
    return path


@pytest.fixture
def run_path(tmp_path, template_path):
    return shutil.copytree(template_path, tmp_path / "run")


def edit_config(directory, old, new):
    text = (directory / "config.yaml").read_text()
    assert old in text
    (directory / "config.yaml").write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"), [("CartPole-v1", "CartPole-v0"), ("seed: 0", "seed: 5"), ("lag: 1", "lag: 2")]
)
def test_an_edited_config_is_rejected(run_path, old, new):
    settings = find_runs([run_path])[0][0].settings
    edit_config(run_path, old, new)
    expected = read_files(run_path)
    for open_run in (foray.resume, foray.evaluate, foray.load):
        with pytest.raises(foray.InputError, match=f"{new.split()[-1]} in the config"):
            open_run(run_path)
    assert read_files(run_path) == expected
    assert find_runs([run_path])[0][0].settings == settings


def test_an_edited_env_of_a_format_1_run_is_rejected(tmp_path):
    run_path = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    edit_config(run_path, "CartPole-v1", "CartPole-v0")
    with pytest.raises(
        foray.InputError, match="CartPole-v1 in the saved run, CartPole-v0 in the config"
    ):
        foray.resume(run_path, backend="local")


@pytest.mark.slow
def test_another_runs_checkpoint_is_rejected(tmp_path, run_path):
    train_locally(tmp_path / "other", env="CartPole-v1", steps=640)
    shutil.copy(max((tmp_path / "other/checkpoints").iterdir()), run_path / "checkpoints")
    with pytest.raises(foray.InputError, match="files of multiple runs"):
        foray.resume(run_path)


def test_a_run_without_checkpoints_is_not_restarted(run_path):
    shutil.rmtree(run_path / "checkpoints")
    expected = read_files(run_path)
    with pytest.raises(foray.InputError, match="results but no checkpoint"):
        foray.resume(run_path)
    assert read_files(run_path) == expected


def test_steps_below_the_current_step_changes_no_file(run_path, capsys):
    expected = read_files(run_path)
    assert run_command(["resume", str(run_path), "--steps", "10"]) == 0
    assert "already past steps=10" in capsys.readouterr().out
    assert read_files(run_path) == expected


@pytest.mark.parametrize("name", ["summary.json", "config.yaml"])
def test_an_empty_summary_or_config_is_rebuilt(run_path, name):
    expected = read_files(run_path)
    os.truncate(run_path / name, 0)
    assert foray.load(run_path).step == 512
    foray.resume(run_path, quiet=True)
    assert read_files(run_path) == expected


@pytest.mark.slow
def test_a_run_with_init_from_resumes_from_any_working_directory(tmp_path, run_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train_locally("next", env="CartPole-v1", init_from="run/")
    monkeypatch.chdir("next")
    assert foray.resume(".", steps=640, quiet=True)["steps"] == 640
    assert train_locally(".", env="CartPole-v1", init_from="../run", steps=768)["steps"] == 768
    with pytest.raises(foray.InputError, match="init_from"):
        train_locally(".", env="CartPole-v1", init_from="../other")


@pytest.mark.slow
def test_resume_keeps_the_environment_defaults_of_the_run(tmp_path, monkeypatch):
    expected = train_locally(tmp_path / "run", mirror=tmp_path / "copy")["env"]
    monkeypatch.setitem(gymnasium_backend.BACKEND.defaults, "frame_skip", 3)
    assert foray.resume(tmp_path / "run", steps=640, quiet=True)["env"] == expected
    assert train_locally(tmp_path / "new", mirror=tmp_path / "copy", steps=768)["env"] == expected
    assert "frame_skip: null" in (tmp_path / "new/config.yaml").read_text()


@pytest.mark.slow
def test_a_sweep_keeps_the_users_own_sweep_file(tmp_path, monkeypatch):
    monkeypatch.setattr("foray.report.write_report", lambda *_: None)
    settings = QUICK_SETTINGS | {"cluster.backend": "local", "steps": 128, "variants": {"a": {}}}
    (tmp_path / "grid.yaml").write_text(json.dumps(settings))
    (tmp_path / "sweep.yaml").write_text("user data")
    for _ in range(2):
        assert run_command(["sweep", str(tmp_path / "grid.yaml"), "--out", str(tmp_path)]) == 0
    assert read_summary(tmp_path / "a")["status"] == "finished"
    saved = {path.name: path.read_text() for path in tmp_path.glob("sweep*")}
    assert saved == {"sweep.yaml": "user data", "sweep.2.yaml": json.dumps(settings)}


@pytest.fixture
def received_run(tmp_path, monkeypatch):
    """A released run, whose checkpoint records no config, with a module inside."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    directory = shutil.copytree(FORMAT_1_RUN, tmp_path / "received")
    edit_config(directory, "  dashboard: false", "  dashboard: false\n  backend: local")
    (directory / "payload.py").write_text(PAYLOAD)
    return directory


def assert_all_commands_reject(directory, message):
    for open_run in (
        foray.resume,
        foray.evaluate,
        foray.load,
        lambda path: foray.make_config(file=path / "config.yaml"),
    ):
        with pytest.raises(foray.InputError, match=message):
            open_run(directory)
    assert not list(directory.rglob("executed"))


@pytest.mark.parametrize("is_package", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("env: CartPole-v1", "env: received.payload:CartPole-v1"),
        ("reward: multistep", "reward: received.payload:Reward"),
        ("agent:\n  encoder: small", "agent:\n  encoder: received.payload:Encoder"),
        ("emulator:\n", "emulator:\n  wrappers: [received.payload:Wrapper]\n"),
        ("emulator:\n", "emulator:\n  wrappers: {'received.payload:Wrapper': {a: 1}}\n"),
        ("encoder: burda", "encoder: received.payload:Encoder"),
        ("\ntasks:", "\ntasks:\n  losses: [{name: 'received.payload:Loss'}]"),
        ("\ntasks:", "\ncallbacks: received.payload:Callback\ntasks:"),
    ],
)
def test_a_module_inside_the_run_directory_is_never_imported(received_run, old, new, is_package):
    if is_package:
        (received_run / "__init__.py").write_text(PAYLOAD)
    edit_config(received_run, old, new)
    assert_all_commands_reject(received_run, "inside the run directory")


def test_a_working_directory_inside_the_run_is_not_imported_from(received_run, monkeypatch):
    monkeypatch.chdir(received_run)
    assert_all_commands_reject(received_run, "from another directory")
    sys.path.append(str(received_run))
    edit_config(received_run, "env: CartPole-v1", "env: payload:CartPole-v1")
    assert_all_commands_reject(received_run, "inside the run directory")


@pytest.mark.parametrize("module", ["this", "pytest.__main__"])
def test_a_config_cannot_start_an_installed_program(received_run, module):
    edit_config(received_run, "env: CartPole-v1", f"env: {module}:CartPole-v1")
    assert_all_commands_reject(received_run, "a program or a part of the standard library")


def test_the_users_own_module_still_loads(tmp_path, received_run):
    (tmp_path / "received_envs").mkdir()
    (tmp_path / "received_envs/__init__.py").write_text(PAYLOAD)
    run_path = received_run.rename(tmp_path / "received_envs/run")
    edit_config(run_path, "env: CartPole-v1", "env: received_envs:CartPole-v1")
    assert foray.load(run_path).step == 256
    assert (tmp_path / "received_envs/executed").exists()


def test_messages_escape_control_characters(tmp_path, capsys):
    run_path = shutil.copytree(FORMAT_1_RUN, tmp_path / "\x1b[2Jrun")
    assert run_command(["resume", str(run_path), "--cluster.backend=local"]) == 0
    assert run_command(["eval", str(run_path / "none")]) == 2
    output = capsys.readouterr()
    assert "\\x1b[2Jrun" in output.out
    assert "\x1b" not in output.out + output.err
