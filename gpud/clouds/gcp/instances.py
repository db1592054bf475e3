"""Reading instances, and starting, stopping and growing them."""

import time

from gpud.clouds.errors import CloudError, Invalid, OutcomeUnknown, Throttled
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.labels import login_in
from gpud.clouds.gcp.naming import owned_by, vm_path, zonal_path
from gpud.clouds.gcp.startup import DEFAULT_USER, USER_KEY
from gpud.clouds.interface import Instance, InstanceState, StopCause
from gpud.clouds.tags import Tags, memo_in
from pricing.gcp_shapes import shape_name
from pricing.offers import Market

VERDICT_WAIT_S = 60

# Any other status counts as "starting", which is to say as billing.
STATES: dict[str, InstanceState] = {
    "RUNNING": "running",
    "PENDING_STOP": "stopping",
    "STOPPING": "stopping",
    "SUSPENDING": "stopping",
    "DEPROVISIONING": "stopping",
    "STOPPED": "stopped",
    "SUSPENDED": "stopped",
    "TERMINATED": "stopped",
}
# An instance does not say why it stopped, but each cause leaves an operation of its own type.
_CAUSES: dict[str, StopCause] = {
    "compute.instances.preempted": "preempted",
    "compute.instances.guestTerminate": "guest",
    "compute.instances.hostError": "other",
    "compute.instances.terminateOnHostMaintenance": "other",
    "stop": "api",
    "suspend": "api",
    "delete": "api",
}
_CAUSE_LAG_S = 600


class Instances:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._causes: dict[tuple[int, float], StopCause | None] = {}  # by VM and time of stop

    def listed(self, region: str, owner: str) -> tuple[list[Instance], frozenset[str]]:
        """Returns the owner's instances, and the zones that could not be listed."""
        scopes, unreachable = self._api.by_zone("instances", region, filter=owned_by(owner))
        return [
            self.read(vm, tags)
            for _, scope in scopes
            for vm in scope.instances
            if (tags := Tags.from_labels(vm.labels)) and tags.owner == owner
        ], unreachable

    def read(self, vm: wire.Vm, tags: Tags) -> Instance:
        zone, state = wire.last_part(vm.zone), state_of(vm)
        disk, is_managed = _boot_disk(vm), bool(_manager_of(vm))
        interface = next(iter(vm.network_interfaces), wire.Interface())
        configs = interface.access_configs
        address = configs[0].nat_ip if configs else interface.network_ip
        ended = vm.last_suspended_timestamp if vm.status == "SUSPENDED" else vm.last_stop_timestamp
        stopped_at = ended.timestamp() if ended and state == "stopped" else None
        return Instance(
            id=f"{zone}/{vm.name}",
            tags=tags,
            region=wire.region_of(zone),
            zone=zone,
            state=state,
            cause=self._cause(vm, stopped_at) if state in ("stopping", "stopped") else None,
            stopped_at=stopped_at,
            address=address if state != "stopped" else None,
            private_address=interface.network_ip if state != "stopped" else None,
            user=login_in(vm.labels) or vm.metadata.get(USER_KEY) or DEFAULT_USER,
            disk_id=boot_disk_id(vm),
            disk_gb=disk.disk_size_gb,
            # A managed group makes a stopped VM anew, with a new disk. A termination action of
            # DELETE follows only a preemption or a time limit, and spares a disk as any deletion.
            can_stop=not is_managed,
            disk_outlives=not (disk.auto_delete or is_managed),
            instance_type=type_of(vm),
            market=market_of(vm),
            memo=memo_in(vm.labels),
        )

    def _cause(self, vm: wire.Vm, stopped_at: float | None) -> StopCause | None:
        if stopped_at and (vm.id, stopped_at) in self._causes:
            return self._causes[vm.id, stopped_at]
        path = f"zones/{wire.last_part(vm.zone)}/operations"
        try:
            operations = self._api.items(path, wire.Operation, filter=f"targetId = {vm.id}")
        except Invalid:
            return None  # not allowed to ask, which must not hide the instance
        booted = vm.last_start_timestamp
        events = sorted(
            (each.insert_time, _CAUSES[each.operation_type])
            for each in operations
            if each.operation_type in _CAUSES and each.insert_time and not each.error
        )
        causes = [cause for at, cause in events if booted is None or at >= booted]
        # A preemption presses the power button, so the guest's own shutdown can be listed too.
        cause = "preempted" if "preempted" in causes else next(iter(causes), None)
        if stopped_at and (cause or time.time() - stopped_at > _CAUSE_LAG_S):
            self._causes[vm.id, stopped_at] = cause
        return cause

    def start(self, instance: Instance) -> None:
        vm = self._get(instance.id)
        state = STATES.get(vm.status)
        if state == "stopping":
            raise Throttled(f"{instance.id} is still stopping.")
        if state == "stopped":
            verb = "resume" if vm.status == "SUSPENDED" else "start"
            await_verdict(self._api, self._api.begin(verb, vm_path(instance.id)), VERDICT_WAIT_S)

    def stop(self, instance: Instance) -> None:
        vm = self._get(instance.id)
        if STATES.get(vm.status) in ("stopping", "stopped"):
            return
        _refuse_if_managed(vm)
        # The stop might trigger that deletion.
        if vm.scheduling.instance_termination_action == "DELETE":
            self._keep_disks(instance.id, vm)
        # Local SSD goes, as at a power-off or a preemption. Kept, it would be billed out of sight.
        has_ssd = any(disk.type == "SCRATCH" for disk in vm.disks)
        self._api.change("stop", vm_path(instance.id), discard_local_ssd=has_ssd or None)

    def delete(self, instance_id: str) -> None:
        vm = self._get(instance_id)
        _refuse_if_managed(vm)
        if vm.deletion_protection:
            raise Invalid(
                f"{vm.name} is protected from deletion. Run `gcloud compute instances update "
                f"{vm.name} --zone {wire.last_part(vm.zone)} --no-deletion-protection`."
            )
        self._keep_disks(instance_id, vm)
        self._api.change("delete", vm_path(instance_id))

    def _keep_disks(self, instance_id: str, vm: wire.Vm) -> None:
        for disk in vm.disks:
            # Google's console turns `auto_delete` on by default.
            if disk.auto_delete and disk.type != "SCRATCH":
                keep = {"device_name": disk.device_name, "auto_delete": False}
                path = vm_path(instance_id)
                self._api.complete("set_disk_auto_delete", path, None, VERDICT_WAIT_S, **keep)

    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        path = zonal_path("disks", instance.disk_id or "")
        present_gb = self._api.get(path, wire.Stored).size_gb or 0
        if size_gb < present_gb:
            raise Invalid(f"The disk has {present_gb} GB, and cannot shrink to {size_gb} GB.")
        if size_gb > present_gb:
            operation = self._api.change("resize", path, {"size_gb": size_gb})
            self._api.finish(operation, VERDICT_WAIT_S)

    def _get(self, instance_id: str) -> wire.Vm:
        return self._api.get(vm_path(instance_id), wire.Vm)


