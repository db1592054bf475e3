"""The request that creates a VM, with its interface and address. This loads the SDK."""

import base64

from azure.mgmt.compute import models
from msgspec import Struct

from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.images import Source
from gpud.clouds.azure.records import (
    DRIVER_TAG,
    INSTALL_TAG,
    SCRATCH_PATH,
    SHUTDOWN_TAG,
    USER_TAG,
    disk_id_for,
    zone_numbers,
)
from gpud.clouds.azure.self_stop import Identity
from gpud.clouds.azure.skus import Sku
from gpud.clouds.boot import CloudEndpoints, cloud_config
from gpud.clouds.errors import Invalid
from gpud.clouds.interface import LaunchSpec
from gpud.clouds.tags import with_memo
from pricing.azure import FEES

LARGEST_DISK_GB = 4095
_USER = "ubuntu"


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
        if self.source.security == "ConfidentialVM":
            raise Invalid(f"{image.id} is for confidential VMs, which gpud does not launch.")
        if self.source.security == "TrustedLaunch" and not self.sku.takes_trusted_launch:
            raise Invalid(f"{size} cannot boot {image.id}, which needs Trusted Launch.")
        if (self._disk_gb or 0) > LARGEST_DISK_GB:
            raise Invalid(f"An Azure system disk has at most {LARGEST_DISK_GB} GB. Lower --disk.")

    def restored_disk(self) -> models.Disk:
        offer = self.spec.offer
        origin = models.CreationData(create_option="Copy", source_resource_id=self.source.image.id)
        return models.Disk(
            location=offer.region,
            zones=zone_numbers(offer.region, offer.zone),
            tags=self._labels(),
            sku=models.DiskSku(name=self._disk_type),
            properties=models.DiskProperties(creation_data=origin, disk_size_gb=self._disk_gb),
        )

    def vm(
        self,
        connection: Connection,
        identity: Identity | None,
        network: models.NetworkProfile,
        security: models.SecurityProfile | None,
    ) -> models.VirtualMachine:
        offer, source = self.spec.offer, self.source
        endpoints = CloudEndpoints(
            name="azure",
            metadata_url=connection.settings.vm_metadata_url,
            vm_url=connection.url + self.vm_id,
            client_id=identity.client_id if identity else "",
        )
        scratch_paths = [SCRATCH_PATH] if self.sku.size.scratch_gb else []
        config = cloud_config(self.spec, scratch_paths, endpoints)
        properties = models.VirtualMachineProperties(
            hardware_profile=models.HardwareProfile(vm_size=offer.instance_type),
            storage_profile=self._storage(),
            network_profile=network,
            os_profile=None if source.is_specialized else self._os_profile(),
            security_profile=security,
            # This is user data and not custom data, which stays on the disk and would override the
            # settings of a VM that is restored from it.
            user_data=base64.b64encode(config.encode()).decode(),
            diagnostics_profile=models.DiagnosticsProfile(
                boot_diagnostics=models.BootDiagnostics(enabled=True)
            ),
        )
        if offer.market == "spot":
            properties.priority = "Spot"
            properties.eviction_policy = "Deallocate"
            properties.billing_profile = models.BillingProfile(max_price=-1)
        labels, assigned = self._labels(), None
        if offer.driver == "grid" and self.spec.image_id is None:
            labels[INSTALL_TAG] = "grid"
        if identity:
            assigned = models.VirtualMachineIdentity(
                type="UserAssigned",
                user_assigned_identities={identity.id: models.UserAssignedIdentitiesValue()},
            )
        else:
            labels[SHUTDOWN_TAG] = connection.settings.daily_shutdown
        return models.VirtualMachine(
            location=offer.region,
            zones=zone_numbers(offer.region, offer.zone),
            tags=labels,
            identity=assigned,
            plan=models.Plan(source.plan) if source.plan else None,
            properties=properties,
        )

    def network(
        self, subnet_id: str, security_group_id: str, has_public_ip: bool
    ) -> models.NetworkProfile:
        """Declared inside the VM, the interface and the address come and go with it."""
        labels = self.spec.tags.to_labels()
        public = models.VirtualMachinePublicIPAddressConfiguration(
            name=self._name,
            tags=labels,
            sku=models.PublicIPAddressSku(name="Standard"),
            properties=models.VirtualMachinePublicIPAddressConfigurationProperties(
                delete_option="Delete", public_ip_allocation_method="Static"
            ),
        )
        address = models.VirtualMachineNetworkInterfaceIPConfiguration(
            name="primary",
            properties=models.VirtualMachineNetworkInterfaceIPConfigurationProperties(
                primary=True,
                subnet=models.SubResource(id=subnet_id),
                public_ip_address_configuration=public if has_public_ip else None,
            ),
        )
        interface = models.VirtualMachineNetworkInterfaceConfiguration(
            name=self._name,
            tags=labels,
            properties=models.VirtualMachineNetworkInterfaceConfigurationProperties(
                primary=True,
                delete_option="Delete",
                network_security_group=models.SubResource(id=security_group_id),
                ip_configurations=[address],
            ),
        )
        return models.NetworkProfile(
            network_api_version="2022-11-01", network_interface_configurations=[interface]
        )

    def security_choices(self) -> list[models.SecurityProfile | None]:
        """Lists the security profiles to try, the best first.

        Trusted Launch excludes some sizes, and Secure Boot blocks the GRID driver.
        """
        if self.source.security == "TrustedLaunch":
            return [
                models.SecurityProfile(
                    security_type="TrustedLaunch",
                    uefi_settings=models.UefiSettings(
                        secure_boot_enabled=is_on, v_tpm_enabled=True
                    ),
                )
                for is_on in (False, True)
            ]
        standard = models.SecurityProfile(security_type="Standard")
        return [None] if self.source.is_specialized else [standard, None]

    def _labels(self) -> dict[str, str]:
        image = self.source.image
        of_image = {DRIVER_TAG: image.driver, USER_TAG: image.user}
        labels = with_memo(self.spec.tags.to_labels(), self.spec.memo)
        return labels | {key: text for key, text in of_image.items() if text}

    def _storage(self) -> models.StorageProfile:
        if reference := self.source.reference:
            disk = models.OSDisk(
                create_option="FromImage",
                name=self._name,
                managed_disk=models.ManagedDiskParameters(storage_account_type=self._disk_type),
                disk_size_gb=self._disk_gb,
            )
        else:
            restored = models.ManagedDiskParameters(id=disk_id_for(self.vm_id))
            disk = models.OSDisk(create_option="Attach", managed_disk=restored)
        disk.delete_option, disk.os_type = "Detach", "Linux"
        return models.StorageProfile(
            os_disk=disk,
            image_reference=models.ImageReference(reference) if reference else None,
            # SCSI is the default, which a generation 1 VM may not name.
            disk_controller_type=None if self._controller == "SCSI" else self._controller,
        )

    def _os_profile(self) -> models.OSProfile:
        key = models.SshPublicKey(
            path=f"/home/{_USER}/.ssh/authorized_keys", key_data=self.spec.public_key.strip()
        )
        return models.OSProfile(
            computer_name=self._name,
            admin_username=_USER,
            linux_configuration=models.LinuxConfiguration(
                disable_password_authentication=True, ssh=models.SshConfiguration(public_keys=[key])
            ),
        )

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
