"""What a VM boots from. gpud's own images are incremental snapshots, as only those cross regions.

Azure's own capture is never used: it generalizes the source VM, which then cannot boot again.
"""

import re
from typing import Any, cast, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.copy_order import CopyOrder, is_complete
from gpud.clouds.azure.failures import failure
from gpud.clouds.azure.records import DRIVER_TAG, dig, id_in, inherited_from, region_of, user_of
from gpud.clouds.azure.skus import split
from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.interface import Image
from gpud.clouds.tags import Tags
from pricing.offers import Driver, Offer

_GPU = "microsoft-dsvm:ubuntu-hpc:2404:latest"
# The usual image's driver supports only Turing and later GPUs.
_V100 = "microsoft-dsvm:ubuntu-hpc:2204-v100:latest"
_UBUNTU = "Canonical:ubuntu-24_04-lts:server:latest"
_NAMED = {"default": _GPU, "ubuntu": _UBUNTU}
_DRIVERS: dict[str, Driver] = {
    "microsoft-dsvm:ubuntu-hpc": "standard",
    "microsoft-dsvm:ubuntu-2204": "standard",
    "canonical:ubuntu-24_04-lts": "none",
}
_WORD = r"\w[\w.-]*"
_URN = re.compile(":".join([_WORD] * 4), re.ASCII)
_ID = re.compile(
    rf"/subscriptions/[\w-]+/resourcegroups/[\w()-][\w.()-]*/providers/microsoft\.compute/"
    rf"(?P<kind>snapshots|images|galleries/{_WORD}/images/{_WORD}/versions)/{_WORD}"
)


class Source(Struct, frozen=True, kw_only=True):
    image: Image
    reference: Record | None = None  # the VM's `imageReference`; None for a snapshot
    is_specialized: bool = False  # it keeps its accounts, and takes no `osProfile`
    security: str = ""  # "TrustedLaunch" or "ConfidentialVM", if it boots no other way
    controllers: tuple[str, ...] = ("SCSI",)
    plan: Record = field(default_factory=dict)  # a marketplace image's terms


def default_source(offer: Offer) -> Source:
    """Picks the default image.

    A GRID size gets plain Ubuntu and its driver after the boot, and a CPU size gets the GPU image,
    as the machine may later move to a GPU.
    """
    is_v100 = (offer.gpu or "").startswith("V100")
    urn = _UBUNTU if offer.driver == "grid" else _V100 if is_v100 else _GPU
    driver: Driver = "grid" if offer.driver == "grid" else "standard"
    return Source(
        image=Image(id=urn, ready=True, generation="V2", driver=driver),
        reference=_reference(urn),
        controllers=("SCSI", "NVMe"),
    )


def find_source(connection: Connection, region: str, reference: str) -> Source:
    reference = _NAMED.get(reference, reference)
    if _URN.fullmatch(reference):
        return _from_marketplace(connection, region, reference)
    if match := _ID.fullmatch(reference.lower()):
        if not match[0].startswith(connection.scope + "/"):
            raise NotFound(f"{reference} is in another subscription. Copy it to this one first.")
        read = {"snapshots": _from_snapshot, "images": _from_managed_image}
        return read.get(match["kind"], _from_gallery)(connection, region, match[0])
    raise NotFound(
        f"Azure has no image {reference!r:.80}. Give PUBLISHER:OFFER:SKU:VERSION, or the whole "
        "id of a snapshot, an image or a gallery image's version."
    )


class Images:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._copy_order = CopyOrder(connection)

    def find_image(self, region: str, reference: str) -> Image:
        return find_source(self._connection, region, reference).image

    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        connection = self._connection
        if found := compute.find(connection, _snapshot_id(connection, region, tags)):
            return _snapshot_image(found)
        disk = compute.get(connection, disk_id)
        # An adopted VM is in another resource group, so gpud's may not exist yet.
        connection.ensure_group(region)
        return _begin_snapshot(connection, region, disk, "Copy", tags)

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        connection = self._connection
        if "/snapshots/" not in image.id.lower() or source == region:
            return self.find_image(region, image.id)
        if found := compute.find(connection, _snapshot_id(connection, region, tags)):
            return _snapshot_image(found)
        original = compute.get(connection, image.id)
        with self._copy_order.turn(original, region) as may_begin:
            if may_begin:
                return _begin_snapshot(connection, region, original, "CopyStart", tags)
        return Image(id=_snapshot_id(connection, region, tags), ready=False)


def _snapshot_id(connection: Connection, region: str, tags: Tags) -> str:
    return connection.id_of("Microsoft.Compute/snapshots", f"gpud-{tags.token}-{region}")


def _begin_snapshot(
    connection: Connection, region: str, source: Record, option: str, tags: Tags
) -> Image:
    from azure.mgmt.compute import models

    # A copy of a disk or a snapshot must be told these, to boot as its source does.
    held = models.SnapshotProperties(source["properties"])
    snapshot = models.Snapshot(
        location=region,
        tags=tags.to_labels() | inherited_from(source),
        sku=models.SnapshotSku(name="Standard_LRS"),
        properties=models.SnapshotProperties(
            incremental=True,
            creation_data=models.CreationData(
                create_option=option, source_resource_id=source["id"]
            ),
            os_type=held.os_type,
            hyper_v_generation=held.hyper_v_generation,
            supported_capabilities=held.supported_capabilities,
            purchase_plan=held.purchase_plan,
            # A plain copy inherits the security type, and Azure can refuse one that names it.
            security_profile=held.security_profile if option == "CopyStart" else None,
        ),
    )
    snapshot_id = _snapshot_id(connection, region, tags)
    headers = compute.begin(connection, "create_or_update", snapshot_id, snapshot)
    if found := compute.find(connection, snapshot_id):
        return _snapshot_image(found)
    if error := connection.rest.outcome(headers, deadline=0):
        raise failure(error)
    return Image(id=snapshot_id, ready=False)  # Azure has accepted it, and does not show it yet.


