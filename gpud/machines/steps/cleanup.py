"""The steps that delete a machine's leftovers, until the cloud reports them absent."""

from gpud.clouds.errors import CloudError, PartlyListed
from gpud.clouds.interface import Resource
from gpud.machines import evidence, gc
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Failure, Place, RemoveRequest
from gpud.machines.observed import Step

TRIES = 4  # Cleanup gives up after this many tries in a region where no launch succeeded.


async def clean_up(handle: MachineHandle) -> None:
    machine, observed = handle.machine, handle.observed
    place = machine.cleanup.places[0]
    was_removing, asked_at = machine.removing, handle.clock()
    try:
        resources = await _list(handle, place)
        to_delete = gc.first_to_go(gc.leftovers_to_delete(machine, place, resources))
        since = asked_at - 2 * observed.listing_lag_s
        machine.cleanup.unlisted = gc.still_unlisted(machine.cleanup.unlisted, resources, since)
        if any(each.kind == "disk" for each in to_delete) and _keep_unsaved_disk(handle):
            return
        if machine.removing and not evidence.still_holds(handle, resources):
            machine.goal = None
            handle.commit(Event("disk", "its removal waits, as it may have been used since"))
            handle.invalidate()
            return
        is_needed = handle.services.images.is_reading
        await handle.delete(place, [each for each in to_delete if not is_needed(each)])
        # Nobody can work on a deleted instance, so the removal needs no more evidence.
        if machine.removing and any(each.kind == "instance" for each in to_delete):
            machine.launch.is_being_deleted = True
    except CloudError as error:
        if place in gc.places_of(machine) or observed.failures(Step.CLEAN_UP) < TRIES:
            raise
        to_delete = []
        left = f"{place.region} cannot be checked, and may keep a firewall rule, which is free"
        handle.commit(Event("disk", f"{left}: {error}"))
    finally:
        # A region that fails, or takes long, must not keep the others waiting.
        machine.cleanup.places = [*gc.without(machine.cleanup.places, place), place]

    if machine.instance and any(each.id == machine.instance.id for each in to_delete):
        machine.instance = None
    if to_delete or _may_be_unlisted(handle, place):
        is_repeat = to_delete == handle.last_deleted
        handle.last_deleted = to_delete
        handle.pause(Step.CLEAN_UP, observed.poll_s if is_repeat else 0)
    elif was_removing == machine.removing:
        cleanup = machine.cleanup
        cleanup.places.remove(place)
        cleanup.billed_places = gc.without(cleanup.billed_places, place)
        if handle.clock() > cleanup.lost_launches_until:
            cleanup.lost_launches = gc.without(cleanup.lost_launches, place)
    handle.commit()


async def _list(handle: MachineHandle, place: Place) -> list[Resource]:
    """A partial listing is enough to delete from, but cannot show that nothing is left."""
    try:
        return await handle.resources(place)
    except PartlyListed as error:
        if gc.leftovers_to_delete(handle.machine, place, error.found):
            return error.found
        raise


def _keep_unsaved_disk(handle: MachineHandle) -> bool:
    """Calls a removal off, and returns True, if an image that it was waiting for has failed."""
    machine, images = handle.machine, handle.services.images.everything()
    awaited = machine.goal.awaited_images if isinstance(machine.goal, RemoveRequest) else []
    failed = [each for each in images if each.id in awaited and each.failure]
    if not (machine.disk and failed):
        return False
    machine.goal = machine.instance = machine.disposal = None
    gc.discard_copies(machine, machine.disk, machine.disk.copies)  # The removal has deleted them.
    machine.status.failure = Failure(
        "disk",
        f"Its disk is kept, as {str(failed[0].failure).rstrip('.')}.",
        f"Save it again, or delete it with `gpud rm {machine.name}`.",
    )
    handle.commit(Event("failed", str(machine.status.failure)))
    return True


async def recheck_lost_launch(handle: MachineHandle) -> None:
    machine = handle.machine
    for place in machine.cleanup.lost_launches:
        gc.schedule_cleanup(machine, place)
    handle.pause(Step.RECHECK_LOST_LAUNCH, gc.LOST_LAUNCH_WAIT_S)
    handle.commit()


def _may_be_unlisted(handle: MachineHandle, place: Place) -> bool:
    """An instance or a copy that was begun moments ago can be missing from the listings."""
    machine, cleanup = handle.machine, handle.machine.cleanup
    if any(machine.removing or token in cleanup.discarded for token in cleanup.unlisted):
        return True
    is_new = handle.clock() - machine.launch.accepted_at < 5 * handle.observed.listing_lag_s
    return machine.removing and machine.instance is not None and place == machine.place and is_new


async def forget(handle: MachineHandle) -> None:
    drop_record(handle, "removed; nothing of it is left in the cloud")


def drop_record(handle: MachineHandle, why: str) -> None:
    services, machine = handle.services, handle.machine
    events = services.store.forget(machine, [Event("removed", why)], services.clock())
    handle.is_forgotten = True
    handle.wake_up.set()
    services.changed.publish(machine.name, events)
    services.committed.publish(handle)
    if machine.place:
        services.market.book.invalidate_quotas(machine.place.cloud, machine.place.region)
