"""Which part of the emulator answers each method, and the permission that the method takes."""

from tests.emulators.gcp.errors import GcpError, forbidden, not_found, unavailable

_PERMISSIONS = {
    "quotaInfos.get": "cloudquotas.quotas.get",
    "quotaPreferences.get": "cloudquotas.quotas.get",
    "quotaPreferences.list": "cloudquotas.quotas.get",
    "quotaPreferences.patch": "cloudquotas.quotas.update",
    "projects.getEffectiveOrgPolicy": "orgpolicy.policy.get",
    "projects.testIamPermissions": None,
    "services.skus.list": None,
    "users.importSshPublicKey": None,
    "users.projects.provisionPosixAccount": None,
}
_VERBS = {"insert": "create", "aggregatedList": "list"}


class Methods:
    def __init__(self, project, storage, networks, quotas, identity, instances):
        self._project = project
        self._quotas = quotas
        self._answers = {
            "instances.insert": instances.insert,
            "instances.start": instances.start,
            "instances.resume": instances.start,
            "instances.stop": instances.stop,
            "instances.delete": instances.delete,
            "instances.setDiskAutoDelete": instances.set_disk_auto_delete,
            "instances.setMetadata": instances.set_metadata,
            "instances.getSerialPortOutput": instances.serial_output,
            "instances.getGuestAttributes": instances.guest_attributes,
            "disks.resize": storage.resize_disk,
            "snapshots.insert": storage.insert_snapshot,
            "images.insert": storage.insert_image,
            "images.getFromFamily": storage.get_from_family,
            **{f"{kind}.delete": storage.delete for kind in ("disks", "snapshots", "images")},
            "firewalls.insert": networks.insert_rule,
            "firewalls.delete": networks.delete_rule,
            "regions.list": self._list_regions,
            "projects.get": self._get_project,
            "projects.testIamPermissions": self._test_permissions,
            "projects.getEffectiveOrgPolicy": self._get_policy,
            "services.skus.list": project.catalog.list_skus,
            "quotaInfos.get": quotas.get_info,
            "quotaPreferences.get": quotas.get_preference,
            "quotaPreferences.list": quotas.list_preferences,
            "quotaPreferences.patch": quotas.patch_preference,
            "users.importSshPublicKey": identity.import_key,
            "users.projects.provisionPosixAccount": identity.provision,
        }
        self._by_verb = {
            "get": self._get,
            "list": self._list,
            "aggregatedList": self._aggregate,
            "setLabels": project.set_labels,
        }

    def answer(self, call):
        kind, _, verb = call.operation.rpartition(".")
        answer = self._answers.get(call.operation) or self._by_verb.get(verb)
        if answer is None:
            raise GcpError(501, "notImplemented", f"{call.operation} is not emulated.")
        if call.places.get("zone") in self._project.conditions.unreachable:
            raise unavailable(call.places["zone"])
        usual = f"compute.{kind}.{_VERBS.get(verb, verb)}"
        if permission := _PERMISSIONS.get(call.operation, usual):
            self._project.require(permission)
        if further := self._project.conditions.further_permissions.get(call.operation):
            raise forbidden(further)
        if "requestId" in call.query:
            return self._project.once(call.query["requestId"], lambda: answer(call))
        return answer(call)

    def _get(self, call):
        return self._project.get(call.path)

    def _list(self, call):
        return self._project.listing(self._project.all(call.path), call.query)

    def _aggregate(self, call):
        project, kind = self._project, call.operation.partition(".")[0]
        sold = {
            "machineTypes": project.catalog.machine_types,
            "acceleratorTypes": project.catalog.accelerator_types,
        }
        records = sold[kind]() if kind in sold else project.all(f"zones/*/{kind}")
        return project.aggregated(kind, records, call.query, call.version)

    def _list_regions(self, call):
        regions = [
            {"name": name, "status": "UP", "quotas": self._quotas.metrics(name)}
            for name in self._project.catalog.regions
        ]
        return self._project.listing(regions, call.query)

    def _get_project(self, call):
        project = self._project
        if call.path != project.path:
            raise not_found(call.path)
        items = [{"key": k, "value": v} for k, v in project.conditions.project_metadata.items()]
        return {
            "name": project.id,
            "quotas": self._quotas.metrics(""),
            "commonInstanceMetadata": {"items": items} if items else {},
        }

    def _test_permissions(self, call):
        held = [p for p in call.body["permissions"] if p not in self._project.conditions.denied]
        return {"permissions": held} if held else {}

    def _get_policy(self, call):
        constraint = call.body["constraint"]
        if ".managed." in constraint:
            raise GcpError(400, "badRequest", "Managed constraints need the API's version 2.")
        is_enforced = (
            constraint.removeprefix("constraints/") in self._project.conditions.constraints
        )
        return {
            "constraint": constraint,
            "booleanPolicy": {"enforced": True} if is_enforced else {},
        }
