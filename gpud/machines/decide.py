"""Picks a machine's next step, as a pure function of its record, observations and the time."""

import math
from collections.abc import Iterator

from msgspec import Struct

from gpud.clouds.interface import Instance
from gpud.machines import disk_growth
from gpud.machines.model import Attempt, Disk, Machine, StartRequest, StopRequest
from gpud.machines.observed import Observed, Step
from gpud.remote.messages import Report
from gpud.runtime.backoff import poll_pause_s

REFRESH_EVERY_S = 60
REFRESH_DISK_EVERY_S = 3600
BOOT_DEADLINE_S = 15 * 60
GPU_DEADLINE_S = 5 * 60  # This counts from the first report. A restored disk loads drivers slowly.
GRID_DEADLINE_S = 25 * 60  # The cloud installs the GRID driver after the boot.
PULL_AFTER_QUIET_S = 60
STOP_REPEAT_S = 10
FRESH_STOP_S = 2 * 60
GUARD_WAIT_S = 30  # A stop waits this long for a link that is still being opened.

_Due = Iterator[tuple[Step, float]]  # Steps come most urgent first, each with its due time.
_NOW = 0.0


class Wait(Struct, frozen=True):
    until: float


def next_step(machine: Machine, observed: Observed, now: float) -> Step | Wait:
    wake_at = math.inf
    for step, due_at in _steps(machine, observed, now):
        due_at = max(due_at, observed.not_before.get(step, _NOW))
        if due_at <= now:
            return step
        wake_at = min(wake_at, due_at)
    return Wait(wake_at)


def pending_steps(machine: Machine, observed: Observed, now: float) -> set[Step]:
    return {step for step, _ in _steps(machine, observed, now)}


def refresh_interval_s(machine: Machine, observed: Observed, now: float) -> float:
    """Polls often just after a change, and less and less often while nothing comes of it."""
    instance = machine.instance
    is_settled = (
        instance is not None
        and not (machine.request or machine.stop or machine.launch.missing_since)
        and machine.launch.start_called_at is None
        and (instance.state == "stopped" or observed.live_report is not None)
        and instance.can_start
        and not (machine.wants_park or machine.launch.is_being_deleted)
    )
    if is_settled:
        return REFRESH_EVERY_S
    return poll_pause_s(observed.poll_s, (now - observed.invalidated_at) / 8)


def gpu_problem(machine: Machine, report: Report) -> str | None:
    """Says why the machine's GPUs cannot be used yet, or returns None if they all answer."""
    offer = machine.offer
    expected = math.ceil(offer.gpu_count) if offer and machine.spec.wants_driver else 0
    answering = sum(gpu.memory_total_mib is not None for gpu in report.gpus)
    if answering >= expected:
        return None
    return report.gpu_error or f"{answering} of its {expected} GPUs answer"


def _steps(machine: Machine, observed: Observed, now: float) -> _Due:
    if machine.attempt or (machine.instance and not machine.removing):
        fresh_until = observed.listed_at + refresh_interval_s(machine, observed, now)
        yield Step.REFRESH, fresh_until if observed.is_fresh else _NOW
    if not (machine.attempt or machine.removing):
        yield from _catch_up(machine, observed)
    if observed.only_watches:
        return
    if machine.attempt:
        yield from _settle(machine, machine.attempt, observed, now)
        return
    if machine.removing:
        report = observed.live_report
        if observed.needs_login_to_delete and report and report.can_stop:
            yield Step.POWER_OFF, _NOW
        yield Step.CLEAN_UP if machine.cleanup.places else Step.FORGET, _NOW
        return
    if machine.instance:
        yield from _for_instance(machine, machine.instance, observed, now)
    # A launch that the cloud ended may have left a request that would launch again by itself.
    if machine.request and set(machine.cleanup.places) & set(machine.cleanup.lost_launches):
        yield Step.CLEAN_UP, _NOW
    if machine.request:
        yield from _start_steps(machine, machine.request, observed, now)
    elif machine.wants_park and machine.disk and not machine.instance:
        yield _after_cleanup(machine, machine.disk, Step.PARK), _NOW
    # Cleanup waits for a failover to finish, so that a full zone costs one call.
    if machine.cleanup.places and not (machine.request and machine.request.round_at <= now):
        yield Step.CLEAN_UP, _NOW
    if machine.cleanup.lost_launches:
        yield Step.RECHECK_LOST_LAUNCH, machine.cleanup.lost_launches_until


