"""The steps that delete what a machine no longer needs, until the cloud reports it absent."""

from gpud.clouds.errors import CloudError, PartlyListed
from gpud.clouds.interface import Resource
from gpud.machines import evidence, gc
from gpud.machines.handle import Tracked
from gpud.machines.model import Failure, Note, Place
from gpud.machines.observed import Step

TRIES = 4  # in a region that only ever refused the machine


async def tidy(tracked: Tracked) -> None:
    machine = tracked.machine
    place = machine.untidy[0]
    was_removing, asked_at = machine.removing, tracked.world.clock()
    try:
        resources = await _list(tracked, place)
        doomed = gc.first_to_go(gc.litter_in(machine, place, resources))
        called_since = asked_at - 2 * tracked.seen.listing_lag_s
        machine.unlisted = gc.still_unlisted(machine.unlisted, resources, called_since)
        if any(each.kind == "disk" for each in doomed) and _keep_unsaved_disk(tracked):
            return
        if machine.removing and not evidence.still_holds(tracked, resources):
            machine.removing = False
            tracked.commit(Note("disk", "its removal waits, as it may have been used since"))
            tracked.stir()
            return
        is_needed = tracked.world.images.is_reading
        await tracked.delete(place, [each for each in doomed if not is_needed(each)])
        # Nobody can work on it from here, so an unasked removal needs no fresh evidence.
        machine.is_being_deleted |= machine.removing and any(x.kind == "instance" for x in doomed)
    except CloudError as error:
        setback = tracked.seen.setbacks.get(Step.TIDY)
        if place in gc.places_of(machine) or not (setback and setback.count >= TRIES):
            raise
        doomed = []
        left = f"{place.region} cannot be checked, and may keep a firewall rule, which is free"
        tracked.commit(Note("disk", f"{left}: {error}"))
    finally:
        # A region that fails, or takes long, must not keep the others waiting.
        machine.untidy = [*(each for each in machine.untidy if each != place), place]

    if machine.instance and any(each.id == machine.instance.id for each in doomed):
        machine.instance = None
    if doomed or _may_be_unlisted(tracked, place):
        is_repeat = doomed == tracked.last_doomed
        tracked.last_doomed = doomed
        tracked.pause(Step.TIDY, tracked.seen.poll_s if is_repeat else 0)
    elif was_removing == machine.removing:
        machine.untidy.remove(place)
        machine.owing = [each for each in machine.owing if each != place]
        if place in machine.doubted and tracked.world.clock() > machine.doubted_until:
            machine.doubted.remove(place)
    tracked.commit()


async def _list(tracked: Tracked, place: Place) -> list[Resource]:
    """A part of the region will do for deleting, but not to show that nothing is left."""
    machine = tracked.machine
    try:
        return await tracked.call(place, lambda cloud: cloud.resources(place.region, machine.owner))
    except PartlyListed as error:
        if gc.litter_in(machine, place, error.found):
            return error.found
        raise


def _keep_unsaved_disk(tracked: Tracked) -> bool:
    """A removal was asked for in the belief that an image would hold the disk's files."""
    machine, images = tracked.machine, tracked.world.images.everything()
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
    tracked.commit(Note("failed", str(machine.failure)))
    return True


async def look_again(tracked: Tracked) -> None:
    machine = tracked.machine
    for place in machine.doubted:
        gc.mark_untidy(machine, place)
    tracked.pause(Step.LOOK_AGAIN, gc.DOUBT_S)
    tracked.commit()


def _may_be_unlisted(tracked: Tracked, place: Place) -> bool:
    """An instance or a copy that was begun moments ago can be missing from the listings."""
    machine = tracked.machine
    if any(machine.removing or token in machine.discarded for token in machine.unlisted):
        return True
    is_new = tracked.world.clock() - machine.launched_at < 5 * tracked.seen.listing_lag_s
    return machine.removing and machine.instance is not None and place == machine.place and is_new


async def forget(tracked: Tracked) -> None:
    drop_record(tracked, "removed; nothing of it is left in the cloud")


def drop_record(tracked: Tracked, why: str) -> None:
    world, machine = tracked.world, tracked.machine
    events = world.store.forget(machine, [Note("removed", why)], world.clock())
    tracked.is_forgotten = True
    tracked.nudge.set()
    world.publish(machine.name, events)
    world.on_commit(tracked)
    if machine.place:
        world.market.book.doubt_quotas(machine.place.cloud, machine.place.region)
