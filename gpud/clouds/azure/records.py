"""The names, tags and fields of Azure's resources, by which gpud finds again what it made."""

import re
from collections.abc import Iterable
from typing import Any

from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.tags import Tags
from pricing.offers import Market

DRIVER_TAG = "gpud-driver"  # on disks and images: the kind of NVIDIA driver that they hold
USER_TAG = "gpud-user"  # on an adopted VM, and on all that is made from its disk: its login
# These tags record what must be added once the VM exists, as a restarted daemon may have to do it.
INSTALL_TAG, SHUTDOWN_TAG = "gpud-install", "gpud-daily-shutdown"
LOGIN_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
SCRATCH_PATH = "/mnt"  # where cloud-init mounts the temporary disk


def dig(record: Record | None, *keys: str) -> Any:
    """Follows a path of keys through a record, and returns None if any is absent."""
    value: Any = record
    for key in keys:
        value = (value or {}).get(key)
    return value


def id_in(record: Record) -> str:
    return str(record["id"]).lower()


def region_of(record: Record) -> str:
    return str(record["location"]).lower().replace(" ", "")


def labels_of(record: Record) -> dict[str, str]:
    return dict(record.get("tags") or {})


def tags_of(record: Record) -> Tags | None:
    return Tags.from_labels(labels_of(record))


def inherited_from(record: Record) -> dict[str, str]:
    """The tags that say what is on a disk, and so pass to its copies."""
    return {key: text for key, text in labels_of(record).items() if key in (DRIVER_TAG, USER_TAG)}


def user_of(record: Record) -> str | None:
    user = dig(record, "properties", "osProfile", "adminUsername") or dig(record, "tags", USER_TAG)
    return user if user and re.fullmatch(LOGIN_NAME, user) else None


def vm_id_of(connection: Connection, tags: Tags) -> str:
    """Builds the VM's id from the launch's token, so that a repeated launch finds the same VM."""
    name = re.sub(r"[^a-z0-9]+", "-", tags.machine_name.lower())[:20].strip("-")
    return connection.id_of("Microsoft.Compute/virtualMachines", f"gpud-{name}-{_name_end(tags)}")


def disk_id_for(vm_id: str) -> str:
    return vm_id.replace("/microsoft.compute/virtualmachines/", "/microsoft.compute/disks/")


def is_adopted(vm_id: str, tags: Tags) -> bool:
    return not vm_id.endswith(_name_end(tags))


def _name_end(tags: Tags) -> str:
    return tags.token[:18]


def size_of(vm: Record) -> str:
    return str(dig(vm, "properties", "hardwareProfile", "vmSize") or "")


def market_of(vm: Record) -> Market:
    return "on-demand" if dig(vm, "properties", "priority") in (None, "Regular") else "spot"


def zone_of(vm: Record) -> str:
    return zone_name(region_of(vm), next(iter(vm.get("zones") or ()), None))


def goes_with_vm(attachment: Record | None) -> bool:
    """Says whether a disk or interface is deleted with its VM. Azure ignores the option's case."""
    return (dig(attachment, "deleteOption") or "").lower() == "delete"


def disk_id_of(vm: Record) -> str | None:
    """Returns the id of a VM's system disk, or None if that is ephemeral or unmanaged.

    A VM that is being created gives only the disk's name.
    """
    disk = dig(vm, "properties", "storageProfile", "osDisk") or {}
    if "diffDiskSettings" in disk or "vhd" in disk:
        return None
    if disk_id := dig(disk, "managedDisk", "id"):
        return str(disk_id).lower()
    group = id_in(vm).partition("/providers/")[0]
    name = disk.get("name")
    return f"{group}/providers/microsoft.compute/disks/{name}".lower() if name else None


def owned(records: Iterable[Record], region: str, owner: str) -> list[tuple[Record, Tags]]:
    return [
        (record, tags)
        for record in records
        if (tags := tags_of(record)) and tags.owner == owner and region_of(record) == region
    ]


def zone_name(region: str, number: str | None) -> str:
    """A VM that is in no availability zone has its region as its zone."""
    return f"{region}-{number}" if number else region


def zone_numbers(region: str, zone: str) -> list[str] | None:
    return None if zone == region else [zone.removeprefix(f"{region}-")]
