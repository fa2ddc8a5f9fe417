"""Invalid settings and missing prerequisites exit with code 2 before any resource is created."""

import pytest
from hosts import VENV

from deploy.__main__ import main
from deploy.bundle import create_bundle
from deploy.settings import DEFAULT_SETTINGS_PATH, load_settings


@pytest.mark.parametrize(
    ("settings_text", "expected_text"),
    [
        ("max_wrokers: 3", "max_wrokers"),
        ("max_workers: -1", "max_workers"),
        ("ssh_from: everyone", "ssh_from"),
        ("name: a; reboot", "name"),
        ("ssh: {head: -oProxyCommand=x}", "ssh.head"),
        ("aws: [us-west-2]", "aws"),
        ("package_index: https://me:hunter2@example.com/simple", "no credentials"),
        ("- a list", "name: value"),
        ("a: [", "Cannot read"),
        ("", "Set ssh.head"),
        ("ssh: {head: a, workers: [b, a]}", "twice"),
        ("ssh: {head: a, key: /no/such/key}", "/no/such/key"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, capsys, monkeypatch, settings_text, expected_text):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"})
    path = tmp_path / "settings.yaml"
    path.write_text(settings_text)
    assert main(["--provider", "ssh", "--settings", str(path), "up"]) == 2
    message = capsys.readouterr().err
    assert expected_text in message
    assert "hunter2" not in message
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "name",
    [
        "deepmind_lab-1.0-cp39-cp39-linux_x86_64.whl",
        "deepmind_lab-1.0-py3-none-macosx_11_0_arm64.whl",
        "deepmind_lab.zip",
    ],
)
def test_a_wheel_that_nodes_cannot_install_is_rejected(tmp_path, name):
    (tmp_path / name).touch()
    settings = load_settings(DEFAULT_SETTINGS_PATH).model_copy(
        update={"dmlab_wheel": tmp_path / name}
    )
    with pytest.raises(ValueError, match="dmlab_wheel"):
        create_bundle(settings, tmp_path / "source")


def test_missing_programs_and_credentials_are_reported(network):
    client = network.client
    network.select_provider("gcp", gcp={"project": "test-project"})

    def run_rejected_up(provider, *env_vars):
        argv = [VENV / "bin/python", "-m", "deploy", "--settings", client.env_vars["SETTINGS"]]
        result = client.try_command("env", *env_vars, *argv, "--provider", provider, "up")
        assert result.returncode == 2
        assert "Traceback" not in result.stdout
        return result.stdout

    assert "aws, gcp, ssh, compose" in run_rejected_up("")
    assert "ssh, ssh-keygen, rsync" in run_rejected_up("ssh", "PATH=/nowhere")
    assert "docker" in run_rejected_up("compose", "PATH=/nowhere")
    assert "aws configure" in run_rejected_up("aws")
    assert "gcloud auth" in run_rejected_up("gcp")
    assert not (client.home / ".foray").exists()
