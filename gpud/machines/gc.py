"""Garbage collection: decides which of a machine's resources are leftovers, and which go first.

Unless the machine is being removed, a resource goes only if its token was discarded or retired.
"""

from collections.abc import Iterable
from typing import get_args

from msgspec.structs import replace

from gpud.clouds.interface import Resource, ResourceKind
from gpud.machines.model import Disk, Machine, Place

TOKENS_KEPT = 200
LOST_LAUNCH_WAIT_S = 20 * 60

_DELETION_ORDER = get_args(ResourceKind)
COMPUTE = ("request", "instance")
SHARED_BY_ATTEMPTS = ("network", "firewall", "identity")


def discard(machine: Machine, token: str, place: Place, is_billed: bool = True) -> None:
    """Marks every resource with this token for deletion."""
    cleanup = machine.cleanup
    earlier = cleanup.discarded if cleanup.billed_places else cleanup.discarded[-TOKENS_KEPT:]
    cleanup.discarded = [*earlier, token]
    if is_billed and place not in cleanup.billed_places:
        cleanup.billed_places.append(place)
    schedule_cleanup(machine, place)


def discard_copies(machine: Machine, disk: Disk, regions: Iterable[str]) -> None:
    for region in list(regions):
        if copy := disk.copies.pop(region, None):
            discard(machine, copy.token, replace(disk.place, region=region))


def discard_old_disk(machine: Machine, disk: Disk) -> None:
    machine.old_disks.remove(disk)
    discard_copies(machine, disk, disk.copies)
    discard(machine, disk.token, disk.place)


def places_of(machine: Machine) -> list[Place]:
    """Returns every region where a billed resource of the machine may be."""
    cleanup = machine.cleanup
    places = [*filter(None, [machine.place]), *cleanup.lost_launches, *cleanup.billed_places]
    for disk in machine.disks:
        places += [disk.place, *(replace(disk.place, region=region) for region in disk.copies)]
    return places


def retire(machine: Machine, token: str, place: Place) -> None:
    """Marks an instance, and any request that could relaunch it, for deletion. Its disk stays."""
    machine.cleanup.retired = [*machine.cleanup.retired, token][-TOKENS_KEPT:]
    schedule_cleanup(machine, place)


def note_lost_launch(machine: Machine, place: Place, now: float) -> None:
    """Schedules one more search, much later, for a launch that was never seen."""
    machine.cleanup.lost_launches = [*without(machine.cleanup.lost_launches, place), place]
    machine.cleanup.lost_launches_until = now + LOST_LAUNCH_WAIT_S


def without(places: list[Place], place: Place) -> list[Place]:
    return [each for each in places if each != place]


def still_unlisted(
    unlisted: dict[str, float], resources: list[Resource], called_since: float
) -> dict[str, float]:
    """Returns the copies requested so recently that their absence from a listing means nothing."""
    listed = {each.tags.token for each in resources}
    return {
        token: at for token, at in unlisted.items() if token not in listed and at > called_since
    }


def schedule_cleanup(machine: Machine, place: Place) -> None:
    if place not in machine.cleanup.places:
        machine.cleanup.places.append(place)


def leftovers_to_delete(
    machine: Machine, place: Place, resources: list[Resource]
) -> list[Resource]:
    return [each for each in resources if _is_leftover(machine, place, each)]


def compute_of(machine: Machine, token: str, resources: list[Resource]) -> list[Resource]:
    own = (each for each in resources if _belongs_to(machine, each))
    return [each for each in own if each.tags.token == token and each.kind in COMPUTE]


def first_to_go(resources: list[Resource]) -> list[Resource]:
    """Picks one kind, as a spot request would replace its instance, which holds its disk."""
    first = min((each.kind for each in resources), key=_DELETION_ORDER.index, default=None)
    return [each for each in resources if each.kind == first]


def _belongs_to(machine: Machine, resource: Resource) -> bool:
    return (resource.tags.owner, resource.tags.machine_id) == (machine.owner, machine.id)


def _is_leftover(machine: Machine, place: Place, resource: Resource) -> bool:
    if machine.adoption or not _belongs_to(machine, resource):
        return False
    if machine.removing:
        return True
    if resource.kind in SHARED_BY_ATTEMPTS:
        return place != machine.place or not (machine.instance or machine.disk)
    token, cleanup = resource.tags.token, machine.cleanup
    return token in cleanup.discarded or (token in cleanup.retired and resource.kind in COMPUTE)
