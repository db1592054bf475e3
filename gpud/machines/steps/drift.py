"""The steps that record what a person did in the cloud's console: a resize, or a deletion."""

import math

from msgspec.structs import replace

from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.interface import Resource
from gpud.machines import gc
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Copy, Disk, Event, Failure, Machine, ParkRequest, Place
from gpud.machines.observed import Step
from gpud.machines.services import Services
from gpud.offers.advice import describe_offer
from gpud.policy.stop_reasons import StopReason
from pricing.offers import Market, Offer, Requirements

UNPRICED = "no price list has it"
_NO_SHAPE = (None, 0, 0, 0, 0)


def unpriced_offer(place: Place, zone: str, instance_type: str, market: Market) -> Offer:
    return Offer(place.cloud, place.region, zone, instance_type, market, 0, 0, UNPRICED, *_NO_SHAPE)


async def find_offer(services: Services, place: Place, like: Offer) -> Offer | None:
    """Finds the offer with the same type and market, preferring the same zone."""
    book, accounts = services.market.book, services.accounts
    await book.load(await accounts.of(place.cloud, place.account), wait_s=0)
    if cached := book.regions(place.cloud).get(place.region):
        offers = cached.offers
    else:
        offers = await accounts.call_in(place, lambda c: c.required.pricing.offers(place.region))
    same = [o for o in offers if (o.instance_type, o.market) == (like.instance_type, like.market)]
    best = max(same, key=lambda offer: offer.zone == like.zone, default=None)
    return best and replace(best, zone=like.zone)


def needs_of(offer: Offer) -> Requirements:
    return Requirements(gpu=offer.gpu, gpu_count=math.ceil(offer.gpu_count), market=offer.market)


async def find_price(handle: MachineHandle) -> None:
    """Looks up the price of an instance that was resized or recovered."""
    machine, services = handle.machine, handle.services
    old, place, instance = machine.offer, machine.place, machine.instance
    assert old and place
    like, is_resized = old, machine.is_resized
    if instance and is_resized:
        kind, market = instance.instance_type or old.instance_type, instance.market or old.market
        like = replace(old, instance_type=kind, market=market)
    offer = await find_offer(services, place, like)
    if machine.offer is not old:
        return
    machine.offer = offer or replace(like, priced_at=services.clock(), source=UNPRICED)
    machine.launch.on_demand_price = services.market.book.on_demand_price(machine.offer)
    if offer and (is_resized or not machine.spec.accepted_price):
        # A person chose this type, so it sets the requirements and the price from now on.
        kept = {key: getattr(machine.spec.requirements, key) for key in ("regions", "max_price")}
        machine.spec.requirements = replace(needs_of(offer), **kept)
        # A start that was agreed at the old price keeps that price as its limit.
        if not (machine.request and machine.spec.accepted_price):
            machine.spec.accepted_price = offer.price_per_hour
    if not is_resized:
        handle.commit()
    elif offer:
        machine.launch.choice = f"{describe_offer(offer)}, chosen outside gpud"
        handle.commit(Event("disk", f"resized outside gpud, to {describe_offer(offer)}"))
    else:
        resized = f"It was resized outside gpud, to {like.instance_type}"
        handle.commit(Event("alert", f"{resized}. As {UNPRICED}, it is counted at its old price."))


async def refresh_disk(handle: MachineHandle) -> None:
    """Checks that a disk with no instance still exists, which no listing of instances shows."""
    machine, observed, services = handle.machine, handle.observed, handle.services
    disk = machine.disk
    assert disk
    await handle.open_cloud(disk.place)
    asked_at, resources = await services.listings.resources(disk.place, machine.owner)
    observed.disk_listed_at = asked_at
    is_there = machine.disk is not disk or _is_there(disk, resources)
    if is_there or await _find_parked_copy(handle, disk, resources):
        observed.disk_missing_since = None
        return
    observed.disk_missing_since = observed.disk_missing_since or asked_at
    if asked_at - observed.disk_missing_since <= 5 * observed.listing_lag_s:
        handle.pause(Step.REFRESH_DISK, max(observed.listing_lag_s, observed.poll_s))
        return
    observed.disk_missing_since = None
    if not (machine.request or machine.wants_park):  # Their own steps report what they find.
        handle.commit(Event("alert", _lose_disk(machine, disk)))


def unknown_copies(machine: Machine, resources: list[Resource]) -> list[Resource]:
    """Finds copies that the record does not name, as when the database predates a parking."""
    return [
        each
        for each in resources
        if each.kind in ("image", "snapshot")
        and each.tags.machine_id == machine.id
        and each.tags.generation >= machine.launch.generation
        and each.tags.token not in machine.known_tokens
    ]


async def _find_parked_copy(handle: MachineHandle, disk: Disk, resources: list[Resource]) -> bool:
    machine, region = handle.machine, disk.place.region
    images = [each for each in unknown_copies(machine, resources) if each.kind == "image"]
    if not (found := max(images, key=lambda each: each.tags.generation, default=None)):
        return False
    try:
        image = await handle.call(
            disk.place, lambda cloud: cloud.required.images.find_image(region, found.id)
        )
    except (Invalid, NotFound):
        return False
    if machine.disk is not disk or not image.ready:
        return False
    now = handle.clock()
    disk.copies = {region: Copy(token=found.tags.token, asked_at=now, image=image)}
    disk.is_parked, machine.launch.generation = True, found.tags.generation
    kind = machine.status.stop_reason.kind if machine.status.stop_reason else "other"
    machine.status.stop_reason = StopReason(kind, "it is parked")
    machine.status.failure, machine.status.has_missed_pull = None, True
    machine.drop_goal(ParkRequest)
    handle.commit(Event("disk", "its disk has gone, and the cloud has a copy of it: it is parked"))
    return True


def _is_there(disk: Disk, resources: list[Resource]) -> bool:
    copy = disk.copies.get(disk.place.region)
    token = copy.token if disk.is_parked and copy else disk.token
    kinds = ("image", "snapshot") if disk.is_parked else ("disk",)
    return any(each.tags.token == token and each.kind in kinds for each in resources)


def _lose_disk(machine: Machine, disk: Disk) -> str:
    """Drops the disk from the record but deletes nothing, leaving what turns up to `gpud sweep`."""
    lost = "Its disk was deleted outside gpud"
    if disk.is_parked:
        disk.copies.pop(disk.place.region, None)
    if region := next((name for name, copy in disk.copies.items() if copy.ready_image), None):
        disk.place = disk.place if disk.is_saved else replace(disk.place, region=region)
        disk.is_parked = True
        return f"{lost}. A copy of it is left, from which it can start."
    machine.disk = machine.old_disks.pop() if machine.old_disks else None
    if machine.disk:
        return f"{lost}. It has the one before it again, which lacks any later work."
    gc.schedule_cleanup(machine, disk.place)
    advice = f"`gpud {'release' if machine.adoption else 'rm'} {machine.name}` forgets it."
    machine.status.failure = Failure("no_disk", f"{lost}.", advice)
    return str(machine.status.failure)
