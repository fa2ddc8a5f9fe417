"""PROVIDER=gcp against the schemas that Ray and Google's client library ship."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import google.auth
import googleapiclient
import httplib2
import jsonschema
import pytest
from google.auth.credentials import AnonymousCredentials
from ray.autoscaler._private.util import prepare_config, validate_config

from deploy.providers.gcp import GCPProvider
from deploy.settings import load_settings

DISCOVERY_DOCUMENT = (
    Path(googleapiclient.__file__).parent / "discovery_cache/documents/compute.v1.json"
)


def convert_to_json_schema(source):
    """Convert a Google discovery schema to a JSON Schema that rejects unknown fields."""
    if "$ref" in source:
        return {"$ref": f"#/$defs/{source['$ref']}"}
    schema = {key: source[key] for key in ("type", "enum") if source.get(key, "any") != "any"}
    if "items" in source:
        schema["items"] = convert_to_json_schema(source["items"])
    if "properties" in source:
        fields = {
            name: convert_to_json_schema(field) for name, field in source["properties"].items()
        }
        schema |= {"properties": fields, "additionalProperties": False}
    return schema


@pytest.fixture(scope="module")
def validate_resource():
    sources = json.loads(DISCOVERY_DOCUMENT.read_text())["schemas"]
    definitions = {name: convert_to_json_schema(source) for name, source in sources.items()}
    return lambda body, schema_name: jsonschema.Draft202012Validator(
        {"$defs": definitions, "$ref": f"#/$defs/{schema_name}"}
    ).validate(body)


@pytest.fixture
def resources(monkeypatch, tmp_path):
    """Intercept every Google API request, and return the created resources by path."""
    created = {}

    def handle_request(_, uri, method="GET", body=None, **options):
        path = urlsplit(uri).path.partition("/projects/test-project/")[2]
        status, response = 200, {"name": "operation", "status": "DONE", "guestCpus": 16}
        if method == "PATCH":
            created[path] |= json.loads(body)
        elif method == "POST" and body:
            path += f"/{json.loads(body)['name']}"
            status, response["status"] = 409 if path in created else 200, "RUNNING"
            created.setdefault(path, json.loads(body))
        return httplib2.Response({"status": status}), json.dumps(response).encode()

    monkeypatch.setattr(httplib2.Http, "request", handle_request)
    monkeypatch.setattr(
        google.auth, "default", lambda **_: (AnonymousCredentials(), "test-project")
    )
    monkeypatch.setattr("deploy.credentials.ensure_secrets", lambda: tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return created


def build_launcher_config(tmp_path, ssh_from, **gcp):
    path = tmp_path / "settings.yaml"
    path.write_text(json.dumps({"ssh_from": ssh_from, "gcp": {"project": "test-project", **gcp}}))
    cluster = GCPProvider(load_settings(path))
    cluster.prepare_launch()
    return json.loads(cluster.config_path.read_text())


def test_the_config_matches_the_ray_and_compute_engine_schemas(
    resources, validate_resource, tmp_path
):
    config = prepare_config(build_launcher_config(tmp_path, "203.0.113.0/24"))
    validate_config(config)
    head, worker = (config["available_node_types"][name] for name in ("head", "worker"))
    validate_resource(head["node_config"], "Instance")
    validate_resource(worker["node_config"], "Instance")
    assert worker["node_config"]["scheduling"]["provisioningModel"] == "SPOT"
    assert "provisioningModel" not in head["node_config"]["scheduling"]
    assert (worker["resources"], worker["max_workers"]) == ({"CPU": 16}, 8)
    assert "pip install" not in json.dumps(config)
    with pytest.raises(jsonschema.ValidationError):
        validate_resource({"scheduling": [{"preemptible": True}]}, "Instance")


def test_ssh_is_open_only_to_the_latest_ssh_from_range(resources, validate_resource, tmp_path):
    build_launcher_config(tmp_path, "203.0.113.0/24")
    config = build_launcher_config(tmp_path, "198.51.100.7/32")
    validate_resource(resources.pop("global/networks/foray-foray"), "Network")
    for rule in resources.values():
        validate_resource(rule, "Firewall")
        for node_type in config["available_node_types"].values():
            assert node_type["node_config"]["networkInterfaces"][0]["network"] == rule["network"]
    (external_rule,) = (rule for rule in resources.values() if "sourceTags" not in rule)
    assert external_rule["sourceRanges"] == ["198.51.100.7/32"]
    assert external_rule["allowed"] == [{"IPProtocol": "tcp", "ports": ["22"]}]


@pytest.mark.parametrize(
    ("machine_type", "expected_disk_type"),
    [
        ("g2-standard-8", "zones/us-central1-a/diskTypes/pd-balanced"),
        ("a2-ultragpu-1g", "zones/us-central1-a/diskTypes/pd-balanced"),
        # Without a type, each gets its series' default. C4 and G4 reject pd-balanced.
        ("n2d-standard-16", None),
        ("c4-standard-16", None),
        ("g4-standard-48", None),
    ],
)
def test_the_disk_type_is_supported_by_the_machine_series(
    resources, tmp_path, machine_type, expected_disk_type
):
    machines = {"head_machine": machine_type, "worker_machine": machine_type}
    config = build_launcher_config(tmp_path, "203.0.113.0/24", **machines)
    for node_type in config["available_node_types"].values():
        (disk,) = node_type["node_config"]["disks"]
        assert disk["initializeParams"].get("diskType") == expected_disk_type
