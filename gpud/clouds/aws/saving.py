"""Making images: of a volume, of an image in another region, and of someone's snapshot."""

import time
from collections.abc import Callable

from msgspec import structs

from gpud.clouds.aws.boot_modes import BOOT_MODE_KEY, default_mode, snapshot_mode, volume_mode
from gpud.clouds.aws.connection import Connection, EC2Client
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.image_records import read_image, read_snapshot
from gpud.clouds.aws.images import BootImages
from gpud.clouds.aws.listing import Record, describe
from gpud.clouds.aws.tagging import made_by, tag_at_creation, where
from gpud.clouds.errors import Throttled
from gpud.clouds.interface import Image
from gpud.clouds.tags import Tags

_ROOT_DEVICE = "/dev/sda1"  # as in the Deep Learning AMI
_NEW_FOR_S = 5 * 60  # AWS advises waiting up to this long for a change to spread.


class Saver:
    """Makes images from snapshots, as `CreateImage` cannot save a volume that has no instance."""

    def __init__(self, connection: Connection, images: BootImages) -> None:
        self._connection = connection
        self.find_image = images.find
        # Snapshots by region and token, as listings may not show them yet.
        self._begun: dict[tuple[str, str], str] = {}
        self._made_at: dict[str, float] = {}  # by image id

    def is_new(self, image_id: str) -> bool:
        """Says whether the image is so new that EC2 may list it and still refuse to launch it."""
        made_at = self._made_at.get(image_id)
        return made_at is not None and time.monotonic() - made_at < _NEW_FOR_S

    def forget(self, image_id: str) -> None:
        self._made_at.pop(image_id, None)

    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        """Advances a save. Until the image is registered, the result has its snapshot's id."""

        def begin() -> str:
            mode = volume_mode(ec2, disk_id)
            labels = tag_at_creation(tags, "snapshot", more={BOOT_MODE_KEY: mode} if mode else {})
            return ec2.create_snapshot(VolumeId=disk_id, TagSpecifications=labels)["SnapshotId"]

        name = f"gpud-{tags.token}"
        with self._connection.ec2(region) as ec2:
            if image := _made(ec2, name, tags):
                self._made_at[image.id] = time.monotonic()
                return image
            snapshot = self._snapshot(ec2, tags, begin)
            image_id = _register(ec2, name, snapshot.id, arch, tags) if snapshot.ready else None
        return structs.replace(snapshot, id=image_id or snapshot.id, ready=False, arch=arch)

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        def begin() -> str:
            labels = tag_at_creation(tags, "snapshot")
            return ec2.copy_snapshot(
                SourceRegion=source, SourceSnapshotId=image.id, TagSpecifications=labels
            )["SnapshotId"]

        name = f"gpud-{tags.token}"
        with self._connection.ec2(region) as ec2:
            if source == region:
                return image
            if not image.ready:
                raise Throttled(f"The image {image.id} is not ready to be copied yet.")
            is_snapshot = image.id.startswith("snap-")
            copy = self._snapshot(ec2, tags, begin) if is_snapshot else _made(ec2, name, tags)
            if copy is None:
                reply = ec2.copy_image(
                    ClientToken=tags.token,
                    Name=name,
                    SourceRegion=source,
                    SourceImageId=image.id,
                    TagSpecifications=tag_at_creation(tags, "image", "snapshot"),
                )
                copy = Image(id=reply["ImageId"], ready=False)
        self._made_at[copy.id] = time.monotonic()
        return structs.replace(image, id=copy.id, ready=copy.ready)

    def image_to_boot(self, ec2: EC2Client, snapshot_id: str, arch: str, tags: Tags) -> str:
        """EC2 boots only images, so a launch from a snapshot registers one under its own tags."""
        # The name differs from that of a save with the same token.
        name = f"gpud-boot-{tags.token}"
        made = _made(ec2, name, tags)
        if image_id := made.id if made else _register(ec2, name, snapshot_id, arch, tags):
            self._made_at[image_id] = time.monotonic()
            return image_id
        raise Throttled(f"AWS does not list the image of {snapshot_id} yet.")

    def _snapshot(self, ec2: EC2Client, tags: Tags, begin: Callable[[], str]) -> Image:
        key = ec2.meta.region_name, tags.token
        snapshots = describe(ec2, "snapshot", made_by(tags))
        if not snapshots:
            if key not in self._begun:
                self._begun[key] = begin()
            return Image(id=self._begun[key], ready=False)
        self._begun.pop(key, None)
        # A lost reply can leave two. Both carry the tags, so both are deleted in the end.
        best = min(snapshots, key=lambda s: (s["State"] != "completed", s["State"] != "pending"))
        return read_snapshot(best)


def registration(
    name: str, snapshot_id: str, arch: str, tags: Tags, boot_mode: str | None = None
) -> Record:
    is_arm = arch == "arm64"
    disk = {"SnapshotId": snapshot_id, "VolumeType": "gp3", "DeleteOnTermination": False}
    return {
        "Name": name,
        "Architecture": "arm64" if is_arm else "x86_64",
        "BootMode": boot_mode if boot_mode and not is_arm else default_mode(arch),
        "VirtualizationType": "hvm",
        "EnaSupport": True,
        "SriovNetSupport": "simple",
        "ImdsSupport": "v2.0",
        "RootDeviceName": _ROOT_DEVICE,
        "BlockDeviceMappings": [{"DeviceName": _ROOT_DEVICE, "Ebs": disk}],
        "TagSpecifications": tag_at_creation(tags, "image"),
    }


def _made(ec2: EC2Client, name: str, tags: Tags) -> Image | None:
    records = describe(ec2, "image", made_by(tags) + where("name", name))
    return read_image(records[0]) if records else None


def _register(ec2: EC2Client, name: str, snapshot_id: str, arch: str, tags: Tags) -> str | None:
    """Registers an image. Returns None if an earlier call did, and EC2 does not list it yet."""
    request = registration(name, snapshot_id, arch, tags, snapshot_mode(ec2, snapshot_id))
    with ignoring("InvalidAMIName.Duplicate"):
        return ec2.register_image(**request)["ImageId"]
    return None
