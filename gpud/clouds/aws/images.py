"""The image that an instance boots: AWS's Deep Learning AMI, another vendor's, or a saved disk."""

import re
import time
from pathlib import Path

from msgspec import Struct, structs

from gpud.clouds.aws.boot_modes import mode_of
from gpud.clouds.aws.cache import is_fresh, recall, remember
from gpud.clouds.aws.connection import Connection, EC2Client
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.image_records import read_image, read_snapshot, root_device
from gpud.clouds.aws.listing import Record
from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.interface import Image, LaunchSpec

_DEFAULT = (
    "/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
_UBUNTU = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{arch}/hvm/ebs-gp3/ami-id"
_PARAMETERS = {
    "default": _DEFAULT.format(arch="x86_64"),
    "deep-learning": _DEFAULT.format(arch="x86_64"),
    "deep-learning-arm": _DEFAULT.format(arch="arm64"),
    "ubuntu": _UBUNTU.format(arch="amd64"),
    "ubuntu-arm": _UBUNTU.format(arch="arm64"),
}
_PARAMETER = re.compile(r"(?:resolve:)?ssm:([\w./-]{1,1000})", re.ASCII)
_AMI = re.compile(r"ami-[0-9a-f]{8,17}")
_SNAPSHOT = re.compile(r"snap-[0-9a-f]{8,17}")


class ImagePending(Throttled):
    """EC2 knows the image, but cannot launch it yet."""


class BootImage(Struct, frozen=True):
    id: str
    root_device: str
    size_gb: int
    boot_mode: str
    checked_at: float


class BootImages:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._by_id: dict[str, BootImage] = {}

    def find(self, region: str, reference: str) -> Image:
        if _SNAPSHOT.fullmatch(reference):
            with self._connection.ec2(region) as ec2, ignoring("InvalidSnapshotID.Malformed"):
                for record in ec2.describe_snapshots(SnapshotIds=[reference])["Snapshots"]:
                    return read_snapshot(dict(record))
        image_id: str | None = reference
        named = _PARAMETER.fullmatch(reference)
        if parameter := named[1] if named else _PARAMETERS.get(reference):
            image_id = self._published(region, parameter)
        if not (image_id and _AMI.fullmatch(image_id)):
            raise NotFound(
                f"AWS {region} has no image {reference!r:.120}. It takes an AMI or snapshot id, "
                f"ssm:PARAMETER, or one of {', '.join(_PARAMETERS)}."
            )
        with self._connection.ec2(region) as ec2:
            return read_image(_record(ec2, image_id))

    def for_launch(self, spec: LaunchSpec) -> BootImage:
        if spec.image_id is None:
            return self.default(spec.offer.region, spec.offer.arch)
        return self._with_id(spec.offer.region, spec.image_id)

    def default(self, region: str, arch: str) -> BootImage:
        known = recall(self._path(region, arch), BootImage)
        return known if known and is_fresh(known.checked_at) else self._look_up(region, arch)

    def refresh(self, region: str) -> None:
        """Refreshes the default images that were used before, so that a launch seldom has to."""
        for arch in ("x86_64", "arm64"):
            if self._path(region, arch).exists():
                self._look_up(region, arch)

    def forget(self, region: str, arch: str, image_id: str) -> None:
        self._by_id.pop(image_id, None)
        self._path(region, arch).unlink(missing_ok=True)

    def _with_id(self, region: str, image_id: str) -> BootImage:
        if image := self._by_id.get(image_id):
            return image
        with self._connection.ec2(region) as ec2:
            record = _record(ec2, image_id)
            if not read_image(record).ready:
                raise ImagePending(f"The image {image_id} is not ready yet.")
            size_gb = root_device(record)["VolumeSize"]
            device = record["RootDeviceName"]
            image = BootImage(image_id, device, size_gb, mode_of(record), time.time())
        return self._by_id.setdefault(image_id, image)

    def _published(self, region: str, parameter: str) -> str | None:
        with self._connection.ssm(region) as ssm, ignoring("ParameterNotFound"):
            return ssm.get_parameter(Name=parameter)["Parameter"]["Value"]
        return None

    def _look_up(self, region: str, arch: str) -> BootImage:
        image_id = self._published(region, _DEFAULT.format(arch=arch))
        if image_id is None:
            raise Invalid(
                f"AWS publishes no Deep Learning AMI for {arch} in {region}. "
                "Name another image with --image."
            )
        image = recall(self._path(region, arch), BootImage)
        if image is None or image.id != image_id:
            image = self._with_id(region, image_id)
        remember(self._path(region, arch), structs.replace(image, checked_at=time.time()))
        return image

    def _path(self, region: str, arch: str) -> Path:
        return self._connection.folder / f"image-{region}-{arch}.json"


def _record(ec2: EC2Client, image_id: str) -> Record:
    with ignoring("InvalidAMIID.Malformed"):
        for record in ec2.describe_images(ImageIds=[image_id])["Images"]:
            return dict(record)
    raise NotFound(f"AWS {ec2.meta.region_name} has no image {image_id}.")
