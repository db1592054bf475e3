"""Managed disks and snapshots, with their contents."""

import time
import uuid

from tests.emulators.azure.catalog import IMAGE_VERSIONS, IMAGES
from tests.emulators.azure.wire import ArmError, Reply, check, timestamp
from tests.emulators.vm import Disks

_UBUNTU = {
    "publisher": "canonical",
    "offer": "ubuntu-24_04-lts",
    "sku": "server",
    "version": "latest",
}
_FAMILY = "incrementalSnapshotFamilyId"
_INHERITED = (
    "osType",
    "hyperVGeneration",
    "supportedCapabilities",
    "diskSizeGB",
    "securityProfile",
)


class Storage:
    def __init__(self, account, access):
        self._account, self._access = account, access
        self.contents = Disks()

    def folder(self, record):
        return self.contents.folder(record["properties"]["uniqueId"])

    def image_properties(self, reference):
        if "id" in reference:  # the company's images are Ubuntu inside
            self._account.get(reference["id"])
            reference = _UBUNTU
        name = ":".join(reference[each] for each in ("publisher", "offer", "sku")).lower()
        if name not in IMAGES or reference["version"] not in ("latest", *IMAGE_VERSIONS):
            raise ArmError("PlatformImageNotFound", "The platform image is not available.", 404)
        size_gb, generation, controllers = IMAGES[name]
        return {
            "osType": "Linux",
            "hyperVGeneration": generation,
            "diskSizeGB": size_gb,
            "supportedCapabilities": {"architecture": "x64", "diskControllerTypes": controllers},
            "creationData": {"createOption": "FromImage"},
        }

    def definition(self, reference):
        """The properties of the gallery image of which the reference names a version, if any."""
        image_id, is_version, _ = (reference or {}).get("id", "").partition("/versions/")
        return self._account.get(image_id)["properties"] if is_version else {}

    def make(self, resource_id, body):
        body["properties"] |= {"uniqueId": uuid.uuid4().hex, "diskState": "Unattached"}
        return self._account.put(resource_id, body)

    def set_state(self, disk, state, vm_id):
        disk["managedBy"] = vm_id
        disk["properties"].update(diskState=state, LastOwnershipUpdateTime=timestamp(time.time()))

    def put(self, call, kind):
        check(call.body, "compute", {"disks": "Disk", "snapshots": "Snapshot"}[kind])
        if known := self._account.records.get(call.id):
            return known
        wanted = call.body["properties"]
        source = self._source(call, wanted["creationData"], wanted.get("incremental"))
        inherited = {
            name: source["properties"][name] for name in _INHERITED if name in source["properties"]
        }
        if wanted.get("diskSizeGB", inherited["diskSizeGB"]) < inherited["diskSizeGB"]:
            raise ArmError("InvalidParameter", "The size is smaller than the source's.")
        if wanted["creationData"]["createOption"] == "CopyStart":
            self._require_turn(source["properties"], call.body["location"])
            inherited.pop("securityProfile", None)  # It crosses regions only if it is named.
        elif "securityProfile" in wanted:  # Users report this of disks, whose service is the same.
            raise ArmError("BadRequest", "A security type is not supported for 'Copy'.")
        record = self.make(call.path, {**call.body, "properties": inherited | wanted})
        properties = record["properties"]
        self.contents.copy(source["properties"]["uniqueId"], properties["uniqueId"])
        properties["provisioningState"] = "Creating"
        outcome = "Succeeded"
        if wanted.get("incremental"):
            held = source["properties"]
            properties["timeCreated"] = timestamp(time.time())
            properties[_FAMILY] = held.get(_FAMILY, held["uniqueId"])
            delay_s = self._account.delays.copy
            # In Azure's recordings, a copy gives no figure in its first seconds.
            silent_s = min(delay_s, 5) * (wanted["creationData"]["createOption"] == "CopyStart")
            self._account.later(silent_s, lambda: properties.update(completionPercent=0.0))
            self._account.later(delay_s, lambda: properties.update(completionPercent=100.0))
            outcome = "Failed" if self._account.conditions.snapshots_fail else outcome
        return self._begin(lambda: properties.update(provisioningState=outcome), record)

    def _source(self, call, origin, is_incremental):
        source_id = origin["sourceResourceId"]
        action = f"Microsoft.Compute/{source_id.split('/')[-2]}/beginGetAccess/action"
        source = self._access.require_link(call, action, source_id)
        if origin["createOption"] == "CopyStart":
            if not (is_incremental and source["properties"].get("incremental")):
                raise ArmError("BadRequest", "CopyStart needs incremental snapshots.")
        elif source["location"] != call.body["location"]:
            raise ArmError("BadRequest", "The source is in another region.")
        if source["properties"].get("completionPercent", 100) < 100:
            raise ArmError("OperationNotAllowed", "The source's copy is still in progress.", 409)
        return source

    def _require_turn(self, source, region):
        """One disk's snapshots go singly and oldest first. Azure's docs give no code for it."""
        for each in self._account.all("snapshots"):
            other = each["properties"]
            is_copy = other["creationData"]["createOption"] == "CopyStart"
            if not is_copy or other[_FAMILY] != source[_FAMILY]:
                continue
            if other.get("completionPercent", 0) < 100:
                raise ArmError("OperationNotAllowed", "Another of its kind is being copied.", 409)
            original = self._account.records.get(other["creationData"]["sourceResourceId"].lower())
            is_later = original and original["properties"]["timeCreated"] > source["timeCreated"]
            if is_later and each["location"] == region:
                raise ArmError("OperationNotAllowed", "A later one has been copied.", 409)

    def update(self, call, kind):
        check(call.body, "compute", {"disks": "DiskUpdate", "snapshots": "SnapshotUpdate"}[kind])
        disk = self._account.get(call.id)
        if size_gb := call.body.get("properties", {}).get("diskSizeGB"):
            if disk["properties"]["diskState"] == "Attached":
                raise ArmError("OperationNotAllowed", "Cannot resize a running VM's disk.", 409)
            if size_gb < disk["properties"]["diskSizeGB"]:
                raise ArmError("BadRequest", "Reducing disk size is not supported.")
            disk["properties"]["diskSizeGB"] = size_gb
        disk["tags"] = call.body.get("tags", disk.get("tags"))
        return self._begin(lambda: None, disk)

    def delete(self, call, _kind):
        if (record := self._account.records.get(call.id)) is None:
            return Reply(status=204)
        if vm_id := record.get("managedBy"):
            text = f"Disk {record['name']} is attached to VM {vm_id}."
            raise ArmError("OperationNotAllowed", text, 409)
        return self._begin(lambda: self.destroy(record))

    def _begin(self, work, body=None):
        return self._account.begin(work, body, at="Compute/{}/DiskOperations")

    def destroy(self, record):
        self._account.remove(record["id"])
        self.contents.delete(record["properties"]["uniqueId"])
