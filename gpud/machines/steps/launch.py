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
from gpud.machines.boot_source import KeptDisk, NamedImage, Origin, origin_of, wish_of
from gpud.machines.handle import Tracked
from gpud.machines.model import (
    LAUNCH_CALLED_OFF,
    Attempt,
    Failure,
    Machine,
    Note,
    Place,
    StartRequest,
)
from gpud.machines.observe import accept_launch
from gpud.machines.observed import Step
from gpud.machines.requests import end_round, give_up, keep_waiting, note_refusal
from gpud.machines.steps.disk_copy import copy_disk
from gpud.machines.tag_record import launch_memo
from gpud.offers.advice import describe_offer, describe_passed_over, quota_advice
from gpud.offers.compatibility import with_known
from gpud.offers.market import RECENT_CHECK_S, Choice, Search, Wish
from gpud.util.durations import format_duration
from gpud.util.wording import dollars
from pricing.advice import what_to_relax
from pricing.offers import Offer

THROTTLED_TRIES = 5


async def search_for(tracked: Tracked, request: StartRequest) -> tuple[Origin, Search]:
    machine, world = tracked.machine, tracked.world
    for name, account in request.accounts.items():
        await world.market.book.stock(await tracked.open_cloud(Place(name, account, "")))
    origin = origin_of(world, machine)
    return origin, Search(
        wish=wish_of(world, machine, origin, request.accounts),
        accounts=request.accounts,
        began_at=request.round_at,
        checked_since=request.round_at - RECENT_CHECK_S,
        ceiling=machine.ceiling,
        accepted_price=machine.terms.accepted_price,
    )


async def launch(tracked: Tracked) -> None:
    machine, world = tracked.machine, tracked.world
    request = machine.request
    assert request
    if machine.disk and world.accounts.keeping.awaits_listings():
        tracked.pause(Step.LAUNCH, tracked.seen.poll_s)
        return
    if machine.adoption:
        cause = "Its VM has gone, and gpud makes no other for an adopted one."
        give_up(tracked, request, Failure("other", cause))
        return
    try:
        origin, search = await search_for(tracked, request)
    except NotFound as error:
        give_up(tracked, request, Failure("other", str(error)))
        return
    choice = await world.market.choose(search)
    if machine.request is not request:
        return  # the user changed their mind while prices were read
    if choice.best is None:
        end_round(tracked, request, nothing_left(tracked, request, search, choice))
        return
    offer = choice.best.offer
    try:
        image = await _image_for(tracked, origin, offer)
    except FINAL_ERRORS as error:
        world.market.note_refusal(offer, Invalid(str(error)))
        tracked.commit(note_refusal(machine, offer.region, error))
        return
    now = world.clock()
    if image is None or machine.request is not request or now >= request.expires_at:
        return
    if objection := world.budget_objection(machine, offer):
        give_up(tracked, request, Failure("other", objection))
        return

    free_disk_gb = 0 if machine.disk else machine.free_disk_gb
    facts = with_known(image, origin.facts(offer))
    machine.attempt = Attempt(
        place=Place(offer.cloud, request.accounts[offer.cloud], offer.region),
        called_at=now,
        move=request.move,
        facts=facts,
        spec=LaunchSpec(
            offer=offer,
            tags=machine.tags(str(uuid.uuid4()), machine.generation + 1),
            free_disk_gb=free_disk_gb,
            public_key=world.public_key,
            policy=machine.policy,
            asked_at=now,
            image_id=image.id or None,
            disk_gb=image.size_gb + free_disk_gb if image.size_gb and free_disk_gb else None,
            memo=launch_memo(machine, offer, facts, world.accounts.keeping.claim()),
            group=machine.group,
            keeps_policy=bool(machine.unread and machine.disk),
        ),
    )
    request.copying_to = None
    machine.fees = world.market.book.fees[offer.cloud]
    machine.on_demand_price = world.market.book.on_demand_price(offer)
    machine.choice = f"{describe_offer(offer)}, the best match"
    if choice.passed_over:
        machine.choice += f" after {describe_passed_over(choice.passed_over)}"
    tracked.commit(Note("attempt", f"trying {describe_offer(offer)}"))
    await _send(tracked, machine.attempt, in_doubt_since=None)


async def _image_for(tracked: Tracked, origin: Origin, offer: Offer) -> Image | None:
    """None while it is being copied to the offer's region. The default image has no id."""
    region, images = offer.region, tracked.world.images
    if isinstance(origin, KeptDisk):
        copies = origin.disk.copies
        image = copies[region].ready_image if region in copies else None
        image = image or await copy_disk(tracked, origin.disk, region)
    elif isinstance(origin, NamedImage):
        images.want_in(origin.saved, region)
        image, copies = await images.advance(origin.saved, region), origin.saved.copies
    else:
        return origin.facts(offer)
    if image is None and (request := tracked.machine.request) and region in copies:
        request.copying_to = region
        keep_waiting(tracked, Step.LAUNCH, copies[region].asked_at)
    return image


