"""Builds the request for an instance, and relaxes it when GCP refuses it."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.errors import Invalid, Throttled
from gpud.clouds.gcp import groups, oslogin, startup, wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.failures import AgainstPolicy
from gpud.clouds.gcp.images import default_image, find_image
from gpud.clouds.gcp.labels import login_label
from gpud.clouds.gcp.naming import name_for
from gpud.clouds.gcp.network import check_network, open_firewall
from gpud.clouds.interface import LaunchSpec
from gpud.clouds.tags import with_memo
from pricing.gcp_shapes import HYPERDISK, recipe_for

IMAGE_GB = 20  # the least that a new disk gets for the default image
_ALL_APIS = "https://www.googleapis.com/auth/cloud-platform"  # the account's roles set the limits
_NOTICE_S = 120  # the only length that GCP takes
# A Hyperdisk's default is higher, and the excess is billed, even while its VM is stopped.
_UNBILLED_PERFORMANCE = {"provisioned_iops": 3000, "provisioned_throughput": 140}


class _Terms(Struct, frozen=True, kw_only=True):
    os_login_user: str | None
    notice_s: int
    has_attributes: bool = True
    has_secure_boot: bool = False  # it would keep out a driver that was built on the VM


class VmRequest:
    def __init__(self, api: Api, spec: LaunchSpec) -> None:
        """All that can be refused beforehand is checked before the firewall rule is made."""
        self._api, self._spec = api, spec
        offer = spec.offer
        recipe = recipe_for(offer.instance_type)
        if recipe is None:
            raise Invalid(f"gpud cannot launch {offer.instance_type!r:.60} on GCP.")
        self._recipe = recipe
        image = find_image(api, spec.image_id) if spec.image_id else default_image(api, offer)
        if not image.ready:
            raise Throttled(f"{image.id} is not ready yet.")
        self._image = image
        # A request to a zone that is down would be in doubt until the zone is back.
        api.find(f"zones/{offer.zone}/instances/{name_for(spec.tags)}", wire.Vm)
        attachment = check_network(api, offer.region)
        self._subnet = attachment.subnet
        self._terms = _Terms(
            os_login_user=self._register() if oslogin.is_in_use(api) else None,
            notice_s=_NOTICE_S if offer.market == "spot" else 0,
        )
        shut = [groups.shut(api, attachment.network, offer.region, spec.tags)] if spec.group else []
        self._network_tags = open_firewall(api, attachment, offer.region, spec.tags) + shut

    def relax(self, refusal: Invalid) -> bool:
        """Changes what may have caused the refusal. False if nothing is left to change."""
        before = terms = self._terms
        if isinstance(refusal, AgainstPolicy):
            if "requireShieldedVm" in refusal.constraints:
                terms = replace(terms, has_secure_boot=True)
            if "disableGuestAttributesAccess" in refusal.constraints:
                terms = replace(terms, has_attributes=False)
            if "requireOsLogin" in refusal.constraints and self._api.settings.os_login == "auto":
                terms = replace(terms, os_login_user=terms.os_login_user or self._register())
        else:
            terms = replace(terms, notice_s=0)
        self._terms = terms
        return terms != before

    def body(self) -> dict[str, Any]:
        spec, recipe, terms, settings = self._spec, self._recipe, self._terms, self._api.settings
        zone = f"zones/{spec.offer.zone}"
        user = self._image.user
        entries = startup.metadata(spec, settings.vm_metadata_url, terms.os_login_user, user)
        if terms.has_attributes:
            entries["enable-guest-attributes"] = "TRUE"
        if terms.notice_s:
            entries[startup.NOTICE_KEY] = str(terms.notice_s)
        interface: dict[str, object] = {"subnetwork": self._subnet}
        if settings.public_ip:
            interface["access_configs"] = [{"type_": "ONE_TO_ONE_NAT", "name": "External NAT"}]
        if recipe.series.needs_gvnic:
            interface["nic_type"] = "GVNIC"
        body: dict[str, Any] = {
            "name": name_for(spec.tags),
            "labels": with_memo(spec.tags.to_labels(), spec.memo),
            "machine_type": f"{zone}/machineTypes/{recipe.machine_type}",
            "disks": [self._boot_disk()],  # bundled local SSDs come unasked
            "network_interfaces": [interface],
            "tags": {"items": self._network_tags},
            "metadata": {"items": [{"key": k, "value": v} for k, v in entries.items()]},
            "scheduling": self._scheduling(),
        }
        if recipe.attached_count:
            kind = f"{zone}/acceleratorTypes/{recipe.accelerator}"
            attached = {"accelerator_type": kind, "accelerator_count": recipe.attached_count}
            body["guest_accelerators"] = [attached]
        if email := settings.service_account:
            body["service_accounts"] = [{"email": email, "scopes": [_ALL_APIS]}]
        if terms.has_secure_boot:
            parts = ("secure_boot", "vtpm", "integrity_monitoring")
            body["shielded_instance_config"] = {f"enable_{part}": True for part in parts}
        return body

    def _register(self) -> str:
        return oslogin.register(self._api, self._spec.public_key.strip())

    def _boot_disk(self) -> dict[str, object]:
        spec, image, disk_type = self._spec, self._image, self._recipe.series.disk_type
        if spec.image_id:
            size_gb = max(image.size_gb or 0, spec.disk_gb or 0)
        else:
            size_gb = max(image.size_gb or 0, IMAGE_GB) + spec.free_disk_gb
        is_snapshot = "/global/snapshots/" in image.id
        contents = {
            "disk_name": f"{name_for(spec.tags)}-disk",
            "disk_size_gb": size_gb,
            "disk_type": f"zones/{spec.offer.zone}/diskTypes/{disk_type}",
            "labels": with_memo(spec.tags.to_labels(), spec.memo) | login_label(image.user),
            "source_snapshot" if is_snapshot else "source_image": image.id,
            **(_UNBILLED_PERFORMANCE if disk_type == HYPERDISK else {}),
        }
        return {"boot": True, "auto_delete": False, "initialize_params": contents}

    def _scheduling(self) -> dict[str, object]:
        offer, notice_s = self._spec.offer, self._terms.notice_s
        if offer.market == "spot":
            return {
                "provisioning_model": "SPOT",
                "instance_termination_action": "STOP",
                "on_host_maintenance": "TERMINATE",
                "automatic_restart": False,
                "preemption_notice_duration": {"seconds": notice_s} if notice_s else None,
            }
        return {
            "provisioning_model": "STANDARD",
            # A GPU cannot be migrated, and a standard E2 must be.
            "on_host_maintenance": "TERMINATE" if offer.gpu else "MIGRATE",
            "automatic_restart": True,
        }
