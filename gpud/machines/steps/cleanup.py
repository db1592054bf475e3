"""The steps that delete what a machine no longer needs, until the cloud reports it absent."""

from gpud.clouds.errors import CloudError, PartlyListed
from gpud.clouds.interface import Resource
from gpud.machines import evidence, gc
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Failure, Place, RemoveRequest
from gpud.machines.observed import Step

TRIES = 4  # Cleanup gives up after this many tries in a region where no launch succeeded.


async def clean_up(handle: MachineHandle) -> None:
    machine = handle.machine
    place = machine.cleanup.places[0]
    was_removing, asked_at = machine.removing, handle.services.clock()
    try:
        resources = await _list(handle, place)
        to_delete = gc.first_to_go(gc.garbage_in(machine, place, resources))
        called_since = asked_at - 2 * handle.observed.listing_lag_s
        machine.cleanup.unlisted = gc.still_unlisted(
            machine.cleanup.unlisted, resources, called_since
        )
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
        machine.launch.is_being_deleted |= machine.removing and any(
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
        machine.cleanup.places = [
            *(each for each in machine.cleanup.places if each != place),
            place,
        ]

    if machine.instance and any(each.id == machine.instance.id for each in to_delete):
        machine.instance = None
    if to_delete or _may_be_unlisted(handle, place):
        is_repeat = to_delete == handle.last_deleted
        handle.last_deleted = to_delete
        handle.pause(Step.CLEAN_UP, handle.observed.poll_s if is_repeat else 0)
    elif was_removing == machine.removing:
        machine.cleanup.places.remove(place)
        machine.cleanup.billed_places = [
            each for each in machine.cleanup.billed_places if each != place
        ]
        if (
            place in machine.cleanup.lost_launches
            and handle.services.clock() > machine.cleanup.lost_launches_until
        ):
            machine.cleanup.lost_launches.remove(place)
    handle.commit()


async def _list(handle: MachineHandle, place: Place) -> list[Resource]:
    """A partial listing is enough to delete from, but cannot show that nothing is left."""
    machine = handle.machine
    try:
        return await handle.call(place, lambda cloud: cloud.resources(place.region, machine.owner))
    except PartlyListed as error:
        if gc.garbage_in(machine, place, error.found):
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
    for region in list(machine.disk.copies):  # The removal has already deleted these copies.
        gc.discard_copy(machine, machine.disk, region)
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
    machine = handle.machine
    if any(
        machine.removing or token in machine.cleanup.discarded for token in machine.cleanup.unlisted
    ):
        return True
    is_new = (
        handle.services.clock() - machine.launch.accepted_at < 5 * handle.observed.listing_lag_s
    )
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
