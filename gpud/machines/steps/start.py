"""The steps from a stopped or just launched instance to a ready machine."""

from msgspec.structs import replace

from gpud.clouds.errors import CloudError, NoCapacity, OutcomeUnknown, QuotaExceeded, Throttled
from gpud.machines import evidence
from gpud.machines.decide import BOOT_DEADLINE_S, gpu_problem
from gpud.machines.handle import MachineHandle
from gpud.machines.health import describe_link_error
from gpud.machines.host_keys import find_host_keys
from gpud.machines.model import Event, Failure, StartRequest, StopRequest
from gpud.machines.observed import Step
from gpud.machines.requests import START_WINDOW_S, end_round, give_up, note_refusal
from gpud.machines.steps.launch import elsewhere, search_for
from gpud.offers.advice import describe_offer
from gpud.offers.market import RECENT_CHECK_S, may_go_unchecked
from gpud.policy.stop_reasons import StopReason
from gpud.runtime.backoff import poll_pause_s
from gpud.util.durations import format_duration
from gpud.util.wording import hourly


async def start(handle: MachineHandle) -> None:
    machine, clock = handle.machine, handle.clock
    request, place, instance = machine.request, machine.place, machine.instance
    assert request and place and instance
    if request.is_stranded:
        await _find_room(handle, request)
        return
    objection = await price_objection(handle, request)
    if machine.request is not request or clock() >= request.expires_at:
        return
    if objection:
        end_round(handle, request, Failure("other", objection))
        return

    earlier_call_at, machine.launch.start_called_at = machine.launch.start_called_at, clock()
    request.started = True
    handle.commit()
    try:
        await handle.call(place, lambda cloud: cloud.start(instance))
    except OutcomeUnknown:
        raise
    except CloudError as error:
        machine.launch.start_called_at = earlier_call_at
        if isinstance(error, Throttled):
            handle.commit()
            raise
        request.is_stranded = isinstance(error, NoCapacity | QuotaExceeded)
        handle.commit(note_refusal(machine, instance.zone, error))
        if not request.is_stranded:
            cause = f"It could not start, and its disk is kept: {error}"
            give_up(handle, request, Failure("other", cause))
    else:
        request.accepted = True
        machine.launch.start_called_at = machine.status.since = clock()
        handle.commit(Event("started", f"starting {instance.short_id}"))
    finally:
        handle.invalidate()


async def _find_room(handle: MachineHandle, request: StartRequest) -> None:
    """The instance's zone is full. This moves the disk only if another offer can be tried."""
    machine, market = handle.machine, handle.services.market
    instance = machine.instance
    assert instance and machine.offer
    market.note_refusal(machine.offer, NoCapacity())
    _, search = await search_for(handle, request)
    may_move = instance.disk_outlives and not machine.adoption
    other = (await market.choose(search)).best if may_move else None
    if machine.request is not request:
        return
    if other:
        request.replaces = instance.tags.token
        request.expires_at = max(request.expires_at, handle.clock() + START_WINDOW_S)
        handle.commit(Event("disk", f"moving its disk, to try {describe_offer(other.offer)}"))
        return
    refusal = request.refusals[-1].rstrip(".") if request.refusals else f"{instance.zone} is full"
    cause = f"It could not start, and its disk is kept: {refusal}."
    advice = f"Add --wait 1h to wait for room. {elsewhere(handle, search.query) or ''}"
    end_round(handle, request, Failure("no_capacity", cause, advice))


async def refresh_price(handle: MachineHandle, since: float) -> CloudError | None:
    """Updates the price of the machine's instance. Returns the error if the feed is down."""
    machine, book = handle.machine, handle.services.market.book
    offer, place = machine.offer, machine.place
    assert offer and place
    if not since < handle.price_checked_at <= handle.clock():
        try:
            current = await book.recheck(offer, place.account)
        except CloudError as error:
            return error
        handle.price_checked_at = handle.clock()
        if machine.offer is offer:
            machine.offer = next((each for each in current if each.key == offer.key), offer)
            handle.commit()
    return None


