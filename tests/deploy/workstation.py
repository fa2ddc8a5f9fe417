"""Runs `python -m deploy` in process, with directories in place of the nodes' file systems."""

import json
import sys
from dataclasses import dataclass

from hosts import create_ssh_key, write_script

from deploy.__main__ import main

# Runs the command in the node's home directory. A node whose `offline` file exists is unreachable.
_SSH = """
while [[ "$1" == -* ]]; do
  case "$1" in -l|-i) shift ;; esac
  shift
done
root="$NODES/$1"
[ -d "$root" ] || root="$NODES/head"
shift
[ ! -e "$root/offline" ] || exit 255
export HOME="$root/home" RAY_TMPDIR="$root/tmp" PATH="$NODES/bin:$PATH"
cd && exec bash -c "$*"
"""


def write_run(directory, steps=100, status="stopped", marker="a"):
    """Write the files of a run that `fetch` inspects. Runs with one `marker` share a history."""
    (directory / "checkpoints").mkdir(parents=True, exist_ok=True)
    (directory / f"checkpoints/step-{steps:012}.safetensors").write_text(marker * steps)
    lines = [json.dumps({"step": step, "run": marker}) for step in range(0, steps + 1, 50)]
    (directory / "metrics.jsonl").write_text("\n".join([*lines, ""]))
    summary = {"format": 1, "weights_sha256": marker, "status": status, "steps": steps}
    (directory / "summary.json").write_text(json.dumps(summary))


@dataclass
class CommandResult:
    exit_code: int
    output: str

    @property
    def is_reported_down(self):
        return "is down" in self.output


class Workstation:
    def __init__(self, directory, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys
        self.home, self.bin, self.nodes = directory / "home", directory / "bin", directory / "nodes"
        self.home.mkdir()
        self.head_root = self.add_node("head")
        self.head_runs = self.head_root / "home/foray-runs"
        write_script(self.bin / "ssh", _SSH)
        # A node's processes are the lines of its ~/processes, and never those of this machine.
        write_script(self.nodes / "bin/ps", "cat ~/processes")
        env_vars = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "NODES": str(self.nodes),
            "RAY_AUTH_MODE": "token",
        }
        for name, value in env_vars.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(self.home)
        monkeypatch.setattr("deploy.credentials.ensure_secrets", lambda: self.home)
        monkeypatch.setattr("deploy.transfer.SEARCH_ROOT", str(self.head_root))
        monkeypatch.setattr("deploy.lifecycle.LOCK_TIMEOUT_SECONDS", 1)
        self.set_launcher(lambda: None)

    def add_node(self, address):
        root = self.nodes / address
        write_script(root / "home/.foray/source/deploy/node/run", "true")
        write_script(root / "home/.foray/source/deploy/node/stop", ": >~/processes")
        (root / "home/processes").touch()
        return root

    def set_launcher(self, launch):
        """Call `launch` in place of `ray up`."""
        self._monkeypatch.setattr(
            "deploy.providers.ray_launcher.run_subprocess", lambda *_, **__: launch()
        )

    def create_key(self):
        return create_ssh_key(self.home / "key")

    def run_command(self, provider, *argv, **settings):
        path = self.home / "settings.yaml"
        path.write_text(json.dumps(settings))
        exit_code = main(["--provider", provider, "--settings", str(path), *argv])
        output = "".join(self._capsys.readouterr())
        print(output, file=sys.__stdout__)
        return CommandResult(exit_code, output)

    def list_fetched(self, pattern):
        return sorted(self.home.glob(f"runs/*/{pattern}"))
