"""Runs commands, copies files and forwards ports over SSH."""

import shlex
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from curiosity.core.errors import RunError
from deploy.subprocesses import run_subprocess

# rsync's exit code if a running job prunes a checkpoint during the transfer.
_FILES_VANISHED_EXIT_CODE = 24
_SSH_OPTIONS = (
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "StrictHostKeyChecking=accept-new",
    "ExitOnForwardFailure=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "LogLevel=ERROR",
)


@dataclass(frozen=True)
class SSHClient:
    address: str
    user: str
    key_path: Path
    known_hosts_path: Path

    @property
    def _ssh_argv(self) -> list[str]:
        options = (*_SSH_OPTIONS, f'UserKnownHostsFile="{self.known_hosts_path}"')
        option_flags = [f"-o{option}" for option in options]
        return ["ssh", "-l", self.user, "-i", str(self.key_path), *option_flags]

    def run_command(self, *argv: str, allowed_exit_code: int = 0) -> str:
        """Run `argv` in the remote home directory, and return its stdout."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        return run_subprocess(
            *self._ssh_argv,
            self.address,
            shlex.join(argv),
            allowed_exit_code=allowed_exit_code,
            **streams,
        )

    def copy_files(
        self, source_directory: str, paths: list[str], destination: Path, reference: Path
    ) -> None:
        """See `Provider.copy_from_head`."""
        # Without --checksum, rsync skips a file that changed within a second and kept its size,
        # as a summary does from "running" to "stopped".
        options = ["-rltz", "--checksum", "--rsh", shlex.join(self._ssh_argv)]
        # On standard input, `paths` do not pass through the remote shell.
        options += ["--files-from=-", "--from0"]
        if reference.exists():
            options.append(f"--link-dest={reference.absolute()}")
        source = f"{self.address}:{source_directory.removesuffix('/')}/"
        arguments = (*options, "--exclude=.*.partial", source, str(destination.absolute()))
        run_subprocess(
            "rsync", *arguments, input="\0".join(paths), allowed_exit_code=_FILES_VANISHED_EXIT_CODE
        )

    @contextmanager
    def forward_ports(self, port_map: dict[int, int]) -> Iterator[None]:
        """Forward each local port in `port_map` to its remote port."""
        forwards = [f"-L127.0.0.1:{local}:127.0.0.1:{remote}" for local, remote in port_map.items()]
        # The remote command prints once the ports are open, and exits when this process does.
        command = [*self._ssh_argv, *forwards, self.address, "echo open && cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tunnel:
            assert tunnel.stdout
            try:
                if b"open\n" not in tunnel.stdout:
                    raise RunError(f"The tunnel to {self.address} did not open.")
                yield
            finally:
                tunnel.terminate()


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
