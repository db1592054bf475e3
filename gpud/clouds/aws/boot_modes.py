"""Which firmware a disk boots with. EC2 records that for images and instances, but not for disks.

`uefi-preferred` starts UEFI wherever the type has it, so it is no safe guess for a BIOS-only disk.
"""

from gpud.clouds.aws.connection import EC2Client
from gpud.clouds.aws.listing import Record, describe, describe_any_of
from gpud.clouds.aws.tagging import labels_of, tags_of, where

BOOT_MODE_KEY = "gpud-boot-mode"  # gpud's volumes and snapshots carry this tag.
EITHER = "uefi-preferred"
_MODES = ("legacy-bios", "uefi", EITHER)


def default_mode(arch: str | None) -> str:
    """Returns the boot mode that EC2 gives to an image that names none."""
    return "uefi" if arch == "arm64" else "legacy-bios"


def mode_of(record: Record) -> str:
    """Returns the boot mode in the record of an image or an instance."""
    named = record.get("BootMode") or record.get("CurrentInstanceBootMode")
    return named or default_mode(record.get("Architecture"))


def tagged_mode(record: Record) -> str | None:
    mode = labels_of(record).get(BOOT_MODE_KEY)
    return mode if mode in _MODES else None


def volume_mode(ec2: EC2Client, volume_id: str) -> str | None:
    for volume in describe(ec2, "disk", where("volume-id", volume_id)):
        if mode := tagged_mode(volume):
            return mode
        holders = [each["InstanceId"] for each in volume.get("Attachments", [])]
        for instance in describe_any_of(ec2, "instance", "instance-id", holders):
            return mode_of(instance)
    return None


def snapshot_mode(ec2: EC2Client, snapshot_id: str) -> str | None:
    for snapshot in describe(ec2, "snapshot", where("snapshot-id", snapshot_id)):
        if mode := tagged_mode(snapshot):
            return mode
    images = describe(ec2, "image", where("block-device-mapping.snapshot-id", snapshot_id))
    # An image that gpud registered to boot this snapshot holds only an earlier guess.
    return next((mode_of(each) for each in images if tags_of(each) is None), None)
