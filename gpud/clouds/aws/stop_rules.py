"""Whether an instance survives a stop. Those that gpud launches do; adopted ones may not."""

from datetime import UTC, datetime, timedelta

from gpud.clouds.aws.connection import EC2Client
from gpud.clouds.aws.image_records import root_device
from gpud.clouds.aws.launch_request import client_tokens
from gpud.clouds.aws.listing import Record
from gpud.clouds.aws.tagging import labels_of
from gpud.clouds.tags import Tags

# Auto Scaling replaces a stopped member as if it were broken.
_SCALING_GROUP = "aws:autoscaling:groupName"
_FLEETS = {"aws:ec2:fleet-id", "aws:ec2spot:fleet-request-id"}
_LONGEST_STOP = timedelta(days=365)


def is_live(request: Record) -> bool:
    """Whether the request could still launch or restart an instance."""
    return request["State"] in ("open", "active", "disabled")


def is_spot(record: Record) -> bool:
    return record.get("InstanceLifecycle") == "spot"


def disk_outlives(record: Record) -> bool:
    return not (_is_instance_store(record) or root_device(record).get("DeleteOnTermination"))


def ec2_can_stop(record: Record, request: Record | None, tags: Tags) -> bool:
    """Says whether EC2 lets the instance stop and start at all."""
    if _is_instance_store(record):
        return False
    if not is_spot(record):
        return True
    if request is None:  # a new one may not be listed yet, and those that gpud makes are persistent
        return record.get("ClientToken") in client_tokens(tags.token)
    is_in_group = request.get("LaunchGroup") or request.get("AvailabilityZoneGroup")
    is_in_fleet = labels_of(record).keys() & _FLEETS
    return request["Type"] == "persistent" and is_live(request) and not (is_in_group or is_in_fleet)


def is_ended_once_stopped(record: Record, request: Record | None) -> bool:
    """Says whether a stopped instance would be terminated.

    Auto Scaling or another manager may replace it, or its spot request may expire and take its disk
    along.
    """
    if _SCALING_GROUP in labels_of(record) or record.get("Operator", {}).get("Managed"):
        return True
    expires_at = request.get("ValidUntil") if request else None
    expires_soon = expires_at is not None and expires_at < datetime.now(UTC) + _LONGEST_STOP
    return expires_soon and not disk_outlives(record)


def power_off_ends(ec2: EC2Client, instance_id: str) -> bool:
    """Says whether a power-off terminates the instance, which no listing shows."""
    reply = ec2.describe_instance_attribute(
        InstanceId=instance_id, Attribute="instanceInitiatedShutdownBehavior"
    )
    return reply["InstanceInitiatedShutdownBehavior"]["Value"] != "stop"


def _is_instance_store(record: Record) -> bool:
    return record.get("RootDeviceType") == "instance-store"
