import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest
from hosts import VENV, Host
from workstation import Workstation

from paths import REPOSITORY


class Network:
    """A client host with the project's virtual environment on its PATH, and any added hosts."""

    def __init__(self, directory):
        self.directory = directory
        self.client = Host(directory, "client")
        self.client.env_vars["PATH"] += f":{VENV}/bin"
        self.hosts = [self.client]

    def add_host(self, name):
        self.hosts.append(Host(self.directory, name, self.client))
        return self.hosts[-1]

    def select_provider(self, provider, **settings):
        """Set PROVIDER and SETTINGS for the client's later make commands."""
        path = self.client.home / "my settings.yaml"
        path.write_text(json.dumps(settings, default=str))
        self.client.env_vars |= {"PROVIDER": provider, "SETTINGS": str(path)}

    def build_dmlab_wheel(self):
        """Package the fake `deepmind_lab` module as a wheel, and return its path."""
        path = self.directory / "deepmind_lab-1.0-py3-none-any.whl"
        metadata_files = {
            "METADATA": "Metadata-Version: 2.1\nName: deepmind-lab\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "deepmind_lab.py,,\n",
        }
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.write(REPOSITORY / "tests/support/fakes/deepmind_lab.py", "deepmind_lab.py")
            for name, text in metadata_files.items():
                wheel.writestr(f"deepmind_lab-1.0.dist-info/{name}", text)
        return path


@pytest.fixture
def workstation(tmp_path, monkeypatch, capsys):
    return Workstation(tmp_path, monkeypatch, capsys)


@pytest.fixture
def run_ssh_command(workstation):
    """Return a function that runs a command on a started `ssh` cluster with two workers."""
    workers = ["worker", "worker2"]
    roots = [workstation.add_node(name) for name in workers]
    ssh = {"head": "head", "workers": workers, "key": workstation.create_key()}

    def run_command(*argv, **overrides):
        return workstation.run_command("ssh", *argv, ssh=ssh | overrides)

    assert run_command("up").exit_code == 0
    for root in roots:
        (root / "home/processes").write_text("raylet /ray/raylet FORAY_CLUSTER=foray\n")
    return run_command


@pytest.fixture
def network():
    # Not under /tmp, over which each host mounts its own tmpfs.
    test_network = Network(Path(tempfile.mkdtemp(prefix="foray-hosts-", dir="/var/tmp")))
    yield test_network
    for host in test_network.hosts:
        autoscaler_logs = host.resolve_path("/tmp/ray/session_latest/logs").glob("monitor.*")
        for log in [*sorted(host.disk_directory.glob("*.log")), *autoscaler_logs]:
            print(f"--- {host.name}: {log.name}\n{log.read_text(errors='replace')[-6000:]}")
    for host in test_network.hosts:
        host.power_off()
    shutil.rmtree(test_network.directory)