def _snapshot_image(snapshot: Record) -> Image:
    properties = snapshot["properties"]
    state, error = properties.get("provisioningState"), properties.get("copyCompletionError")
    if state == "Failed" or error:
        cause = dig(error, "errorMessage") or "it gave no cause"
        raise Invalid(
            f"Azure could not finish {snapshot['name']}: {cause}. Its source is unchanged."
        )
    driver = dig(snapshot, "tags", DRIVER_TAG)
    return Image(
        id=id_in(snapshot),
        ready=is_complete(snapshot),
        size_gb=properties.get("diskSizeGB"),
        arch=_arch(dig(properties, "supportedCapabilities", "architecture")),
        generation=properties.get("hyperVGeneration"),
        user=user_of(snapshot),
        driver=cast(Driver, driver) if driver in get_args(Driver) else None,
    )


def _from_snapshot(connection: Connection, region: str, snapshot_id: str) -> Source:
    snapshot = compute.get(connection, snapshot_id)
    _require(snapshot_id, region, [region_of(snapshot)], dig(snapshot, "properties", "osType"))
    controllers = dig(snapshot, "properties", "supportedCapabilities", "diskControllerTypes")
    security = dig(snapshot, "properties", "securityProfile", "securityType")
    return Source(
        image=_snapshot_image(snapshot),
        is_specialized=True,
        security=(security or "").partition("_")[0],
        controllers=split(controllers or "SCSI"),
        plan=dig(snapshot, "properties", "purchasePlan") or {},
    )


def _from_managed_image(connection: Connection, region: str, image_id: str) -> Source:
    record = compute.get(connection, image_id)
    disk = dig(record, "properties", "storageProfile", "osDisk") or {}
    _require(image_id, region, [region_of(record)], disk.get("osType"))
    image = _image(image_id, record["properties"], disk.get("diskSizeGB"))
    return Source(image=image, reference={"id": image_id})


def _from_gallery(connection: Connection, region: str, version_id: str) -> Source:
    group, gallery, name, number = compute.names_in(version_id)
    with connection.compute() as client:
        definition = client.gallery_images.get(group, gallery, name).as_dict()["properties"]
        version = client.gallery_image_versions.get(group, gallery, name, number).as_dict()
    targets = dig(version, "properties", "publishingProfile", "targetRegions") or ()
    regions = [region_of({"location": each["name"]}) for each in targets]
    _require(version_id, region, regions, definition.get("osType"))
    size_gb = dig(version, "properties", "storageProfile", "osDiskImage", "sizeInGB")
    return Source(
        image=_image(version_id, definition, size_gb),
        reference={"id": version_id},
        is_specialized=definition.get("osState") == "Specialized",
        security=_security(definition),
        controllers=_controllers(definition),
        plan=definition.get("purchasePlan") or {},
    )


def _from_marketplace(connection: Connection, region: str, urn: str) -> Source:
    publisher, offer, sku, version = urn.split(":")
    with connection.compute() as client:
        images = client.virtual_machine_images
        if version == "latest":
            versions = [each.name for each in images.list(region, publisher, offer, sku)]
            if not versions:
                raise NotFound(f"Azure has no image {urn} in {region}.")
            version = max(versions, key=lambda text: [int(n) for n in re.findall(r"\d+", text)])
        properties = images.get(region, publisher, offer, sku, version).as_dict()["properties"]
    disk, urn = properties.get("osDiskImage") or {}, f"{publisher}:{offer}:{sku}:{version}"
    _require(urn, region, [region], disk.get("operatingSystem"))
    image = _image(urn, properties, disk.get("sizeInGb"))
    return Source(
        image=replace(image, driver=_DRIVERS.get(f"{publisher}:{offer}".lower())),
        reference=_reference(urn),
        security=_security(properties),
        controllers=_controllers(properties),
        plan=properties.get("plan") or {},
    )


def _require(name: str, region: str, regions: list[str], system: Any) -> None:
    if region not in regions:
        raise NotFound(f"{name} is in {', '.join(regions)}, and not in {region}.")
    if system != "Linux":
        raise Invalid(f"{name} is not a Linux system disk, which gpud needs.")


def _image(image_id: str, properties: Record, size_gb: int | None) -> Image:
    return Image(
        id=image_id,
        ready=True,
        size_gb=size_gb,
        arch=_arch(properties.get("architecture")),
        generation=properties.get("hyperVGeneration"),
    )


def _reference(urn: str) -> Record:
    return dict(zip(("publisher", "offer", "sku", "version"), urn.split(":"), strict=True))


def _feature(properties: Record, name: str) -> str:
    features = properties.get("features") or ()
    return next((str(f["value"]) for f in features if f["name"].lower() == name.lower()), "")


def _controllers(properties: Record) -> tuple[str, ...]:
    return split(_feature(properties, "DiskControllerTypes") or "SCSI")


def _security(properties: Record) -> str:
    """Returns the security type that an image demands. One that ends in "Supported" is optional."""
    needed = {"trustedlaunch": "TrustedLaunch", "confidentialvm": "ConfidentialVM"}
    return needed.get(_feature(properties, "SecurityType").lower(), "")


def _arch(name: str | None) -> str:
    return "arm64" if name == "Arm64" else "x86_64"
