"""Makes a VM with its disk, and starts one, where there is room and quota."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpud.clouds.boot import CloudEndpoints, boot_script
from gpud.clouds.errors import Invalid, NoCapacity, NotFound, Throttled
from gpud.clouds.interface import Image, LaunchSpec
from gpud.clouds.sandbox import images, power
from gpud.clouds.sandbox.checks import FOLDER_FIX, folder_objection
from gpud.clouds.sandbox.conditions import read_conditions
from gpud.clouds.sandbox.disk import SCRATCH_PATH
from gpud.clouds.sandbox.quotas import require_quota
from gpud.clouds.sandbox.state import DiskRecord, State, VmRecord
from gpud.util.files import write_atomically
from pricing.offers import Offer


def launch(state: State, spec: LaunchSpec) -> VmRecord:
    """Creates a VM and its disk. Here and in `start`, the caller holds the instance's lock."""
    offer = spec.offer
    image = images.find_image(state, offer.region, spec.image_id or images.DEFAULT)
    size_gb = spec.free_disk_gb
    if spec.image_id:
        if image.arch != offer.arch:
            raise Invalid(f"{image.id} is {image.arch}, but {offer.instance_type} is {offer.arch}.")
        size_gb = max(image.size_gb or 0, spec.disk_gb or 0)
    vm = VmRecord(
        id=VmRecord.id_for(spec.tags.token),
        region=offer.region,
        tags=spec.tags,
        memo=spec.memo,
        offer=offer,
        public_key=spec.public_key,
        disk_id=DiskRecord.id_for(spec.tags.token),
        disk_gb=size_gb,
        group=spec.group,
    )
    scratch_paths = [SCRATCH_PATH] if offer.scratch_gb else []
    create(state, vm, image, boot_script(spec, scratch_paths, CloudEndpoints(name="sandbox")))
    return vm


def create(state: State, vm: VmRecord, image: Image, script: str | None) -> None:
    if objection := folder_objection(state):
        raise Invalid(f"{objection} {FOLDER_FIX}")
    disk = DiskRecord(
        id=vm.disk_id, region=vm.region, tags=vm.tags, memo=vm.memo, size_gb=vm.disk_gb
    )
    with _room_for(state, vm.offer):
        # The disk's record comes first, so that an interrupted launch leaves nothing unlisted.
        state.write(disk)
        images.fill_disk(state, image, state.root(disk.id))
        state.path(vm.id).mkdir(mode=0o700, exist_ok=True)
        if script:
            write_atomically(state.path(vm.id) / "boot.sh", script.encode())
        power.power_on(state, vm)


def start(state: State, vm: VmRecord) -> None:
    if power.vm_state(vm) == "stopping":
        raise Throttled(f"{vm.id} is still stopping.")
    if vm.gone:
        raise NotFound(f"The sandbox has no instance {vm.id}.")
    if vm.boot is None:
        if not state.root(vm.disk_id).is_dir():
            raise Invalid(f"{vm.id} cannot start: its disk's folder has been deleted.")
        with _room_for(state, vm.offer):
            power.power_on(state, vm)


@contextmanager
def _room_for(state: State, offer: Offer) -> Iterator[None]:
    """Checks for room and quota, under a lock so that two VMs cannot both take the last GPU."""
    with state.locked("admission"):
        require_quota(state, offer)
        if not read_conditions(state).full.isdisjoint((offer.region, offer.zone)):
            raise NoCapacity(f"{offer.zone} has no room for {offer.instance_type}.")
        yield
