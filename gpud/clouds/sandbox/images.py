"""The sandbox's images: two that every region has, and copies of disks that stay in one."""

from pathlib import Path

from gpud.clouds.errors import NotFound
from gpud.clouds.interface import Image
from gpud.clouds.sandbox.disk import DRIVER_VERSION, copy_disk, make_disk
from gpud.clouds.sandbox.stand_ins import driver_on
from gpud.clouds.sandbox.state import DiskRecord, ImageRecord, State, VmRecord
from gpud.clouds.tags import Tags

DEFAULT = "default"
_STOCK_GB = 10


def _image(image_id: str, size_gb: int, arch: str, driver_version: str | None) -> Image:
    return Image(
        id=image_id,
        ready=True,
        size_gb=size_gb,
        arch=arch,
        driver="standard" if driver_version else "none",
        driver_version=driver_version,
    )


STOCK = {
    DEFAULT: _image(DEFAULT, _STOCK_GB, "x86_64", DRIVER_VERSION),
    "ubuntu": _image("ubuntu", _STOCK_GB, "x86_64", None),
}


def find_image(state: State, region: str, reference: str) -> Image:
    if reference in STOCK:
        return STOCK[reference]
    record = state.read(ImageRecord, reference)
    if record is None or record.region != region:
        raise NotFound(f"{region} has no image {reference!r:.70}.")
    return _image(record.id, record.size_gb, record.arch, driver_on(state.root(record.id)))


def make_image(
    state: State,
    shape: type[DiskRecord] | type[ImageRecord],
    source: tuple[str, str],
    region: str,
    tags: Tags,
    arch: str = "",
) -> Image:
    """Copy a disk or an image, given by its region and id, once for each token and region."""
    source_region, source_id = source
    image_id = ImageRecord.id_for(f"{tags.token} {region}")

    def original() -> DiskRecord | ImageRecord:
        record = state.find(source_id)
        if not isinstance(record, shape) or record.region != source_region:
            raise NotFound(f"{source_region} has no {shape.kind} {source_id}.")
        return record

    if state.read(ImageRecord, image_id) is None:
        original()  # This raises `NotFound` first, as a missing source has no lock to take.
        with state.locked(source_id):
            if state.read(ImageRecord, image_id) is None:  # or another thread was quicker
                record = original()
                vm = state.read(VmRecord, VmRecord.id_beside(source_id))
                has_scratch = bool(vm and vm.disk_id == source_id and vm.offer.scratch_gb)
                copy_disk(state.root(source_id), state.root(image_id), has_scratch)
                its_arch = record.arch if isinstance(record, ImageRecord) else arch
                state.write(
                    ImageRecord(
                        id=image_id, region=region, tags=tags, size_gb=record.size_gb, arch=its_arch
                    )
                )
    return find_image(state, region, image_id)


def fill_disk(state: State, image: Image, root: Path) -> None:
    if image.id in STOCK:
        make_disk(root, image.driver_version)
    else:
        copy_disk(state.root(image.id), root)
