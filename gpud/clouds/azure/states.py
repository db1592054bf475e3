"""What a VM's instance view says."""

from msgspec import Struct

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.records import dig, id_in
from gpud.clouds.interface import InstanceState

# "stopped" is Azure's word for powered off and still billed.
_STATES: dict[str, InstanceState] = {
    "running": "running",
    "stopping": "stopping",
    "stopped": "halted",
    "deallocating": "stopping",
    "deallocated": "stopped",
}


class Status(Struct, frozen=True):
    power: str  # empty if Azure names none
    phase: str  # `phase`, `error_code` and `changed` describe the VM's last operation.
    error_code: str
    changed: str | None

    @classmethod
    def of(cls, view: Record | None) -> "Status":
        listed = dig(view, "statuses") or ()
        statuses = {each.get("code", "").partition("/")[0]: each for each in listed}
        power = dig(statuses, "PowerState", "code") or ""
        provisioning = dig(statuses, "ProvisioningState", "code") or ""
        phase, _, error_code = provisioning.partition("/")[2].partition("/")
        changed = dig(statuses, "ProvisioningState", "time")
        return cls(power.partition("/")[2], phase, error_code, changed)

    @property
    def is_whole(self) -> bool:
        """Says whether the status is complete, as Azure's bulk listing may omit a part."""
        if not self.power:
            return self.phase == "creating"
        return bool(self.phase) and bool(self.changed or self.phase != "succeeded")

    @property
    def state(self) -> InstanceState:
        if self.phase == "deleting":
            return "stopping"
        if self.power == "stopped" and self.phase in ("creating", "updating"):
            return "starting"  # A VM can show as powered off between its allocation and its boot.
        if self.phase == "failed" and not self.power:  # it was never allocated
            return "gone"
        return _STATES.get(self.power, "starting")


def status_in(vm: Record) -> Status:
    return Status.of(dig(vm, "properties", "instanceView"))


def all_statuses(connection: Connection) -> dict[str, Status]:
    return {id_in(vm): status_in(vm) for vm in compute.vms(connection, status_only="true")}
