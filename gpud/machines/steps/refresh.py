"""The step that asks the cloud about a machine's instance."""

import contextlib

from gpud.clouds.errors import CloudError, Invalid, NoCapacity, Throttled
from gpud.clouds.interface import Farewell, Instance
from gpud.machines.decide import look_interval_s
from gpud.machines.handle import Tracked
from gpud.machines.observe import absorb
from gpud.machines.observed import Step


async def look(tracked: Tracked) -> None:
    machine, seen, world = tracked.machine, tracked.seen, tracked.world
    place = machine.place_to_watch
    assert place
    await tracked.open_cloud(place)
    now = world.clock()
    # A listing that a neighbour has just asked for will do, unless this machine has changed since.
    newer_than = max(seen.stirred_at, seen.listed_at, now - look_interval_s(machine, seen, now) / 2)
    listing = await world.listings.get(place, machine.owner, newer_than)
    watched = machine.attempt.spec.offer if machine.attempt else machine.instance
    if listing.gap and (watched is None or watched.zone in listing.gap.zones):
        raise Throttled(str(listing.gap))
    listed = listing.by_machine.get(machine.id, [])
    if world.clock.check_against_cloud(max((each.stopped_at or 0 for each in listed), default=0)):
        return
    farewell = await _read_farewell(tracked, listed)
    if listing.asked_at > world.clock():
        return  # the clock has been corrected meanwhile
    if not seen.listed_at or Step.LOOK in seen.setbacks:
        seen.online_since = world.clock()
    seen.listed_at = listing.asked_at
    notes = absorb(machine, listed, farewell, seen, world.clock())
    tracked.commit(*notes)

    kinds = {note.kind for note in notes}
    if machine.offer and "refused" in kinds:
        latest = (each for each in listed if each.tags.generation == machine.generation)
        failure = next((each.boot_failure for each in latest if each.boot_failure), None)
        world.market.note_refusal(machine.offer, Invalid(failure) if failure else NoCapacity())
    if machine.offer and "preempted" in kinds:
        world.market.book.cache.add_mishap(machine.offer, world.clock())
    if kinds & {"stopped", "preempted"}:
        tracked.is_left_alone = False
        world.market.book.doubt_quotas(place.cloud, place.region)


async def _read_farewell(tracked: Tracked, listed: list[Instance]) -> Farewell | None:
    """Why it stopped, if it has just been found stopped and gpud did not ask for that."""
    machine = tracked.machine
    known, place = machine.instance, machine.place
    if not (known and place) or known.state == "stopped" or machine.stop:
        return None
    found = next((each for each in listed if (each.id, each.state) == (known.id, "stopped")), None)
    with contextlib.suppress(CloudError):  # the guard tells the same at its next boot
        return await tracked.call(place, lambda cloud: cloud.farewell(found)) if found else None
    return None