def _catch_up(machine: Machine, observed: Observed) -> _Due:
    """Yields the steps that only read the cloud, which even a watching computer may take."""
    if machine.is_resized or (machine.offer and not machine.offer.priced_at):
        is_urgent = machine.stop is not None and not observed.only_watches
        yield Step.FIND_PRICE, math.inf if is_urgent else _NOW
    if machine.disk and not machine.instance:
        changed_at = max(machine.status.since, observed.awake_since)
        is_due = observed.disk_missing_since or observed.disk_listed_at < changed_at
        yield Step.REFRESH_DISK, _NOW if is_due else observed.disk_listed_at + REFRESH_DISK_EVERY_S


def _settle(machine: Machine, attempt: Attempt, observed: Observed, now: float) -> _Due:
    """Nothing else is tried while a launch's outcome is unknown."""
    is_affordable = attempt.spec.offer.price_per_hour <= machine.ceiling
    if observed.listed_at > attempt.called_at + 2 * observed.listing_lag_s + 1:
        yield Step.DROP_ATTEMPT, _NOW
    elif machine.request and now < machine.request.expires_at and is_affordable:
        yield Step.RESEND, _NOW


def _for_instance(machine: Machine, instance: Instance, observed: Observed, now: float) -> _Due:
    report = observed.live_report
    stop = machine.stop if instance.state in ("starting", "running", "halted") else None
    if observed.is_fresh and _must_go(machine, instance):
        yield Step.RETIRE, _NOW
    if stop and report and stop.boot != report.boot:
        # A stop is meant for one boot, which may be over, with someone working in the next.
        is_over = stop.boot or (_is_old(stop, observed, now) and report.activity == "busy")
        yield Step.DROP_STOP if is_over else Step.AIM_STOP, _NOW
        return
    if disk_growth.wanted(machine, observed, now):
        yield Step.GROW_DISK, _NOW
    if observed.transferring:
        yield observed.transferring, _NOW
    has_results = machine.awaits_pull or (machine.spec.policy.pull and observed.may_have_results)
    if report and has_results and _may_pull(machine):
        # A pull comes soon after work ends, because it is activity and restarts the idle wait.
        is_urgent = machine.stop or report.is_warning or report.stops_in_s == 0
        if is_urgent or machine.awaits_pull:
            yield Step.PULL, _NOW
        elif report.activity != "busy":
            yield Step.PULL, observed.worked_at + PULL_AFTER_QUIET_S
        if is_urgent:
            return
    if stop:
        has_link = bool(machine.launch.host_keys) and instance.state != "halted"
        yield from _stop_steps(stop, observed, has_link, now)
    if instance.state != "running":
        return
    if not machine.launch.host_keys and (machine.adoption is None or machine.adoption.is_guarded):
        yield Step.PIN_HOST_KEYS, _NOW
    if observed.needs_key and observed.is_fresh:
        yield Step.AUTHORIZE_KEY, _NOW
    if report and observed.has_temporary_key:
        yield Step.KEEP_KEY, _NOW
    if report and machine.unread:
        yield Step.READ_POLICY, _NOW
    if report and any(disk.token in report.earlier_instances for disk in machine.old_disks):
        yield Step.CHECK_DISK, _NOW
    if report and report.stops_in_s == 0 and not (machine.stop or machine.request):
        yield Step.ASK_DUE_STOP, _NOW


