"""Updates a machine's record from a listing. The cloud is the truth, and this does no I/O."""

from msgspec.structs import replace

from gpud.clouds.errors import Invalid
from gpud.clouds.interface import Instance, StopCause, StopRecord
from gpud.machines import gc
from gpud.machines.model import (
    Attempt,
    Disk,
    Event,
    Failure,
    Machine,
    ParkRequest,
    StartRequest,
    StopRequest,
)
from gpud.machines.observed import Observed
from gpud.machines.requests import note_refusal, start_request
from gpud.policy import stop_reasons
from gpud.policy.stop_reasons import StopReason
from gpud.util.durations import format_duration

CLOCK_SKEW_S = 5
WHOLE_BOOT_S = 5 * 60  # A VM that goes unwatched for longer may have been worked on.
SEEN_LATE_S = 5 * 60  # The event of a stop that is seen later than this says when the stop was.
MOST_RESTARTS = 3
RESTART_WINDOW_S = 30 * 60
LATEST_USEFUL_REPORT_S = 10 * 60

_REASONS: dict[StopCause | None, StopReason] = {
    "guest": stop_reasons.POWERED_OFF,
    "api": stop_reasons.OUTSIDE,
    "preempted": stop_reasons.PREEMPTED,
    "no_capacity": stop_reasons.NO_CAPACITY,
}


def accept_launch(machine: Machine, attempt: Attempt, instance: Instance, now: float) -> Event:
    machine.attempt = None
    machine.place = attempt.place
    machine.offer = attempt.spec.offer
    machine.instance = replace(instance, state="starting")
    launch, spec = machine.launch, attempt.spec
    launch.generation, launch.sent_at = spec.tags.generation, spec.asked_at
    launch.accepted_at = machine.status.since = now
    launch.host_keys, launch.public_key = (), spec.public_key
    launch.missing_since, launch.is_being_deleted = None, False
    launch.image = attempt.facts
    has_none = attempt.facts.driver in (None, "none")
    launch.needs_driver = machine.spec.wants_driver and has_none and bool(spec.offer.gpu)
    if machine.request:
        machine.request.started = machine.request.accepted = True
    if move := attempt.move:
        machine.spec.requirements = move.requirements
        machine.spec.accepted_price = move.accepted_price
    if machine.removing:
        gc.schedule_cleanup(machine, attempt.place)
    return Event("launched", f"launched {instance.short_id} in {instance.zone}")


def apply_listing(
    machine: Machine,
    listed: list[Instance],
    stop_record: StopRecord | None,
    observed: Observed,
    now: float,
) -> list[Event]:
    events = []
    is_late = any(x.tags.token in machine.cleanup.discarded and x.state != "gone" for x in listed)
    if is_late and machine.place_to_watch:
        gc.schedule_cleanup(machine, machine.place_to_watch)
    if attempt := machine.attempt:
        launched = next((each for each in listed if each.tags == attempt.spec.tags), None)
        if launched is None:
            return []
        events.append(accept_launch(machine, attempt, launched, now))
    known = machine.instance
    if known is None or (found := _find(machine, known, listed, observed)) is None:
        return events
    # An older stop record belongs to an earlier boot, however soon the next one followed.
    boot_began = max(machine.status.since - CLOCK_SKEW_S, machine.status.stopped_at or 0)
    if stop_record and stop_record.at > boot_began:
        machine.status.stop_record = stop_record
    if found.state != known.state and not machine.launch.is_being_deleted:
        machine.status.since = now
    machine.instance = found
    if found.state == "gone":
        return events + _note_gone(machine, known, found, observed, now)
    if found.state not in ("starting", "stopping"):  # A failed launch passes through both.
        _claim_disk(machine, found)
    if found.state == "stopped":
        return events + _note_stopped(machine, known, found, observed, now)
    if found.state == "halted" and machine.stop is None:
        machine.stop = StopRequest(asked_at=now, reason=stop_reasons.POWERED_OFF)
    if found.state == "running" and machine.stop is None:
        machine.launch.is_being_deleted = False  # A deletion was cut short, and it may be at work.
        machine.status.was_connection_refused = False
    if found.state in ("starting", "running") and machine.stop is None:
        if machine.is_being_replaced and not machine.launch.is_being_deleted:
            machine.drop_goal(StartRequest, ParkRequest)
            machine.status.failure = Failure("disk", "It is running, so its disk was not moved.")
            events.append(Event("failed", machine.status.failure.cause))
        elif machine.is_being_replaced:
            pass  # The instance is booting in the middle of its deletion, which goes on.
        elif machine.request:
            machine.request.accepted = True
        elif known.state == "stopped":
            machine.status.failure = None
            events.append(Event("started", "started outside gpud; its idle policy applies"))
    return events


def _find(
    machine: Machine, known: Instance, listed: list[Instance], observed: Observed
) -> Instance | None:
    """Returns the instance as listed, or None if the listing may only be lagging."""
    launch, found = machine.launch, next((each for each in listed if each.id == known.id), None)
    if found is None:
        launch.missing_since = launch.missing_since or observed.listed_at
        # Absence is weak evidence, unless it is gpud that is deleting the instance.
        patience_s = 0 if launch.is_being_deleted else 5 * observed.listing_lag_s
        # The clock may have been set while the daemon was off, so that time does not count.
        missing_s = observed.listed_at - max(launch.missing_since, observed.awake_since)
        if observed.live_report or (patience_s and missing_s < patience_s):
            return None
        found = replace(known, state="gone", cause=None)
    launch.missing_since = None
    if launch.start_called_at is not None:
        since_call_s = observed.listed_at - launch.start_called_at
        if found.state == "stopped" and since_call_s < observed.listing_lag_s:
            return None
        if machine.request and since_call_s > observed.listing_lag_s + WHOLE_BOOT_S:
            machine.request.accepted = True  # The instance may have run and stopped again, unseen.
        launch.start_called_at = None
    return found


