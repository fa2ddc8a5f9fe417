"""The apt and uv commands that deploy/node/install runs, as recorded by stubs."""

import os
import re
import subprocess

import pytest
from hosts import write_script

from deploy.bundle import create_bundle
from deploy.settings import DEFAULT_SETTINGS_PATH, load_settings

from paths import REPOSITORY

UV_SCRIPT = REPOSITORY / "scripts/uv"


def run_install(directory, role, installed_version):
    """Return the commands of an installation whose venv has Python `installed_version`."""
    source = directory / "source"
    create_bundle(load_settings(DEFAULT_SETTINGS_PATH), source)
    write_script(source / "deploy/node/packages", 'echo "apt $* " >>~/commands')
    write_script(source / "scripts/uv", 'echo "uv $*" >>~/commands; [ "$1" != pip ]')
    write_script(directory / "venv/bin/python", f"echo Python {installed_version}")
    # The script ends at the failing `uv pip install`.
    env_vars = {"HOME": str(directory), "PATH": "/usr/bin:/bin"}
    subprocess.run([source / "deploy/node/install", role], env=env_vars)
    return (directory / "commands").read_text()


@pytest.mark.parametrize("role", ["head", "worker"])
def test_nodes_get_a_compiler_and_python_headers(tmp_path, role):
    assert {"g++", "python3-dev"} <= set(run_install(tmp_path, role, "3.0.0").split())


def test_nodes_get_one_python_release_that_uv_can_download(tmp_path, monkeypatch):
    # This machine's release, which uv need not know, has no effect.
    monkeypatch.setattr("platform.python_version", lambda: "3.14.999")
    commands = run_install(tmp_path / "new", "worker", "3.0.0")
    (version,) = re.findall(r"uv venv --clear --python (\d+\.\d+\.\d+) ", commands)
    minor_version = (REPOSITORY / ".python-version").read_text().strip()
    assert version.startswith(f"{minor_version}.")
    options = ["--all-versions", "--all-platforms", "--all-arches", "--only-downloads", "--offline"]
    downloads = subprocess.check_output([UV_SCRIPT, "python", "list", *options], text=True)
    for architecture in ("x86_64", "aarch64"):
        assert f"cpython-{version}-linux-{architecture}-gnu" in downloads
    assert f"FROM python:{minor_version}-" in (REPOSITORY / "deploy/Dockerfile").read_text()

    assert "uv venv" not in run_install(tmp_path / "same", "worker", version)
    assert "uv venv" in run_install(tmp_path / "longer", "worker", f"{version}0")


@pytest.mark.parametrize(("version", "is_used"), [("0.9.30", False), ("0.100.0", True)])
def test_a_uv_that_predates_the_nodes_python_is_not_used(tmp_path, version, is_used):
    write_script(tmp_path / "scripts/uv", UV_SCRIPT.read_text())
    write_script(tmp_path / "bin/uv", f"echo uv {version}")
    write_script(tmp_path / ".tools/bin/uv", "echo uv 1.0.0")
    env_vars = os.environ | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    output = subprocess.check_output([tmp_path / "scripts/uv"], env=env_vars, text=True)
    assert (version in output) == is_used
