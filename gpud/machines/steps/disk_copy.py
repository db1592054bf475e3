"""The steps that copy a disk which has no instance, to boot a new one from it or to park it."""

import uuid

from gpud.clouds.errors import NotFound
from gpud.clouds.interface import Image
from gpud.images.controller import FINAL_ERRORS, copy_call
from gpud.machines import evidence, gc
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Copy, Disk, Event, Failure, ParkRequest, count_billed
from gpud.machines.observed import Step
from gpud.machines.requests import give_up, keep_waiting


async def save_disk(handle: MachineHandle) -> None:
    """Turns the disk into an image that any zone of its region can boot."""
    await _save(handle, Step.SAVE_DISK)


async def park(handle: MachineHandle) -> None:
    machine = handle.machine
    if not (await _save(handle, Step.PARK) and machine.wants_park and machine.disk):
        return
    machine.disk.is_parked, machine.goal = True, None
    gc.discard(machine, machine.disk.token, machine.disk.place)
    handle.commit(Event("disk", "parked: the cloud has a complete copy, so its disk is deleted"))


async def _save(handle: MachineHandle, step: Step) -> bool:
    """Returns True if the cloud has just now reported the disk's copy complete."""
    machine = handle.machine
    disk, request = machine.disk, machine.request
    assert disk
    try:
        if await copy_disk(handle, disk, disk.place.region):
            return True
        keep_waiting(handle, step, disk.copies[disk.place.region].asked_at)
    except FINAL_ERRORS as error:
        handle.commit()
        has_fallback = machine.old_disks or not machine.status.used
        may_be_lost = has_fallback and isinstance(error, NotFound)
        is_lost = may_be_lost and await _find_disk(handle, disk) is None
        machine.drop_goal(ParkRequest)
        if is_lost:
            gc.discard_copies(machine, disk, disk.copies)
            machine.disk = machine.old_disks.pop() if machine.old_disks else None
            instead = "the one before it" if machine.disk else "a new one, as it was never used"
            handle.commit(Event("disk", f"its last disk does not exist, so it gets {instead}"))
        elif request:
            cause = f"Its disk is kept, but could not be copied: {error}"
            is_missing = isinstance(error, NotFound)
            give_up(handle, request, Failure("no_disk" if is_missing else "disk", cause))
        else:
            handle.commit(Event("failed", f"its disk is kept, but could not be copied: {error}"))
    return False


async def copy_disk(handle: MachineHandle, disk: Disk, region: str) -> Image | None:
    """Begins or continues the disk's copy in a region, and returns it once it is complete."""
    machine, home, clock = handle.machine, disk.place, handle.clock
    events = []
    if region not in disk.copies:
        disk.copies[region] = Copy(token=str(uuid.uuid4()), asked_at=clock())
        events.append(Event("disk", "copying its disk" + f" to {region}" * (region != home.region)))
    copy = disk.copies[region]
    machine.cleanup.unlisted[copy.token] = clock()
    handle.commit(*events)
    tags = machine.tags(copy.token, machine.launch.generation)
    try:
        if region == home.region:
            disk.id = disk.id or await _find_disk(handle, disk)
            if disk.id is None:
                raise NotFound("the cloud has no disk of it.")
        call = copy_call(disk.id or "", disk.facts, disk.copies, home.region, region, tags)
        copy.image = await handle.call(home, call)
    except FINAL_ERRORS:
        gc.discard_copies(machine, disk, [region])
        raise
    if count_billed(disk.copies) < len(disk.copies) and region != home.region:
        machine.cleanup.unlisted.pop(copy.token, None)  # A global image needed no new copy.
    handle.commit()
    return copy.ready_image


async def check_disk(handle: MachineHandle) -> None:
    """Discards an old disk, now that the new one has shown the marker of its last stop."""
    machine, report = handle.machine, handle.observed.report
    assert report
    evidence.drop_replaced_disks(machine, report)
    handle.commit(Event("disk", "the new disk has the last stop's marker, so the old disk goes"))


async def _find_disk(handle: MachineHandle, disk: Disk) -> str | None:
    """Finds the disk's id, which is unknown if its instance went before a listing named it."""
    disks = (each for each in await handle.resources(disk.place) if each.kind == "disk")
    return next((each.id for each in disks if each.tags.token == disk.token), None)
