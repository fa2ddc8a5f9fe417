"""PROVIDER=aws: EC2, in the region's default VPC."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_CLUSTER_NAME, TAG_RAY_NODE_KIND

from curiosity.core.errors import InputError, RunError, require
from deploy.providers.base import Node
from deploy.providers.cloud import CloudProvider
from deploy.record import ClusterRecord
from deploy.settings import AWSSettings, ClusterSettings


@contextmanager
def _translate_aws_errors(
    context: str, error_class: type[Exception] = InputError
) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise error_class(f"{context} {error}") from None


class AWSProvider(CloudProvider):
    name = "aws"
    recorded_fields: ClassVar = {"region", "user"}

    def __init__(self, settings: ClusterSettings) -> None:
        super().__init__(settings)
        with _translate_aws_errors(
            "No valid AWS credentials: run `aws configure`, or set AWS_PROFILE."
        ):
            self._session = boto3.Session(region_name=self.cloud_settings.region)
            identity = self._session.client("sts").get_caller_identity()
        self.account = f"AWS account {identity['Account']}"
        self._ec2 = self._session.client("ec2")

    @property
    def cloud_settings(self) -> AWSSettings:
        return self.settings.aws

    @property
    def provider_config(self) -> dict[str, Any]:
        # By default the launcher only stops instances, and their disks are still billed.
        return {"type": "aws", "region": self.cloud_settings.region, "cache_stopped_nodes": False}

    @property
    def location(self) -> str:
        return f"{self.account}, region {self.cloud_settings.region}"

    def matches_account(self, record: ClusterRecord) -> bool:
        if record.account:
            return super().matches_account(record)
        # The launcher config names a security group, which exists in one account only.
        head = json.loads(self.config_path.read_text())["available_node_types"]["head"]
        filters = [{"Name": "group-id", "Values": head["node_config"]["SecurityGroupIds"]}]
        with _translate_aws_errors("Cannot list the security groups.", RunError):
            return bool(self._ec2.describe_security_groups(Filters=filters)["SecurityGroups"])

    def list_nodes(self) -> list[Node]:
        filters = [{"Name": f"tag:{TAG_RAY_CLUSTER_NAME}", "Values": [self.settings.name]}]
        with _translate_aws_errors("Cannot list the instances.", RunError):
            pages = self._ec2.get_paginator("describe_instances").paginate(Filters=filters)
            instances = list(pages.search("Reservations[].Instances[]"))
        return [
            Node(
                instance["InstanceId"],
                instance["State"]["Name"],
                is_head={"Key": TAG_RAY_NODE_KIND, "Value": NODE_KIND_HEAD} in instance["Tags"],
                address=instance.get("PublicIpAddress"),
            )
            for instance in instances
            if instance["State"]["Name"] != "terminated"
        ]

    def start_instance(self, node: Node) -> None:
        with _translate_aws_errors(f"Cannot start {node.id}.", RunError):
            self._ec2.start_instances(InstanceIds=[node.id])

    def request_deletion(self, node: Node) -> Callable[[], None]:
        with _translate_aws_errors(f"Cannot delete {node.id}.", RunError):
            self._ec2.terminate_instances(InstanceIds=[node.id])
        # EC2 reports errors in its response to the request.
        return lambda: None

    def set_deletion_protection(self, node: Node, *, enabled: bool) -> None:
        with _translate_aws_errors(
            f"Cannot set the termination protection of {node.id}.", RunError
        ):
            self._ec2.modify_instance_attribute(
                InstanceId=node.id, DisableApiTermination={"Value": enabled}
            )

    def build_node_configs(self) -> tuple[dict[str, Any], dict[str, Any], int]:
        aws = self.cloud_settings
        head_config, _ = self._build_node_config(
            "head", aws.head_machine, self._resolve_head_image()
        )
        worker_config, worker_cpus = self._build_node_config(
            "worker", aws.worker_machine, aws.worker_image
        )
        with _translate_aws_errors("Cannot set up the security group or the key pair."):
            access = {
                "SecurityGroupIds": [self._ensure_security_group()],
                "KeyName": self._ensure_key_pair(),
            }
        spot = {"InstanceMarketOptions": {"MarketType": "spot"}}
        return head_config | access, worker_config | access | spot, worker_cpus

    def _resolve_head_image(self) -> str:
        """Return `aws.head_image`. If that is an SSM parameter and a head exists, return its image.

        The parameter's value changes, and the launcher replaces a head whose image differs.
        """
        if self.cloud_settings.head_image.startswith("/") and (head_id := self.get_head_node_id()):
            with _translate_aws_errors(f"Cannot describe {head_id}.", RunError):
                (reservation,) = self._ec2.describe_instances(InstanceIds=[head_id])["Reservations"]
            return reservation["Instances"][0]["ImageId"]
        return self.cloud_settings.head_image

    def _build_node_config(
        self, role: str, instance_type: str, image: str
    ) -> tuple[dict[str, Any], int]:
        with _translate_aws_errors(f"Cannot use aws.{role}_machine."):
            response = self._ec2.describe_instance_types(InstanceTypes=[instance_type])
        (type_info,) = response["InstanceTypes"]
        with _translate_aws_errors(f"Cannot use aws.{role}_image."):
            if image.startswith("/"):
                response = self._session.client("ssm").get_parameter(Name=image)
                image = response["Parameter"]["Value"]
            images = self._ec2.describe_images(ImageIds=[image])["Images"]
        require(images, f"aws.{role}_image: {self.cloud_settings.region} has no image {image}.")
        disk = {"VolumeSize": self.settings.disk_gb, "VolumeType": "gp3", "Encrypted": True}
        config = {
            "InstanceType": instance_type,
            "ImageId": image,
            "BlockDeviceMappings": [{"DeviceName": images[0]["RootDeviceName"], "Ebs": disk}],
            "MetadataOptions": {"HttpTokens": "required"},
        }
        return config, type_info["VCpuInfo"]["DefaultVCpus"]

    def _ensure_security_group(self) -> str:
        """Create or update a group that restricts SSH to `ssh_from`, and return its ID.

        The launcher's default group opens SSH to all addresses, whatever rules are added to it.
        """
        ec2, name = self._ec2, f"foray-{self.settings.name}"
        vpcs = ec2.describe_vpcs(Filters=[{"Name": "is-default", "Values": ["true"]}])["Vpcs"]
        require(
            vpcs,
            f"{self.cloud_settings.region} has no default VPC: run `aws ec2 create-default-vpc`.",
        )
        vpc_id = vpcs[0]["VpcId"]
        filters = [{"Name": "group-name", "Values": [name]}, {"Name": "vpc-id", "Values": [vpc_id]}]
        if groups := ec2.describe_security_groups(Filters=filters)["SecurityGroups"]:
            group_id, rules = groups[0]["GroupId"], groups[0]["IpPermissions"]
        else:
            created = ec2.create_security_group(GroupName=name, Description="Foray", VpcId=vpc_id)
            group_id, rules = created["GroupId"], []
        # Keep the rule for traffic between nodes, because a run may be using it.
        if external_rules := [rule for rule in rules if not rule["UserIdGroupPairs"]]:
            ec2.revoke_security_group_ingress(GroupId=group_id, IpPermissions=external_rules)
        ranges = [{"CidrIp": str(self.settings.ssh_from)}]
        new_rules = [{"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": ranges}]
        if len(external_rules) == len(rules):
            new_rules.append({"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]})
        ec2.authorize_security_group_ingress(GroupId=group_id, IpPermissions=new_rules)
        return group_id

    def _ensure_key_pair(self) -> str:
        key = self.load_or_create_public_key().encode()
        name = f"foray-{self.settings.name}-{hashlib.sha256(key).hexdigest()[:8]}"
        filters = [{"Name": "key-name", "Values": [name]}]
        if not self._ec2.describe_key_pairs(Filters=filters)["KeyPairs"]:
            self._ec2.import_key_pair(KeyName=name, PublicKeyMaterial=key)
        return name
