"""Lists the project's unmanaged VMs, and adopts or releases one by labelling it."""

from contextlib import suppress

from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.gcp import access, wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.instances import Instances, boot_disk_id, market_of, state_of, type_of
from gpud.clouds.gcp.labels import LOGIN_KEY, login_label, relabel
from gpud.clouds.gcp.naming import vm_path, zonal_path
from gpud.clouds.interface import Instance, UnmanagedVm
from gpud.clouds.tags import Labels, Tags, owner_in


class Adoption:
    def __init__(self, api: Api, instances: Instances) -> None:
        self._api = api
        self._instances = instances

    def unmanaged_vms(self, region: str, owner: str) -> list[UnmanagedVm]:
        return [
            UnmanagedVm(
                id=f"{zone}/{vm.name}",
                name=vm.name,
                region=region,
                zone=zone,
                instance_type=type_of(vm),
                market=market_of(vm),
                state=state_of(vm),
                has_gpu=bool(vm.guest_accelerators),
                owner=theirs,
            )
            for zone, scope in self._api.by_zone("instances", region).scopes
            for vm in scope.instances
            if (theirs := owner_in(vm.labels)) != owner
        ]

    def adopt(self, unmanaged: UnmanagedVm, tags: Tags) -> Instance:
        path = vm_path(unmanaged.id)
        vm = self._api.get(path, wire.Vm)
        if any({"type": "WINDOWS"} in disk.guest_os_features for disk in vm.disks if disk.boot):
            raise Invalid(f"{vm.name} runs Windows, and gpud needs Linux.")
        login = login_label(access.login_of(self._api, vm))

        def with_ours(labels: Labels) -> Labels:
            return tags.put_on(labels, vm.name) | login

        # The VM is labelled first, as cleanup would take a labelled disk with no VM for a leftover.
        relabel(self._api, path, with_ours)
        try:
            if disk_id := boot_disk_id(vm):
                relabel(self._api, zonal_path("disks", disk_id), with_ours)
        except Invalid:
            _unlabel(self._api, path, tags)
            raise
        return self._instances.read(self._api.get(path, wire.Vm), tags)

    def release(self, instance: Instance) -> None:
        # A key that cannot be removed must not block the release.
        with suppress(NotFound, Invalid):
            access.take_back_keys(self._api, instance.id)
        if instance.disk_id:
            _unlabel(self._api, zonal_path("disks", instance.disk_id), instance.tags)
        _unlabel(self._api, vm_path(instance.id), instance.tags)


def _unlabel(api: Api, path: str, tags: Tags) -> None:
    with suppress(NotFound):
        relabel(api, path, lambda labels: tags.taken_off(labels, LOGIN_KEY))
