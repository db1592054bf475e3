"""The request that creates a VM, with its interface and address."""

import base64
import re

from msgspec import Struct

from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.images import Source
from gpud.clouds.azure.records import DRIVER_TAG, USER_TAG, name_ending, zone_field
from gpud.clouds.azure.self_stop import Identity
from gpud.clouds.azure.skus import Sku
from gpud.clouds.boot import Provider, cloud_config
from gpud.clouds.errors import Invalid
from gpud.clouds.interface import LaunchSpec
from gpud.clouds.tags import Tags, memo_labels
from pricing.azure import FEES

# What is added once the VM exists. Its tags say so, as another daemon may have to finish the job.
INSTALL_TAG, SHUTDOWN_TAG = "gpud-install", "gpud-daily-shutdown"
LARGEST_DISK_GB = 4095
_USER = "ubuntu"
SCRATCH_PATH = "/mnt"  # where cloud-init mounts the temporary disk


def vm_id_of(connection: Connection, tags: Tags) -> str:
    """The name is the idempotency key."""
    name = re.sub(r"[^a-z0-9]+", "-", tags.machine_name.lower())[:20].strip("-")
    return connection.id_of("Microsoft.Compute/virtualMachines", f"gpud-{name}-{name_ending(tags)}")


def disk_id_for(vm_id: str) -> str:
    return vm_id.replace("/microsoft.compute/virtualmachines/", "/microsoft.compute/disks/")


class Plan(Struct, frozen=True, kw_only=True):
    spec: LaunchSpec
    sku: Sku
    source: Source
    vm_id: str

    def check(self) -> None:
        size, image = self.spec.offer.instance_type, self.source.image
        if image.generation and image.generation not in self.sku.generations:
            raise Invalid(f"{size} cannot boot {image.id}, which is generation {image.generation}.")
        if self._controller is None:
            needed = " or ".join(self.sku.controllers)
            raise Invalid(f"{size} cannot boot {image.id}, which does not declare {needed} disks.")
        if (self._disk_gb or 0) > LARGEST_DISK_GB:
            raise Invalid(f"An Azure system disk has at most {LARGEST_DISK_GB} GB. Lower --disk.")

    def restored_disk(self) -> Record:
        origin = {"createOption": "Copy", "sourceResourceId": self.source.image.id}
        return {
            **self._placed(),
            "sku": {"name": self._disk_type},
            "properties": {"creationData": origin, **self._size()},
        }

    def vm(self, connection: Connection, identity: Identity | None, network: Record) -> Record:
        offer, source = self.spec.offer, self.source
        provider = Provider(
            name="azure",
            metadata_url=connection.settings.vm_metadata_url,
            management_url=connection.url,
            resource_id=self.vm_id,
            client_id=identity.client_id if identity else "",
        )
        config = cloud_config(self.spec, [SCRATCH_PATH] if self.sku.has_scratch else [], provider)
        properties: Record = {
            "hardwareProfile": {"vmSize": offer.instance_type},
            "storageProfile": self._storage(),
            "networkProfile": network,
            # Never customData: it stays on the disk, where it would win over a restored VM's own.
            "userData": base64.b64encode(config.encode()).decode(),
            "diagnosticsProfile": {"bootDiagnostics": {"enabled": True}},
        }
        if not source.is_specialized:
            properties["osProfile"] = self._os_profile()
            # Trusted Launch excludes some sizes, and its Secure Boot the GRID driver.
            properties["securityProfile"] = {"securityType": "Standard"}
        elif source.is_trusted_launch:  # as the portal makes disks, which then boot no other way
            uefi = {"secureBootEnabled": False, "vTpmEnabled": True}
            properties["securityProfile"] = {"securityType": "TrustedLaunch", "uefiSettings": uefi}
        if offer.market == "spot":
            properties |= {
                "priority": "Spot",
                "evictionPolicy": "Deallocate",
                "billingProfile": {"maxPrice": -1},
            }
        body = {**self._placed(), "properties": properties}
        if offer.driver == "grid" and self.spec.image_id is None:
            body["tags"][INSTALL_TAG] = "grid"
        if identity:
            body["identity"] = {"type": "UserAssigned", "userAssignedIdentities": {identity.id: {}}}
        else:
            body["tags"][SHUTDOWN_TAG] = connection.settings.daily_shutdown
        return body | ({"plan": source.plan} if source.plan else {})

    def network(self, subnet_id: str, security_group_id: str, has_public_ip: bool) -> Record:
        """Declared inside the VM, the interface and the address come and go with it."""
        named = {"name": self._name, "tags": self.spec.tags.to_labels()}
        address: Record = {"primary": True, "subnet": {"id": subnet_id}}
        if has_public_ip:
            address["publicIPAddressConfiguration"] = {
                **named,
                "sku": {"name": "Standard"},
                "properties": {"deleteOption": "Delete", "publicIPAllocationMethod": "Static"},
            }
        interface = {
            "primary": True,
            "deleteOption": "Delete",
            "networkSecurityGroup": {"id": security_group_id},
            "ipConfigurations": [{"name": "primary", "properties": address}],
        }
        return {
            "networkApiVersion": "2022-11-01",
            "networkInterfaceConfigurations": [{**named, "properties": interface}],
        }

    def _placed(self) -> Record:
        offer, image = self.spec.offer, self.source.image
        labels = self.spec.tags.to_labels() | memo_labels(self.spec.memo)
        labels |= {k: v for k, v in {DRIVER_TAG: image.driver, USER_TAG: image.user}.items() if v}
        return {"location": offer.region, "tags": labels, **zone_field(offer.region, offer.zone)}

    def _storage(self) -> Record:
        disk: Record = {"deleteOption": "Detach", "osType": "Linux"}
        storage: Record = {"osDisk": disk}
        if self.source.reference:
            storage["imageReference"] = self.source.reference
            disk |= {
                "createOption": "FromImage",
                "name": self._name,
                "managedDisk": {"storageAccountType": self._disk_type},
                **self._size(),
            }
        else:
            disk |= {"createOption": "Attach", "managedDisk": {"id": disk_id_for(self.vm_id)}}
        if self._controller != "SCSI":  # the default, which a generation 1 VM may not name
            storage["diskControllerType"] = self._controller
        return storage

    def _os_profile(self) -> Record:
        key = {
            "path": f"/home/{_USER}/.ssh/authorized_keys",
            "keyData": self.spec.public_key.strip(),
        }
        return {
            "computerName": self._name,
            "adminUsername": _USER,
            "linuxConfiguration": {
                "disablePasswordAuthentication": True,
                "ssh": {"publicKeys": [key]},
            },
        }

    def _size(self) -> Record:
        return {"diskSizeGB": self._disk_gb} if self._disk_gb else {}

    @property
    def _name(self) -> str:
        return self.vm_id.rpartition("/")[2]

    @property
    def _disk_type(self) -> str:
        return "Premium_LRS" if self.sku.takes_premium_disk else "StandardSSD_LRS"

    @property
    def _disk_gb(self) -> int | None:
        if self.spec.image_id is None:
            return FEES.image_gb + self.spec.free_disk_gb
        return max(self.spec.disk_gb or 0, self.source.image.size_gb or 0) or None

    @property
    def _controller(self) -> str | None:
        both = set(self.sku.controllers) & set(self.source.controllers)
        return next((each for each in ("SCSI", "NVMe") if each in both), None)
