"""Virtual machines."""

import base64
import copy
import time
import uuid
from dataclasses import dataclass, field

from tests.emulators.azure import vm_rules
from tests.emulators.azure.wire import ArmError, Reply, check, only, timestamp
from tests.emulators.vm import Guest

_CACHED_CUSTOM_DATA = "var/lib/waagent/custom-data"
_CACHED_USER = "var/lib/waagent/user"
_SHUTDOWN_PATIENCE_S = 300  # Azure asks the guest to shut down, and cuts the power in the end.
# The newest in the extension's published manifest, with its default first. It takes no other.
_GRID_VERSIONS = ("570.211.01", "595.58.03", "570.195.03", "550.144.06")
_SCHEDULE = ("status", "taskType", "dailyRecurrence", "timeZoneId", "targetResourceId")


@dataclass
class Machine:
    record: dict
    disk: dict
    guest: Guest
    key: str = field(default_factory=lambda: uuid.uuid4().hex)  # names it in URLs
    power: str | None = None  # a PowerState; None until it is first allocated
    provisioning: str = "creating"
    changed_at: float = field(default_factory=time.time)
    address: str | None = None
    events: list = field(default_factory=list)  # the scheduled ones
    is_running_command: bool = False

    @property
    def id(self):
        return self.record["id"].lower()

    @property
    def state(self):
        """In the words of gpud and of the other emulators."""
        return {"stopped": "halted", "deallocated": "stopped"}.get(self.power, self.power)

    def change(self, provisioning, power):
        self.provisioning, self.power, self.changed_at = provisioning, power, time.time()
        self.record["properties"]["provisioningState"] = provisioning.partition("/")[0].title()


