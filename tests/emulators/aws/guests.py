"""Makes the guest behind each EC2 instance, and its metadata service."""

import secrets

from tests.emulators.aws.instance_connect import MetadataWithKeys
from tests.emulators.vm import Disks, Guest, Hardware, Vm, require_vms


class Guests:
    def __init__(self, url):
        self.metadata = {}  # each guest's service, by the first part of its path
        self._url = url
        self.disks = Disks()
        self._kind = Guest
        self._all = []

    def run_vms(self, kind):
        if kind is None:
            require_vms()
        self._kind = kind or Vm

    def create(self, volume_id, snapshot_id, instance_type, user_data, needs_token):
        """Gives the guest and its metadata service."""
        if snapshot_id:
            self.disks.copy(snapshot_id, volume_id)
        scratch_path = "/opt/dlami/nvme" if instance_type["InstanceStorageSupported"] else None
        hardware = Hardware(scratch_path=scratch_path)
        for gpu in instance_type.get("GpuInfo", {}).get("Gpus", []):
            memory_mib = gpu["MemoryInfo"]["SizeInMiB"]
            hardware = Hardware(f"NVIDIA {gpu['Name']}", gpu["Count"], memory_mib, scratch_path)
        guest = self._kind(self.disks.folder(volume_id), hardware, user_data)
        self._all.append(guest)
        name = secrets.token_hex(8)
        self.metadata[name] = MetadataWithKeys(needs_token)
        guest.metadata_url = f"{self._url}/{name}"
        return guest, self.metadata[name]

    def close(self):
        for guest in self._all:
            guest.halt()
        self.disks.close()
