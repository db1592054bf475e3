"""The names and tags by which gpud finds again what a launch made."""

import re

from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.records import name_ending
from gpud.clouds.tags import Tags

# These tags record what must be added once the VM exists, as a restarted daemon may have to do it.
INSTALL_TAG, SHUTDOWN_TAG = "gpud-install", "gpud-daily-shutdown"
SCRATCH_PATH = "/mnt"  # where cloud-init mounts the temporary disk


def vm_id_of(connection: Connection, tags: Tags) -> str:
    """Builds the VM's id from the launch's token, so that a repeated launch finds the same VM."""
    name = re.sub(r"[^a-z0-9]+", "-", tags.machine_name.lower())[:20].strip("-")
    return connection.id_of("Microsoft.Compute/virtualMachines", f"gpud-{name}-{name_ending(tags)}")


def disk_id_for(vm_id: str) -> str:
    return vm_id.replace("/microsoft.compute/virtualmachines/", "/microsoft.compute/disks/")
