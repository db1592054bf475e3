"""A region's volumes, snapshots and images, and the folders that hold their contents."""

import re
import time
import uuid

from tests.emulators.aws.queries import chosen, tags_for
from tests.emulators.aws.wire import AwsError

_DEEP_LEARNING = (
    "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
_UBUNTU = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{}/hvm/ebs-gp3/ami-id"
_AMAZON = "898082745236"
_CANONICAL = "099720109477"
_EITHER_MODE = {"legacy-bios", "uefi"}


def new_id(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:17]}"


class Storage:
    def __init__(self, account, moto, conditions, disks, sibling):
        """`sibling(region)` gives the account's storage there."""
        self._account, self._moto, self._conditions, self._disks = account, moto, conditions, disks
        self._sibling = sibling
        self.images = {}
        self._latest = {}  # image ids by SSM parameter
        self._deregistered = set()
        self._registered_at = {}
        self._snapshots = {}  # when each began, and whether it will fail
        self._copies = {}  # image ids by client token
        self.loaders = {}  # the boot modes that each image, volume or snapshot can start in
        self.publish_default_images(size_gb=75)
        for arch, word in (("x86_64", "amd64"), ("arm64", "arm64")):
            name = f"ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{word}-server-20260101"
            self.publish(name, 8, _UBUNTU.format(word), Architecture=arch, OwnerId=_CANONICAL)

    def publish_default_images(self, size_gb, **changes):
        for arch, word in (("x86_64", ""), ("arm64", "ARM64 ")):
            name = f"Deep Learning {word}Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) "
            name += str(len(self.images))
            self.publish(name, size_gb, _DEEP_LEARNING.format(arch), Architecture=arch, **changes)

    def publish(self, name, size_gb, parameter=None, **changes):
        """Gives the id of a vendor's new image, to which an SSM parameter may point."""
        root = {"VolumeSize": size_gb, "DeleteOnTermination": True}
        fields = {
            "OwnerId": _AMAZON,
            "Name": name,
            "Architecture": "x86_64",
            "BootMode": "uefi" if changes.get("Architecture") == "arm64" else "uefi-preferred",
            "EnaSupport": True,
            "VirtualizationType": "hvm",
            "RootDeviceName": "/dev/sda1",
            "BlockDeviceMappings": [
                {"DeviceName": "/dev/sdb", "VirtualName": "ephemeral0"},
                {"DeviceName": "/dev/sda1", "Ebs": root},
            ],
        }
        image_id = self._add_image(**{**fields, **changes})
        mode = self.images[image_id]["BootMode"] or "legacy-bios"
        self.loaders[image_id] = _EITHER_MODE if mode == "uefi-preferred" else {mode}
        if parameter:
            self._latest[parameter] = image_id
        return image_id

    def withdraw_old_default_images(self):
        for image_id, image in list(self.images.items()):
            if image["OwnerId"] == _AMAZON and image_id not in self._latest.values():
                self.deregister_image({"ImageId": image_id})

    def get_parameter(self, params):
        if not (value := self._latest.get(params["Name"])):
            raise AwsError("ParameterNotFound", "")
        return {"Parameter": {"Name": params["Name"], "Type": "String", "Value": value}}

    def image(self, image_id):
        if image_id in self._deregistered:
            raise AwsError("InvalidAMIID.Unavailable", f"'{image_id}' is no longer available")
        if image_id not in self.images or self._is_too_new(image_id):
            raise AwsError("InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
        return self._with_progress(self.images[image_id])

    def loaders_of(self, holder_id):
        if holder_id in self.images:
            holder_id = root_mapping(self.images[holder_id]).get("SnapshotId", holder_id)
        return self.loaders.get(holder_id, _EITHER_MODE)

    def list_images(self, params):
        ids = set(params.get("ImageIds", ()))
        if ids and ids <= self._deregistered:
            return []
        known = [each for each in self.images.values() if not self._is_too_new(each["ImageId"])]
        images = chosen(known, "ImageId", ids, "InvalidAMIID.NotFound")
        owners = [
            {"self": self._account, "amazon": _AMAZON}.get(o, o) for o in params.get("Owners", ())
        ]
        return [
            self._with_progress(image)
            for image in images
            if not owners or image["OwnerId"] in owners
        ]

    def list_snapshots(self, params):
        snapshots = self._moto("DescribeSnapshots", SnapshotIds=params.get("SnapshotIds", []))
        return [{**each, **self._progress(each["SnapshotId"])} for each in snapshots["Snapshots"]]

    def create_snapshot(self, params):
        snapshot = self._moto("CreateSnapshot", **params)
        self._snapshots[snapshot["SnapshotId"]] = time.monotonic(), self._conditions.snapshots_fail
        self._disks.copy(params["VolumeId"], snapshot["SnapshotId"])
        self.loaders[snapshot["SnapshotId"]] = self.loaders_of(params["VolumeId"])
        return {**snapshot, "State": "pending"}

    def copy_snapshot(self, params):
        source_id = params["SourceSnapshotId"]
        storage = self._sibling(params["SourceRegion"])
        [source] = storage.list_snapshots({"SnapshotIds": [source_id]})
        if source["State"] != "completed":
            raise AwsError("IncorrectState", f"Snapshot {source_id} is not completed")
        # By way of a volume, so that the copy takes time and can fail like any snapshot.
        zone = self._moto("DescribeAvailabilityZones")["AvailabilityZones"][0]["ZoneName"]
        volume = self._moto("CreateVolume", AvailabilityZone=zone, Size=source["VolumeSize"])
        which = {"VolumeId": volume["VolumeId"]}
        self._disks.copy(source_id, volume["VolumeId"])
        self.loaders[volume["VolumeId"]] = storage.loaders_of(source_id)
        tags = tags_for("snapshot", params)
        labels = [{"ResourceType": "snapshot", "Tags": tags}] if tags else []
        snapshot = self.create_snapshot({**which, "TagSpecifications": labels})
        self.delete_volume(which)
        return {"SnapshotId": snapshot["SnapshotId"]}

    def copy_image(self, params):
        token = params.get("ClientToken") or new_id("token")
        if token not in self._copies:
            source = self._sibling(params["SourceRegion"]).image(params["SourceImageId"])
            if source["OwnerId"] != self._account:
                message = "You do not have permission to access the storage of this ami"
                raise AwsError("InvalidRequest", message)
            root = root_mapping(source)
            snapshot = self.copy_snapshot({**params, "SourceSnapshotId": root["SnapshotId"]})
            device = {"DeviceName": source["RootDeviceName"], "Ebs": {**root, **snapshot}}
            own = {"Name": params["Name"], "Tags": tags_for("image", params)}
            self._copies[token] = self._add_image(
                **source | own | {"BlockDeviceMappings": [device]}
            )
        return {"ImageId": self._copies[token]}

    def modify_volume(self, params):
        [volume] = self._moto("DescribeVolumes", VolumeIds=[params["VolumeId"]])["Volumes"]
        if params.get("Size", volume["Size"]) < volume["Size"]:
            raise AwsError("InvalidParameterValue", "New size cannot be smaller than existing size")
        return self._moto("ModifyVolume", **params)

    def delete_snapshot(self, params):
        snapshot_id = params["SnapshotId"]
        for image_id, image in self.images.items():
            if root_mapping(image).get("SnapshotId") == snapshot_id:
                message = f"The snapshot {snapshot_id} is currently in use by {image_id}"
                raise AwsError("InvalidSnapshot.InUse", message)
        result = self._moto("DeleteSnapshot", **params)
        self._disks.delete(snapshot_id)
        return result

    def delete_volume(self, params):
        result = self._moto("DeleteVolume", **params)
        self._disks.delete(params["VolumeId"])
        return result

    def register_image(self, params):
        if not re.fullmatch(r"[\w()\[\] ./'@-]{3,128}", params["Name"], re.ASCII):
            raise AwsError("InvalidAMIName.Malformed", "AMI names must be 3 to 128 characters")
        if any(image["Name"] == params["Name"] for image in self.images.values()):
            raise AwsError("InvalidAMIName.Duplicate", f"AMI name {params['Name']} is in use")
        root = root_mapping(params)
        if "SnapshotId" not in root or "Encrypted" in root:
            raise AwsError("InvalidBlockDeviceMapping", "The root device needs just a snapshot")
        [snapshot] = self.list_snapshots({"SnapshotIds": [root["SnapshotId"]]})
        if snapshot["State"] != "completed":
            raise AwsError("IncorrectState", f"Snapshot {root['SnapshotId']} is not completed")
        sized = {"VolumeSize": snapshot["VolumeSize"], "DeleteOnTermination": True, **root}
        image = {
            "Architecture": "i386",  # the defaults are those of the API reference
            "VirtualizationType": "paravirtual",
            **params,
            "BlockDeviceMappings": [{"DeviceName": params["RootDeviceName"], "Ebs": sized}],
        }
        tags = tags_for("image", params)
        image_id = self._add_image(**image, OwnerId=self._account, Tags=tags)
        self._registered_at[image_id] = time.monotonic()
        return {"ImageId": image_id}

    def deregister_image(self, params):
        self.image(params["ImageId"])
        del self.images[params["ImageId"]]
        self._deregistered.add(params["ImageId"])
        return {"Return": True}

    def _add_image(self, **fields):
        image_id = new_id("ami")
        fields.update(ImageId=image_id, State="available", RootDeviceType="ebs")
        self.images[image_id] = fields
        return image_id

    def _is_too_new(self, image_id):
        since = time.monotonic() - self._conditions.delays.new_image
        return image_id in self._registered_at and self._registered_at[image_id] > since

    def _with_progress(self, image):
        """A copy is ready when its snapshot is."""
        if image["ImageId"] not in self._copies.values():
            return image
        state = self._progress(root_mapping(image)["SnapshotId"])["State"]
        return {**image, "State": {"completed": "available", "error": "failed"}.get(state, state)}

    def _progress(self, snapshot_id):
        began_at, fails = self._snapshots[snapshot_id]
        if time.monotonic() - began_at < self._conditions.delays.snapshot:
            return {"State": "pending", "Progress": "0%"}
        if fails:
            return {"State": "error", "StateMessage": "Given key ID is not accessible"}
        return {"State": "completed", "Progress": "100%"}


def root_mapping(holder, device=None):
    """The `Ebs` part of the root device in an image or a request, or nothing."""
    device = device or holder.get("RootDeviceName")
    mappings = holder.get("BlockDeviceMappings", [])
    return next((each.get("Ebs", {}) for each in mappings if each["DeviceName"] == device), {})
