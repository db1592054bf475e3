"""Decides which of an owner's resources are leftovers, and what each costs. It does no I/O."""

from collections.abc import Mapping

from gpud.clouds.interface import Resource
from gpud.images.model import SavedImage
from gpud.machines import gc
from gpud.machines.model import ADOPTED_PREFIX, Machine, Place
from gpud.machines.steps.drift import unknown_copies
from gpud.recovery.survey import Survey
from pricing.offers import HOURS_PER_MONTH, Fees

HOLDS_WORK = ("instance", "disk", "snapshot", "image")


def leftovers_in(
    survey: Survey, machines: Mapping[str, Machine], images: Mapping[str, SavedImage]
) -> list[Resource]:
    """Read the records after the survey, because a token is stored before its resource exists."""
    sources = (image.source for image in images.values() if image.is_under_way)
    being_saved = {source.disk_token for source in sources if source}

    def is_needed(resource: Resource) -> bool:
        record_id = resource.tags.machine_id
        if record_id.startswith(ADOPTED_PREFIX) or resource.tags.token in being_saved:
            return True
        if machine := machines.get(record_id):
            is_sole_copy = unknown_copies(machine, [resource]) and not _has_disk(machine, survey)
            place = survey.place(resource.region)
            return bool(is_sole_copy) or _machine_needs(machine, place, resource)
        if record_id in images:
            image = images[record_id]
            tokens = {*image.dropped, *image.unlisted, *(c.token for c in image.copies.values())}
            return resource.tags.token in tokens
        return False

    return [each for each in survey.resources if not is_needed(each)]


def is_ahead_of(machine: Machine, resource: Resource) -> bool:
    """Whether the resource is from a later launch than the record knows, as after a restore."""
    tags, attempt = resource.tags, machine.attempt
    is_known = tags.token in machine.cleanup.discarded or (attempt and attempt.spec.tags == tags)
    is_later = tags.generation > machine.launch.generation and not is_known
    return is_later and resource.kind in ("instance", "disk", "image")


def _has_disk(machine: Machine, survey: Survey) -> bool:
    """Whether the cloud still has the recorded disk, or a copy of it."""
    tokens = machine.disk.tokens if machine.disk else set()
    return any(x.kind in HOLDS_WORK and x.tags.token in tokens for x in survey.resources)


def _machine_needs(machine: Machine, place: Place, resource: Resource) -> bool:
    if machine.attempt or machine.goal or machine.launch.missing_since:
        return True
    token, cleanup = resource.tags.token, machine.cleanup
    if place in (*cleanup.places, *cleanup.lost_launches):
        return True
    if resource.tags.generation > machine.launch.generation and token not in cleanup.discarded:
        return True
    if resource.kind in gc.SHARED_BY_ATTEMPTS:
        return place == machine.place
    if machine.instance and machine.instance.tags.token == token:
        return True
    if resource.kind in gc.COMPUTE:
        return False
    return token in cleanup.unlisted or any(token in disk.tokens for disk in machine.disks)


def monthly_cost(resource: Resource, fees: Fees, compute_per_hour: float | None) -> float | None:
    """Returns None if the cost is unknown. For a snapshot it is an upper bound."""
    per_hour: float | None = 0
    if resource.kind == "instance":
        per_hour = compute_per_hour
    elif resource.kind == "address":
        per_hour = fees.ip_per_hour
    elif resource.size_gb is None:
        per_hour = None if resource.kind in ("disk", "snapshot") else 0
    elif resource.kind == "disk":
        per_hour = fees.disk_per_hour(resource.size_gb)
    elif resource.kind in HOLDS_WORK:
        per_hour = fees.snapshot_per_hour(resource.size_gb)
    return None if per_hour is None else round(per_hour * HOURS_PER_MONTH, 2)