def _must_go(machine: Machine, instance: Instance) -> bool:
    """Whether to delete the instance. A boot that may be working is only ever ended by a stop."""
    if machine.adoption:
        return False
    launch = machine.launch
    if instance.state == "running":
        return launch.is_being_deleted and machine.stop is not None and not instance.can_stop
    if launch.is_being_deleted:
        return instance.state != "stopping"
    is_stopped = instance.state == "stopped" and launch.start_called_at is None
    # An instance that only the cloud can start would be restarted unasked.
    return is_stopped and (machine.is_being_replaced or not instance.can_start)


def _is_old(stop: StopRequest, observed: Observed, now: float) -> bool:
    return stop.asked_at < max(observed.awake_since, now - FRESH_STOP_S)


def _may_pull(machine: Machine) -> bool:
    stop = machine.stop
    return not (stop.accepted_at or stop.force or stop.idle) if stop else not machine.request


def _stop_steps(stop: StopRequest, observed: Observed, has_link: bool, now: float) -> _Due:
    report, is_old = observed.live_report, _is_old(stop, observed, now)
    if is_old and not observed.is_fresh:
        return
    due_at = _NOW
    if stop.accepted_at is not None:
        due_at = stop.accepted_at + max(observed.listing_lag_s, STOP_REPEAT_S)
    if has_link and not report and (is_old or not observed.link_error):
        due_at = max(due_at, max(observed.link_changed_at, observed.online_since) + GUARD_WAIT_S)
    yield Step.STOP, due_at


def _start_steps(machine: Machine, request: StartRequest, observed: Observed, now: float) -> _Due:
    if request.accepted:
        yield from _get_ready(machine, request, observed)
        return
    yield Step.EXPIRE, request.expires_at
    if machine.stop or now >= request.expires_at:
        return
    if machine.instance:
        can_start = machine.instance.can_start and not machine.launch.is_being_deleted
        is_listed = observed.is_fresh and not machine.launch.missing_since
        is_stopped = is_listed and machine.instance.state == "stopped"
        if is_stopped and can_start and not (machine.is_being_replaced or machine.is_resized):
            yield Step.START, request.round_at
    elif machine.disk and not machine.disk.is_saved:
        yield _after_cleanup(machine, machine.disk, Step.SAVE_DISK), _NOW
    else:
        yield Step.LAUNCH, request.round_at


def _after_cleanup(machine: Machine, disk: Disk, copying: Step) -> Step:
    """Cleans up first if need be, as the old instance must be gone before its disk is copied."""
    return Step.CLEAN_UP if disk.place in machine.cleanup.places else copying


def _get_ready(machine: Machine, request: StartRequest, observed: Observed) -> _Due:
    report = observed.live_report
    if report and report.is_restoring_scratch:
        return  # A program that began now would miss its checkpoint, and start from nothing.
    if report and report.has_stop_request:
        return  # The guard has yet to hear that its stop is called off.
    if report and (machine.spec.recipe or machine.launch.needs_driver):
        yield Step.SET_UP, _NOW
    elif report and report.policy_revision >= machine.spec.policy.revision:
        if not gpu_problem(machine, report):
            is_due_a_push = machine.spec.policy.push and request.started and not observed.has_pushed
            yield Step.PUSH if is_due_a_push else Step.READY, _NOW
        else:
            is_grid = machine.offer is not None and machine.offer.driver == "grid"
            deadline_s = GRID_DEADLINE_S if is_grid else GPU_DEADLINE_S
            yield Step.FAIL_BOOT, max(observed.link_changed_at, request.asked_at) + deadline_s
    elif observed.link_error and observed.link_error.kind == "wrong_key" and observed.is_fresh:
        if machine.launch.accepted_at >= request.asked_at:
            yield Step.PIN_HOST_KEYS, _NOW  # A cloud's agent may replace them in the first boot.
        # A stale listing can point at an address that another VM has taken.
        yield Step.FAIL_BOOT, observed.link_changed_at + observed.listing_lag_s + 1
    else:
        # Time that the daemon slept through does not count.
        starts = machine.status.since, request.asked_at, observed.awake_since, observed.set_up_at
        yield Step.FAIL_BOOT, max(starts) + BOOT_DEADLINE_S
