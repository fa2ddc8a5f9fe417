"""PROVIDER=aws against moto. Its instances do not exist, so ssh and rsync are stubs."""

import json

import boto3
import psutil
import pytest
from hosts import VENV

from runs import wait_until

ENDPOINT = "http://127.0.0.1:5000"
CREDENTIALS = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
REGION = "us-west-2"
# Creates workers as the head's autoscaler does, from the config that the launcher uploads.
ADD_WORKERS_SCRIPT = """
import json, pathlib
from ray.autoscaler._private.providers import _get_node_provider
config = json.loads(pathlib.Path.home().joinpath("uploaded_config.json").read_text())
nodes = _get_node_provider(config["provider"], config["cluster_name"])
worker = config["available_node_types"]["worker"]["node_config"]
for _ in range(2):
    nodes.create_node(worker, {"ray-node-type": "worker", "ray-node-name": "worker"}, 1)
"""


def make_boto_client(service):
    return boto3.client(service, REGION, endpoint_url=ENDPOINT, **CREDENTIALS)


@pytest.fixture
def client(network):
    client = network.client
    client.start_process(VENV / "bin/moto_server", "--host", "127.0.0.1", "--port", "5000")
    client.env_vars |= {name.upper(): value for name, value in CREDENTIALS.items()}
    client.env_vars["AWS_ENDPOINT_URL"] = ENDPOINT
    client.add_script("ssh", 'echo "$@" >>~/ssh-commands')
    client.add_script(
        "rsync",
        'if [[ "$*" == *ray_bootstrap_config* ]]; then cp "${@: -2:1}" ~/uploaded_config.json; fi',
    )
    wait_until(lambda: client.get_listen_addresses(5000))
    with client.enter_network():
        # The launcher would create this role itself, and then sleep for 30 s.
        iam, name = make_boto_client("iam"), "ray-autoscaler-v1"
        iam.create_role(RoleName=name, AssumeRolePolicyDocument="{}")
        iam.create_instance_profile(InstanceProfileName=name)
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
        yield client


def list_instances():
    reservations = make_boto_client("ec2").describe_instances()["Reservations"]
    return [instance for reservation in reservations for instance in reservation["Instances"]]


def list_instance_states():
    return [instance["State"]["Name"] for instance in list_instances()]


def list_external_ingress(instance):
    group_ids = [group["GroupId"] for group in instance["SecurityGroups"]]
    response = make_boto_client("ec2").describe_security_groups(GroupIds=group_ids)
    (group,) = response["SecurityGroups"]
    rules = group["IpPermissions"]
    assert [pair["GroupId"] for rule in rules for pair in rule["UserIdGroupPairs"]] == group_ids
    return [(rule["ToPort"], ip_range["CidrIp"]) for rule in rules for ip_range in rule["IpRanges"]]


def publish_image(image):
    make_boto_client("ssm").put_parameter(
        Name="/images/gpu", Value=image, Type="String", Overwrite=True
    )


@pytest.mark.timeout(600)
def test_instances_are_launched_with_a_firewall_and_terminated(network, client):
    old_image, new_image = (
        image["ImageId"] for image in make_boto_client("ec2").describe_images()["Images"][:2]
    )
    publish_image(old_image)
    aws = {"head_image": "/images/gpu", "worker_image": new_image}

    network.select_provider("aws", aws=aws)
    assert "Set ssh_from" in client.try_command("make", "cluster-up").stdout
    network.select_provider(
        "aws", aws=aws | {"worker_image": "/images/none"}, ssh_from="203.0.113.0/24"
    )
    assert "Cannot use aws.worker_image" in client.try_command("make", "cluster-up").stdout
    assert not make_boto_client("ec2").describe_key_pairs()["KeyPairs"]
    assert not list_instances()

    network.select_provider(
        "aws", aws=aws, ssh_from="203.0.113.0/24", max_workers=3, idle_minutes=7
    )
    client.run_command("make", "cluster-up")
    (head,) = list_instances()
    assert (head["InstanceType"], head["ImageId"]) == ("g6.2xlarge", old_image)
    assert "InstanceLifecycle" not in head
    assert list_external_ingress(head) == [(22, "203.0.113.0/24")]
    commands = (client.home / "ssh-commands").read_text()
    assert "node/install head" in commands
    assert "node/launch head" in commands
    assert "pip install" not in commands
    uploaded_config = json.loads((client.home / "uploaded_config.json").read_text())
    node_types = uploaded_config["available_node_types"]
    assert (node_types["worker"]["max_workers"], uploaded_config["idle_timeout_minutes"]) == (3, 7)
    assert node_types["head"]["resources"]["GPU"] == 1
    assert node_types["worker"]["resources"]["CPU"] == 16

    client.run_command(VENV / "bin/python", "-c", ADD_WORKERS_SCRIPT)
    workers = list_instances()[1:]
    assert [worker["InstanceLifecycle"] for worker in workers] == ["spot", "spot"]
    assert list_external_ingress(workers[0]) == list_external_ingress(head)

    # A new `ssh_from` and a newly published image do not replace the head.
    publish_image(new_image)
    network.select_provider("aws", aws=aws, ssh_from="198.51.100.7/32")
    client.run_command("make", "cluster-up")
    assert list_instance_states() == ["running"] * 3
    assert list_external_ingress(head) == [(22, "198.51.100.7/32")]

    client.add_script("rsync", "exit 12")
    assert "still up" in client.try_command("make", "cluster-down").stdout
    assert list_instance_states() == ["running"] * 3
    client.run_command("make", "cluster-down", "DISCARD_RUNS=yes")
    assert list_instance_states() == ["terminated"] * 3


def test_terminating_make_during_the_first_up_deletes_the_head(network, client):
    image = make_boto_client("ec2").describe_images()["Images"][0]["ImageId"]
    aws = {"head_image": image, "worker_image": image}
    network.select_provider("aws", aws=aws, ssh_from="203.0.113.0/24")
    client.add_script("ssh", "touch ~/ssh-started; sleep 600")
    process = client.start_process("make", "cluster-up")
    wait_until((client.home / "ssh-started").exists)
    (make_process,) = psutil.Process(process.pid).children()
    make_process.terminate()
    assert process.wait(120) != 0
    assert list_instance_states() == ["terminated"]
    assert "No instance remains" in process.log.read_text()
