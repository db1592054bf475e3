"""Finding and deleting all that gpud created or adopted in a region."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gpud.clouds.azure import compute, groups, tagging
from gpud.clouds.azure.connection import Connection, Headers, Record
from gpud.clouds.azure.failures import Denied
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.records import (
    dig,
    disk_id_of,
    goes_with_vm,
    id_in,
    is_adopted,
    labels_of,
    owned,
    region_of,
    tags_of,
)
from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.interface import Resource, ResourceKind
from gpud.clouds.tags import memo_in

_COMPUTE: dict[ResourceKind, compute.Listing] = {
    "instance": lambda sdk: sdk.virtual_machines.list_all,
    "disk": lambda sdk: sdk.disks.list,
    "image": lambda sdk: sdk.snapshots.list,
}
_TYPES: dict[ResourceKind, str] = {
    "request": "DevTestLab/schedules",  # a VM's daily shutdown
    "interface": "Network/networkInterfaces",
    "address": "Network/publicIPAddresses",
    "network": "Network/virtualNetworks",
    "firewall": "Network/networkSecurityGroups",
}
# A login that may not list these has made none, as where a company supplies the network.
_OPTIONAL = ("request", "network", "firewall")
_WITH_MEMOS: tuple[ResourceKind, ...] = ("instance", "disk", "image")


class Resources:
    def __init__(self, connection: Connection, instances: Instances, shared: groups.Groups) -> None:
        self._connection = connection
        self._instances = instances
        self._groups = shared

    def listed(self, region: str, owner: str) -> list[Resource]:
        records = self._all([*_COMPUTE, *_TYPES])
        vms = {disk_id_of(vm): vm for vm, _ in owned(records["instance"], region, owner)}
        occupants = groups.occupants(records["interface"])
        found = []
        for kind, some in records.items():
            for record in some:
                key = id_in(record)
                # A new VM's disk has no tags yet, so it takes the VM's.
                tagged = record if tags_of(record) else vms.get(key, record)
                tags = occupants.get(key) or tags_of(tagged)
                if not (tags and tags.owner == owner and region_of(record) == region):
                    continue
                gb = dig(record, "properties", "diskSizeGB")
                memo = memo_in(labels_of(tagged)) if kind in _WITH_MEMOS else ""
                found.append(
                    Resource(kind=kind, id=key, region=region, tags=tags, size_gb=gb, memo=memo)
                )
        return found

    def write_memo(self, resource: Resource, memo: str) -> None:
        with self._instances.staying_stopped(resource.id):
            tagging.write_memo(self._connection, resource, memo)

    def owners(self, region: str) -> list[str]:
        records = (each for some in self._all(_WITH_MEMOS).values() for each in some)
        return sorted({t.owner for r in records if region_of(r) == region and (t := tags_of(r))})

    def delete(self, kind: ResourceKind, resource_id: str) -> Headers:
        with suppress(NotFound):
            if kind == "instance":
                if (vm := compute.find(self._connection, resource_id)) is None:
                    return {}
                self._spare_attachments(vm)
                tagging.tag_disk(self._connection, vm)
            if kind in _COMPUTE:
                return compute.begin(self._connection, "delete", resource_id)
            if groups.is_shared(resource_id):
                self._groups.delete_network(resource_id)
                return {}
            self._groups.leave(resource_id)
            headers: Headers = self._connection.rest.call("DELETE", resource_id).headers
            return headers
        return {}

    def _spare_attachments(self, vm: Record) -> None:
        try:
            if changes := _sparing_attachments(vm):
                tagging.update(self._connection, vm, changes)
        except Invalid as refusal:
            self._instances.deallocate(id_in(vm))
            raise Invalid(
                f"{vm['name']} was only deallocated, as deleting it would take a disk or an "
                f"interface along. Delete it in the Azure portal. {refusal}"
            ) from None

    def _all(self, kinds: Sequence[ResourceKind]) -> dict[ResourceKind, list[Record]]:
        with ThreadPoolExecutor(len(kinds)) as pool:
            return dict(zip(kinds, pool.map(self._of_kind, kinds), strict=True))

    def _of_kind(self, kind: ResourceKind) -> list[Record]:
        """Lists the whole subscription, so that changing `resource_group` loses no machine."""
        connection = self._connection
        if kind in _COMPUTE:
            return compute.listed(connection, _COMPUTE[kind])
        try:
            return connection.rest.list(f"{connection.scope}/providers/Microsoft.{_TYPES[kind]}")
        except Denied:
            if kind in _OPTIONAL:
                return []
            raise


def _sparing_attachments(vm: Record) -> Mapping[str, object] | None:
    """Returns the update that lets a VM's disks, and a user's interfaces, outlive the VM."""
    from azure.mgmt.compute import models

    held, storage, network = vm["properties"]["storageProfile"], models.StorageProfile(), None
    detached = {"deleteOption": "Detach"}
    if goes_with_vm(held["osDisk"]) and disk_id_of(vm):
        storage.os_disk = models.OSDisk(held["osDisk"] | detached)
    if any(map(goes_with_vm, held.get("dataDisks", ()))):
        storage.data_disks = [models.DataDisk(each | detached) for each in held["dataDisks"]]
    links = dig(vm, "properties", "networkProfile", "networkInterfaces") or ()
    tags = tags_of(vm)
    is_theirs = tags is None or is_adopted(id_in(vm), tags)
    if is_theirs and any(goes_with_vm(each.get("properties")) for each in links):
        kept = [each | {"properties": each.get("properties", {}) | detached} for each in links]
        network = models.NetworkProfile(
            network_interfaces=[models.NetworkInterfaceReference(each) for each in kept]
        )
    if not (storage or network):
        return None
    changes = models.VirtualMachineProperties(
        storage_profile=storage or None, network_profile=network
    )
    return models.VirtualMachineUpdate(properties=changes)
