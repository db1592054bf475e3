"""Finding and deleting all that gpud created in a region."""

from itertools import chain

from gpud.clouds.aws.boot_modes import BOOT_MODE_KEY, mode_of, tagged_mode
from gpud.clouds.aws.connection import Connected, EC2Client
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.image_records import root_device
from gpud.clouds.aws.instances import NOT_GONE, REQUEST_ID, survey
from gpud.clouds.aws.listing import Owned, Record, describe, describe_any_of, owned, stream
from gpud.clouds.aws.stop_rules import is_live
from gpud.clouds.aws.tagging import (
    ANY_OWNER,
    as_tags,
    memo_of,
    packed_memo,
    tag_list,
    tags_of,
    where,
)
from gpud.clouds.errors import NotFound, Throttled
from gpud.clouds.interface import Resource, ResourceKind
from gpud.clouds.tags import Tags

_ID_FIELDS: dict[ResourceKind, str] = {
    "image": "ImageId",
    "snapshot": "SnapshotId",
    "disk": "VolumeId",
    "interface": "NetworkInterfaceId",
    "firewall": "GroupId",
}


def list_resources(ec2: EC2Client, owner: str) -> list[Resource]:
    instances, requests = survey(ec2, owner)
    found: dict[tuple[ResourceKind, str], Owned] = {
        ("request", key): pair for key, pair in requests.items() if is_live(pair[0])
    }
    root_tags = {}
    for record, tags in instances:
        if record["State"]["Name"] != "terminated":
            found["instance", record["InstanceId"]] = record, tags
            if disk := root_device(record):
                root_tags[disk["VolumeId"]] = tags
    for kind, id_field in _ID_FIELDS.items():
        for record, tags in owned(ec2, kind, owner):
            if record.get("State") not in ("deleted", "deregistered"):
                found[kind, record[id_field]] = record, tags
    # A replacement's disk has no tags of its own, and a new one may not be listed yet.
    untagged = [key for key in root_tags if ("disk", key) not in found]
    disks = {each["VolumeId"]: each for each in describe_any_of(ec2, "disk", "volume-id", untagged)}
    for key in untagged:
        found["disk", key] = disks.get(key, {}), root_tags[key]
    return [
        Resource(
            kind=kind,
            id=key,
            region=ec2.meta.region_name,
            tags=tags,
            size_gb=record.get("Size") or record.get("VolumeSize"),  # an image's is its snapshot's
            memo=memo_of(record),
        )
        for (kind, key), (record, tags) in found.items()
    ]


class Recovery(Connected):
    def owners(self, region: str) -> list[str]:
        with self._connection.ec2(region) as ec2:
            instances = stream(ec2, "instance", ANY_OWNER + NOT_GONE)
            stored = (stream(ec2, kind, ANY_OWNER) for kind in ("disk", "image", "snapshot"))
            records = chain(instances, *stored)
            return sorted({tags.owner for record in records if (tags := tags_of(record))})

    def write_memo(self, resource: Resource, memo: str) -> None:
        with self._connection.ec2(resource.region) as ec2:
            ec2.create_tags(Resources=[resource.id], Tags=as_tags(packed_memo(memo)))


def delete(ec2: EC2Client, resource: Resource) -> None:
    if resource.kind == "instance":
        for record in _not_ending(ec2, "instance-id", resource.id):
            _secure_disks(ec2, record, resource.tags)
            if REQUEST_ID in record:  # a live request would launch a replacement
                ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[record[REQUEST_ID]])
            with ignoring(NotFound):
                ec2.terminate_instances(InstanceIds=[record["InstanceId"]])
        return
    if resource.kind == "request":
        # Cancelling the request of a stopped instance terminates the instance.
        for record in _not_ending(ec2, "spot-instance-request-id", resource.id):
            _secure_disks(ec2, record, resource.tags)
    with ignoring(NotFound):
        match resource.kind:
            case "request":
                ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[resource.id])
            case "image":
                ec2.deregister_image(ImageId=resource.id)
            case "snapshot":
                ec2.delete_snapshot(SnapshotId=resource.id)
            case "disk":
                ec2.delete_volume(VolumeId=resource.id)
            case "interface":
                ec2.delete_network_interface(NetworkInterfaceId=resource.id)
            case "firewall":
                ec2.delete_security_group(GroupId=resource.id)


def _not_ending(ec2: EC2Client, name: str, value: str) -> list[Record]:
    states = where("instance-state-name", "pending", "running", "stopping", "stopped")
    return describe(ec2, "instance", where(name, value) + states)


def _secure_disks(ec2: EC2Client, record: Record, tags: Tags) -> None:
    with ignoring(NotFound):
        _keep_and_tag_disks(ec2, record, tags)
        return
    # A launch that fails takes its disk along, but a live instance's disk must be tagged first.
    if _not_ending(ec2, "instance-id", record["InstanceId"]):
        raise Throttled(f"AWS does not know the disk of {record['InstanceId']} yet.")


def _keep_and_tag_disks(ec2: EC2Client, record: Record, tags: Tags) -> None:
    """See that the instance's disks outlive it, and that its root disk can be found and booted."""
    instance_id = record["InstanceId"]
    for device in record.get("BlockDeviceMappings", []):
        if device["Ebs"]["DeleteOnTermination"]:
            ec2.modify_instance_attribute(
                InstanceId=instance_id,
                BlockDeviceMappings=[
                    {"DeviceName": device["DeviceName"], "Ebs": {"DeleteOnTermination": False}}
                ],
            )
    if disk := root_device(record):
        volumes = describe(ec2, "disk", where("volume-id", disk["VolumeId"]))
        if not any(map(tags_of, volumes)):
            ec2.create_tags(Resources=[instance_id, disk["VolumeId"]], Tags=tag_list(tags))
        if volumes and not any(map(tagged_mode, volumes)):
            mode = as_tags({BOOT_MODE_KEY: mode_of(record)})
            ec2.create_tags(Resources=[disk["VolumeId"]], Tags=mode)
    elif record["State"]["Name"] == "pending" and tags_of(record) is None:
        raise Throttled(f"AWS does not show the disk of the new instance {instance_id} yet.")
