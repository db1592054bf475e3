"""What each cloud's hypervisor shows a guest."""

import subprocess
import uuid
from urllib.parse import urlsplit

from tests.real_vm.guest import QemuGuest, blank_drive, qemu_img
from tests.real_vm.image import NTFS_DISK

_AZURE_ASSET_TAG = "7783-7084-3265-9085-8269-3286-77"
_PROVISIONING = """\
<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1"
    xmlns:wa="http://schemas.microsoft.com/windowsazure">
  <wa:ProvisioningSection>
    <wa:LinuxProvisioningConfigurationSet>
      <wa:HostName>{computerName}</wa:HostName>
      <wa:UserName>{adminUsername}</wa:UserName>
      <wa:CustomData>{customData}</wa:CustomData>
      <wa:DisableSshPasswordAuthentication>true</wa:DisableSshPasswordAuthentication>
    </wa:LinuxProvisioningConfigurationSet>
  </wa:ProvisioningSection>
  <wa:PlatformSettingsSection><wa:PlatformSettings/></wa:PlatformSettingsSection>
</Environment>
"""


class Ec2Guest(QemuGuest):
    def firmware(self):
        number = uuid.UUID(f"ec2{self.uuid.hex[3:]}")
        return ["-uuid", str(number), "-smbios", f"type=1,manufacturer=Amazon EC2,serial={number}"]

    def local_drives(self, folder):
        has_store = self._hardware.scratch_path
        return {"instance-store": blank_drive(folder / "store.raw")} if has_store else {}


class AzureGuest(QemuGuest):
    _is_provisioned = False

    def firmware(self):
        return ["-uuid", str(self.uuid), "-smbios", f"type=3,asset={_AZURE_ASSET_TAG}"]

    def ports(self):
        """The guest calls the management API itself, to deallocate."""
        management = urlsplit(self.metadata_url).port
        return {**super().ports(), management: management}

    def local_drives(self, folder):
        drives = {}
        if self._hardware.scratch_path:
            drives["temporary"] = folder / "temporary.qcow2"
            qemu_img("create", "-fqcow2", "-Fraw", f"-b{NTFS_DISK}", drives["temporary"])
        # Only the first boot of a VM with an osProfile has the provisioning disc.
        profile = self.instance.record["properties"].get("osProfile")
        if profile and not self._is_provisioned:
            settings, drives["disc"] = folder / "ovf-env.xml", folder / "disc.iso"
            settings.write_text(_PROVISIONING.format_map({"customData": "", **profile}))
            subprocess.run(
                ["genisoimage", "-quiet", "-r", "-o", drives["disc"], settings], check=True
            )
        self._is_provisioned = True
        return drives


class GceGuest(QemuGuest):
    def firmware(self):
        return ["-uuid", str(self.uuid), "-smbios", "type=1,product=Google Compute Engine"]

    def local_drives(self, folder):
        count = sum(disk["type"] == "SCRATCH" for disk in self.instance.record["disks"])
        return {f"local-nvme-ssd-{n}": blank_drive(folder / f"{n}.raw") for n in range(count)}


GUESTS = {"aws": Ec2Guest, "azure": AzureGuest, "gcp": GceGuest}
