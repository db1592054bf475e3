"""Azure Resource Manager's front: who may call, and which provider answers."""

import re
from datetime import datetime
from urllib.parse import urlencode

from tests.emulators.azure.compute import Compute
from tests.emulators.azure.network import Network
from tests.emulators.azure.quotas import Quotas
from tests.emulators.azure.storage import Storage
from tests.emulators.azure.versions import check_version
from tests.emulators.azure.wire import ArmError, Reply, only

_NAME = "[^/]+"
_GROUP = f"/resourcegroups/{_NAME}"
_COMPUTE = "/providers/microsoft.compute"
_IN_GROUP = rf"{_GROUP}/providers/microsoft\.\w+"
_VM = f"({_GROUP}{_COMPUTE}/virtualmachines/{_NAME})"
_REGION = rf"{_COMPUTE}/locations/(\w+)"
_QUOTA = f"{_REGION}/providers/microsoft.quota"
_AUTHORIZATION = "/providers/microsoft.authorization"
_NETWORKS = "virtualnetworks|networksecuritygroups"
_ADDRESSING = "networkinterfaces|publicipaddresses"
_LISTED = (
    f"virtualmachines|virtualmachinescalesets|disks|snapshots|schedules|{_NETWORKS}|{_ADDRESSING}"
)
_IMAGE = f"publishers/({_NAME})/artifacttypes/vmimage/offers/({_NAME})/skus/({_NAME})/versions"


