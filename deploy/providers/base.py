"""The interface through which the commands control a cluster."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from curiosity.core.errors import require
from deploy import credentials
from deploy.record import ClusterRecord, get_state_directory, load_record
from deploy.settings import ClusterSettings

DASHBOARD_PORT, REDIS_PORT, PROMETHEUS_PORT, GRAFANA_PORT = 8265, 6380, 9090, 3000


@dataclass(frozen=True)
class Node:
    id: str
    state: str
    is_head: bool = False
    address: str | None = None


def format_nodes(nodes: list[Node]) -> str:
    return ", ".join(f"{node.id} ({node.state})" for node in nodes)


class Provider(ABC):
    name: ClassVar[str]
    recorded_fields: ClassVar[set[str]] = set()
    """The fields of this provider's settings section that `ClusterRecord` holds."""
    is_billed: ClassVar[bool] = False
    """Whether a node is billed for as long as it exists."""
    has_ephemeral_head_disk: ClassVar[bool] = True
    """Whether `terminate_nodes` deletes the head's file system."""
    account: str = ""
    """The account that the current credentials select, if the settings do not determine it."""

    def __init__(self, settings: ClusterSettings) -> None:
        """Validate the settings, programs and credentials, without creating any resource."""
        self.settings = settings

    @classmethod
    def open_recorded(cls, settings: ClusterSettings) -> Self:
        """Open cluster `settings.name` at its recorded location, if it has an active record."""
        record = load_record(settings.name, cls.name)
        if not (record and record.is_active):
            return cls(settings)
        cluster = cls(record.apply_to(settings))
        require(
            cluster.matches_account(record),
            f"Cluster {record.name!r} was started in {record.account or 'another account'}, but "
            f"the current credentials select {cluster.account}. Use those that started it. "
            f"If its nodes no longer exist, delete {record.directory}.",
        )
        return cluster

    def matches_account(self, record: ClusterRecord) -> bool:
        return record.account in (None, self.account)

    def save_record(self, *, is_active: bool) -> None:
        section = getattr(self.settings, self.name)
        ClusterRecord(
            name=self.settings.name,
            provider=self.name,
            account=self.account,
            provider_settings=section.model_dump(mode="json", include=self.recorded_fields),
            is_active=is_active,
        ).save(self.state_directory)

    @property
    def state_directory(self) -> Path:
        """The local directory for the cluster's record, launcher config, bundle and SSH key."""
        return credentials.ensure_private_directory(
            get_state_directory(self.settings.name, self.name)
        )

    @property
    @abstractmethod
    def location(self) -> str:
        """The scope of `list_nodes`, for messages. Equal locations hold the same cluster."""

    @abstractmethod
    def list_nodes(self) -> list[Node]:
        """Return the nodes that are not terminated. Raise if any node cannot be queried."""

    @abstractmethod
    def get_head_node_id(self) -> str | None:
        """Return an ID for the head and its disk, or None if there is no head."""

    def split_by_head(self) -> list[Self]:
        """Return one provider for each head of the cluster, whose methods act on that head."""
        return [self] if self.get_head_node_id() else []

    def start_stopped_head(self) -> bool:
        """Start the head if it is stopped, and return whether it had to boot."""
        return False

    @abstractmethod
    def prepare_launch(self) -> None:
        """Create what `launch_nodes` needs, without interrupting a running cluster."""

    @abstractmethod
    def launch_nodes(self) -> None:
        """Start the cluster, or restart it with the current source and settings."""

    def stop_removed_nodes(self, previous_settings: ClusterSettings) -> None:  # noqa: B027
        """Stop the nodes that `previous_settings` list and the current settings do not."""

    @abstractmethod
    def run_in_job_environment(self, *argv: str) -> str | None:
        """Run `argv` on the head as a job would. Return its stdout, or None if Ray is down."""

    @abstractmethod
    def run_on_head(self, *argv: str) -> str:
        """Run `argv` on the head and return its stdout. Needs neither Ray nor Foray's scripts."""

    @abstractmethod
    def copy_from_head(
        self, source_directory: str, paths: list[str], destination: Path, reference: Path
    ) -> None:
        """Copy `paths`, which are relative to `source_directory`, to `destination`.

        Args:
            source_directory: absolute, or relative to the home directory on the head.
            reference: an earlier copy, whose unchanged files need not be transferred again.
        """

    @abstractmethod
    def forward_ports(
        self, *ports: int, use_free_ports: bool = False
    ) -> AbstractContextManager[list[int]]:
        """Forward the head's `ports` to the local loopback interface, and yield the local ports.

        Args:
            use_free_ports: allow any free local ports, instead of the same port numbers.
        """

    @abstractmethod
    def terminate_nodes(self) -> None:
        """Stop every node, and delete those that are billed. Raise if any node remains."""
