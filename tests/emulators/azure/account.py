"""A subscription's records, its operations in progress, and the conditions that a test can set."""

import time
import uuid
from dataclasses import dataclass, field

from tests.emulators.azure.catalog import Catalog
from tests.emulators.azure.limits import Limits
from tests.emulators.azure.versions import versions_for
from tests.emulators.azure.wire import ArmError, Reply, timestamp


@dataclass
class Delays:
    """In seconds."""

    call: float = 0
    operation: float = 0  # until any asynchronous operation ends
    allocation: float = 0  # the same, for creating or starting a VM
    copy: float = 0  # until an incremental snapshot's data is all there
    agent: float = 0  # until a VM's agent takes up a Run Command; 300 on Ubuntu-HPC
    role: float = 0  # until a new role assignment works
    activity_log: float = 0
    registration: float = 0  # until a provider that is being registered can be used


@dataclass
class Conditions:
    full: set = field(default_factory=set)  # regions, and zones such as "eastus-1"
    quotas: dict = field(default_factory=dict)  # by region and quota name; 400 where absent
    unregistered: set = field(default_factory=set)  # providers, in lower case
    most_addresses: int = 20
    snapshots_fail: bool = False
    gives_only_locations: bool = False  # to follow operations by, as any provider may
    page_size: int = 1000
    created_ago_s: float = 0  # how old a new VM is said to be, which spares a test the wait
    # Each of these turns one of the assumptions in docs/azure.md the other way.
    refuses_standard_security: bool = False
    needs_secure_boot: bool = False  # on a disk that had Trusted Launch
    log_lacks_console: bool = False
    log_goes_with_host: bool = False  # when the VM is deallocated
    unallocated_power: str | None = None  # the power state after a failed first allocation
    eviction_verb: str = "evictSpotVM"  # in the activity log
    identity_cannot_list_rights: bool = False
    shutdown_skips_halted: bool = False
    group_roles_list_nothing: bool = False  # outside the group, such as sizes and all VMs
    refuses_driver_extension: bool = False
    tags_start_vms: bool = False
    refuses_detach: bool = False
    refuses_to_deallocate_deletable: bool = False  # a Spot VM whose eviction policy is Delete
    subnet_refusals: int = 0  # how often an empty network is still said to be in use
    refuses_compact_quota_names: bool = False
    delays: Delays = field(default_factory=Delays)


class Account:
    def __init__(self):
        self.subscription = str(uuid.uuid4())
        self.scope = f"/subscriptions/{self.subscription}"
        self.url = None
        self.catalog = Catalog()
        self.conditions = Conditions()
        self.delays = self.conditions.delays
        self.limits = Limits()
        self.records = {}  # by id in lower case
        self.events = []
        self._operations = {}
        self._results = {}
        self._pending = []

    def get(self, resource_id):
        if record := self.records.get(resource_id.lower()):
            return record
        self.require_group(resource_id)
        raise ArmError("ResourceNotFound", f"The Resource '{resource_id}' was not found.", 404)

    def require_group(self, resource_id):
        group = "/".join(resource_id.lower().split("/")[:5])
        if "/resourcegroups/" in group and group not in self.records:
            raise ArmError("ResourceGroupNotFound", "Resource group could not be found.", 404)

    def put(self, resource_id, body):
        if "/providers/" in resource_id:
            self.require_group(resource_id)
        if body.get("location", self.catalog.regions[0]) not in self.catalog.regions:
            raise ArmError("LocationNotAvailableForResourceType", "The location is not available.")
        parts = resource_id.split("/")
        parts[4] = parts[4].upper()  # as Azure's listings often have it
        record = {"id": "/".join(parts), "name": parts[-1], **body}
        record["properties"] = {"provisioningState": "Succeeded", **body.get("properties", {})}
        self.records[resource_id.lower()] = record
        return record

    def remove(self, resource_id):
        self.records.pop(resource_id.lower(), None)

    def all(self, kind):
        return [record for key, record in self.records.items() if key.split("/")[-2] == kind]

    def later(self, delay_s, work, when=None):
        """`when()` must also be true, if it is given."""
        self._pending.append((time.monotonic() + delay_s, work, when))

    def begin(
        self, work, body=None, status=202, delay_s=None, at="Compute/{}/operations", when=None
    ):
        """An asynchronous operation, whose failure comes with status 200."""
        name = str(uuid.uuid4())
        operation = self._operations[name] = {"name": name, "status": "InProgress"}

        def finish():
            try:
                self._results[name] = work()
                operation["status"] = "Succeeded"
            except ArmError as error:
                operation.update(status="Failed", error=error.details)

        self.later(self.delays.operation if delay_s is None else delay_s, finish, when)
        path = f"{self.scope}/providers/Microsoft.{at.format('locations/eastus')}/{name}"
        version = versions_for(f"microsoft.{at.format('locations')}/read".lower())[-1]
        link = f"{self.url}{path}?api-version={version}"
        headers = {"Location": f"{link}&monitor=true"}
        if not self.conditions.gives_only_locations:
            headers["Azure-AsyncOperation"] = link
        return Reply(body, status, headers)

    def operation(self, call, name):
        operation = self._operations[name]
        if not call.query.get("monitor"):
            return operation
        if error := operation.get("error"):
            raise ArmError(**error)
        return self._results.get(name) or Reply(status=200 if name in self._results else 202)

    def settle(self, until=None):
        now = until or time.monotonic()
        for entry in list(self._pending):
            due_at, work, when = entry
            if due_at <= now and (when is None or when()):
                self._pending.remove(entry)
                work()

    def log(self, resource_id, verb, caller, status="Succeeded"):
        action = verb if verb == "write" else f"{verb}/action"
        event = {
            "resourceId": resource_id,
            "eventTimestamp": timestamp(time.time()).replace("+00:00", "Z"),
            "operationName": {"value": f"Microsoft.Compute/virtualMachines/{action}"},
            "status": {"value": status},
            **({"caller": caller} if caller else {}),
        }
        self.later(self.delays.activity_log, lambda: self.events.insert(0, event))
