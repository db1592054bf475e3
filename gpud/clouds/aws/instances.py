"""Reading, starting and stopping instances, together with the spot requests behind them."""

import re
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from gpud.clouds.aws.connection import Connected, EC2Client
from gpud.clouds.aws.failures import boot_failure, code_of, ignoring
from gpud.clouds.aws.image_records import root_device
from gpud.clouds.aws.listing import Owned, Record, describe, describe_any_of, owned
from gpud.clouds.aws.stop_rules import (
    disk_outlives,
    ec2_can_stop,
    is_ended_once_stopped,
    is_spot,
    power_off_ends,
)
from gpud.clouds.aws.tagging import LOGIN_KEY, labels_of, memo_of, tags_of, where
from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.interface import Instance, InstanceState, StopCause
from gpud.clouds.tags import Tags

REQUEST_ID = "SpotInstanceRequestId"

STATES: dict[str, InstanceState] = {
    "pending": "starting",
    "running": "running",
    "stopping": "stopping",
    "stopped": "stopped",
    "shutting-down": "stopping",
    "terminated": "gone",
}
NOT_GONE = where("instance-state-name", *(name for name in STATES if STATES[name] != "gone"))
_CAUSES: dict[str, StopCause] = {
    "Client.InstanceInitiatedShutdown": "guest",
    "Client.UserInitiatedShutdown": "api",
    "Server.InsufficientInstanceCapacity": "no_capacity",
    "Server.SpotInstanceShutdown": "preempted",
    "Server.SpotInstanceTermination": "preempted",
}
_INTERRUPTED = {
    "instance-stopped-by-experiment",
    "instance-stopped-by-price",
    "instance-stopped-capacity-oversubscribed",
    "instance-stopped-no-capacity",
}
_CHANGED_AT = re.compile(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)")
_WRONG_STATE = {"IncorrectInstanceState", "IncorrectSpotRequestState"}


def survey(ec2: EC2Client, owner: str) -> tuple[list[Owned], dict[str, Owned]]:
    """Lists an owner's instances and spot requests, each with the tags that it has or should have.

    Either an instance or its request may be untagged, so each is also found through the other.
    """
    requests = {each[REQUEST_ID]: (each, tags) for each, tags in owned(ec2, "request", owner)}
    instances = owned(ec2, "instance", owner)
    listed = {record["InstanceId"] for record, _ in instances}
    behind = {record[REQUEST_ID]: tags for record, tags in instances if REQUEST_ID in record}
    untagged = behind.keys() - requests.keys()
    for request in describe_any_of(ec2, "request", "spot-instance-request-id", untagged):
        requests[request[REQUEST_ID]] = request, behind[request[REQUEST_ID]]
    replaced = [key for key, (each, _) in requests.items() if each.get("InstanceId") not in listed]
    for record in describe_any_of(ec2, "instance", "spot-instance-request-id", replaced):
        if record["InstanceId"] not in listed and tags_of(record) is None:
            instances.append((record, requests[record[REQUEST_ID]][1]))
    return instances, requests


def list_instances(ec2: EC2Client, owner: str, is_public: bool) -> list[Instance]:
    instances, requests = survey(ec2, owner)
    disk_ids = [disk["VolumeId"] for record, _ in instances if (disk := root_device(record))]
    sizes = {v["VolumeId"]: v["Size"] for v in describe_any_of(ec2, "disk", "volume-id", disk_ids)}
    listed, region = [], ec2.meta.region_name
    for record, tags in instances:
        request, _ = requests.get(record.get(REQUEST_ID, ""), (None, None))
        disk_gb = sizes.get(root_device(record).get("VolumeId"))
        may_end = _power_off_may_end(ec2, record, request)
        listed.append(read_instance(record, tags, region, request, disk_gb, is_public, may_end))
    return listed


def _power_off_may_end(ec2: EC2Client, record: Record, request: Record | None) -> bool:
    """Says whether a power-off would terminate an adopted instance, or EC2 will not tell."""
    if record["State"]["Name"] == "terminated" or not _adopted_login(record, request):
        return False
    with ignoring(NotFound, "UnauthorizedOperation"):
        return power_off_ends(ec2, record["InstanceId"])
    return True


def _adopted_login(record: Record, request: Record | None) -> str | None:
    return (labels_of(request or {}) | labels_of(record)).get(LOGIN_KEY)


