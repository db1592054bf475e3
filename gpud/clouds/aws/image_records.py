"""What EC2's record of an AMI or a snapshot says about booting it."""

import re

from gpud.clouds.aws.boot_modes import EITHER, mode_of
from gpud.clouds.aws.connection import EC2Client
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.listing import Record
from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.interface import Image
from pricing.offers import Driver

# EC2 records neither the login nor the driver, so both go by the vendor's name for the image.
_USERS = {
    "ubuntu": "ubuntu",
    "debian": "admin",
    "rocky": "rocky",
    "fedora": "fedora",
    r"amazon linux|\bamzn|\bal2023|\brhel|\bsuse": "ec2-user",
}
_DRIVERS: dict[str, Driver] = {
    "^deep learning .*(nvidia driver|gpu)": "standard",
    r"^(ubuntu(-minimal|-pro-server)?/images|al2023-ami-|amzn2-ami-(hvm|kernel)|debian-\d)": "none",
}


def read_image(record: Record) -> Image:
    image_id, state = record["ImageId"], record["State"]
    if state not in ("pending", "available"):
        reason = record.get("StateReason", {}).get("Message", state)
        raise Invalid(f"The image {image_id} failed: {reason}.")
    if record.get("Platform", "").lower() == "windows":
        raise Invalid(f"The image {image_id} holds Windows, and gpud runs only Linux.")
    if state == "available" and not root_device(record):
        raise Invalid(f"The image {image_id} does not boot from EBS, so a stop would erase it.")
    name = record.get("Name", "").lower()
    return Image(
        id=image_id,
        ready=state == "available",
        size_gb=root_device(record).get("VolumeSize"),
        arch=record.get("Architecture"),
        generation=None if mode_of(record) == EITHER else mode_of(record),
        user=login_for(name),
        driver=next((kind for words, kind in _DRIVERS.items() if re.search(words, name)), None),
    )


def image_name(ec2: EC2Client, instance: Record) -> str:
    """Returns the name of the instance's image, or "" if that has been withdrawn."""
    with ignoring(NotFound):
        for record in ec2.describe_images(ImageIds=[instance["ImageId"]])["Images"]:
            return record.get("Name", "")
    return ""


def login_for(name: str) -> str | None:
    return next((user for words, user in _USERS.items() if re.search(words, name.lower())), None)


def read_snapshot(record: Record) -> Image:
    snapshot_id, state = record["SnapshotId"], record["State"]
    if state not in ("pending", "completed"):
        raise Invalid(f"The snapshot {snapshot_id} failed: {record.get('StateMessage', state)}.")
    return Image(id=snapshot_id, ready=state == "completed", size_gb=record.get("VolumeSize"))


def root_device(record: Record) -> Record:
    """Returns the root EBS device of an image or an instance. It is empty if there is none yet."""
    for device in record.get("BlockDeviceMappings", []):
        if device["DeviceName"] == record.get("RootDeviceName"):
            disk: Record = device.get("Ebs", {})
            return disk
    return {}
