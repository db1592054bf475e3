"""The steps that give a machine a new instance."""

import uuid

from msgspec.structs import replace

from gpud.clouds.errors import (
    CloudError,
    Invalid,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    QuotaExceeded,
    Throttled,
)
from gpud.clouds.interface import Image, LaunchSpec
from gpud.images.controller import FINAL_ERRORS
from gpud.machines import gc
from gpud.machines.boot_source import BootSource, KeptDisk, NamedImage, boot_source_of, query_for
from gpud.machines.handle import MachineHandle
from gpud.machines.model import (
    LAUNCH_CALLED_OFF,
    Attempt,
    Event,
    Failure,
    Machine,
    Place,
    StartRequest,
)
from gpud.machines.observe import accept_launch
from gpud.machines.observed import Step
from gpud.machines.requests import end_round, give_up, keep_waiting, note_refusal
from gpud.machines.steps.disk_copy import copy_disk
from gpud.machines.tag_record import launch_tag_record
from gpud.offers.advice import describe_offer, describe_passed_over, quota_advice
from gpud.offers.compatibility import with_known
from gpud.offers.market import RECENT_CHECK_S, Choice, OfferQuery, OfferSearch
from gpud.util.durations import format_duration
from gpud.util.wording import dollars
from pricing.advice import what_to_relax
from pricing.offers import Offer

THROTTLED_TRIES = 5


async def search_for(
    handle: MachineHandle, request: StartRequest
) -> tuple[BootSource, OfferSearch]:
    machine, services = handle.machine, handle.services
    for name, account in request.accounts.items():
        await services.market.book.load(await handle.open_cloud(Place(name, account, "")))
    boot_source = boot_source_of(services, machine)
    return boot_source, OfferSearch(
        query=query_for(services, machine, boot_source, request.accounts),
        accounts=request.accounts,
        began_at=request.round_at,
        checked_since=request.round_at - RECENT_CHECK_S,
        ceiling=machine.ceiling,
        accepted_price=machine.terms.accepted_price,
    )


async def launch(handle: MachineHandle) -> None:
    machine, services = handle.machine, handle.services
    request = machine.request
    assert request
    if machine.disk and services.awaits_listings():
        handle.pause(Step.LAUNCH, handle.observed.poll_s)
        return
    if machine.adoption:
        cause = "Its VM has gone, and gpud makes no other for an adopted one."
        give_up(handle, request, Failure("other", cause))
        return
    try:
        boot_source, search = await search_for(handle, request)
    except NotFound as error:
        give_up(handle, request, Failure("other", str(error)))
        return
    choice = await services.market.choose(search)
    if machine.request is not request:
        return  # The user changed their mind while prices were read.
    if choice.best is None:
        end_round(handle, request, nothing_left(handle, request, search, choice))
        return
    offer = choice.best.offer
    try:
        image = await _image_for(handle, boot_source, offer)
    except FINAL_ERRORS as error:
        services.market.note_refusal(offer, Invalid(str(error)))
        handle.commit(note_refusal(machine, offer.region, error))
        return
    now = services.clock()
    if image is None or machine.request is not request or now >= request.expires_at:
        return
    if objection := services.budget_objection(machine, offer):
        give_up(handle, request, Failure("other", objection))
        return

    free_disk_gb = 0 if machine.disk else machine.spec.free_disk_gb
    facts = with_known(image, boot_source.facts(offer))
    machine.attempt = Attempt(
        place=Place(offer.cloud, request.accounts[offer.cloud], offer.region),
        called_at=now,
        move=request.move,
        facts=facts,
        spec=LaunchSpec(
            offer=offer,
            tags=machine.tags(str(uuid.uuid4()), machine.launch.generation + 1),
            free_disk_gb=free_disk_gb,
            public_key=services.public_key,
            policy=machine.spec.policy,
            asked_at=now,
            image_id=image.id or None,
            disk_gb=image.size_gb + free_disk_gb if image.size_gb and free_disk_gb else None,
            memo=launch_tag_record(machine, offer, facts, services.accounts.leadership.claim()),
            group=machine.purpose.group,
            keeps_policy=bool(machine.unread and machine.disk),
        ),
    )
    request.copying_to = None
    machine.launch.fees = services.market.book.fees[offer.cloud]
    machine.launch.on_demand_price = services.market.book.on_demand_price(offer)
    machine.launch.choice = f"{describe_offer(offer)}, the best match"
    if choice.passed_over:
        machine.launch.choice += f" after {describe_passed_over(choice.passed_over)}"
    handle.commit(Event("attempt", f"trying {describe_offer(offer)}"))
    await _send(handle, machine.attempt, unsettled_since=None)


