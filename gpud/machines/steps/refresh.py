"""The step that asks the cloud about a machine's instance."""

import contextlib

from msgspec.structs import replace

from gpud.clouds.errors import CloudError, Invalid, NoCapacity, Throttled
from gpud.clouds.interface import Instance, StopRecord
from gpud.machines.decide import refresh_interval_s
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.machines.observe import apply_listing
from gpud.machines.observed import Step
from gpud.machines.steps.stop import GOING_DOWN_S, fail_stop_command


async def refresh(handle: MachineHandle) -> None:
    machine, observed, services = handle.machine, handle.observed, handle.services
    place = machine.place_to_watch
    assert place
    if not machine.provider.reports_state:
        _refresh_from_guard(handle)
        return
    await handle.open_cloud(place)
    now = services.clock()
    # Another machine's recent listing will do, unless this machine has changed since.
    recently = now - refresh_interval_s(machine, observed, now) / 2
    newer_than = max(observed.invalidated_at, observed.listed_at, recently)
    listing = await services.listings.get(place, machine.owner, newer_than)
    watched = machine.attempt.spec.offer if machine.attempt else machine.instance
    if listing.gap and (watched is None or watched.zone in listing.gap.zones):
        raise Throttled(str(listing.gap))
    listed = listing.by_machine.get(machine.id, [])
    if services.clock.check_against_cloud(max((x.stopped_at or 0 for x in listed), default=0)):
        return
    stop_record = await _read_stop_record(handle, listed)
    if listing.asked_at > services.clock():
        return  # The clock has been corrected meanwhile.
    if not observed.listed_at or Step.REFRESH in observed.retries:
        observed.online_since = services.clock()
    observed.listed_at = listing.asked_at
    events = apply_listing(machine, listed, stop_record, observed, services.clock())
    handle.commit(*events)

    kinds = {event.kind for event in events}
    if machine.offer and "refused" in kinds:
        latest = (each for each in listed if each.tags.generation == machine.launch.generation)
        failure = next((each.boot_failure for each in latest if each.boot_failure), None)
        services.market.note_refusal(machine.offer, Invalid(failure) if failure else NoCapacity())
    if machine.offer and "preempted" in kinds:
        services.market.book.cache.count_failure(machine.offer, services.clock())
    if kinds & {"stopped", "preempted"}:
        handle.is_left_alone = False
        services.market.book.invalidate_quotas(place.cloud, place.region)


async def _read_stop_record(handle: MachineHandle, listed: list[Instance]) -> StopRecord | None:
    """Reads why the instance stopped, if it has just stopped and gpud did not ask for that."""
    machine = handle.machine
    known, place = machine.instance, machine.place
    if not (known and place) or known.state == "stopped" or machine.stop:
        return None
    found = next((each for each in listed if (each.id, each.state) == (known.id, "stopped")), None)
    with contextlib.suppress(CloudError):  # The guard reports the same at its next boot.
        return await handle.call(place, lambda cloud: cloud.stop_record(found)) if found else None
    return None


def _refresh_from_guard(handle: MachineHandle) -> None:
    """Infers the state of a machine that no API lists from whether its guard answers.

    Silence alone proves nothing, so the machine counts as stopped only after its stop command.
    """
    machine, observed, now = handle.machine, handle.observed, handle.clock()
    instance, stop = machine.instance, machine.stop
    assert instance
    observed.online_since, observed.listed_at = observed.online_since or now, now
    events = []
    if instance.state == "stopped":
        machine.stop = None
        if observed.live_report:
            machine.instance, machine.status.since = replace(instance, state="running"), now
            events.append(Event("started", "it answers again"))
    elif stop and stop.accepted_at and observed.link_error:
        machine.instance, machine.status.since = replace(instance, state="stopped"), now
        machine.stop = None
        text = f"{stop.reason}; its stop command ran, and it no longer answers"
        machine.status.stop_reason = replace(stop.reason, text=text)
        events.append(Event("stopped", f"stopped: {machine.status.stop_reason}"))
    elif stop and stop.accepted_at and now - stop.accepted_at > GOING_DOWN_S:
        events.append(fail_stop_command(handle, "its stop command ran, and it still answers"))
    if machine.request:
        machine.request.accepted = True
    handle.commit(*events)
