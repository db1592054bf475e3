"""The steps that delete what a machine no longer needs, until the cloud reports it absent."""

from gpud.clouds.errors import CloudError, PartlyListed
from gpud.clouds.interface import Resource
from gpud.machines import evidence, gc
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Failure, Place
from gpud.machines.observed import Step

TRIES = 4  # in a region that only ever refused the machine


async def clean_up(handle: MachineHandle) -> None:
    machine = handle.machine
    place = machine.untidy[0]
    was_removing, asked_at = machine.removing, handle.services.clock()
    try:
        resources = await _list(handle, place)
        to_delete = gc.first_to_go(gc.garbage_in(machine, place, resources))
        called_since = asked_at - 2 * handle.observed.listing_lag_s
        machine.unlisted = gc.still_unlisted(machine.unlisted, resources, called_since)
        if any(each.kind == "disk" for each in to_delete) and _keep_unsaved_disk(handle):
            return
        if machine.removing and not evidence.still_holds(handle, resources):
            machine.removing = False
            handle.commit(Event("disk", "its removal waits, as it may have been used since"))
            handle.invalidate()
            return
        is_needed = handle.services.images.is_reading
        await handle.delete(place, [each for each in to_delete if not is_needed(each)])
        # Nobody can work on it from here, so an unasked removal needs no fresh evidence.
        machine.is_being_deleted |= machine.removing and any(
            x.kind == "instance" for x in to_delete
        )
    except CloudError as error:
        retry = handle.observed.retries.get(Step.CLEAN_UP)
        if place in gc.places_of(machine) or not (retry and retry.count >= TRIES):
            raise
        to_delete = []
        left = f"{place.region} cannot be checked, and may keep a firewall rule, which is free"
        handle.commit(Event("disk", f"{left}: {error}"))
    finally:
        # A region that fails, or takes long, must not keep the others waiting.
        machine.untidy = [*(each for each in machine.untidy if each != place), place]

    if machine.instance and any(each.id == machine.instance.id for each in to_delete):
        machine.instance = None
    if to_delete or _may_be_unlisted(handle, place):
        is_repeat = to_delete == handle.last_deleted
        handle.last_deleted = to_delete
        handle.pause(Step.CLEAN_UP, handle.observed.poll_s if is_repeat else 0)
    elif was_removing == machine.removing:
        machine.untidy.remove(place)
        machine.owing = [each for each in machine.owing if each != place]
        if place in machine.doubted and handle.services.clock() > machine.doubted_until:
            machine.doubted.remove(place)
    handle.commit()


async def _list(handle: MachineHandle, place: Place) -> list[Resource]:
    """A part of the region will do for deleting, but not to show that nothing is left."""
    machine = handle.machine
    try:
        return await handle.call(place, lambda cloud: cloud.resources(place.region, machine.owner))
    except PartlyListed as error:
        if gc.garbage_in(machine, place, error.found):
            return error.found
        raise


def _keep_unsaved_disk(handle: MachineHandle) -> bool:
    """A removal was asked for in the belief that an image would hold the disk's files."""
    machine, images = handle.machine, handle.services.images.everything()
    failed = [each for each in images if each.id in machine.awaited_images and each.failure]
    if not (machine.removing and machine.disk and failed):
        return False
    machine.removing, machine.instance, machine.awaited_images = False, None, []
    machine.disposal = None
    for region in list(machine.disk.copies):  # these have gone before the disk
        gc.discard_copy(machine, machine.disk, region)
    machine.failure = Failure(
        "disk",
        f"Its disk is kept, as {str(failed[0].failure).rstrip('.')}.",
        f"Save it again, or delete it with `gpud rm {machine.name}`.",
    )
    handle.commit(Event("failed", str(machine.failure)))
    return True


async def recheck_lost_launch(handle: MachineHandle) -> None:
    machine = handle.machine
    for place in machine.doubted:
        gc.schedule_cleanup(machine, place)
    handle.pause(Step.RECHECK_LOST_LAUNCH, gc.DOUBT_S)
    handle.commit()


def _may_be_unlisted(handle: MachineHandle, place: Place) -> bool:
    """An instance or a copy that was begun moments ago can be missing from the listings."""
    machine = handle.machine
    if any(machine.removing or token in machine.discarded for token in machine.unlisted):
        return True
    is_new = handle.services.clock() - machine.launched_at < 5 * handle.observed.listing_lag_s
    return machine.removing and machine.instance is not None and place == machine.place and is_new


async def forget(handle: MachineHandle) -> None:
    drop_record(handle, "removed; nothing of it is left in the cloud")


def drop_record(handle: MachineHandle, why: str) -> None:
    services, machine = handle.services, handle.machine
    events = services.store.forget(machine, [Event("removed", why)], services.clock())
    handle.is_forgotten = True
    handle.wake_up.set()
    services.publish(machine.name, events)
    services.on_commit(handle)
    if machine.place:
        services.market.book.doubt_quotas(machine.place.cloud, machine.place.region)
