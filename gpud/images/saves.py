"""Makes images from machines: on request, from a builder's recipe, or by policy."""

import asyncio
import itertools
import secrets
from datetime import datetime

from msgspec.structs import replace

from gpud.clouds.boot import SAVE_SCRATCH_COMMAND
from gpud.errors import GpudError, UsageError
from gpud.images.model import IMAGE_PREFIX, SavedImage, Source
from gpud.machines import intents, updates
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.machines.planning import LONGEST_NAME
from gpud.machines.reconciler import Reconciler
from gpud.policy.stop_reasons import StopReason
from gpud.vm.common.host import SCRATCH_SAVED

FLUSH = 'sync -f "$HOME" 2>/dev/null || sync; echo flushed'


def begin_image(handle: MachineHandle, name: str) -> SavedImage:
    machine, services = handle.machine, handle.services
    # The oldest saves are deleted, so a new one must be the latest whatever the clock has done.
    latest_at = max((each.created_at for each in services.images.everything()), default=0)
    return SavedImage(
        id=f"{IMAGE_PREFIX}{secrets.token_hex(6)}",
        name=name,
        owner=machine.owner,
        created_at=max(services.clock(), latest_at + 1),
        machine=machine.name,
    )


async def save_image(handle: MachineHandle, name: str | None) -> SavedImage:
    """A save by policy passes no name. A running machine flushes its disk, and keeps running."""
    machine = handle.machine
    has_scratch = machine.may_hold_scratch_files
    if has_scratch and not await handle.run_says(SAVE_SCRATCH_COMMAND, SCRATCH_SAVED):
        problem = (
            f"The latest files on {machine.name}'s scratch disk could not be saved while it runs"
        )
        if name:
            raise GpudError(f"{problem}. Stop it first, which saves them, and save the image then.")
        handle.commit(Event("alert", f"{problem}, so its automatic image has only older ones."))
    if machine.may_be_billing and not await handle.run_says(FLUSH, "flushed"):
        raise GpudError(
            f"{machine.name} cannot be reached to flush its disk, so a copy could miss its "
            "latest files. Stop it first, or try again."
        )
    images = handle.services.images.everything()
    taken = {each.name for each in images if not (each.failure or each.removing)}
    if name in taken:
        raise UsageError(f"There is an image called {name}. Remove it, or use another name.")
    image = begin_image(handle, name or _dated_name(handle, taken))
    image.is_automatic = name is None
    _take_disk(handle, image)
    return image


def _dated_name(handle: MachineHandle, taken: set[str]) -> str:
    """Finds a free name. Long names are cut, so two machines' saves can collide in a second."""
    zone, seconds = handle.services.settings().zone(), itertools.count(int(handle.clock()))
    stamps = (f"{datetime.fromtimestamp(second, zone):-%y%m%d-%H%M%S}" for second in seconds)
    names = (handle.machine.name[: LONGEST_NAME - len(stamp)] + stamp for stamp in stamps)
    return next(name for name in names if name not in taken)


def _take_disk(handle: MachineHandle, image: SavedImage) -> None:
    machine = handle.machine
    disk = machine.disk
    if not (disk and disk.id and machine.launch.fees) or disk.is_parked or machine.removing:
        raise GpudError(f"{machine.name} has no disk to save now. Run `gpud up {machine.name}`.")
    image.source = Source(
        machine_id=machine.id,
        disk_id=disk.id,
        disk_token=disk.token,
        place=disk.place,
        facts=replace(disk.facts, size_gb=disk.size_gb),
        fees=machine.launch.fees,
    )
    handle.services.images.want_in(image, disk.place.region)


class ImageSaves:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._services = reconciler.services
        self._saving: dict[str, asyncio.Task[None]] = {}

    def review(self) -> None:
        images = self._services.images
        being_built = {each.machine.purpose.builds for each in self._reconciler.everything()}
        for image in images.everything():
            if image.is_under_way and image.source is None and image.id not in being_built:
                self._fail(image, "its builder was removed")
            if not image.removing and self._is_outdated(image):
                images.remove(image)

    def review_machine(self, handle: MachineHandle) -> None:
        machine = handle.machine
        if machine.removing:
            return
        if machine.purpose.builds:
            self._see_build_through(handle)
        elif self._is_due_a_save(handle) and machine.id not in self._saving:
            self._saving[machine.id] = self._services.tasks.start(self._save_by_policy(handle))

    def _see_build_through(self, builder: MachineHandle) -> None:
        """Stops a finished builder and saves its disk. Even a failed builder is removed."""
        machine, images = builder.machine, self._services.images.everything()
        image = next((each for each in images if each.id == machine.purpose.builds), None)
        if image is None or not image.is_under_way:
            intents.ask_removal(builder)
        elif image.source or machine.request or machine.stop:
            return
        elif machine.spec.recipe or machine.status.failure or not machine.status.was_ready:
            # A stop clears the failure, and keeps its cause as the stop's reason.
            stopped = f"its builder stopped: {machine.status.stop_reason or 'it was not set up'}"
            self._fail(image, machine.status.failure.cause if machine.status.failure else stopped)
        elif machine.may_be_billing:
            reason = StopReason("unneeded", "its image is about to be saved")
            intents.ask_stop(builder, reason, force=True)
        else:
            try:
                _take_disk(builder, image)
            except GpudError:
                self._fail(image, "its builder's disk has gone")

    def _fail(self, image: SavedImage, why: str) -> None:
        image.failure = f"the image {image.name} could not be built: {why.rstrip('.')}"
        self._services.images.commit(image, Event("failed", image.failure))

    def _is_outdated(self, image: SavedImage) -> bool:
        """Whether enough newer images are complete for this one to be deleted."""
        complete = (x for x in self._services.images.everything() if x.original and not x.removing)
        newer = [each for each in complete if each.created_at > image.created_at]
        is_replaceable = image.failure or image.recipe_digest
        if is_replaceable and any(each.name == image.name for each in newer):
            return True
        handle = self._reconciler.get(image.machine)
        if not (image.is_automatic and handle and image.is_of(handle.machine)):
            return False
        if handle.machine.is_policy_unknown:
            return False
        saves = [each for each in newer if each.is_automatic and each.is_of(handle.machine)]
        return len(saves) >= (1 if image.failure else handle.machine.spec.policy.keep_saves)

    def _is_due_a_save(self, handle: MachineHandle) -> bool:
        machine, policy = handle.machine, handle.machine.spec.policy
        if not machine.status.was_ready or machine.request or machine.stop:
            return False
        saved_at = machine.status.saved_at or machine.created_at
        is_time = self._services.clock() - saved_at >= (policy.save_every_s or float("inf"))
        if machine.may_be_billing:
            return is_time and handle.observed.live_report is not None
        has_changed = machine.status.saved_at < machine.status.since and not machine.wants_park
        is_there = machine.disk is not None and not machine.disk.is_parked
        return is_there and has_changed and (policy.save_at_stop or is_time)

    async def _save_by_policy(self, handle: MachineHandle) -> None:
        machine = handle.machine
        try:
            updates.note_policy_save(handle)
            await save_image(handle, None)
        except GpudError as error:
            handle.commit(Event("failed", f"its disk was not saved: {error}"))
        finally:
            del self._saving[machine.id]