class Manager:
    def __init__(self, account, access):
        self._account, self._access = account, access
        self.quotas = quotas = Quotas(account)
        self.storage = storage = Storage(account, access)
        self.network = network = Network(account, access)
        catalog = account.catalog
        self.compute = compute = Compute(account, access, network, storage, quotas)
        # Any role in the subscription is enough for these; listings show only what it may read.
        self._open_routes = [
            ("GET", "", lambda _: {"subscriptionId": account.subscription}),
            (
                "GET",
                rf"/providers/{_NAME}/locations/\w+/\w*operations/({_NAME})",
                account.operation,
            ),
            ("GET", f"/providers/({_NAME})", self._provider),
            ("GET", f"{_COMPUTE}/skus", catalog.skus),
            ("GET", rf"{_COMPUTE}/locations/\w+/{_IMAGE}/?([^/]*)", catalog.marketplace),
            ("GET", f"(.*){_AUTHORIZATION}/permissions", self._permissions),
            ("GET", rf"/providers/microsoft\.\w+/({_LISTED})", self._listing),
            ("GET", "/providers/microsoft.insights/eventtypes/management/values", self._log),
        ]
        self._routes = [
            ("GET", f"{_REGION}/usages", quotas.usages),
            ("PUT", f"{_QUOTA}/quotas/({_NAME})", quotas.ask),
            ("GET", f"{_QUOTA}/quotarequests/?([^/]*)", quotas.requests),
            ("POST", f"/providers/({_NAME})/register", self._register),
            ("PUT", _GROUP, self._put_group),
            ("GET", f"{_GROUP}{_AUTHORIZATION}/(roleassignments|roledefinitions)", access.search),
            ("GET", f"{_GROUP}|{_IN_GROUP}(?:/{_NAME}/{_NAME})", self._get),
            ("GET", f"{_GROUP}{_COMPUTE}/galleries/.*", self._get),
            ("PUT", f"{_IN_GROUP}/userassignedidentities/{_NAME}", access.put_identity),
            ("PUT", f"{_IN_GROUP}/roledefinitions/{_NAME}", access.put_role),
            ("PUT", f"{_IN_GROUP}/roleassignments/{_NAME}", access.put_assignment),
            ("PUT", f"{_IN_GROUP}/({_NETWORKS})/{_NAME}", network.put),
            ("DELETE", f"{_IN_GROUP}/({_NETWORKS}|{_ADDRESSING})/{_NAME}", network.delete),
            ("PUT", f"{_IN_GROUP}/(disks|snapshots)/{_NAME}", storage.put),
            ("DELETE", f"{_IN_GROUP}/(disks|snapshots)/{_NAME}", storage.delete),
            ("PATCH", f"{_IN_GROUP}/(disks|snapshots)/{_NAME}", storage.update),
            ("PATCH", f"{_IN_GROUP}/virtualmachines/{_NAME}", compute.update),
            ("POST", f"{_VM}/runcommand", self._on_vm(compute.run_command)),
            ("GET", f"{_IN_GROUP}/virtualmachinescalesets/{_NAME}/virtualmachines", self._members),
            ("PUT", f"{_IN_GROUP}/schedules/{_NAME}", compute.put_schedule),
            ("DELETE", f"{_IN_GROUP}/schedules/{_NAME}", lambda call: account.remove(call.id)),
            ("PUT", f"{_IN_GROUP}/virtualmachines/{_NAME}", compute.create),
            ("DELETE", f"{_IN_GROUP}/virtualmachines/{_NAME}", compute.delete),
            ("GET", f"{_VM}/instanceview", self._on_vm(compute.instance_view)),
            ("POST", f"{_VM}/start", self._on_vm(compute.start)),
            ("POST", f"{_VM}/deallocate", self._on_vm(compute.deallocate)),
            ("POST", f"{_VM}/retrievebootdiagnosticsdata", self._on_vm(compute.boot_diagnostics)),
            ("PUT", f"{_VM}/extensions/{_NAME}", self._on_vm(compute.add_extension)),
        ]

    def answer(self, call):
        account = self._account
        call.caller = self._access.authenticate(call)
        check_version(call)
        if call.id == "/subscriptions":
            return {"value": [{"subscriptionId": account.subscription}]}
        if call.id == "/providers/microsoft.resourcegraph/resources":
            return account.catalog.evictions(call)
        if not f"{call.id}/".startswith(f"{account.scope}/"):
            raise ArmError("SubscriptionNotFound", "The subscription could not be found.", 404)
        for routes in (self._open_routes, self._routes):
            for method, pattern, handler in routes:
                match = re.fullmatch(pattern, call.id.removeprefix(account.scope))
                if match and method == call.method:
                    self._access.note(call.caller, call.action)
                    if routes is self._routes:
                        self._admit(call)
                    elif account.conditions.group_roles_list_nothing and pattern:
                        self._access.require(call.caller, call.action, call.id)
                    account.limits.admit(call)
                    return handler(call, *match.groups())
        raise AssertionError(f"no route for {call.method} {call.path}")

    def _admit(self, call):
        self._access.require(call.caller, call.action, call.id)
        self._access.require_mfa(call)
        provider = call.action.partition("/")[0]
        if call.method == "PUT" and provider in self._account.conditions.unregistered:
            text = f"The subscription is not registered to use namespace '{provider.title()}'."
            raise ArmError("MissingSubscriptionRegistration", text, 409)

    def _on_vm(self, handler):
        return lambda call, path: handler(call, self._account.scope + path)

    def _permissions(self, call, path):
        self._access.require(call.caller, call.action, self._account.scope + path)
        return self._access.permissions(call, self._account.scope + path)

    def _provider(self, _, namespace):
        is_registered = namespace not in self._account.conditions.unregistered
        names = [re.sub(r"(us|europe)(\d?)$", r" \1 \2", r) for r in self._account.catalog.regions]
        return {
            "registrationState": "Registered" if is_registered else "NotRegistered",
            "resourceTypes": [
                {"resourceType": "operations", "locations": []},
                {
                    "resourceType": "virtualMachines",
                    "locations": [n.title().strip() for n in names],
                },
            ],
        }

    def _register(self, _, namespace):
        account = self._account
        unregistered = account.conditions.unregistered
        account.later(account.delays.registration, lambda: unregistered.discard(namespace))
        return {"registrationState": "Registering"}

    def _put_group(self, call):
        only(call.body, "ResourceGroup", "location", "tags")
        return Reply(self._account.put(call.path, call.body), 201)

    def _get(self, call):
        record = self._account.get(call.id)
        return self.compute.show(record) if call.id in self.compute.machines else record

    def _members(self, call):
        """A uniform set's VMs are nowhere else. Here they follow from its capacity, and run."""
        scale_set = self._account.get(call.id.removesuffix("/virtualmachines"))
        view = {"instanceView": {"statuses": [{"code": "PowerState/running"}]}}
        members = [
            {
                "id": f"{scale_set['id']}/virtualMachines/{number}",
                "name": f"{scale_set['name']}_{number}",
                "location": scale_set["location"],
                "sku": {"name": scale_set["sku"]["name"]},
                "properties": view if call.query.get("$expand") == "instanceView" else {},
            }
            for number in range(scale_set["sku"]["capacity"])
        ]
        return self._page(call, members)

    def _listing(self, call, kind):
        records = [r for r in self._account.all(kind) if call.caller.may(call.action, r["id"])]
        page = self._page(call, records)
        if kind == "virtualmachines":
            status_only = call.query.get("statusOnly") == "true"
            page["value"] = [self.compute.show(each, status_only) for each in page["value"]]
        return page

    def _page(self, call, records):
        start = int(call.query.get("$skiptoken", 0))
        end = start + self._account.conditions.page_size
        page = {"value": records[start:end]}
        if end < len(records):
            query = urlencode({**call.query, "$skiptoken": end})
            page["nextLink"] = f"{self._account.url}{call.path}?{query}"
        return page

    def _log(self, call):
        pattern = r"eventTimestamp ge '(.+)' and resourceUri eq '(.+)'"
        since, resource_id = re.fullmatch(pattern, call.query["$filter"]).groups()
        self._access.require(call.caller, call.action, resource_id)
        events = [
            each
            for each in self._account.events
            if each["resourceId"].lower() == resource_id.lower()
            and datetime.fromisoformat(each["eventTimestamp"]) >= datetime.fromisoformat(since)
        ]
        return {"value": events}
