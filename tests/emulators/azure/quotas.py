"""vCPU quotas, and requests for more."""

import uuid

from tests.emulators.azure.wire import ArmError, Reply, only

_DEFAULT_LIMIT = 400


class Quotas:
    def __init__(self, account):
        self._account = account
        self._requests = {}  # by name: the region and the record
        self.real_usages = None  # rows to serve in place of the made-up ones

    def usages(self, _, region):
        rows = [
            {
                "name": {"value": name, "localizedValue": name},
                "limit": self._limit(region, name),
                "currentValue": self._used(region, name),
                "unit": "Count",
            }
            for name in self._names()
        ]
        return {"value": self.real_usages or rows}

    def require_room(self, vm):
        region = vm["location"]
        for name, cpus in self._draws(vm).items():
            if self._used(region, name) + cpus > self._limit(region, name):
                text = (
                    f"Operation could not be completed as it results in exceeding approved {name}"
                )
                raise ArmError("OperationNotAllowed", f"{text} quota.", 409)

    def ask(self, call, region, quota):
        wanted = only(call.body, "CurrentQuotaLimitBase", "properties")["properties"]
        only(wanted, "properties", "limit", "name", "resourceType")
        only(wanted["limit"], "limit", "limitObjectType", "value", "limitType")
        assert wanted["name"]["value"].lower() == quota
        if " " in quota or self._listed_name(quota) is None:
            raise ArmError("InvalidResourceName", f"Name {quota} is not valid resource name.")
        name = str(uuid.uuid4())
        properties = {"provisioningState": "InProgress", "message": "Request processing"}
        record = {"name": name, "properties": {**properties, "value": [wanted]}}
        self._requests[name] = region, record
        scope = call.path.rpartition("/quotas/")[0]
        link = f"{self._account.url}{scope}/operationsStatus/{name}?api-version=2025-09-01"
        return Reply(status=202, headers={"Location": link})

    def requests(self, _, region, name):
        if not name:
            return {"value": [record for at, record in self._requests.values() if at == region]}
        if name not in self._requests:
            raise ArmError("ResourceNotFound", "The request was not found.", 404)
        return self._requests[name][1]

    def decide(self, name, refusal=None):
        region, record = self._requests[name]
        properties = record["properties"]
        if refusal:
            properties.update(provisioningState="Failed", error={"code": refusal})
            return
        properties["provisioningState"] = "Succeeded"
        [wanted] = properties["value"]
        listed = self._listed_name(wanted["name"]["value"].lower())
        self._account.conditions.quotas[region, listed] = wanted["limit"]["value"]

    def _listed_name(self, asked):
        spaces = "" if not self._account.conditions.refuses_compact_quota_names else " "
        return next((n for n in self._names() if n.lower().replace(" ", spaces) == asked), None)

    def _names(self):
        families = {size.family for size in self._account.catalog.sizes.values()}
        return "cores", "lowPriorityCores", "virtualMachines", *sorted(families)

    def _limit(self, region, name):
        return self._account.conditions.quotas.get((region, name), _DEFAULT_LIMIT)

    def _used(self, region, name):
        """Deallocated VMs count too."""
        vms = self._account.all("virtualmachines")
        return sum(self._draws(vm).get(name, 0) for vm in vms if vm["location"] == region)

    def _draws(self, vm):
        size = self._account.catalog.sizes[vm["properties"]["hardwareProfile"]["vmSize"]]
        is_spot = vm["properties"].get("priority") == "Spot"
        return dict.fromkeys(["lowPriorityCores"] if is_spot else ["cores", size.family], size.cpus)
