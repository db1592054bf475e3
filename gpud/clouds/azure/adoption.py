"""Lists the subscription's unmanaged VMs, and adopts or releases one by tagging it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from gpud.clouds.azure import compute
from gpud.clouds.azure.agent import Agent
from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.failures import Denied
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.records import (
    USER_TAG,
    dig,
    disk_id_of,
    id_in,
    labels_of,
    market_of,
    region_of,
    size_of,
    user_of,
    zone_of,
)
from gpud.clouds.azure.states import Status, all_statuses, status_in
from gpud.clouds.azure.tagging import retag
from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.interface import Instance, UnmanagedVm
from gpud.clouds.tags import Labels, Tags, owner_in

_HAS_GPU = re.compile(r"standard_n[cdgv]", re.IGNORECASE)  # NM and NP have other accelerators


@dataclass
class Adoption:
    _connection: Connection
    _instances: Instances
    _agent: Agent

    def unmanaged_vms(self, region: str, owner: str) -> list[UnmanagedVm]:
        vms = [vm for vm in compute.vms(self._connection) if region_of(vm) == region]
        statuses = all_statuses(self._connection) if vms else {}
        found = [_unmanaged_vm(vm, statuses[id_in(vm)]) for vm in vms if id_in(vm) in statuses]
        found += self._in_uniform_sets(region)
        return [each for each in found if each.owner != owner and each.state != "gone"]

    def adopt(self, unmanaged: UnmanagedVm, tags: Tags) -> Instance:
        if "/virtualmachinescalesets/" in unmanaged.id:
            raise Invalid(
                f"{unmanaged.name!r:.80} is in a uniform scale set, whose VMs take no tags of "
                "their own. Scale the set in instead."
            )
        connection, vm = self._connection, compute.get(self._connection, unmanaged.id)
        if dig(vm, "properties", "storageProfile", "osDisk", "osType") == "Windows":
            raise Invalid(f"{vm['name']} runs Windows, and gpud needs Linux.")
        login = {USER_TAG: user_of(vm) or self._ask_for_user(vm)}

        def with_ours(labels: Labels) -> Labels:
            return tags.put_on(labels, vm["name"]) | login

        # The VM is tagged first, as cleanup would take a tagged disk with no VM for a leftover.
        with self._instances.staying_stopped(unmanaged.id):
            retag(connection, unmanaged.id, with_ours)
        try:
            if disk_id := disk_id_of(vm):
                retag(connection, disk_id, with_ours)
        except Invalid:
            self._untag(unmanaged.id, tags)
            raise
        return self._instances.read(compute.get(connection, unmanaged.id), tags)

    def release(self, instance: Instance) -> None:
        for resource_id in filter(None, (instance.disk_id, instance.id)):
            self._untag(resource_id, instance.tags)

    def _untag(self, resource_id: str, tags: Tags) -> None:
        with suppress(NotFound), self._instances.staying_stopped(resource_id):
            retag(self._connection, resource_id, lambda labels: tags.taken_off(labels, USER_TAG))

    def _ask_for_user(self, vm: Record) -> str:
        """Azure does not know the login of a VM that was made from an existing disk."""
        if self._instances.status(id_in(vm)).state != "running":
            raise Invalid(f"The login of {vm['name']} can be found only while it runs. Start it.")
        if (user := self._agent.first_user(id_in(vm))) is None:
            raise Invalid(f"{vm['name']} has no user to log in as. Add one that may use sudo.")
        return user

    def _in_uniform_sets(self, region: str) -> list[UnmanagedVm]:
        """Lists uniform scale sets' VMs, such as Kubernetes nodes, which the VM listing omits."""
        connection, found = self._connection, []
        with suppress(Denied):
            sets = compute.listed(connection, lambda sdk: sdk.virtual_machine_scale_sets.list_all)
            for each in sets:
                is_flexible = dig(each, "properties", "orchestrationMode") == "Flexible"
                if region_of(each) == region and not is_flexible:
                    found += self._members(each)
        return found

    def _members(self, scale_set: Record) -> list[UnmanagedVm]:
        shared = {
            "hardwareProfile": {"vmSize": dig(scale_set, "sku", "name")},
            "priority": dig(scale_set, "properties", "virtualMachineProfile", "priority"),
        }
        with suppress(NotFound):
            members = compute.listed(
                self._connection,
                lambda sdk: sdk.virtual_machine_scale_set_vms.list,
                *compute.names_in(scale_set["id"]),
                expand="instanceView",
            )
            return [_unmanaged_vm({**vm, "properties": shared}, status_in(vm)) for vm in members]
        return []


def _unmanaged_vm(vm: Record, status: Status) -> UnmanagedVm:
    return UnmanagedVm(
        id=id_in(vm),
        name=vm["name"],
        region=region_of(vm),
        zone=zone_of(vm),
        instance_type=size_of(vm),
        market=market_of(vm),
        state=status.state,
        has_gpu=bool(_HAS_GPU.match(size_of(vm))),
        owner=owner_in(labels_of(vm)),
    )
