"""The base class of cloud providers: a GPU head, autoscaled spot workers and an SSH key pair."""

import copy
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from curiosity.core.errors import InputError, RunError, require
from deploy.providers.base import Node, format_nodes
from deploy.providers.ray_launcher import RayLauncherProvider
from deploy.settings import CloudSettings
from deploy.subprocesses import OPERATION_ERRORS, print_to_stderr, run_subprocess

POLL_INTERVAL_SECONDS = 4
TIMEOUT_SECONDS = 900
MAX_CONSECUTIVE_ERRORS = 5
# Listings are eventually consistent: an instance can be absent just after its creation.
EMPTY_LISTING_COUNT = 4


def _poll_until_timeout(condition: str) -> Iterator[None]:
    """Yield every `POLL_INTERVAL_SECONDS`, and raise after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(POLL_INTERVAL_SECONDS)
    raise RunError(f"Timed out after {TIMEOUT_SECONDS} s of waiting until {condition}.")


class CloudProvider(RayLauncherProvider):
    """Lists instances itself, since Ray's node providers list only pending and running ones."""

    is_billed = True
    _selected_head_id: str | None = None

    @property
    @abstractmethod
    def cloud_settings(self) -> CloudSettings:
        """This provider's section of the settings."""

    @property
    @abstractmethod
    def provider_config(self) -> dict[str, Any]: ...

    @abstractmethod
    def build_node_configs(self) -> tuple[dict[str, Any], dict[str, Any], int]:
        """Set up the network. Return the head config, worker config and worker CPU count."""

    @abstractmethod
    def start_instance(self, node: Node) -> None:
        """Start an instance whose state is "stopped" or "suspended"."""

    @abstractmethod
    def request_deletion(self, node: Node) -> Callable[[], None]:
        """Begin deleting an instance. Return a function that raises if the deletion fails."""

    @abstractmethod
    def set_deletion_protection(self, node: Node, *, enabled: bool) -> None: ...

    @property
    def ssh_credentials(self) -> tuple[str, Path]:
        return self.cloud_settings.user, self.state_directory / "key"

    def load_or_create_public_key(self) -> str:
        _, key_path = self.ssh_credentials
        if not key_path.exists():
            # If the key changes, the launcher terminates the current head and creates another.
            require(
                not self.get_head_node_id(),
                f"This cluster was started from another machine. Copy {key_path}* from it.",
            )
            run_subprocess(
                "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "foray", "-f", key_path
            )
        return key_path.with_suffix(".pub").read_text().strip()

    def _list_heads(self) -> list[Node]:
        """Return the heads that have a disk, running ones first."""
        heads = [
            node
            for node in self.list_nodes()
            if node.is_head
            and node.state != "shutting-down"
            and self._selected_head_id in (None, node.id)
        ]
        return sorted(heads, key=lambda node: (node.state != "running", node.id))

    def get_head_node_id(self) -> str | None:
        return next((node.id for node in self._list_heads()), None)

    def get_head_address(self) -> str:
        heads = self._list_heads()
        if heads and heads[0].state == "running" and heads[0].address:
            return heads[0].address
        raise InputError(
            f"The head is not running: {format_nodes(heads) or 'it was deleted'}. "
            "`make cluster-up` and `make cluster-down` start a stopped head and fetch its runs."
        )

    def split_by_head(self) -> list[Self]:
        # There can be several: Ray's launcher ignores a stopped head and creates another.
        providers = []
        for head in self._list_heads():
            providers.append(copy.copy(self))
            providers[-1]._selected_head_id = head.id
        return providers

    def start_stopped_head(self) -> bool:
        was_stopped = False
        for _ in _poll_until_timeout("the head runs and accepts SSH connections"):
            if not (heads := self._list_heads()):
                raise RunError("The head was deleted concurrently. Repeat the command.")
            head = heads[0]
            if head.state == "running" and not was_stopped:
                break
            if head.state in ("stopped", "suspended"):
                print_to_stderr(f"Starting {format_nodes([head])}.")
                self.start_instance(head)
            elif head.state == "running" and head.address:
                with suppress(RunError):
                    self.make_ssh_client(head.address).run_command("true")
                    # A suspended head resumes with its processes.
                    return self.run_in_job_environment("true") is None
            was_stopped = True
        return False

    def launch_nodes(self) -> None:
        """Protect the head from `ray down` and the console, which would delete unfetched runs."""
        # The runs have just been fetched, and the launcher may have to replace the head.
        for head in self._list_heads()[:1]:
            self.set_deletion_protection(head, enabled=False)
        try:
            super().launch_nodes()
        finally:
            for head in self._list_heads():
                self.set_deletion_protection(head, enabled=True)

    def build_config_sections(self) -> dict[str, Any]:
        settings = self.settings
        require(
            settings.ssh_from,
            "Set ssh_from in the settings file to the CIDR range that may connect over SSH, "
            "such as your public IP address followed by /32.",
        )
        head_config, worker_config, worker_cpus = self.build_node_configs()
        return {
            "provider": self.provider_config,
            "max_workers": settings.max_workers,
            "idle_timeout_minutes": settings.idle_minutes,
            "head_node_type": "head",
            "available_node_types": {
                "head": {"node_config": head_config, "resources": {"CPU": settings.head_cpus}},
                "worker": {
                    "node_config": worker_config,
                    "resources": {"CPU": settings.worker_cpus or worker_cpus},
                    "min_workers": 0,
                    "max_workers": settings.max_workers,
                },
            },
        }

    def terminate_nodes(self) -> None:
        # The autoscaler on a head creates workers until the head is gone. A head that cannot be
        # deleted is reported by the second call, which deletes the workers regardless.
        with suppress(RunError):
            self._delete_nodes(heads_only=True, empty_listing_count=1)
        self._delete_nodes(heads_only=False, empty_listing_count=EMPTY_LISTING_COUNT)

    def _delete_nodes(self, *, heads_only: bool, empty_listing_count: int) -> None:
        """Delete instances until `empty_listing_count` consecutive listings have none."""
        empty_count = error_count = 0
        logged_ids: set[str] = set()
        for _ in _poll_until_timeout("every instance is deleted"):
            try:
                nodes = [node for node in self.list_nodes() if node.is_head or not heads_only]
                if new_nodes := [node for node in nodes if node.id not in logged_ids]:
                    print_to_stderr(f"Deleting {format_nodes(new_nodes)}.")
                    logged_ids.update(node.id for node in new_nodes)
                self._request_deletions(nodes)
            except OPERATION_ERRORS as error:
                empty_count, error_count = 0, error_count + 1
                if error_count == MAX_CONSECUTIVE_ERRORS:
                    raise RunError(f"{error}\nRepeat `make cluster-down`.") from None
                continue
            empty_count, error_count = 0 if nodes else empty_count + 1, 0
            if empty_count == empty_listing_count:
                return

    def _request_deletions(self, nodes: list[Node]) -> None:
        """Try every node, and then raise the errors together.

        One error may be a 404 for a node that a preemption or the autoscaler deleted first.
        """
        errors = []
        result_checks = []
        for node in nodes:
            if node.state == "shutting-down":
                continue
            if node.is_head:
                # If protection remains, the deletion fails and reports it.
                with suppress(RunError):
                    self.set_deletion_protection(node, enabled=False)
            try:
                result_checks.append(self.request_deletion(node))
            except RunError as error:
                errors.append(str(error))
        for check_result in result_checks:
            try:
                check_result()
            except RunError as error:
                errors.append(str(error))
        if errors:
            raise RunError("\n".join(errors))
