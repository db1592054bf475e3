"""Reading, starting and stopping VMs."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import VERDICT_WAIT_S, Connection, Headers, Record
from gpud.clouds.azure.failures import Denied, failure, kind_of
from gpud.clouds.azure.records import (
    dig,
    disk_id_of,
    goes_with_vm,
    id_in,
    is_adopted,
    labels_of,
    market_of,
    owned,
    region_of,
    size_of,
    user_of,
    zone_of,
)
from gpud.clouds.azure.serial_log import SerialLogs
from gpud.clouds.azure.states import Status, all_statuses
from gpud.clouds.boot import stop_record_from_console
from gpud.clouds.errors import CloudError, Invalid, NoCapacity, NotFound, Throttled
from gpud.clouds.interface import Instance, StopCause
from gpud.clouds.tags import Tags, memo_in

_LOGGED = re.compile(
    r"virtualmachines/(start|deallocate|evictspotvm|simulateeviction|write)\b", re.IGNORECASE
)
_ALLOCATED = ("starting", "running", "stopped")  # Azure bills a VM in these power states.
_LOG_SPAN = timedelta(days=89)  # Azure keeps 90
_LOG_LAG = timedelta(minutes=30)
_CLOCKS_APART = timedelta(minutes=1)

Stop = tuple[StopCause | None, float | None]
_Event = tuple[float, str, str | None]  # when, what, and by whom


class Instances:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stops: dict[str, tuple[str | None, Stop]] = {}  # by VM, with its last change's time
        self._created: dict[str, str] = {}  # by VM, as last read
        self.creations: dict[str, Headers] = {}  # by VM: those that its launch did not see finish
        self._turns: dict[str, threading.Lock] = {}  # by VM
        self.logs = SerialLogs(connection)

    def listed(self, region: str, owner: str) -> list[Instance]:
        """Statuses come from one listing, as a single VM may be read only 12 times a minute."""
        found, ours = [], owned(compute.vms(self._connection), region, owner)
        statuses = all_statuses(self._connection) if ours else {}
        for vm, tags in ours:
            status = statuses.get(id_in(vm))
            with suppress(NotFound):  # deleted since the listing
                found.append(self.read(vm, tags, status if status and status.is_whole else None))
        return found

    def read(self, vm: Record, tags: Tags, status: Status | None = None) -> Instance:
        status = status or self.status(id_in(vm))
        self._created[id_in(vm)] = dig(vm, "properties", "timeCreated") or ""
        state, stopped_at = status.state, None
        if state == "gone" and is_adopted(id_in(vm), tags):
            state = "starting"  # it has been allocated before, so its state is just not known
        cause: StopCause | None = "guest" if state == "halted" else None
        had_no_room = bool(status.error_code) and kind_of(status.error_code) is NoCapacity
        if state == "running":
            self.creations.pop(id_in(vm), None)
        elif had_no_room and self._was_never_allocated(id_in(vm)):
            state = "gone"
        if state == "gone":
            cause = "no_capacity" if had_no_room else "other"
        elif state == "stopped":
            cause, stopped_at = self._last_stop(vm, tags, status)
            cause = cause or ("no_capacity" if had_no_room else None)
        address, private_address = self._addresses(vm) if state == "running" else (None, None)
        properties, disk_id = vm["properties"], disk_id_of(vm)
        disk = properties["storageProfile"]["osDisk"]
        # An ephemeral disk rules out deallocation, and a scale set may replace a VM that is down.
        is_lasting = "diffDiskSettings" not in disk and "virtualMachineScaleSet" not in properties
        goes_along = goes_with_vm(disk) or properties.get("evictionPolicy") == "Delete"
        return Instance(
            id=id_in(vm),
            tags=tags,
            region=region_of(vm),
            zone=zone_of(vm),
            state=state,
            cause=cause,
            stopped_at=stopped_at,
            address=address,
            private_address=private_address,
            user=user_of(vm) or "ubuntu",
            disk_id=disk_id,
            disk_gb=disk.get("diskSizeGB") or self._disk_gb(disk_id),
            can_stop=is_lasting,
            disk_outlives=is_lasting and not goes_along,
            instance_type=size_of(vm),
            market=market_of(vm),
            memo=memo_in(labels_of(vm)),
        )

    def start(self, instance: Instance) -> None:
        deadline = time.monotonic() + VERDICT_WAIT_S
        with self._turn(instance.id):
            self.creations.pop(instance.id, None)
            headers = compute.begin(self._connection, "start", instance.id)
        error = None
        with suppress(CloudError):  # it was accepted, and listings will tell the rest
            error = self._connection.rest.outcome(headers, deadline)
        if not error:
            return
        with suppress(CloudError):  # A failed extension fails the start of a VM that now runs.
            if self.status(instance.id).power == "running":
                return
        raise failure(error)

    def stop(self, instance: Instance) -> None:
        """Deallocates the VM, even if that has begun, as the operation may have failed."""
        with suppress(Throttled):  # Reads have a limit of their own.
            if self.status(instance.id).power == "deallocated":
                return
        self.deallocate(instance.id)

    def deallocate(self, vm_id: str) -> None:
        compute.begin(self._connection, "deallocate", vm_id)

    @contextmanager
    def staying_stopped(self, resource_id: str) -> Iterator[None]:
        """Keeps a VM stopped across a change of tags, which can make Azure start it again."""
        if compute.type_of(resource_id) != "virtualmachines":
            yield
            return
        with self._turn(resource_id):
            before = self.status(resource_id)
            try:
                yield
            finally:
                was_stopped = before.state == "stopped" and before.phase != "updating"
                if was_stopped and self.status(resource_id).power in _ALLOCATED:
                    self.deallocate(resource_id)

    def created_at(self, vm_id: str) -> float:
        """Returns when the VM was created, or zero if it is too old for Azure to know."""
        if (created := self._created.get(vm_id)) is None:
            created = dig(compute.get(self._connection, vm_id), "properties", "timeCreated")
        return datetime.fromisoformat(created).timestamp() if created else 0

    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        from azure.mgmt.compute.models import DiskUpdate, DiskUpdateProperties

        if not instance.disk_id:
            raise Invalid(f"{instance.short_id} has no managed disk that could grow.")
        disk = compute.get(self._connection, instance.disk_id)["properties"]
        if size_gb == disk["diskSizeGB"]:
            return
        if size_gb < disk["diskSizeGB"]:
            raise Invalid(f"The disk has {disk['diskSizeGB']} GB, and cannot shrink.")
        if disk.get("diskState") == "Attached":
            raise Invalid("Azure grows a system disk only while its machine is stopped.")
        wanted = DiskUpdate(properties=DiskUpdateProperties(disk_size_gb=size_gb))
        headers = compute.begin(self._connection, "update", instance.disk_id, wanted)
        self._connection.rest.wait(headers)

    def status(self, vm_id: str) -> Status:
        with self._connection.compute() as client:
            view = client.virtual_machines.instance_view(*compute.names_in(vm_id))
            return Status.of(compute.as_record(view))

    def interface(self, vm: Record) -> Record | None:
        link = _primary(dig(vm, "properties", "networkProfile", "networkInterfaces"))
        return self._connection.rest.find(link["id"]) if link else None

    def _turn(self, vm_id: str) -> threading.Lock:
        return self._turns.setdefault(vm_id, threading.Lock())

    def _was_never_allocated(self, vm_id: str) -> bool:
        """Says whether the operation that created the VM failed, whatever power state it shows."""
        if (operation := self.creations.get(vm_id)) is None:
            return False
        try:
            return bool(self._connection.rest.outcome(operation, deadline=0))
        except NoCapacity:
            return True
        except (Invalid, NotFound):
            return False

    def _addresses(self, vm: Record) -> tuple[str | None, str | None]:
        """Returns the address at which gpud reaches the VM, and its private address."""
        # An adopted VM's network may be closed to the login, which must not hide the other VMs.
        with suppress(Denied):
            settings = _primary(dig(self.interface(vm), "properties", "ipConfigurations"))
            private = dig(settings, "properties", "privateIPAddress") or None
            if public_id := dig(settings, "properties", "publicIPAddress", "id"):
                public = self._connection.rest.find(public_id)
                return dig(public, "properties", "ipAddress") or None, private
            return private, private
        return None, None

    def _disk_gb(self, disk_id: str | None) -> int | None:
        """Reads the size from the disk itself, as the record of a deallocated VM leaves it out."""
        with suppress(Denied, Throttled):
            disk = compute.find(self._connection, disk_id) if disk_id else None
            size_gb: int | None = dig(disk, "properties", "diskSizeGB")
            return size_gb
        return None

    def _last_stop(self, vm: Record, tags: Tags, status: Status) -> Stop:
        """Finds a stop's cause and time in the activity log, as the VM's record lacks them."""
        changed = status.changed
        if (known := self._stops.get(id_in(vm))) and known[0] == changed:
            return known[1]
        now = datetime.now(UTC)
        changed_at = datetime.fromisoformat(changed) if changed else now
        since = now - _LOG_SPAN
        if status.phase != "failed":  # a refused start follows the stop
            since = max(since, changed_at - _CLOCKS_APART)
        stop: Stop = None, None
        with suppress(CloudError):
            events = self._read_log(vm, since)
            if {verb for _, verb, _ in events} == {"write"}:  # new tags, some time after the stop
                events = self._read_log(vm, now - _LOG_SPAN)
            stop = _stop_in(vm, events)
        is_final = bool(stop[0]) or now - changed_at > _LOG_LAG
        if not stop[0] and market_of(vm) == "spot":
            stop = self._read_stop_record(vm, tags, since)
        if is_final:
            self._stops[id_in(vm)] = changed, stop
        return stop

    def _read_stop_record(self, vm: Record, tags: Tags, since: datetime) -> Stop:
        """Looks for an eviction in the guard's stop record.

        The activity log runs minutes behind, which is too late to restart a working machine.
        """
        with suppress(CloudError):
            said = stop_record_from_console(self.logs.read(id_in(vm)), tags.token)
            if said and said.reason.kind == "preempted" and said.at >= since.timestamp():
                return "preempted", None
        return None, None

    def _read_log(self, vm: Record, since: datetime) -> list[_Event]:
        wanted = f"eventTimestamp ge '{since:%Y-%m-%dT%H:%M:%SZ}' and resourceUri eq '{vm['id']}'"
        path = f"{self._connection.scope}/providers/Microsoft.Insights/eventtypes/management/values"
        return [
            (
                datetime.fromisoformat(each["eventTimestamp"]).timestamp(),
                verb[1].lower(),
                each.get("caller"),
            )
            for each in self._connection.rest.list(path, **{"$filter": wanted})
            if (verb := _LOGGED.search(dig(each, "operationName", "value") or ""))
            and dig(each, "status", "value") == "Succeeded"
        ]


def _stop_in(vm: Record, events: list[_Event]) -> Stop:
    of_power = [event for event in events if event[1] != "write"]
    at, verb, caller = max(of_power, key=lambda event: event[0], default=(None, "start", None))
    if verb == "start":
        return None, None
    if verb != "deallocate":
        return "preempted", at
    identities = (dig(vm, "identity", "userAssignedIdentities") or {}).values()
    is_own = caller and any(caller == each.get("principalId") for each in identities)
    return "guest" if is_own else "api", at


def _primary(parts: list[Record] | None) -> Record | None:
    """Picks the primary interface of a VM, or address of an interface. A lone one is unmarked."""
    return max(parts or (), key=lambda each: bool(dig(each, "properties", "primary")), default=None)
