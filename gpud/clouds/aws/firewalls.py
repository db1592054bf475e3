"""One security group for each machine and region, which lets in only SSH."""

from collections.abc import Iterable
from typing import Any

from gpud.clouds.aws.connection import EC2Client
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.listing import Record, describe
from gpud.clouds.aws.tagging import tag_at_creation, tags_of, where
from gpud.clouds.errors import Invalid, Throttled
from gpud.clouds.tags import Tags

_SSH_PORT = 22
_ANYWHERE = {"0.0.0.0/0"}


class Firewalls:
    def __init__(self, allow_from: Iterable[str]) -> None:
        self._ranges = set(allow_from)
        self._ids: dict[tuple[str, str], str] = {}  # by VPC and name

    def ensure(self, ec2: EC2Client, vpc_id: str, tags: Tags) -> str:
        """Returns the id of the machine's security group, which is created if it is missing."""
        key = vpc_id, group_name(tags)
        group_id = self._ids[key] = self._ids.get(key) or self._create_or_repair(ec2, *key, tags)
        return group_id

    def forget(self, group_id: str) -> None:
        for key, known_id in list(self._ids.items()):
            if known_id == group_id:
                self._ids.pop(key, None)

    def _create_or_repair(self, ec2: EC2Client, vpc_id: str, name: str, tags: Tags) -> str:
        group_id = None
        admitted: set[str] = set()
        with ignoring("InvalidGroup.Duplicate"):
            group_id = ec2.create_security_group(**new_group(vpc_id, name, tags))["GroupId"]
        if group_id is None:
            group = own_group(ec2, vpc_id, name, tags.owner)
            group_id = group["GroupId"]
            rules = [rule for rule in group["IpPermissions"] if rule.get("ToPort") == _SSH_PORT]
            if rules and self._ranges == _ANYWHERE:  # a rule that the user narrowed stays narrow
                return group_id
            admitted = {each["CidrIp"] for rule in rules for each in rule.get("IpRanges", [])}
        if unwanted := admitted - self._ranges:
            ec2.revoke_security_group_ingress(GroupId=group_id, IpPermissions=ssh_from(unwanted))
        if missing := self._ranges - admitted:
            with ignoring("InvalidPermission.Duplicate"):
                ec2.authorize_security_group_ingress(
                    GroupId=group_id, IpPermissions=ssh_from(missing)
                )
        return group_id


def group_name(tags: Tags) -> str:
    return f"gpud-{tags.owner}-{tags.machine_id}"


def new_group(vpc_id: str, name: str, tags: Tags, purpose: str = "SSH to a gpud machine") -> Record:
    return {
        "VpcId": vpc_id,
        "GroupName": name,
        "Description": purpose,
        "TagSpecifications": tag_at_creation(tags, "security-group"),
    }


def ssh_from(ranges: Iterable[str]) -> list[Any]:
    ports = {"IpProtocol": "tcp", "FromPort": _SSH_PORT, "ToPort": _SSH_PORT}
    return [{**ports, "IpRanges": [{"CidrIp": each} for each in sorted(ranges)]}]


def admits_ssh(group: Record) -> bool:
    return any(
        rule["IpProtocol"] == "-1"
        or (rule["IpProtocol"] == "tcp" and rule["FromPort"] <= _SSH_PORT <= rule["ToPort"])
        for rule in group["IpPermissions"]
    )


def own_group(ec2: EC2Client, vpc_id: str, name: str, owner: str) -> Record:
    for group in describe(ec2, "firewall", where("group-name", name) + where("vpc-id", vpc_id)):
        if (tags := tags_of(group)) is None or tags.owner != owner:
            raise Invalid(
                f"The security group {name} ({group['GroupId']}) is not gpud's. Delete it."
            )
        return group
    raise Throttled(f"AWS does not list the security group {name} yet.")