def read_instance(
    record: Record,
    tags: Tags,
    region: str,
    request: Record | None,
    disk_gb: int | None,
    is_public: bool = True,
    is_ended_by_power_off: bool = False,
) -> Instance:
    state = STATES[record["State"]["Name"]]
    cause: StopCause | None = None
    if state not in ("starting", "running"):
        if request and request.get("Status", {}).get("Code") in _INTERRUPTED:
            cause = "preempted"
        elif reason := record.get("StateReason", {}).get("Code"):
            cause = _CAUSES.get(reason, "other")
    is_stoppable = ec2_can_stop(record, request, tags)
    is_doomed = is_ended_by_power_off or is_ended_once_stopped(record, request)
    is_ending = record["State"]["Name"] in ("shutting-down", "terminated")
    disk = root_device(record)
    login = _adopted_login(record, request)
    private = None if state in ("stopped", "gone") else record.get("PrivateIpAddress")
    address = record.get("PublicIpAddress") if is_public else private
    # An adopted VM may have no public address, whatever the settings say.
    if login and state == "running":
        address = address or private
    return Instance(
        id=record["InstanceId"],
        tags=tags,
        region=region,
        zone=record["Placement"]["AvailabilityZone"],
        state=state,
        cause=cause,
        stopped_at=_stopped_at(record, request) if cause else None,
        address=None if state in ("stopped", "gone") else address,
        user=login or "ubuntu",
        disk_id=disk.get("VolumeId"),
        disk_gb=disk_gb,
        can_stop=is_stoppable and not is_doomed,
        can_start=is_stoppable and cause != "preempted" and not is_ending,
        disk_outlives=disk_outlives(record),
        instance_type=record["InstanceType"],
        market="spot" if is_spot(record) else "on-demand",
        private_address=private,
        memo=memo_of(record),
        boot_failure=boot_failure(record.get("StateReason", {})) if cause else None,
        is_billed_stopping=False,
    )


def _stopped_at(record: Record, request: Record | None) -> float | None:
    """EC2 gives no time for a power-off from inside, but a spot request notes when it saw one."""
    if said := _CHANGED_AT.search(record.get("StateTransitionReason", "")):
        return datetime.fromisoformat(said[1]).replace(tzinfo=UTC).timestamp()
    status = request.get("Status", {}) if request else {}
    if status.get("Code", "").startswith("instance-stopped") and "UpdateTime" in status:
        return float(status["UpdateTime"].timestamp())
    return None


def start(ec2: EC2Client, instance: Instance) -> None:
    try:
        ec2.start_instances(InstanceIds=[instance.id])
    except ClientError as error:
        if code_of(error) not in _WRONG_STATE:
            raise
        current = _look_again(ec2, instance)
        if current.state in ("starting", "running"):
            return
        if not current.can_start:
            raise Invalid(
                f"{instance.id} cannot be started: EC2 has interrupted it, or it is ending. "
                "Its disk can be restored on a new instance."
            ) from None
        raise


def stop(ec2: EC2Client, instance: Instance) -> None:
    if not instance.can_stop:
        raise Invalid(
            f"{instance.id} cannot be stopped without being terminated. gpud's docs/aws.md "
            "lists the causes, such as a one-time or cancelled spot request."
        )
    try:
        ec2.stop_instances(InstanceIds=[instance.id])
    except ClientError as error:
        if code_of(error) not in _WRONG_STATE:
            raise
        if _look_again(ec2, instance).state not in ("stopping", "stopped"):
            raise


class Disks(Connected):
    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        with self._connection.ec2(instance.region) as ec2:
            if instance.disk_id is None:
                raise Throttled(f"AWS does not show the disk of {instance.id} yet.")
            volume = ec2.describe_volumes(VolumeIds=[instance.disk_id])["Volumes"][0]
            if size_gb < volume["Size"]:
                raise Invalid(f"The disk has {volume['Size']} GB, and cannot shrink to {size_gb}.")
            if size_gb > volume["Size"]:
                ec2.modify_volume(VolumeId=instance.disk_id, Size=size_gb)


def find_record(ec2: EC2Client, instance_id: str) -> Record:
    for record in describe(ec2, "instance", where("instance-id", instance_id) + NOT_GONE):
        return record
    raise NotFound(f"AWS {ec2.meta.region_name} no longer has the instance {instance_id}.")


def request_behind(ec2: EC2Client, record: Record) -> Record | None:
    ids = [record[REQUEST_ID]] if REQUEST_ID in record else []
    return next(iter(describe_any_of(ec2, "request", "spot-instance-request-id", ids)), None)


def _look_again(ec2: EC2Client, instance: Instance) -> Instance:
    """EC2 gives the same refusal for a state that will pass and for one that will not."""
    record = find_record(ec2, instance.id)
    return read_instance(record, instance.tags, instance.region, request_behind(ec2, record), None)