async def resend(tracked: Tracked) -> None:
    attempt = tracked.machine.attempt
    assert attempt
    in_doubt_since, attempt.called_at = attempt.called_at, tracked.world.clock()
    tracked.commit()
    await _send(tracked, attempt, in_doubt_since)


async def _send(tracked: Tracked, attempt: Attempt, in_doubt_since: float | None) -> None:
    machine, world = tracked.machine, tracked.world
    try:
        instance = await tracked.call(attempt.place, lambda cloud: cloud.launch(attempt.spec))
    except OutcomeUnknown:
        attempt.called_at = world.clock()
        tracked.commit()
        raise
    except CloudError as error:
        # A repeat that fails on the way, as on a login, says nothing about the first call.
        if in_doubt_since is not None and not isinstance(error, NoCapacity | QuotaExceeded):
            attempt.called_at = in_doubt_since
            tracked.commit()
            raise
        _write_off(machine, attempt)
        # A region that cannot be reached looks throttled for ever, and must not hold up the rest.
        setback = tracked.seen.setbacks.get(Step.LAUNCH)
        if isinstance(error, Throttled) and not (setback and setback.count >= THROTTLED_TRIES):
            tracked.commit()
            raise
        request, disk, region = machine.request, machine.disk, attempt.place.region
        if isinstance(error, NotFound) and disk and request and not request.has_recopied:
            request.has_recopied = True
            if not (disk.is_parked and region == disk.place.region):  # all that is left of it
                gc.discard_copy(machine, disk, region)
                tracked.commit(Note("disk", f"the copy of its disk has gone: {error}"))
                return
        world.market.note_refusal(attempt.spec.offer, error)
        tracked.commit(note_refusal(machine, attempt.spec.offer.zone, error))
    else:
        tracked.commit(accept_launch(machine, attempt, instance, world.clock()))
    finally:
        tracked.stir()


async def drop_attempt(tracked: Tracked) -> None:
    attempt = tracked.machine.attempt
    assert attempt
    _write_off(tracked.machine, attempt)
    gc.doubt(tracked.machine, attempt.place, tracked.world.clock())
    tracked.commit(Note("refused", f"{attempt.spec.offer.zone}: the launch never took place"))


def _write_off(machine: Machine, attempt: Attempt) -> None:
    machine.attempt = machine.choice = machine.stop = None
    if not (machine.request or machine.disk):
        machine.failure = machine.failure or LAUNCH_CALLED_OFF
    gc.discard(machine, attempt.spec.tags.token, attempt.place, is_billed=False)


def nothing_left(
    tracked: Tracked, request: StartRequest, search: Search, choice: Choice
) -> Failure:
    if not choice.passed_over:
        offers = tracked.world.market.offers(search.accounts)
        relax = what_to_relax(offers, search.wish.requirements)
        return Failure("other", f"No offer matches. {relax}")
    assert search.ceiling is not None
    dearer = [each for each in choice.passed_over if each.offer.price_per_hour > search.ceiling]
    parts = [f"No offer could be launched: {describe_passed_over(choice.passed_over)}."]
    if request.refusals:
        parts.append(f"The last refusal: {request.refusals[-1].rstrip('.')}.")
    if advice := quota_advice(tracked.world.market, search.wish):
        parts.append(advice)
    if advice := elsewhere(tracked, search.wish):
        parts.append(advice)
    advice = "Add --wait 1h to wait for room"
    if dearer:
        offer = dearer[0].offer
        advice += f", or --max-price {offer.price_per_hour:g} to allow {describe_offer(offer)}"
    return Failure("no_capacity", " ".join(parts), f"{advice}.")


def elsewhere(tracked: Tracked, wish: Wish) -> str | None:
    """For a machine that is stuck in its region: the best other one, and the way to its files."""
    machine, world = tracked.machine, tracked.world
    if machine.disk is None or machine.adoption:
        return None
    anywhere = replace(wish, requirements=replace(wish.requirements, regions=(), max_price=None))
    usable = (each.offer for each in world.market.ranked(anywhere) if not each.skipped)
    rescue = f"To reach its files on a CPU machine: `gpud move {machine.name} --gpu none`."
    offer = next((each for each in usable if each.region not in wish.requirements.regions), None)
    if offer is None:
        return rescue
    once, seconds = origin_of(world, machine).copy_cost(offer.region) or (0, 0)
    return (
        f"Elsewhere there is {describe_offer(offer)}, for {dollars(once)} and roughly "
        f"{format_duration(seconds)} of copying: `gpud move {machine.name} --region "
        f"{offer.region}`. {rescue}"
    )
