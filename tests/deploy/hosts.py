"""Test hosts, each with its own network and PID namespaces, /tmp and home, and no external route.

Each host mounts the repository through an overlay, so its writes do not reach the checkout.
"""

import itertools
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from paths import REPOSITORY

VENV = REPOSITORY / ".venv"
USER = "tester"
ADDRESSES = {
    name: f"10.77.0.{index}"
    for index, name in enumerate(
        ["client", "head", "worker", "worker2", "redis", "prometheus", "grafana"], start=1
    )
}
_LINK_INDICES = itertools.count()

# The init process of a host. It exits when its stdin closes, which terminates the host.
_INIT_SCRIPT = """
set -e
disk=$1 repository=$2
hostname "$3"
ip link set lo up
cd "$repository"
for directory in /tmp /run /dev/shm; do mount -t tmpfs tmpfs $directory; done
mkdir -p "$repository" /run/sshd /run/secrets
mount -t overlay -o "lowerdir=.,upperdir=$disk/upper,workdir=$disk/work" overlay "$repository"
for name in hosts passwd profile resolv.conf; do mount --bind "$disk/$name" /etc/$name; done
echo booted
cat
exit
"""


def find_program(name):
    """Return the program's path. A missing program fails the test, as a skip is easy to miss."""
    directories = [os.environ["PATH"], "/usr/sbin", *REPOSITORY.glob(".tools/**/bin")]
    path = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    assert path, f"{name} is missing: run .ci/install-tools"
    return path


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


def create_ssh_key(path):
    argv = [find_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path]
    subprocess.run(argv, check=True)
    return str(path)


class Host:
    def __init__(self, directory, name, bridge_host=None):
        """Attach to the bridge of `bridge_host`, or create the bridge if that is None."""
        assert os.geteuid() == 0, "these tests need root to create namespaces"
        assert Path(sys.prefix).resolve() == VENV, "run these tests from .venv"
        self.name, self.address, self._bridge_host = name, ADDRESSES[name], bridge_host
        self.disk_directory = directory / name
        self.home, self.bin = self.disk_directory / "home", self.disk_directory / "bin"
        for subdirectory in ("home", "bin", "upper", "work"):
            (self.disk_directory / subdirectory).mkdir(parents=True)
        host_table = "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        files = {
            "hosts": f"127.0.0.1 localhost\n{host_table}",
            "passwd": f"{USER}:*:0:0::{self.home}:/bin/bash\n{Path('/etc/passwd').read_text()}",
            "profile": "",
            "resolv.conf": "",
            "home/.bashrc": "",
            "home/ray_bootstrap_config.yaml": "{}",
        }
        for path, text in files.items():
            (self.disk_directory / path).write_text(text)
        self.env_vars = {
            "PATH": f"{self.bin}:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "UV_OFFLINE": "1",
        }
        self._processes = []
        self.boot()

    def boot(self):
        namespaces = ["--net", "--pid", "--uts", "--ipc", "--mount-proc", "--fork", "--kill-child"]
        init_arguments = ["boot", self.disk_directory, REPOSITORY, self.name]
        self._init_process = psutil.Popen(
            ["unshare", *namespaces, "bash", "-c", _INIT_SCRIPT, *init_arguments],
            env=self.env_vars,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._init_process.stdout.readline() == b"booted\n"
        self.pid = self._init_process.children()[0].pid
        if self._bridge_host:
            port = f"port{next(_LINK_INDICES)}"
            with self._bridge_host.enter_network():
                link = f"link add {port} master eth0 up type veth peer name eth0 netns {self.pid}"
                subprocess.run([find_program("ip"), *link.split()], check=True)
        else:
            self.run_command("ip", "link", "add", "eth0", "type", "bridge")
        # Keep the MAC address across reboots, because the other hosts cache it.
        mac_address = f"02:00:00:00:00:{self.address.rpartition('.')[2]:0>2}"
        self.run_command("ip", "link", "set", "eth0", "address", mac_address, "up")
        self.run_command("ip", "address", "add", f"{self.address}/24", "dev", "eth0")

    def power_off(self):
        if not self._init_process.stdin.closed:
            self._init_process.communicate()
        while self._processes:
            self._processes.pop().wait()

    def _build_popen_options(self, argv, env_vars, directory=REPOSITORY):
        nsenter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--uts", "--ipc", "--mount"]
        return {
            "args": [*nsenter, "env", f"--chdir={directory}", *map(str, argv)],
            "env": self.env_vars | env_vars,
            "stdin": subprocess.DEVNULL,
            "stderr": subprocess.STDOUT,
            "text": True,
        }

    def try_command(self, *argv, **env_vars):
        result = subprocess.run(**self._build_popen_options(argv, env_vars), stdout=subprocess.PIPE)
        print(f"{self.name}$", *argv, f"\n{result.stdout}")
        return result

    def run_command(self, *argv, **env_vars):
        result = self.try_command(*argv, **env_vars)
        assert result.returncode == 0, result.stdout
        return result.stdout

    def start_process(self, *argv, directory=REPOSITORY, **env_vars):
        """Start a process that ends with the host. Its `log` attribute is its output file."""
        log = self.disk_directory / f"{len(list(self.disk_directory.glob('*.log')))}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                **self._build_popen_options(argv, env_vars, directory), stdout=output
            )
        process.log = log
        self._processes.append(process)
        return process

    def resolve_path(self, path):
        """Return the path at which the test process can access the host's `path`."""
        return Path(f"/proc/{self.pid}/root{REPOSITORY / path}")

    def add_script(self, name, body):
        """Add a shell script to the first directory of the host's PATH."""
        write_script(self.bin / name, body)

    @contextmanager
    def enter_network(self):
        """Move the current thread into the host's network namespace."""
        with (
            Path("/proc/thread-self/ns/net").open() as original_namespace,
            Path(f"/proc/{self.pid}/ns/net").open() as host_namespace,
        ):
            os.setns(host_namespace)
            try:
                yield
            finally:
                os.setns(original_namespace)

    def get_listen_addresses(self, port):
        """Return the local addresses of the host's TCP sockets that listen on `port`."""
        with self.enter_network():
            table = subprocess.check_output(
                [find_program("ss"), "-Hltn", f"sport = {port}"], text=True
            )
        return {row.split()[3].rpartition(":")[0] for row in table.splitlines()}
