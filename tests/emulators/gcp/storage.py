"""Disks, snapshots and images, with their contents."""

from tests.emulators.gcp.errors import GcpError, invalid, not_found, not_ready
from tests.emulators.gcp.project import name_in

_FEATURES = [{"type": kind} for kind in ("UEFI_COMPATIBLE", "GVNIC", "VIRTIO_SCSI_MULTIQUEUE")]
_DEFAULT_FAMILY = "ubuntu-os-accelerator-images/ubuntu-accelerator-2404-amd64-with-nvidia-580"
_PUBLIC_FAMILIES = {
    _DEFAULT_FAMILY: 10,
    "deeplearning-platform-release/common-cu129-ubuntu-2404-nvidia-580": 50,
    "ubuntu-os-cloud/ubuntu-2404-lts-amd64": 10,
}


class Storage:
    def __init__(self, project, contents):
        self._project = project
        self._contents = contents
        self.with_open_module = set()  # the ids of what holds NVIDIA's open kernel module
        self.throttled_snapshots = 0  # so many of the next ones come too soon after the last
        published = {family: self.publish(family, gb) for family, gb in _PUBLIC_FAMILIES.items()}
        self._default_image = published[_DEFAULT_FAMILY]
        self.with_open_module |= {v["id"] for k, v in published.items() if "nvidia" in k}

    def settle(self):
        self._default_image["diskSizeGb"] = str(self._project.conditions.default_image_gb)

    def publish(self, family, size_gb, architecture="X86_64"):
        """A vendor's image, in the family PROJECT/FAMILY."""
        owner, name = family.split("/")
        fields = {
            "family": name,
            "status": "READY",
            "diskSizeGb": str(size_gb),
            "architecture": architecture,
            "guestOsFeatures": _FEATURES,
        }
        return self._project.add(f"projects/{owner}/global/images/{name}-v20260101", fields)

    def folder(self, record):
        return self._contents.folder(record["id"])

    def get_from_family(self, call):
        images = self._project.all(f"projects/{call.places['project']}/global/images")
        members = [each for each in images if each.get("family") == call.places["family"]]
        if not members:
            raise not_found(call.path)
        return members[-1]

    def source_for(self, parameters):
        kind = "snapshots" if "sourceSnapshot" in parameters else "images"
        self._project.require(f"compute.{kind}.useReadOnly")
        link = parameters.get("sourceSnapshot") or parameters["sourceImage"]
        if f"global/{kind}/" not in link:
            raise invalid(f"Invalid value for field 'source': '{link}'. The URL is malformed.")
        source = self._project.get(link)
        if source["status"] != "READY":
            raise not_ready(link)
        return source

    def create_disk(self, path, parameters, source):
        size_gb = parameters.get("diskSizeGb", source["diskSizeGb"])
        if int(size_gb) < int(source["diskSizeGb"]):
            raise invalid("Requested disk size cannot be smaller than the image size.")
        fields = {"sizeGb": str(size_gb), "status": "READY", "type": parameters["diskType"]}
        if name_in(parameters["diskType"]) == "hyperdisk-balanced":
            fields |= _performance(parameters, int(size_gb))
        elif parameters.keys() & {"provisionedIops", "provisionedThroughput"}:
            raise invalid("This type of disk takes no provisioned performance.")
        return self._copy(source, path, {**fields, "labels": parameters.get("labels", {})})

    def resize_disk(self, call):
        disk = self._project.get(call.path.removesuffix("/resize"))
        if int(call.body["sizeGb"]) <= int(disk["sizeGb"]):
            raise invalid("New disk size must be larger than the existing size.")
        disk["sizeGb"] = str(call.body["sizeGb"])
        return self._project.operate("resize", disk)

    def insert_snapshot(self, call):
        self._project.require("compute.disks.createSnapshot", "compute.snapshots.setLabels")
        disk = self._project.get(call.body["sourceDisk"])
        fields = {**call.body, "diskSizeGb": disk["sizeGb"], "status": "CREATING"}
        return self._make("snapshots", disk, fields)

    def insert_image(self, call):
        self._project.require("compute.images.setLabels")
        snapshot = self.source_for({"sourceSnapshot": call.body["sourceSnapshot"]})
        fields = {**call.body, "diskSizeGb": snapshot["diskSizeGb"], "status": "PENDING"}
        return self._make("images", snapshot, fields)

    def _make(self, kind, source, fields):
        made = self._copy(source, f"global/{kind}/{fields['name']}", fields)

        def finish():
            if kind == "snapshots" and self.throttled_snapshots:
                self.throttled_snapshots -= 1
                self.erase(made)
                message = f"Operation rate exceeded for resource '{source['name']}'."
                raise GcpError(403, "RESOURCE_OPERATION_RATE_EXCEEDED", message)
            if kind in self._project.conditions.failing:
                self.erase(made)
                raise GcpError(400, "RESOURCE_ERROR", f"'{made['name']}' could not be made.")
            made["status"] = "READY"

        return self._project.operate("insert", made, finish, "snapshot")

    def _copy(self, source, path, fields):
        inherited = {key: source[key] for key in ("architecture", "guestOsFeatures")}
        made = self._project.add(path, {**inherited, **fields})
        self._contents.copy(source["id"], made["id"])
        if source["id"] in self.with_open_module:
            self.with_open_module.add(made["id"])
        return made

    def delete(self, call):
        record = self._project.get(call.path)
        if users := record.get("users"):
            message = f"The disk resource '{call.path}' is already being used by '{users[0]}'"
            raise GcpError(400, "resourceInUseByAnotherResource", message)
        images = self._project.all("global/images")
        is_being_read = "/snapshots/" in call.path and any(
            each["status"] == "PENDING" and name_in(each["sourceSnapshot"]) == record["name"]
            for each in images
        )
        if record["status"] not in ("READY", "FAILED") or is_being_read:
            raise not_ready(call.path)
        record["status"] = "DELETING"
        return self._project.operate("delete", record, lambda: self.erase(record))

    def erase(self, record):
        self._project.remove(record)
        self._contents.delete(record["id"])


def _performance(parameters, size_gb):
    """What is above 3000 IOPS and 140 MiB/s is billed."""
    iops = int(parameters.get("provisionedIops", 3000 + 6 * size_gb))
    throughput = int(parameters.get("provisionedThroughput", 140 + 1.5 * size_gb))
    if not (3000 <= iops <= 500 * size_gb and 140 <= throughput <= iops / 4):
        raise invalid("The provisioned performance is outside the range for this size.")
    return {"provisionedIops": str(iops), "provisionedThroughput": str(throughput)}
