"""PROVIDER=ssh: existing machines, reached over SSH."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

from curiosity.core.errors import InputError, RunError, require
from deploy.providers.base import Node, format_nodes
from deploy.providers.ray_launcher import REMOTE_SCRIPT_DIRECTORY, RayLauncherProvider
from deploy.settings import ClusterSettings
from deploy.subprocesses import print_to_stderr

_COMMAND_NOT_FOUND_EXIT_CODE = 127
_MAX_CONNECTIONS = 16


class SSHProvider(RayLauncherProvider):
    name = "ssh"
    recorded_fields: ClassVar = {"head", "workers", "user", "key"}
    has_ephemeral_head_disk = False
    # With Ray's `local` node provider, autoscaler v2 never starts the last worker.
    use_autoscaler_v2 = False

    def __init__(self, settings: ClusterSettings) -> None:
        super().__init__(settings)
        ssh = settings.ssh
        require(ssh.head, "Set ssh.head and ssh.workers in the settings file.")
        self._addresses = [self.get_head_address(), *ssh.workers]
        require(
            len(set(self._addresses)) == len(self._addresses),
            "ssh.head and ssh.workers list the same host twice.",
        )
        argv = ["ssh-keygen", "-y", "-P", "", "-f", str(ssh.key)]
        result = subprocess.run(argv, capture_output=True, text=True, check=False)
        require(
            result.returncode == 0,
            f"ssh.key must be a private key without a passphrase. {result.stderr.strip()}",
        )

    @property
    def ssh_credentials(self) -> tuple[str, Path]:
        return self.settings.ssh.user, self.settings.ssh.key

    @property
    def location(self) -> str:
        return f"head {self.get_head_address()}"

    def list_nodes(self) -> list[Node]:
        def has_ray_processes(address: str) -> bool:
            try:
                return self.is_running_ray(address)
            except RunError:
                raise RunError(f"Cannot list the processes on {address}.") from None

        with ThreadPoolExecutor(_MAX_CONNECTIONS) as pool:
            running = compress(self._addresses, pool.map(has_ray_processes, self._addresses))
            return [Node(address, "running Ray") for address in running]

    def get_head_address(self) -> str:
        return str(self.settings.ssh.head)

    def get_head_node_id(self) -> str:
        return self.get_head_address()

    def build_config_sections(self) -> dict[str, Any]:
        # The launcher would retry a rejected key for 15 minutes.
        if failed_hosts := self._run_on_hosts(
            self._addresses, "sh", "-c", "rsync --version >/dev/null"
        ):
            user, key = self.ssh_credentials
            raise InputError(
                f"Cannot log in as {user} with {key} and run rsync on: {failed_hosts}."
            )
        head, *workers = self._addresses
        return {"provider": {"type": "local", "head_ip": head, "worker_ips": workers}}

    def terminate_nodes(self) -> None:
        """Stop each host directly, because `ray down` leaves Ray running on the workers."""
        # Stop the head first, because its autoscaler restarts stopped workers.
        failures = [self._stop_nodes(self._addresses[:1]), self._stop_nodes(self._addresses[1:])]
        if failed_hosts := ", ".join(filter(None, failures)):
            raise RunError(
                f"Could not stop {failed_hosts}. Repeat `make cluster-down` when it responds."
            )
        if remaining := self.list_nodes():
            raise RunError(f"Could not stop {format_nodes(remaining)}.")

    def stop_removed_nodes(self, previous_settings: ClusterSettings) -> None:
        removed = sorted(set(previous_settings.ssh.workers) - set(self._addresses))
        if failed_hosts := self._stop_nodes(removed):
            print_to_stderr(
                f"Could not stop the removed workers {failed_hosts}. "
                f"Run ~/{REMOTE_SCRIPT_DIRECTORY}/stop on them."
            )

    def _stop_nodes(self, addresses: list[str]) -> str:
        return self._run_on_hosts(
            addresses,
            f"{REMOTE_SCRIPT_DIRECTORY}/stop",
            allowed_exit_code=_COMMAND_NOT_FOUND_EXIT_CODE,
        )

    def _run_on_hosts(self, addresses: list[str], *argv: str, allowed_exit_code: int = 0) -> str:
        """Run `argv` on each host, and return the comma-separated addresses where it failed."""

        def run_on_host(address: str) -> str | None:
            try:
                self.make_ssh_client(address).run_command(
                    *argv, allowed_exit_code=allowed_exit_code
                )
            except RunError:
                return address
            return None

        with ThreadPoolExecutor(_MAX_CONNECTIONS) as pool:
            return ", ".join(filter(None, pool.map(run_on_host, addresses)))
