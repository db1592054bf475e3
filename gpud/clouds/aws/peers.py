"""A second security group for a node of a job, which lets in the job's other nodes.

It names addresses and no other group, so the nodes' groups can be deleted in any order. It is
attached here and never at a launch, so a machine's next instance inherits no stale address.
"""

from collections.abc import Callable, Sequence
from typing import Any

from botocore.exceptions import ClientError

from gpud.clouds.aws.connection import Connected, EC2Client
from gpud.clouds.aws.failures import code_of, ignoring
from gpud.clouds.aws.firewalls import group_name, new_group, own_group
from gpud.clouds.aws.instances import find_record
from gpud.clouds.aws.listing import Record
from gpud.clouds.errors import Throttled
from gpud.clouds.interface import Instance

_ALL_TRAFFIC = "-1"
_SOURCES = ("IpRanges", "Ipv6Ranges", "PrefixListIds", "UserIdGroupPairs")
_LISTING_WAS_STALE = (
    "InvalidGroup.NotFound",
    "InvalidPermission.Duplicate",
    "InvalidPermission.NotFound",
)


class Peers(Connected):
    def allow_peers(self, instance: Instance, addresses: Sequence[str]) -> None:
        with self._connection.ec2(instance.region) as ec2:
            _allow(ec2, instance, addresses)


def _allow(ec2: EC2Client, instance: Instance, addresses: Sequence[str]) -> None:
    record, tags = find_record(ec2, instance.id), instance.tags
    attached = {group["GroupName"]: group["GroupId"] for group in record["SecurityGroups"]}
    name, vpc_id = f"{group_name(tags)}-peers", record["VpcId"]
    if name not in attached:
        if not addresses:
            return
        with ignoring("InvalidGroup.Duplicate"):
            ec2.create_security_group(**new_group(vpc_id, name, tags, "The nodes of a gpud job"))
    group = own_group(ec2, vpc_id, name, tags.owner)
    group_id, ranges = group["GroupId"], {f"{address}/32" for address in addresses}
    try:
        inbound = ec2.revoke_security_group_ingress, ec2.authorize_security_group_ingress
        _set_rules(group_id, group["IpPermissions"], ranges, *inbound)
        # A new group lets everything out, which would undo the limits of the user's own groups.
        if group_name(tags) not in attached:
            outbound = ec2.revoke_security_group_egress, ec2.authorize_security_group_egress
            _set_rules(group_id, group["IpPermissionsEgress"], ranges, *outbound)
        if name not in attached:
            groups = [*attached.values(), group_id]
            ec2.modify_instance_attribute(InstanceId=instance.id, Groups=groups)
    except ClientError as error:
        if code_of(error) in _LISTING_WAS_STALE:
            raise Throttled(f"AWS is still changing the security group {name}.") from None
        raise


def _open_to(ranges: set[str]) -> list[Any]:
    return [{"IpProtocol": _ALL_TRAFFIC, "IpRanges": [{"CidrIp": each} for each in sorted(ranges)]}]


def _set_rules(
    group_id: str,
    rules: list[Record],
    ranges: set[str],
    revoke: Callable[..., object],
    authorize: Callable[..., object],
) -> None:
    """Rules that stay are not touched, so the nodes' open connections go on."""
    missing, unwanted = set(ranges), []
    for rule in rules:
        if rule["IpProtocol"] == _ALL_TRAFFIC:
            present = {each["CidrIp"] for each in rule.get("IpRanges", [])}
            missing -= present
            rule = rule | _open_to(present - ranges)[0]
        if any(rule.get(source) for source in _SOURCES):
            unwanted.append(rule)
    if unwanted:
        revoke(GroupId=group_id, IpPermissions=unwanted)
    if missing:
        authorize(GroupId=group_id, IpPermissions=_open_to(missing))