def _claim_disk(machine: Machine, instance: Instance) -> None:
    """From its first boot, an instance's disk is the one that may hold the latest work."""
    token = instance.tags.token
    if machine.disk is None or machine.disk.token != token:
        if machine.disk:
            machine.old_disks.append(machine.disk)
        assert machine.place and machine.launch.image
        machine.disk = Disk(token=token, place=machine.place, facts=machine.launch.image)
    machine.disk.id = instance.disk_id or machine.disk.id
    machine.disk.size_gb = instance.disk_gb or machine.disk.size_gb


def _note_gone(
    machine: Machine, known: Instance, found: Instance, observed: Observed, now: float
) -> list[Event]:
    assert machine.place
    token = found.tags.token
    machine.instance = machine.launch.start_called_at = None
    machine.launch.host_keys = ()
    machine.status.has_missed_pull |= not machine.launch.is_being_deleted  # It may have run unseen.
    was_watched = now - machine.launch.sent_at < 5 * observed.listing_lag_s + WHOLE_BOOT_S
    if not was_watched and (found.cause or known.cause) != "no_capacity":
        _claim_disk(machine, known)
    if machine.disk and machine.disk.token == token:
        gc.retire(machine, token, machine.place)
        events = _note_stopped(machine, known, found, observed, now)
        fate = "its disk is kept" if known.disk_outlives else "its disk was set to go with it"
        return [*events, Event("disk", f"{found.short_id} is gone, and {fate}")]

    # The instance was watched and never seen to boot, so nobody can have logged in.
    gc.discard(machine, token, machine.place)
    gc.note_lost_launch(machine, machine.place, now)
    machine.stop = None
    if machine.request and found.cause != "api":
        machine.request.accepted = False
        ended = f"the cloud ended {found.short_id} before it booted"
        return [note_refusal(machine, found.zone, Invalid(found.boot_failure or ended))]
    machine.drop_goal(StartRequest)
    machine.status.failure = Failure("not_ready", f"{found.short_id} was deleted before it booted.")
    return [Event("failed", machine.status.failure.cause)]


def _note_stopped(
    machine: Machine, known: Instance, found: Instance, observed: Observed, now: float
) -> list[Event]:
    stop, request, status = machine.stop, machine.request, machine.status
    machine.stop = None
    is_old_news = known.state == "stopped" or (machine.launch.is_being_deleted and not stop)
    if is_old_news and not (request and request.accepted):
        if found.cause == "preempted" != known.cause:  # A cloud may give the cause minutes later.
            status.stop_reason, status.has_missed_pull = stop_reasons.PREEMPTED, True
        elif known.stopped_at and found.stopped_at and not machine.launch.is_being_deleted:
            status.has_missed_pull |= found.stopped_at != known.stopped_at  # It has run unseen.
        return []
    if request and found.cause == "no_capacity" and known.state != "running":
        request.accepted, request.is_stranded = False, True
        return [Event("refused", f"{found.zone}: the cloud found no room to start it")]
    cause = "preempted" if status.has_preemption_notice else found.cause or known.cause
    reason = _REASONS.get(cause, StopReason("other", "the cloud stopped it"))
    if found.boot_failure:
        reason = StopReason("not_ready", found.boot_failure)
    if status.stop_record and cause != "preempted":
        reason = status.stop_record.reason
    if stop and (stop.accepted_at is not None or cause != "preempted"):
        reason = stop.reason
    status.stop_reason = reason
    is_behind = observed.may_have_results or observed.transfer_problems
    was_pulled = stop and observed.pulled_at and not is_behind
    status.has_missed_pull = bool(machine.spec.policy.pull) and status.used and not was_pulled
    status.stopped_at = found.stopped_at or (status.stop_record.at if status.stop_record else None)
    status.failure, status.stop_record, status.has_preemption_notice = None, None, False
    was_preempted = reason.kind == "preempted"
    late_s = now - (status.stopped_at or now)
    when = f" {format_duration(late_s)} earlier" if late_s > SEEN_LATE_S else ""
    events = [Event("preempted" if was_preempted else "stopped", f"stopped{when}: {reason}")]

    was_busy = observed.busy_at is not None and now - observed.busy_at < LATEST_USEFUL_REPORT_S
    # A request starts one boot at most. If that boot is over, so is the request.
    if request and request.accepted:
        machine.goal = None
        status.failure = Failure("not_ready", f"It stopped before it was ready: {reason}.")
    elif was_preempted and was_busy and not (stop or machine.goal or machine.purpose.made_for):
        needs_replacing = not (machine.instance and found.can_start)
        events += [] if machine.adoption and needs_replacing else [_ask_for_restart(machine, now)]
    return events


def _ask_for_restart(machine: Machine, now: float) -> Event:
    assert machine.place
    if (restarts := machine.status.restarts) >= MOST_RESTARTS:
        told = f"preempted again after {MOST_RESTARTS} restarts, so it stays stopped"
        return Event("alert", told)
    machine.status.restarts += 1
    machine.goal = start_request(now, machine.place.accounts, RESTART_WINDOW_S)
    return Event("asked", f"it was working: restart {restarts + 1} of {MOST_RESTARTS} at most")
