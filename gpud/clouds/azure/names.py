"""The names and tags by which gpud finds again what a launch made."""

import re

from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.records import name_ending
from gpud.clouds.tags import Tags

# What is added once the VM exists. Its tags say so, as another daemon may have to finish the job.
INSTALL_TAG, SHUTDOWN_TAG = "gpud-install", "gpud-daily-shutdown"
SCRATCH_PATH = "/mnt"  # where cloud-init mounts the temporary disk


def vm_id_of(connection: Connection, tags: Tags) -> str:
    """The name is the idempotency key."""
    name = re.sub(r"[^a-z0-9]+", "-", tags.machine_name.lower())[:20].strip("-")
    return connection.id_of("Microsoft.Compute/virtualMachines", f"gpud-{name}-{name_ending(tags)}")


def disk_id_for(vm_id: str) -> str:
    return vm_id.replace("/microsoft.compute/virtualmachines/", "/microsoft.compute/disks/")