async def _image_for(handle: MachineHandle, boot_source: BootSource, offer: Offer) -> Image | None:
    """Returns None while the image is being copied to the region. The default image has no id."""
    region, images = offer.region, handle.services.images
    if isinstance(boot_source, KeptDisk):
        copies = boot_source.disk.copies
        image = copies[region].ready_image if region in copies else None
        image = image or await copy_disk(handle, boot_source.disk, region)
    elif isinstance(boot_source, NamedImage):
        images.want_in(boot_source.saved, region)
        image, copies = await images.advance(boot_source.saved, region), boot_source.saved.copies
    else:
        return boot_source.facts(offer)
    if image is None and (request := handle.machine.request) and region in copies:
        request.copying_to = region
        keep_waiting(handle, Step.LAUNCH, copies[region].asked_at)
    return image


async def resend(handle: MachineHandle) -> None:
    attempt = handle.machine.attempt
    assert attempt
    unsettled_since, attempt.called_at = attempt.called_at, handle.clock()
    handle.commit()
    await _send(handle, attempt, unsettled_since)


async def _send(handle: MachineHandle, attempt: Attempt, unsettled_since: float | None) -> None:
    machine, services = handle.machine, handle.services
    try:
        instance = await handle.call(attempt.place, lambda cloud: cloud.launch(attempt.spec))
    except OutcomeUnknown:
        attempt.called_at = services.clock()
        handle.commit()
        raise
    except CloudError as error:
        # A repeat that fails early, as on a login, says nothing about the first call.
        if unsettled_since is not None and not isinstance(error, NoCapacity | QuotaExceeded):
            attempt.called_at = unsettled_since
            handle.commit()
            raise
        _discard_attempt(machine, attempt)
        # A region that cannot be reached looks throttled for ever, and must not hold up the rest.
        if isinstance(error, Throttled) and handle.observed.failures(Step.LAUNCH) < THROTTLED_TRIES:
            handle.commit()
            raise
        request, disk, region = machine.request, machine.disk, attempt.place.region
        if isinstance(error, NotFound) and disk and request and not request.has_recopied:
            request.has_recopied = True
            # A parked disk's own copy is all that is left of it, so it is never discarded.
            if not (disk.is_parked and region == disk.place.region):
                gc.discard_copies(machine, disk, [region])
                handle.commit(Event("disk", f"the copy of its disk has gone: {error}"))
                return
        services.market.note_refusal(attempt.spec.offer, error)
        handle.commit(note_refusal(machine, attempt.spec.offer.zone, error))
    else:
        handle.commit(accept_launch(machine, attempt, instance, services.clock()))
    finally:
        handle.invalidate()


async def drop_attempt(handle: MachineHandle) -> None:
    attempt = handle.machine.attempt
    assert attempt
    _discard_attempt(handle.machine, attempt)
    gc.note_lost_launch(handle.machine, attempt.place, handle.clock())
    handle.commit(Event("refused", f"{attempt.spec.offer.zone}: the launch never took place"))


def _discard_attempt(machine: Machine, attempt: Attempt) -> None:
    machine.attempt = machine.launch.choice = machine.stop = None
    if not (machine.request or machine.disk):
        machine.status.failure = machine.status.failure or LAUNCH_CALLED_OFF
    gc.discard(machine, attempt.spec.tags.token, attempt.place, is_billed=False)


def nothing_left(
    handle: MachineHandle, request: StartRequest, search: OfferSearch, choice: Choice
) -> Failure:
    if not choice.passed_over:
        offers = handle.services.market.offers(search.accounts)
        relax = what_to_relax(offers, search.query.requirements)
        return Failure("other", f"No offer matches. {relax}")
    assert search.ceiling is not None
    dearer = [each for each in choice.passed_over if each.offer.price_per_hour > search.ceiling]
    parts = [f"No offer could be launched: {describe_passed_over(choice.passed_over)}."]
    if request.refusals:
        parts.append(f"The last refusal: {request.refusals[-1].rstrip('.')}.")
    market, query = handle.services.market, search.query
    parts += filter(None, [quota_advice(market, query), elsewhere(handle, query)])
    advice = "Add --wait 1h to wait for room"
    if dearer:
        offer = dearer[0].offer
        advice += f", or --max-price {offer.price_per_hour:g} to allow {describe_offer(offer)}"
    return Failure("no_capacity", " ".join(parts), f"{advice}.")


def elsewhere(handle: MachineHandle, query: OfferQuery) -> str | None:
    """Advises the user of a stuck machine on the best other region, and on reaching its files."""
    machine, services = handle.machine, handle.services
    if machine.disk is None or machine.adoption:
        return None
    anywhere = replace(query, requirements=replace(query.requirements, regions=(), max_price=None))
    usable = (each.offer for each in services.market.ranked(anywhere) if not each.skipped)
    rescue = f"To reach its files on a CPU machine: `gpud move {machine.name} --gpu none`."
    offer = next((each for each in usable if each.region not in query.requirements.regions), None)
    if offer is None:
        return rescue
    once, seconds = boot_source_of(services, machine).copy_cost(offer.region) or (0, 0)
    return (
        f"Elsewhere there is {describe_offer(offer)}, for {dollars(once)} and roughly "
        f"{format_duration(seconds)} of copying: `gpud move {machine.name} --region "
        f"{offer.region}`. {rescue}"
    )
