"""In-process EC2 (moto) and Compute Engine, with slow deletions and fault injection."""

import functools
import itertools
import json
import re
from urllib.parse import parse_qsl, urlsplit

import boto3
import google.auth
import httplib2
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from google.auth.credentials import AnonymousCredentials
from googleapiclient import discovery
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends

# Loading the API descriptions takes longer than a whole command.
_create_session = functools.cache(boto3.Session)
_build_service = functools.cache(
    functools.partial(discovery.build, credentials=AnonymousCredentials())
)


class FakeCloud:
    """A head outlives its deletion request, and its autoscaler creates one last worker."""

    head_deletion_call_count = 2

    def __init__(self):
        self.calls = []
        self.get_fault = lambda index, operation: None
        """Returns None, or an HTTP status and whether the call takes effect regardless."""
        self._calls_until_deleted = {}

    def begin_call(self, operation):
        for head, count in list(self._calls_until_deleted.items()):
            self._calls_until_deleted[head] = count - 1
            if count == 0:
                self.add_instance("worker")
                self.remove_instance(head)
                del self._calls_until_deleted[head]
        self.calls.append(operation)
        return self.get_fault(len(self.calls) - 1, operation) or (None, True)

    def begin_head_deletion(self, head):
        self._calls_until_deleted.setdefault(head, self.head_deletion_call_count)
        self.set_state(head, self.deleting_state)

    def reset(self):
        self.calls, self._calls_until_deleted = [], {}
        for instance in self.get_states():
            self.remove_instance(instance)


class FakeEc2(FakeCloud):
    provider, deleting_state, delete_operation = "aws", "shutting-down", "TerminateInstances"

    def __init__(self, monkeypatch):
        super().__init__()
        self._backend = ec2_backends[DEFAULT_ACCOUNT_ID]["eu-west-1"]
        self._image = next(iter(self._backend.amis))
        images = {"head_image": self._image, "worker_image": self._image}
        self.section = {"region": "eu-west-1", **images}
        self.moved_section = {"region": "eu-west-2", **images}
        self._instances = {}
        call_moto = BaseClient._make_api_call

        def call_api(client, operation, parameters):
            status, is_applied = self.begin_call(operation)
            response = call_moto(client, operation, parameters) if is_applied else None
            if is_applied and operation == self.delete_operation:
                for instance in parameters["InstanceIds"]:
                    if self._instances[instance].get_tags()[1]["value"] == "head":
                        self.begin_head_deletion(instance)
            if status:
                raise ClientError({"Error": {"Code": str(status), "Message": "fault"}}, operation)
            return response

        monkeypatch.setattr(BaseClient, "_make_api_call", call_api)
        monkeypatch.setattr(boto3, "Session", _create_session)

    def add_instance(self, role, state="running", cluster="foray"):
        (instance,) = self._backend.run_instances(
            self._image,
            1,
            None,
            [],
            instance_type="c5.large",
            is_instance_type_default=False,
            region_name="eu-west-1",
            associate_public_ip=True,
            tags={"instance": {"ray-cluster-name": cluster, "ray-node-type": role}},
        ).instances
        self._instances[instance.id] = instance
        self.set_state(instance.id, state)
        return instance.id

    def set_state(self, instance, state):
        self._instances[instance]._state.name = "stopped" if state == "suspended" else state

    def remove_instance(self, instance):
        self.set_state(instance, "terminated")

    def reset(self):
        super().reset()
        self._backend.reservations.clear()

    def is_protected(self, instance):
        return self._instances[instance].disable_api_termination is True

    def get_states(self):
        states = {name: instance._state.name for name, instance in self._instances.items()}
        return {name: state for name, state in states.items() if state != "terminated"}


class FakeComputeEngine(FakeCloud):
    provider, deleting_state, delete_operation = "gcp", "stopping", "DELETE instances"
    page_size = 2

    def __init__(self, monkeypatch):
        super().__init__()
        self.section = {"project": "test-project", "zone": "europe-west4-a"}
        self.moved_section = {"project": "test-project", "zone": "europe-west4-b"}
        self._instances, self._indices = {}, itertools.count()
        monkeypatch.setattr(httplib2.Http, "request", self._handle_request)
        monkeypatch.setattr(
            google.auth, "default", lambda **_: (AnonymousCredentials(), "test-project")
        )
        monkeypatch.setattr(discovery, "build", lambda *names, **_: _build_service(*names))

    def add_instance(self, role, state="running", cluster="foray"):
        name = f"ray-{cluster}-{role}-{next(self._indices)}-compute"
        self._instances[name] = {
            "name": name,
            "labels": {"ray-cluster-name": cluster, "ray-node-type": role},
            "networkInterfaces": [{"accessConfigs": [{"natIP": "192.0.2.1"}]}],
        }
        self.set_state(name, state)
        return name

    def set_state(self, instance, state):
        statuses = {"stopped": "TERMINATED", "pending": "STAGING", "shutting-down": "STOPPING"}
        self._instances[instance]["status"] = statuses.get(state, state.upper())

    def remove_instance(self, instance):
        self._instances.pop(instance, None)

    def is_protected(self, instance):
        return self._instances[instance].get("deletionProtection", False)

    def get_states(self):
        return {name: instance["status"].lower() for name, instance in self._instances.items()}

    def _handle_request(self, uri, method="GET", *_, **__):
        url = urlsplit(uri)
        pattern = r"/projects/(.+?)/(?:global|zones/([^/]+))/?([^/]*)/?([^/]*)/?(.*)"
        project, zone, collection, name, action = re.search(pattern, url.path).groups()
        fault_status, is_applied = self.begin_call(f"{method} {collection} {action}".strip())
        status, body = 200, {"name": "operation", "status": "DONE", "guestCpus": 16}
        if collection == "instances" and is_applied:
            is_cluster_zone = {"project": project, "zone": zone} == self.section
            instances, query = (
                self._instances if is_cluster_zone else {},
                dict(parse_qsl(url.query)),
            )
            if name:
                status = (
                    self._modify_instance(instances[name], action, query)
                    if name in instances
                    else 404
                )
                body = {"name": "operation", "status": "RUNNING", "zone": zone}
            else:
                body = self._list_page(instances.values(), query)
        if (status := fault_status or status) != 200:
            body = {"error": {"code": status, "message": "fault"}}
        return httplib2.Response({"status": status}), json.dumps(body).encode()

    def _list_page(self, instances, query):
        labels = re.findall(r"labels\.([\w-]+) = ([\w-]+)", query["filter"])
        statuses = re.findall(r"status = (\w+)", query["filter"])
        matches = [
            instance
            for instance in instances
            if all(instance["labels"][key] == value for key, value in labels)
            and (not statuses or instance["status"] in statuses)
        ]
        start = int(query.get("pageToken", 0))
        end = start + self.page_size
        page = {"items": matches[start:end]} if matches[start:end] else {}
        return page | ({"nextPageToken": str(end)} if matches[end:] else {})

    def _modify_instance(self, instance, action, query):
        if action == "setDeletionProtection":
            instance["deletionProtection"] = query["deletionProtection"] == "true"
        elif action:
            if instance["status"] != {"start": "TERMINATED", "resume": "SUSPENDED"}[action]:
                return 400
            instance["status"] = "RUNNING"
        elif instance.get("deletionProtection"):
            return 400
        elif instance["labels"]["ray-node-type"] == "head":
            self.begin_head_deletion(instance["name"])
        else:
            self.remove_instance(instance["name"])
        return 200
