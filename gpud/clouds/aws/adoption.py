"""Lists the account's unmanaged instances, and adopts or releases one by tagging it."""

from gpud.clouds.aws.connection import Connected
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.image_records import image_name, login_for, root_device
from gpud.clouds.aws.instances import (
    NOT_GONE,
    REQUEST_ID,
    STATES,
    find_record,
    read_instance,
    request_behind,
)
from gpud.clouds.aws.listing import Record, describe, describe_any_of, stream
from gpud.clouds.aws.stop_rules import is_spot, power_off_ends
from gpud.clouds.aws.tagging import (
    ANY_OWNER,
    LOGIN_KEY,
    MOST_TAGS,
    as_tags,
    labels_of,
    made_by,
    memo_of,
    packed_memo,
    tags_of,
    where,
)
from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.interface import Instance, UnmanagedVm
from gpud.clouds.tags import Tags


class Adoption(Connected):
    def unmanaged_vms(self, region: str, owner: str) -> list[UnmanagedVm]:
        with self._connection.ec2(region) as ec2:
            by_request = {
                each[REQUEST_ID]: tags_of(each) for each in stream(ec2, "request", ANY_OWNER)
            }
            others = []
            for record in stream(ec2, "instance", NOT_GONE):
                tags = tags_of(record) or by_request.get(record.get(REQUEST_ID))
                if tags is None or tags.owner != owner:
                    others.append((record, tags))
            names = {record["InstanceType"] for record, _ in others}
            types = describe_any_of(ec2, "type", "instance-type", names)
            with_gpus = {each["InstanceType"] for each in types if "GpuInfo" in each}
            return [
                UnmanagedVm(
                    id=record["InstanceId"],
                    name=labels_of(record).get("Name") or record["InstanceId"],
                    region=region,
                    zone=record["Placement"]["AvailabilityZone"],
                    instance_type=record["InstanceType"],
                    market="spot" if is_spot(record) else "on-demand",
                    state=STATES[record["State"]["Name"]],
                    has_gpu=record["InstanceType"] in with_gpus,
                    owner=tags.owner if tags else None,
                )
                for record, tags in others
            ]

    def adopt(self, unmanaged: UnmanagedVm, tags: Tags) -> Instance:
        instance_id = unmanaged.id
        with self._connection.ec2(unmanaged.region) as ec2:
            record = find_record(ec2, instance_id)
            if record.get("Platform", "").lower() == "windows":
                raise Invalid(f"{instance_id} runs Windows, and gpud watches only Linux.")
            disk_id = root_device(record).get("VolumeId")
            if disk_id is None and record["State"]["Name"] == "pending":
                raise Throttled(
                    f"AWS does not show the disk of the new instance {instance_id} yet."
                )
            # The reads come before any tag, so that a login with too few rights changes nothing.
            is_ended_by_power_off = power_off_ends(ec2, instance_id)
            request = request_behind(ec2, record)
            disks = describe_any_of(ec2, "disk", "volume-id", [disk_id] if disk_id else [])
            parts = {instance_id: record} | {disk["VolumeId"]: disk for disk in disks}
            if request:
                parts[request[REQUEST_ID]] = request
            memo = memo_of(record) if tags_of(record) == tags else ""
            labels = _adoption_labels(tags, login_for(image_name(ec2, record)) or "ubuntu", memo)
            for part_id, part in parts.items():
                _require_room(part_id, part, labels)
            ec2.create_tags(Resources=list(parts), Tags=as_tags(labels))
            return read_instance(
                record | {"Tags": as_tags(labels_of(record) | labels)},
                tags,
                unmanaged.region,
                request,
                disks[0]["Size"] if disks else None,
                self._connection.settings.public_ip,
                is_ended_by_power_off,
            )

    def release(self, instance: Instance) -> None:
        """The instance is untagged last, so that an interrupted release is seen as unfinished."""
        with self._connection.ec2(instance.region) as ec2:
            tags = instance.tags
            records = describe(ec2, "instance", where("instance-id", instance.id))
            if any(tags_of(record) not in (None, tags) for record in records):
                return  # Someone else has adopted it since.
            # Look by id, as new tags may not be listed yet, and by tag, in case of a swapped disk.
            ids = [
                *(record.get(REQUEST_ID) for record in records),
                *(each[REQUEST_ID] for each in describe(ec2, "request", made_by(tags))),
                *(each["VolumeId"] for each in describe(ec2, "disk", made_by(tags))),
                instance.disk_id,
                instance.id,
            ]
            keys = _adoption_labels(tags, instance.user, "")
            for resource_id in dict.fromkeys(filter(None, ids)):
                with ignoring(NotFound):
                    ec2.delete_tags(Resources=[resource_id], Tags=[{"Key": key} for key in keys])


def _adoption_labels(tags: Tags, login: str, memo: str) -> dict[str, str]:
    """Returns the tags of an adopted VM, which leave the user's `Name` alone.

    Even an empty memo takes its tags, so that there is room for a full one later.
    """
    return {**tags.to_labels(), LOGIN_KEY: login, **packed_memo(memo)}


def _require_room(resource_id: str, record: Record, labels: dict[str, str]) -> None:
    counted = [key for key in labels_of(record) | labels if not key.startswith("aws:")]
    if (excess := len(counted) - MOST_TAGS) > 0:
        raise Invalid(
            f"{resource_id} has no room for gpud's {len(labels)} tags, as AWS allows {MOST_TAGS} "
            f"in all. Take off {excess} of its own."
        )