def await_verdict(api: Api, operation: wire.Operation, wait_s: float) -> wire.Operation:
    """Waits for an operation that starts billing, which goes on even if following it fails."""
    try:
        operation = api.wait(operation, wait_s)
    except CloudError as error:
        raise OutcomeUnknown(f"GCP accepted the request, but then: {error}") from None
    return api.finish(operation, 0)


def state_of(vm: wire.Vm) -> InstanceState:
    return STATES.get(vm.status, "starting")


def market_of(vm: wire.Vm) -> Market:
    is_spot = vm.scheduling.preemptible or vm.scheduling.provisioning_model == "SPOT"
    return "spot" if is_spot else "on-demand"


def type_of(vm: wire.Vm) -> str:
    name = wire.last_part(vm.machine_type)
    if vm.guest_accelerators and name.startswith(("n1-", "custom-")):  # only N1 has them attached
        gpus = vm.guest_accelerators[0]
        return shape_name(name, wire.last_part(gpus.accelerator_type), gpus.accelerator_count)
    return name


def boot_disk_id(vm: wire.Vm) -> str | None:
    """Returns the boot disk's id, or None for a regional disk, whose name is ambiguous."""
    source = _boot_disk(vm).source
    return f"{wire.last_part(vm.zone)}/{wire.last_part(source)}" if "/zones/" in source else None


def _boot_disk(vm: wire.Vm) -> wire.AttachedDisk:
    return next((each for each in vm.disks if each.boot), wire.AttachedDisk())


def _manager_of(vm: wire.Vm) -> str:
    return vm.metadata.get("created-by").partition("/instanceGroupManagers/")[2]


def _refuse_if_managed(vm: wire.Vm) -> None:
    if manager := _manager_of(vm):
        raise Invalid(
            f"The instance group {manager!r:.70} would replace {vm.name} with a new VM. "
            "Release the machine, and resize the group."
        )
