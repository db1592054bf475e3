"""Creating an instance, at most once for each token."""

import time
import uuid
from typing import Any

from msgspec.structs import replace

from gpud.clouds.errors import CloudError, Invalid, OutcomeUnknown, Throttled
from gpud.clouds.gcp import groups, instances, oslogin, startup, wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.failures import AlreadyExists
from gpud.clouds.gcp.images import find_image
from gpud.clouds.gcp.labels import login_label
from gpud.clouds.gcp.naming import name_for, zonal_path
from gpud.clouds.gcp.network import check_network, open_firewall
from gpud.clouds.interface import Image, Instance, LaunchSpec
from gpud.clouds.tags import memo_labels
from pricing.gcp_shapes import Recipe, recipe_for

_MOST_REPLAYS = 5
_ALL_APIS = "https://www.googleapis.com/auth/cloud-platform"  # the account's roles set the limits


class Launcher:
    def __init__(self, api: Api, reader: instances.Instances, image_gb: int) -> None:
        self._api = api
        self._reader = reader
        self._image_gb = image_gb
        self._undecided: dict[str, tuple[Instance, wire.Operation]] = {}

    def launch(self, spec: LaunchSpec) -> Instance:
        deadline = time.monotonic() + instances.VERDICT_WAIT_S
        try:
            body = self._prepare(spec)
        except OutcomeUnknown as error:  # a doubt about a preparation is none about the launch
            raise Throttled(str(error)) from None
        offer = spec.offer
        coming = Instance(
            id=f"{offer.zone}/{body['name']}",
            tags=spec.tags,
            region=offer.region,
            zone=offer.zone,
            state="starting",
            instance_type=offer.instance_type,
            market=offer.market,
            memo=spec.memo,
        )
        try:
            operation = self._insert(spec, body)
            operation = instances.await_verdict(self._api, operation, deadline - time.monotonic())
        except AlreadyExists:
            return self._look_up(coming) or replace(coming, state="gone", cause="api")
        if operation.status == "DONE":
            return self._look_up(coming) or replace(coming, state="gone", cause="api")
        self._undecided[coming.id] = coming, operation
        return self._look_up(coming) or coming

    def unlisted(
        self, region: str, owner: str, listed: list[Instance], unreachable: frozenset[str]
    ) -> list[Instance]:
        """Launches whose verdict came late. One that GCP gives up on leaves no instance to list."""
        found = []
        for coming, operation in list(self._undecided.values()):
            is_listed = any(each.id == coming.id for each in listed)
            if (coming.region, coming.tags.owner) != (region, owner) or is_listed:
                continue
            if coming.zone in unreachable:
                continue
            latest = self._api.find(wire.path_of(operation.self_link), wire.Operation)
            if latest and latest.error:
                found.append(replace(coming, state="gone", cause="no_capacity"))
            elif latest and latest.status != "DONE":
                found.append(coming)
            else:
                self._undecided.pop(coming.id, None)
        return found

    def _insert(self, spec: LaunchSpec, body: dict[str, Any]) -> wire.Operation:
        """A repeated request id gets the first call's operation, even if that failed long ago.

        The next id then follows from that operation, so that every repeat takes the same path.
        """
        request_id = uuid.UUID(spec.tags.token)
        path = f"zones/{spec.offer.zone}/instances"
        for _ in range(_MOST_REPLAYS):
            operation = self._api.begin("insert", path, body, request_id=str(request_id))
            if not operation.error:
                break
            request_id = uuid.uuid5(request_id, operation.name)
        return operation

    def _look_up(self, coming: Instance) -> Instance | None:
        try:
            vm = self._api.find(zonal_path("instances", coming.id), wire.Vm)
            return self._reader.read(vm, coming.tags) if vm else None
        except CloudError as error:
            raise OutcomeUnknown(f"GCP accepted the launch, but then: {error}") from None

    def _prepare(self, spec: LaunchSpec) -> dict[str, Any]:
        """All that can be refused is checked before the firewall rule is made."""
        api, offer = self._api, spec.offer
        recipe = recipe_for(offer.instance_type)
        if recipe is None:
            raise Invalid(f"gpud cannot launch {offer.instance_type!r:.60} on GCP.")
        image = find_image(api, spec.image_id or "default")
        if not image.ready:
            raise Throttled(f"{image.id} is not ready yet.")
        # A request to a zone that is down would be in doubt until the zone is back.
        api.find(f"zones/{offer.zone}/instances/{name_for(spec.tags)}", wire.Vm)
        attachment = check_network(api, offer.region)
        user = oslogin.register(api, spec.public_key.strip()) if oslogin.is_in_use(api) else None
        entries = startup.metadata(spec, api.settings.vm_metadata_url, user, image.user)
        shut = [groups.shut(api, attachment.network, offer.region, spec.tags)] if spec.group else []
        interface: dict[str, object] = {"subnetwork": attachment.subnet}
        if api.settings.public_ip:
            interface["access_configs"] = [{"type_": "ONE_TO_ONE_NAT", "name": "External NAT"}]
        if recipe.series.needs_gvnic:
            interface["nic_type"] = "GVNIC"
        body: dict[str, Any] = {
            "name": name_for(spec.tags),
            "labels": spec.tags.to_labels() | memo_labels(spec.memo),
            "machine_type": f"zones/{offer.zone}/machineTypes/{recipe.machine_type}",
            "disks": [self._boot_disk(spec, recipe, image)],  # bundled local SSDs come unasked
            "network_interfaces": [interface],
            "tags": {"items": open_firewall(api, attachment, offer.region, spec.tags) + shut},
            "metadata": {"items": [{"key": k, "value": v} for k, v in entries.items()]},
            "scheduling": _scheduling(spec),
        }
        if recipe.attached_count:
            kind = f"zones/{offer.zone}/acceleratorTypes/{recipe.accelerator}"
            attached = {"accelerator_type": kind, "accelerator_count": recipe.attached_count}
            body["guest_accelerators"] = [attached]
        if email := api.settings.service_account:
            body["service_accounts"] = [{"email": email, "scopes": [_ALL_APIS]}]
        return body

    def _boot_disk(self, spec: LaunchSpec, recipe: Recipe, image: Image) -> dict[str, object]:
        if spec.image_id:
            size_gb = max(image.size_gb or 0, spec.disk_gb or 0)
        else:
            size_gb = max(image.size_gb or 0, self._image_gb) + spec.free_disk_gb
        is_snapshot = "/global/snapshots/" in image.id
        contents = {
            "disk_name": f"{name_for(spec.tags)}-disk",
            "disk_size_gb": size_gb,
            "disk_type": f"zones/{spec.offer.zone}/diskTypes/{recipe.series.disk_type}",
            "labels": spec.tags.to_labels() | memo_labels(spec.memo) | login_label(image.user),
            "source_snapshot" if is_snapshot else "source_image": image.id,
        }
        return {"boot": True, "auto_delete": False, "initialize_params": contents}


def _scheduling(spec: LaunchSpec) -> dict[str, object]:
    if spec.offer.market == "spot":
        return {
            "provisioning_model": "SPOT",
            "instance_termination_action": "STOP",
            "on_host_maintenance": "TERMINATE",
            "automatic_restart": False,
        }
    return {
        "provisioning_model": "STANDARD",
        # A GPU cannot be migrated, and a standard E2 must be.
        "on_host_maintenance": "TERMINATE" if spec.offer.gpu else "MIGRATE",
        "automatic_restart": True,
    }
