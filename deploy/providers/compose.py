"""PROVIDER=compose: containers on this machine, from docker-compose.yml."""

import os
import shutil
import subprocess
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any

from curiosity.core.errors import RunError, require
from deploy import bundle, credentials
from deploy.providers.base import Node, Provider, format_nodes
from deploy.settings import ClusterSettings
from deploy.subprocesses import require_programs, run_subprocess


class ComposeProvider(Provider):
    name = "compose"

    def __init__(self, settings: ClusterSettings) -> None:
        super().__init__(settings)
        require_programs("docker")
        for argv, error_message in (
            (["compose", "version"], "Install the Docker Compose plugin, version 2 or later."),
            (["info"], "The Docker engine does not respond: start it, or join the docker group."),
        ):
            result = subprocess.run(["docker", *argv], capture_output=True, check=False)
            require(result.returncode == 0, error_message)
        # DOCKER_HOST and `docker context` select the engine.
        query = ["docker", "info", "--format", "{{.ID}}"]
        engine_id = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        self.account = f"Docker engine {engine_id.strip()}".strip()

    @property
    def location(self) -> str:
        return self.account

    def list_nodes(self) -> list[Node]:
        label = f"label=com.docker.compose.project={self.settings.name}"
        options = ("--all", "--filter", label, "--format", "{{.Names}} {{.State}}")
        table = run_subprocess("docker", "ps", *options, stdout=subprocess.PIPE)
        return [Node(name, state) for name, state in map(str.split, table.splitlines())]

    def _run_compose(self, *argv: str | Path, **options: Any) -> str:
        settings = self.settings
        env_vars = {
            "COMPOSE_FILE": str(bundle.REPOSITORY / "docker-compose.yml"),
            "COMPOSE_PROJECT_NAME": settings.name,
            "FORAY_SOURCE": str(self.state_directory / "source"),
            "FORAY_HEAD_CPUS": str(settings.head_cpus),
            "FORAY_WORKER_CPUS": str(settings.worker_cpus or ""),
            "FORAY_WORKERS": str(settings.compose.workers),
        }
        return run_subprocess("docker", "compose", *argv, env=os.environ | env_vars, **options)

    def get_head_node_id(self) -> str | None:
        container = self._run_compose("ps", "--all", "--quiet", "head", stdout=subprocess.PIPE)
        return self.name if container.strip() else None

    def prepare_launch(self) -> None:
        # The image builds its own virtual environment, and Grafana runs from a separate image.
        settings = self.settings.model_copy(update={"environment": None, "grafana_archive": None})
        bundle.create_bundle(settings, self.state_directory / "source")
        credentials.ensure_secrets()
        self._run_compose("build", "head")

    def launch_nodes(self) -> None:
        profile = ["--profile", "gpu"] if self.settings.compose.gpu else []
        self._run_compose(*profile, "up", "--detach", "--wait")

    def _is_head_running(self) -> bool:
        return bool(self._run_compose("ps", "--quiet", "head", stdout=subprocess.PIPE).strip())

    def start_stopped_head(self) -> bool:
        if self._is_head_running():
            return False
        self._run_compose("start", "head")
        return True

    def run_in_job_environment(self, *argv: str) -> str | None:
        return self.run_on_head("deploy/node/run", *argv) if self._is_head_running() else None

    def run_on_head(self, *argv: str) -> str:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        return self._run_compose("exec", "-T", "head", *argv, **streams)

    def copy_from_head(
        self, source_directory: str, paths: list[str], destination: Path, reference: Path
    ) -> None:
        # An interrupted `docker compose cp` leaves truncated files.
        shutil.rmtree(destination, ignore_errors=True)
        source = PurePosixPath("/home/foray", source_directory)
        for path in paths:
            parent = destination.absolute() / PurePosixPath(path).parent
            parent.mkdir(parents=True, exist_ok=True)
            self._run_compose("cp", f"head:{str(source).removesuffix('/')}/{path}", parent)

    def forward_ports(
        self, *ports: int, use_free_ports: bool = False
    ) -> AbstractContextManager[list[int]]:
        return nullcontext(list(ports))

    def terminate_nodes(self) -> None:
        self._run_compose("--profile", "gpu", "down", "--remove-orphans")
        if remaining := self.list_nodes():
            raise RunError(f"These containers remain: {format_nodes(remaining)}.")