class Compute:
    def __init__(self, account, access, network, storage, quotas):
        self._account, self._access = account, access
        self._network, self._storage, self._quotas = network, storage, quotas
        self.machines = {}
        self.guest_kind = Guest

    def find(self, vm_id):
        self._account.get(vm_id)
        return self.machines[vm_id.lower()]

    def show(self, record, status_only=False):
        machine = self.machines[record["id"].lower()]
        if status_only:
            named = {name: record[name] for name in ("id", "name", "location")}
            return {**named, "properties": {"instanceView": self.instance_view(None, machine.id)}}
        shown = copy.deepcopy(record)
        shown["properties"].pop("userData", None)  # only $expand=userData gives it
        disk = shown["properties"]["storageProfile"]["osDisk"]
        disk.pop("diskSizeGB", None)
        if machine.power == "running":
            disk["diskSizeGB"] = machine.disk["properties"]["diskSizeGB"]
        return shown

    def create(self, call):
        check(call.body, "compute", "VirtualMachine")
        if call.id in self.machines:
            assert call.headers["If-None-Match"] == "*", "updating a VM is not emulated"
            raise ArmError("PreconditionFailed", "The resource already exists.", 412)
        body, account = call.body, self._account
        account.require_group(call.id)
        size = vm_rules.check_size(account.catalog, body)
        image = self._storage.definition(body["properties"]["storageProfile"].get("imageReference"))
        vm_rules.check_guest(body, image)
        vm_rules.check_security(account.conditions, size, body, image)
        disk = self._system_disk(call)
        vm_rules.check_disk(size, body, disk)
        self._network.check_inline(call, body["properties"]["networkProfile"])
        assigned = body.get("identity", {}).get("userAssignedIdentities", {})
        for identity_id in assigned:
            action = "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action"
            identity = self._access.require_link(call, action, identity_id)["properties"]
            assigned[identity_id] = {name: identity[name] for name in ("principalId", "clientId")}
        self._quotas.require_room(body)

        record = account.put(call.path, body)
        record["properties"]["timeCreated"] = timestamp(
            time.time() - account.conditions.created_ago_s
        )
        os_disk = record["properties"]["storageProfile"]["osDisk"]
        if "id" not in disk:  # it gets no tags, as nothing promises that it would
            disk["properties"]["diskSizeGB"] = os_disk.get(
                "diskSizeGB", disk["properties"]["diskSizeGB"]
            )
            disk_id = call.id.rpartition("/virtualmachines/")[0] + f"/disks/{os_disk['name']}"
            disk = self._storage.make(disk_id, disk)
        os_disk["managedDisk"]["id"] = disk["id"]
        self._storage.set_state(disk, "Reserved", record["id"])
        folder = self._storage.folder(disk)
        parts = folder, size.hardware, _user_data(record["properties"], folder)
        user = _user(record["properties"], folder)
        guest = self.guest_kind(*parts, user)
        machine = self.machines[call.id] = Machine(record, disk, guest)
        guest.instance, guest.metadata_url = machine, f"{account.url}/guests/{machine.key}"
        machine.change("creating", None)
        return self._begin_allocating(machine, self.show(record), 201)

    def _system_disk(self, call):
        storage = call.body["properties"]["storageProfile"]
        managed = storage["osDisk"]["managedDisk"]
        if storage["osDisk"]["createOption"] == "Attach":
            return self._access.require_link(call, "Microsoft.Compute/disks/write", managed["id"])
        security = call.body["properties"].get("securityProfile", {})
        is_trusted = security.get("securityType") == "TrustedLaunch"
        return {
            **{name: call.body[name] for name in call.body.keys() & {"location", "zones"}},
            "sku": {"name": managed["storageAccountType"]},
            "properties": self._storage.image_properties(storage["imageReference"])
            | ({"securityProfile": {"securityType": "TrustedLaunch"}} if is_trusted else {}),
        }

    def _begin_allocating(self, machine, body=None, status=202):
        def allocate():
            if machine.provisioning not in ("creating", "updating") or machine.power not in (
                None,
                "starting",
            ):
                raise ArmError("OperationPreempted", "A more recent operation has preempted it.")
            try:
                self._allocate(machine)
            except ArmError as error:
                unallocated = self._account.conditions.unallocated_power
                power = "deallocated" if machine.power else unallocated
                machine.change(f"failed/{error.details['code']}", power)
                raise
            extensions = machine.record.get("resources", ())
            if any(each["properties"]["provisioningState"] == "Failed" for each in extensions):
                machine.change("failed/VMExtensionProvisioningError", "running")
                raise ArmError("VMExtensionProvisioningError", "An extension reported a failure.")

        return self._account.begin(allocate, body, status, self._account.delays.allocation)

    def _allocate(self, machine):
        record = machine.record
        machine.address = machine.address or self._network.attach(record)
        zones = [f"{record['location']}-{each}" for each in record.get("zones", ())]
        if self._account.conditions.full & {record["location"], *zones}:
            code = "ZonalAllocationFailed" if zones else "AllocationFailed"
            raise ArmError(code, "Allocation failed. We do not have sufficient capacity.")
        machine.guest.disk_gb = machine.disk["properties"]["diskSizeGB"]
        machine.guest.boot(machine.address, self._network.lets_ssh_in(record))
        self._storage.set_state(machine.disk, "Attached", record["id"])
        if machine.power:
            self._account.log(record["id"], "start", self._access.user.id)
        machine.events = []
        machine.change("succeeded", "running")

    def update(self, call):
        """Tags are replaced whole, and so is any list."""
        check(call.body, "compute", "VirtualMachineUpdate")
        machine = self._not_being_deleted(call.id)
        record, changes = machine.record, call.body.get("properties", {})
        os_disk = changes.get("storageProfile", {}).get("osDisk", {})
        if "diffDiskSettings" in os_disk and os_disk.get("deleteOption") != "Delete":
            raise ArmError("OperationNotAllowed", "An ephemeral disk goes with its VM.", 409)
        if changes and self._account.conditions.refuses_detach:
            raise ArmError("PropertyChangeNotAllowed", "deleteOption cannot be changed.", 409)
        record["tags"] = call.body.get("tags", record.get("tags"))
        for profile, fields in changes.items():
            record["properties"][profile] |= fields
        machine.change("updating", machine.power)

        def finish():
            if machine.provisioning == "updating":
                machine.change("succeeded", machine.power)
            if self._account.conditions.tags_start_vms and machine.power == "deallocated":
                self._allocate(machine)
            self._account.log(record["id"], "write", call.caller.id)

        return self._account.begin(finish, self.show(record), 200)

    def run_command(self, call, vm_id):
        check(call.body, "compute", "RunCommandInput")
        machine = self._not_being_deleted(vm_id)
        if call.body["commandId"] != "RunShellScript":
            raise ArmError("NotFound", "The entity was not found in this Azure location.", 404)
        if machine.power != "running":
            raise ArmError("OperationNotAllowed", "The operation requires the VM to run.", 409)
        if machine.is_running_command:
            raise ArmError("Conflict", "Run command extension execution is in progress.", 409)
        machine.is_running_command = True
        machine.change("updating", "running")

        def finish():
            machine.is_running_command = False
            if machine.provisioning == "updating" and machine.power in ("running", "stopped"):
                machine.change("succeeded", machine.power)
            if machine.power != "running":
                raise ArmError("OperationPreempted", "A later operation has preempted it.")
            if not machine.guest.has_agent:
                raise ArmError("VMAgentStatusCommunicationError", "The agent has not reported.")
            ran = machine.guest.run("\n".join(call.body["script"]))
            streams = f"[stdout]\n{ran.stdout[-4096:]}\n[stderr]\n{ran.stderr[-4096:]}"
            message = f"Enable succeeded: \n{streams}"  # whatever its exit status
            return {"value": [{"code": "ProvisioningState/succeeded", "message": message}]}

        delays = self._account.delays
        return self._account.begin(finish, delay_s=delays.operation + delays.agent)

    def instance_view(self, _, vm_id):
        machine = self.find(vm_id)
        code = f"ProvisioningState/{machine.provisioning}"
        statuses = [{"code": code, "level": "Info", "time": timestamp(machine.changed_at)}]
        is_on_its_way = machine.provisioning == "creating" or machine.power == "starting"
        power = "stopped" if is_on_its_way else machine.power  # as it may be, until it boots
        statuses += [{"code": f"PowerState/{power}"}] if power else []
        return {"statuses": statuses}

    def start(self, _, vm_id):
        machine = self._not_being_deleted(vm_id)
        if machine.power not in ("stopped", "deallocated"):
            return self._account.begin(lambda: None)
        machine.change("updating", "starting")
        return self._begin_allocating(machine)

    def deallocate(self, call, vm_id):
        machine = self._not_being_deleted(vm_id)
        if "diffDiskSettings" in machine.record["properties"]["storageProfile"]["osDisk"]:
            text = "Operation 'deallocate' is not supported for VMs using an ephemeral OS disk."
            raise ArmError("OperationNotAllowed", text, 409)
        is_deletable = machine.record["properties"].get("evictionPolicy") == "Delete"
        if is_deletable and self._account.conditions.refuses_to_deallocate_deletable:
            text = "Operation 'deallocate' is not allowed with the eviction policy Delete."
            raise ArmError("OperationNotAllowed", text, 409)
        machine.change("updating", "deallocating")
        return self._account.begin(
            lambda: self.release(machine, "deallocate", call.caller.id),
            when=lambda: machine.guest.has_shut_down(_SHUTDOWN_PATIENCE_S),
        )

    def release(self, machine, verb, caller=None):
        if machine not in self.machines.values():
            return  # A deletion overtook this, and a deleted VM holds no disk.
        machine.guest.halt()
        self._storage.set_state(machine.disk, "Reserved", machine.record["id"])
        machine.change("succeeded", "deallocated")
        self._account.log(machine.record["id"], verb, caller)

    def evict(self, machine):
        assert machine.record["properties"]["priority"] == "Spot"
        assert machine.record["properties"]["evictionPolicy"] == "Deallocate"
        self.release(machine, self._account.conditions.eviction_verb)

    def power_off(self, machine):
        machine.guest.halt()
        machine.power = "stopped"

    def delete(self, call):
        if (machine := self.machines.get(call.id)) is None:
            return Reply(status=204)
        for kind in ("networkInterfaces", "publicIPAddresses"):
            self._access.require(call.caller, f"Microsoft.Network/{kind}/delete", call.id)
        machine.change("deleting", machine.power)

        def remove():
            if self.machines.pop(call.id, None):
                machine.guest.halt()
                self._account.remove(call.id)
                self._network.detach(machine.record)
                self._storage.set_state(machine.disk, "Unattached", None)
                storage = machine.record["properties"]["storageProfile"]
                for disk in (storage["osDisk"], *storage.get("dataDisks", ())):
                    if disk.get("deleteOption", "").lower() == "delete":
                        self._storage.destroy(self._account.get(disk["managedDisk"]["id"]))

        return self._account.begin(remove)

    def boot_diagnostics(self, _, vm_id):
        machine = self.find(vm_id)
        diagnostics = machine.record["properties"].get("diagnosticsProfile", {})
        if not diagnostics.get("bootDiagnostics", {}).get("enabled"):
            raise ArmError("OperationNotAllowed", "Boot diagnostics is not enabled.", 409)
        return {"serialConsoleLogBlobUri": f"{self._account.url}/blobs/{machine.key}?sig=secret"}

    def add_extension(self, call, vm_id):
        check(call.body, "compute", "VirtualMachineExtension")
        machine = self.find(vm_id)
        if machine.power != "running":
            raise ArmError("OperationNotAllowed", "The VM is not running.", 409)
        if self._account.conditions.refuses_driver_extension:
            raise ArmError("ArtifactNotFound", "The extension could not be found.", 404)
        extension = {"id": call.path, **call.body}
        size = machine.record["properties"]["hardwareProfile"]["vmSize"]
        settings = extension["properties"].get("settings", {})
        is_grid = size.startswith("Standard_NV") or settings.get("installGridNC")
        version = settings.get("driverVersion", _GRID_VERSIONS[0])
        fits = version.partition(".")[0] in self._account.catalog.sizes[size].grid_branches
        runs = is_grid and version in _GRID_VERSIONS and fits
        extension["properties"]["provisioningState"] = "Succeeded" if runs else "Failed"
        machine.record.setdefault("resources", []).append(extension)
        return self._account.begin(lambda: None, extension, 201)

    def put_schedule(self, call):
        wanted = only(call.body, "Schedule", "location", "tags", "properties")["properties"]
        only(wanted, "properties", *_SCHEDULE)
        name = self._account.get(wanted["targetResourceId"])["name"]
        is_known_zone = wanted["timeZoneId"] == "UTC" or wanted["timeZoneId"].endswith(" Time")
        if not (call.id.endswith(f"/shutdown-computevm-{name}") and is_known_zone):
            raise ArmError("InvalidScheduleId", "The schedule's name or time zone is invalid.")
        return Reply(self._account.put(call.path, call.body), 201)

    def run_schedules(self):
        for schedule in self._account.all("schedules"):
            machine = self.find(schedule["properties"]["targetResourceId"])
            if not (machine.power == "stopped" and self._account.conditions.shutdown_skips_halted):
                self.release(machine, "deallocate", "Azure Lab Services")

    def settle(self):
        for machine in self.machines.values():
            if machine.power == "running" and machine.guest.has_powered_off():
                self.power_off(machine)

    def _not_being_deleted(self, vm_id):
        machine = self.find(vm_id)
        if machine.provisioning == "deleting":
            raise ArmError("OperationNotAllowed", "The VM is marked for deletion.", 409)
        return machine


def _user(properties, disk_folder):
    """A disk that is attached keeps the login with which it was first set up."""
    cached = disk_folder / _CACHED_USER
    if "osProfile" in properties:
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_text(properties["osProfile"]["adminUsername"])
    return cached.read_text() if cached.exists() else "ubuntu"


def _user_data(properties, disk_folder):
    """cloud-init prefers custom data, even the copy that an earlier VM left on the disk."""
    cached = disk_folder / _CACHED_CUSTOM_DATA
    if custom := properties.get("osProfile", {}).get("customData"):
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_text(custom)
    return base64.b64decode(
        cached.read_text() if cached.exists() else properties.get("userData", "")
    ).decode()