async def price_objection(handle: MachineHandle, request: StartRequest) -> str | None:
    machine = handle.machine
    error = await refresh_price(handle, since=request.round_at - RECENT_CHECK_S)
    assert machine.offer
    price, spec = machine.offer.price_per_hour, machine.spec
    if error and not may_go_unchecked(machine.offer, spec.requirements, spec.accepted_price):
        return f"Its price could not be checked against the limit: {error}"
    if objection := handle.services.budget_objection(machine, machine.offer):
        return objection
    if price > machine.ceiling:
        return (
            f"It now costs {hourly(price)}, above the limit of {hourly(machine.ceiling)}. "
            f"To accept that: gpud up {machine.name} --max-price {price:g}"
        )
    return None


async def pin_host_keys(handle: MachineHandle) -> None:
    machine = handle.machine
    earlier = machine.launch.host_keys
    keys = await find_host_keys(handle)
    machine.launch.host_keys = keys or machine.launch.host_keys
    handle.commit()
    if machine.launch.host_keys == earlier:
        waited_s = handle.clock() - machine.status.since
        handle.pause(Step.PIN_HOST_KEYS, poll_pause_s(handle.observed.poll_s, waited_s / 10))


async def mark_ready(handle: MachineHandle) -> None:
    machine, request, report = handle.machine, handle.machine.request, handle.observed.report
    assert request and report
    await evidence.set_baseline(handle)
    if machine.request is not request:
        return
    events = []
    if request.started:
        took = format_duration(handle.clock() - request.asked_at)
        answer = f"{report.gpus[0].name} answers" if report.gpus else "the guard answers"
        events.append(Event("ready", f"ready after {took}: {answer}"))
    machine.goal = machine.status.failure = None
    machine.status.used = machine.status.was_ready = True
    if machine.disk and (version := next((gpu.driver_version for gpu in report.gpus), None)):
        facts = machine.disk.facts
        driver = facts.driver if facts.driver in ("grid", "proprietary") else "standard"
        if machine.offer and machine.offer.driver == "proprietary":
            driver = "proprietary"
        machine.disk.facts = replace(facts, driver=driver, driver_version=version)
    if machine.place and events:
        handle.services.market.book.invalidate_quotas(machine.place.cloud, machine.place.region)
    handle.commit(*events)


async def fail_boot(handle: MachineHandle) -> None:
    machine, observed = handle.machine, handle.observed
    request, report = machine.request, observed.live_report
    assert request
    lacks_key = not (machine.launch.host_keys or machine.adoption)
    if machine.is_running and request.started and lacks_key:
        # Nobody has had access, and a disk that does not boot has no fail-safe to stop it.
        waited = format_duration(BOOT_DEADLINE_S)
        reason = StopReason("not_ready", f"it gave no host key within {waited}")
        machine.stop = StopRequest(asked_at=handle.clock(), reason=reason, force=True)
        retry = observed.retries.get(Step.PIN_HOST_KEYS)
        why = retry.message if retry else "Its image may not boot, or may not run cloud-init."
        cause = f"It is being stopped, as {reason}. Its disk is kept. {why}"
        give_up(handle, request, Failure("not_ready", cause))
        return
    if report is None:
        # The VM may be working unseen, so the decision to stop is left to its guard.
        problem = f"It was not reachable within {format_duration(BOOT_DEADLINE_S)}."
        if observed.link_error:
            problem = describe_link_error(machine, observed.link_error)
        advice = f"It is still billing: `gpud stop {machine.name}`."
        give_up(handle, request, Failure("not_ready", problem, advice))
        return
    problem = gpu_problem(machine, report) or "its guard is behind"
    reason, advice = StopReason("not_ready", f"its GPU does not answer: {problem}"), ""
    if request.started and report.activity != "busy":
        machine.stop = StopRequest(asked_at=handle.clock(), reason=reason)
        advice = "It is being stopped, and its disk is kept."
    give_up(handle, request, Failure("not_ready", f"It is not ready, as {reason}.", advice))
