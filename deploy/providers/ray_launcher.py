"""The base class of providers that use Ray's cluster launcher (`ray up`) over SSH."""

import json
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deploy import bundle, credentials
from deploy.providers.base import Provider
from deploy.providers.ssh_client import SSHClient, find_free_port
from deploy.record import LAUNCHER_CONFIG_FILE
from deploy.settings import ClusterSettings
from deploy.subprocesses import RAY_EXECUTABLE, require_programs, run_subprocess

REMOTE_SOURCE_DIRECTORY = ".foray/source"
REMOTE_SCRIPT_DIRECTORY = f"{REMOTE_SOURCE_DIRECTORY}/deploy/node"


class RayLauncherProvider(Provider):
    use_autoscaler_v2 = True

    def __init__(self, settings: ClusterSettings) -> None:
        super().__init__(settings)
        require_programs("ssh", "ssh-keygen", "rsync")

    @property
    @abstractmethod
    def ssh_credentials(self) -> tuple[str, Path]:
        """The SSH user of every node, and the path of the private key."""

    @abstractmethod
    def get_head_address(self) -> str: ...

    @abstractmethod
    def build_config_sections(self) -> dict[str, Any]:
        """Check and create the nodes' prerequisites. Return the provider-specific config keys."""

    @property
    def config_path(self) -> Path:
        return self.state_directory / LAUNCHER_CONFIG_FILE

    def make_ssh_client(self, address: str) -> SSHClient:
        return SSHClient(address, *self.ssh_credentials, self.state_directory / "known_hosts")

    def prepare_launch(self) -> None:
        settings, source = self.settings, self.state_directory / "source"
        bundle.create_bundle(settings, source)
        # Host keys change when an address is reused or a machine is reinstalled.
        (self.state_directory / "known_hosts").unlink(missing_ok=True)
        sections = self.build_config_sections()
        user, key = self.ssh_credentials
        worker_cpu_option = f" --num-cpus={settings.worker_cpus}" if settings.worker_cpus else ""
        # Set every command list: the defaults install a nightly Ray and expose the dashboard.
        config = {
            "cluster_name": settings.name,
            "auth_mode": "token",
            "auth": {"ssh_user": user, "ssh_private_key": str(key)},
            "file_mounts": {
                f"~/{REMOTE_SOURCE_DIRECTORY}": str(source),
                "~/.foray/secrets": str(credentials.ensure_secrets()),
            },
            "rsync_exclude": ["__pycache__", ".tools"],
            "initialization_commands": [],
            "setup_commands": [],
            "head_setup_commands": [f"~/{REMOTE_SCRIPT_DIRECTORY}/install head"],
            "worker_setup_commands": [f"~/{REMOTE_SCRIPT_DIRECTORY}/install worker"],
            # The launcher warns unless the command contains "ray start" and this flag.
            "head_start_ray_commands": [
                ": ray start --autoscaling-config; "
                f"~/{REMOTE_SCRIPT_DIRECTORY}/launch head --num-cpus={settings.head_cpus}"
            ],
            "worker_start_ray_commands": [
                f"~/{REMOTE_SCRIPT_DIRECTORY}/launch worker{worker_cpu_option}"
            ],
            **sections,
        }
        self.config_path.write_text(json.dumps(config, indent=2))

    def launch_nodes(self) -> None:
        env_vars = {
            "RAY_UP_enable_autoscaler_v2": str(int(self.use_autoscaler_v2)),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Without the state of earlier launches, the launcher reruns the setup of `ssh` hosts.
            "RAY_TMPDIR": str(self.state_directory),
        }
        launcher_state = self.state_directory / "ray" / f"cluster-{self.settings.name}.state"
        launcher_state.unlink(missing_ok=True)
        options = ("--yes", "--no-config-cache", "--log-style=pretty")
        run_subprocess(RAY_EXECUTABLE, "up", *options, self.config_path, env=os.environ | env_vars)

    def is_running_ray(self, address: str) -> bool:
        """Return whether a Ray node that Foray's scripts started runs on `address`."""
        # `e` appends each process's environment, which must not leave the machine.
        script = (
            'ps -u "$(id -u)" -o comm=,args= eww '
            "| grep -cE '^(gcs_server|raylet) .* FORAY_CLUSTER='"
        )
        output = self.make_ssh_client(address).run_command("sh", "-c", script, allowed_exit_code=1)
        return output.split()[-1:] not in ([], ["0"])

    def run_in_job_environment(self, *argv: str) -> str | None:
        if not self.is_running_ray(self.get_head_address()):
            return None
        return self.run_on_head(f"{REMOTE_SCRIPT_DIRECTORY}/run", *argv)

    def run_on_head(self, *argv: str) -> str:
        return self.make_ssh_client(self.get_head_address()).run_command(*argv)

    def copy_from_head(
        self, source_directory: str, paths: list[str], destination: Path, reference: Path
    ) -> None:
        self.make_ssh_client(self.get_head_address()).copy_files(
            source_directory, paths, destination, reference
        )

    @contextmanager
    def forward_ports(self, *ports: int, use_free_ports: bool = False) -> Iterator[list[int]]:
        port_map = {find_free_port() if use_free_ports else port: port for port in ports}
        with self.make_ssh_client(self.get_head_address()).forward_ports(port_map):
            yield list(port_map)
