"""PROVIDER=gcp: Compute Engine, in a dedicated network."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, ClassVar

import google.auth
from google.auth.exceptions import GoogleAuthError
from googleapiclient import discovery
from googleapiclient.errors import HttpError
from httplib2 import HttpLib2Error
from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_CLUSTER_NAME, TAG_RAY_NODE_KIND

from curiosity.core.errors import InputError, RunError, require
from deploy.providers.base import Node
from deploy.providers.cloud import CloudProvider
from deploy.settings import ClusterSettings, GCPSettings

_CREDENTIALS_ERROR = "No valid Google credentials: run `gcloud auth application-default login`."
# Series of the first two generations default to pd-standard, which these do not support. Later
# series default to a type that they support, and many of them reject pd-balanced.
_BALANCED_DISK_MACHINE_PREFIXES = ("g2-", "a2-ultragpu-")


@contextmanager
def _translate_gcp_errors(error_context: str) -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        raise RunError(f"{error_context} {error.reason}") from None
    except (HttpLib2Error, HTTPException, GoogleAuthError, OSError) as error:
        raise RunError(f"{error_context} {error}") from None


def _parse_instance(instance: dict[str, Any]) -> Node:
    # In Compute Engine, TERMINATED means stopped: the instance and its billed disk still exist.
    state = "stopped" if instance["status"] == "TERMINATED" else instance["status"].lower()
    addresses = (
        access.get("natIP")
        for interface in instance.get("networkInterfaces", [])
        for access in interface.get("accessConfigs", [])
    )
    is_head = instance["labels"].get(TAG_RAY_NODE_KIND) == NODE_KIND_HEAD
    return Node(instance["name"], state, is_head, next(addresses, None))


class GCPProvider(CloudProvider):
    name = "gcp"
    recorded_fields: ClassVar = {"project", "zone", "user"}

    def __init__(self, settings: ClusterSettings) -> None:
        super().__init__(settings)
        require(self.cloud_settings.project, "Set gcp.project in the settings file.")
        self._project, self._network = self.cloud_settings.project, f"foray-{settings.name}"
        self._scope = {"project": self._project, "zone": self.cloud_settings.zone}
        try:
            self._compute = discovery.build("compute", "v1", credentials=google.auth.default()[0])
            self._instances = self._compute.instances()
            request = self._compute.zones().get(**self._scope)
            self._execute_request(request, "Cannot use gcp.project and gcp.zone.")
        except GoogleAuthError as error:
            raise InputError(f"{_CREDENTIALS_ERROR} {error}") from None

    @property
    def cloud_settings(self) -> GCPSettings:
        return self.settings.gcp

    @property
    def provider_config(self) -> dict[str, Any]:
        return {
            "type": "gcp",
            "project_id": self._project,
            "region": self.cloud_settings.zone.rpartition("-")[0],
            "availability_zone": self.cloud_settings.zone,
            "cache_stopped_nodes": False,
        }

    @property
    def location(self) -> str:
        return f"GCP project {self._project}, zone {self.cloud_settings.zone}"

    def list_nodes(self) -> list[Node]:
        label_filter = f"labels.{TAG_RAY_CLUSTER_NAME} = {self.settings.name}"
        request = self._instances.list(filter=label_filter, **self._scope)
        nodes: list[Node] = []
        with _translate_gcp_errors("Cannot list the instances."):
            while request:
                page = request.execute()
                nodes += map(_parse_instance, page.get("items", []))
                request = self._instances.list_next(request, page)
        return nodes

    def start_instance(self, node: Node) -> None:
        method = self._instances.resume if node.state == "suspended" else self._instances.start
        self._run_operation(method(instance=node.id, **self._scope), f"Cannot start {node.id}.")

    def request_deletion(self, node: Node) -> Callable[[], None]:
        error_context = f"Cannot delete {node.id}."
        with _translate_gcp_errors(error_context):
            operation = self._instances.delete(instance=node.id, **self._scope).execute()
        return lambda: self._wait_for_operation(operation, error_context)

    def set_deletion_protection(self, node: Node, *, enabled: bool) -> None:
        request = self._instances.setDeletionProtection(
            resource=node.id, deletionProtection=enabled, **self._scope
        )
        self._run_operation(request, f"Cannot set the deletion protection of {node.id}.")

    def _run_operation(self, request: Any, error_context: str) -> None:
        with _translate_gcp_errors(error_context):
            self._wait_for_operation(request.execute(), error_context)

    def _wait_for_operation(self, operation: dict[str, Any], error_context: str) -> None:
        if "zone" in operation:
            operations, scope = self._compute.zoneOperations(), self._scope
        else:
            operations, scope = self._compute.globalOperations(), {"project": self._project}
        with _translate_gcp_errors(error_context):
            while operation["status"] != "DONE":
                # `wait` blocks for up to 120 s, and the client's socket timeout is 60 s.
                with suppress(TimeoutError):
                    operation = operations.wait(operation=operation["name"], **scope).execute()
        if "error" in operation:
            raise RunError(f"{error_context} {operation['error']}")

    def build_node_configs(self) -> tuple[dict[str, Any], dict[str, Any], int]:
        gcp = self.cloud_settings
        head_config, _ = self._build_node_config("head", gcp.head_machine, gcp.head_image)
        worker_config, worker_cpus = self._build_node_config(
            "worker", gcp.worker_machine, gcp.worker_image
        )
        self._set_up_network()
        # An instance with a GPU does not support live migration.
        head_config["scheduling"] = {"onHostMaintenance": "TERMINATE"}
        worker_config["scheduling"] = {
            "provisioningModel": "SPOT",
            "instanceTerminationAction": "DELETE",
        }
        return head_config, worker_config, worker_cpus

    def _build_node_config(
        self, role: str, machine_type: str, image: str
    ) -> tuple[dict[str, Any], int]:
        request = self._compute.machineTypes().get(machineType=machine_type, **self._scope)
        type_info = self._execute_request(request, f"Cannot use gcp.{role}_machine.")
        disk = {"sourceImage": image, "diskSizeGb": str(self.settings.disk_gb)}
        if machine_type.startswith(_BALANCED_DISK_MACHINE_PREFIXES):
            disk["diskType"] = f"zones/{self.cloud_settings.zone}/diskTypes/pd-balanced"
        metadata = {
            "ssh-keys": f"{self.cloud_settings.user}:{self.load_or_create_public_key()}",
            "enable-oslogin": "FALSE",
        }
        interface = {
            "network": f"global/networks/{self._network}",
            "accessConfigs": [{"type": "ONE_TO_ONE_NAT"}],
        }
        config = {
            "machineType": machine_type,
            "disks": [{"boot": True, "autoDelete": True, "initializeParams": disk}],
            "networkInterfaces": [interface],
            "tags": {"items": [self._network]},
            "metadata": {
                "items": [{"key": key, "value": value} for key, value in metadata.items()]
            },
        }
        return config, type_info["guestCpus"]

    def _set_up_network(self) -> None:
        """Create a network and its firewall. The default network opens SSH to all addresses."""
        self._create_or_update(
            self._compute.networks(), {"name": self._network, "autoCreateSubnetworks": True}
        )
        rules = {
            "nodes": {"sourceTags": [self._network], "allowed": [{"IPProtocol": "all"}]},
            "ssh": {
                "sourceRanges": [str(self.settings.ssh_from)],
                "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}],
            },
        }
        firewalls = self._compute.firewalls()
        for purpose, rule in rules.items():
            name = f"{self._network}-{purpose}"
            body = {"name": name, "network": f"global/networks/{self._network}", **rule}
            update_request = firewalls.patch(project=self._project, firewall=name, body=body)
            self._create_or_update(firewalls, body, update_request)

    def _create_or_update(
        self, collection: Any, body: dict[str, Any], update_request: Any = None
    ) -> None:
        """Create the resource `body`, or execute `update_request` if it exists, and wait."""
        error_context = f"Cannot set up {body['name']}."
        try:
            operation = collection.insert(project=self._project, body=body).execute()
        except HttpError as error:
            require(error.status_code == HTTPStatus.CONFLICT, f"{error_context} {error.reason}")
            if update_request is None:
                return
            operation = self._execute_request(update_request, error_context)
        self._wait_for_operation(operation, error_context)

    @staticmethod
    def _execute_request(request: Any, error_context: str) -> dict[str, Any]:
        try:
            return request.execute()
        except HttpError as error:
            raise InputError(f"{error_context} {error.reason}") from None
