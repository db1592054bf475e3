"""The steps that end a machine's compute billing and keep its disk."""

import asyncio
import re

from gpud.clouds.boot import POWER_OFF_COMMAND
from gpud.clouds.errors import Invalid, LoginFailed
from gpud.images.controller import FINAL_ERRORS
from gpud.machines import disk_growth, gc
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Failure, StartRequest, StopRequest
from gpud.machines.observed import Step
from gpud.policy.stop_reasons import StopReason
from gpud.remote.shell import exec_login_shell
from gpud.util.wording import dollars

GO_AHEAD_LASTS_S = 10
ASK_AGAIN_S = 5
GOING_DOWN_S = 5 * 60  # A machine has this long to go down after its stop command.
_STATUS = "gpud: status "
POLLS_PER_MEASURE = 10
LONGEST_SILENCE_S = 2 * 60  # A stop waits this long for a silent guard that has files to save.


async def ask_due_stop(handle: MachineHandle) -> None:
    """Begins the stop that the guard has decided on, in `vm/guard/countdowns.py`."""
    report = handle.observed.report
    assert report
    now = handle.clock()
    handle.pause(Step.ASK_DUE_STOP, ASK_AGAIN_S)
    reason = StopReason(report.stop_kind, report.stop_reason or f"idle: {report.reason}")
    handle.machine.stop = StopRequest(asked_at=now, reason=reason, idle=True, boot=report.boot)
    handle.commit()


async def grow_disk(handle: MachineHandle) -> None:
    machine, clock = handle.machine, handle.clock
    growth = disk_growth.wanted(machine, handle.observed, clock())
    place, instance, disk = machine.place, machine.instance, machine.disk
    assert growth and place and instance and disk
    machine.status.growth = growth
    handle.commit()
    try:
        await handle.call(place, lambda c: c.required.disks.grow_disk(instance, growth.to_gb))
    except FINAL_ERRORS as error:
        growth.failure = str(error)
        handle.commit()
        return
    disk.size_gb = growth.to_gb
    # Listings show the old size for a while.
    handle.pause(Step.GROW_DISK, 2 * handle.observed.listing_lag_s)
    extra = dollars(disk_growth.monthly_cost(machine, growth))
    told = (
        f"Its scratch files did not fit on its disk, so that grows from {growth.from_gb} to "
        f"{growth.to_gb} GB, for {extra} more a month, and the machine can stop."
    )
    handle.commit(Event("alert", told))


async def aim_stop(handle: MachineHandle) -> None:
    assert handle.machine.stop and handle.observed.report
    handle.machine.stop.boot = handle.observed.report.boot
    handle.commit()


async def stop(handle: MachineHandle) -> None:
    if not handle.machine.provider.controls_power:
        await _stop_by_command(handle)
        return
    try:
        await _stop_through_cloud(handle)
    except LoginFailed:
        await _leave_to_guard(handle)
        raise


async def _leave_to_guard(handle: MachineHandle) -> None:
    """Has the guard power off, which needs no cloud login. It makes idle stops by itself anyway."""
    machine, report = handle.machine, handle.observed.live_report
    request, instance = machine.stop, machine.instance
    if not (request and report and report.can_stop and instance and instance.can_stop):
        return
    if request.idle or request.accepted_at or request.is_left_to_guard:
        return
    if await guard_allows(handle, request) and handle.link:
        request.is_left_to_guard = True
        handle.commit(Event("stopping", "the login has failed, so its guard stops it"))
        await handle.link.run(POWER_OFF_COMMAND)


async def power_off(handle: MachineHandle) -> None:
    """Ends the compute billing from inside, while a removal waits for the user to log in again."""
    machine, link = handle.machine, handle.link
    handle.pause(Step.POWER_OFF, LONGEST_SILENCE_S)
    if link and machine.instance and not machine.would_lose_disk:
        handle.commit(Event("stopping", "the login has failed, so its guard stops it meanwhile"))
        await link.run(POWER_OFF_COMMAND)


async def _stop_through_cloud(handle: MachineHandle) -> None:
    machine, clock = handle.machine, handle.clock
    request, place, instance = machine.stop, machine.place, machine.instance
    assert request and place and instance
    if machine.would_lose_disk:
        machine.stop = None
        handle.commit(Event("alert", f"not stopped: stopping {instance.id} would destroy its disk"))
        return
    await handle.open_cloud(place)  # Opening first leaves less delay after the guard's go-ahead.
    if not await guard_allows(handle, request):
        return
    request.is_being_sent = True
    try:
        if instance.can_stop:
            await handle.call(place, lambda cloud: cloud.stop(instance))
        else:
            await _delete_compute(handle)
    finally:
        request.is_being_sent = False
        handle.invalidate()
    is_first = request.accepted_at is None
    request.accepted_at = clock()
    handle.commit(*[Event("stopping", f"stopping: {request.reason}")] if is_first else [])


async def _stop_by_command(handle: MachineHandle) -> None:
    """Runs the user's `--stop-command` on a machine whose provider cannot stop it."""
    machine = handle.machine
    request, command = machine.stop, machine.adoption and machine.adoption.stop_command
    assert request and command
    if request.accepted_at:
        handle.pause(Step.STOP, GOING_DOWN_S)
        return
    if not await guard_allows(handle, request):
        return
    if not (handle.link and handle.observed.live_report):
        handle.commit(fail_stop_command(handle, "it cannot be reached to run its stop command"))
        return
    request.accepted_at = handle.clock()
    handle.commit(Event("stopping", f"stopping: {request.reason}"))
    script = f'{{ ({exec_login_shell(command)}) 2>&1; echo "{_STATUS}$?"; }} | tail -n 20'
    output = await handle.link.run(script) or ""
    # With no status, or a signal's, the command has taken the connection down with the machine.
    failed = re.search(rf"{_STATUS}([0-9]{{1,3}})$", output)
    if failed and 0 < int(failed[1]) < 128:
        said = output[: failed.start()].strip()[-200:]
        why = f"its stop command ended with status {failed[1]}: {said}"
        handle.commit(fail_stop_command(handle, why))
    handle.invalidate()


def fail_stop_command(handle: MachineHandle, why: str) -> Event:
    handle.machine.stop = None
    handle.pause(Step.ASK_DUE_STOP, GOING_DOWN_S)
    return Event("failed", why.rstrip(": "))


async def drop_stop(handle: MachineHandle) -> None:
    handle.machine.stop = None
    told = "it has booted again since the stop was asked for, so it stays up"
    handle.commit(Event("started", told))


async def retire(handle: MachineHandle) -> None:
    try:
        await _delete_compute(handle)
    finally:
        handle.invalidate()
    handle.pause(Step.RETIRE, handle.observed.poll_s)


async def guard_allows(handle: MachineHandle, request: StopRequest) -> bool:
    """Asks the guard to prepare. Silence blocks an idle stop, or one that risks scratch files."""
    machine, report, answer = handle.machine, handle.observed.live_report, None
    slept_s = _time_asleep(handle)
    if handle.link and report:
        answer = await handle.link.prepare_stop(request.idle, request.reason.text, request.force)
        handle.observed.progress = None
    if answer and answer.may_write:
        handle.observed.worked_at = handle.clock()  # The pull before the stop lacks those files.
    if answer and not (answer.go or request.idle) and machine.stop is request:
        # The report of the missing space comes just after the refusal.
        await handle.until(lambda report: bool(report.scratch_short_gb))
    if machine.stop is not request:
        return False
    if abs(_time_asleep(handle) - slept_s) > GO_AHEAD_LASTS_S:
        return False  # The computer slept, so the guard's answer is stale.
    is_settled = request.force or request.accepted_at or request.is_left_to_guard
    risks_files = machine.may_hold_scratch_files and not is_settled
    if answer.go if answer else not (request.idle or risks_files):
        return True
    if answer is None and _may_yet_answer(handle, request):
        handle.pause(Step.STOP, ASK_AGAIN_S)
        return False
    if not request.idle and disk_growth.is_under_way(machine, handle.observed, handle.clock()):
        handle.observed.progress = "growing its disk, so that its scratch files fit"
        handle.pause(Step.STOP, POLLS_PER_MEASURE * handle.observed.poll_s)
        return False
    machine.stop = None
    why = answer.reason if answer else "the guard did not answer"
    if not request.idle:  # Only scratch files can call off a stop that was asked for.
        why += "" if answer else ", so its scratch files could not be saved"
        machine.status.scratch_refused_at = handle.clock()
    if machine.is_being_replaced and not machine.launch.is_being_deleted:
        machine.drop_goal(StartRequest)
        machine.status.failure = Failure("disk", f"It was not moved: {why}.")
    handle.commit(Event("guard" if request.idle else "failed", f"the stop was called off: {why}"))
    return False


def _may_yet_answer(handle: MachineHandle, request: StopRequest) -> bool:
    if request.accepted_at is not None:
        return True  # The silence may be the stop taking effect.
    observed, status = handle.observed, handle.machine.status
    silent_since = max(request.asked_at, observed.reported_at, observed.online_since, status.since)
    return not request.idle and handle.clock() - silent_since < LONGEST_SILENCE_S


def _time_asleep(handle: MachineHandle) -> float:
    """This value grows while the computer sleeps, as the event loop's clock then stands still."""
    return handle.clock() - asyncio.get_running_loop().time()


async def _delete_compute(handle: MachineHandle) -> None:
    machine = handle.machine
    place, instance = machine.place, machine.instance
    assert place and instance
    if not instance.disk_outlives:
        raise Invalid(f"{instance.id} cannot be replaced, as its disk would be deleted with it.")
    compute = gc.compute_of(machine, instance.tags.token, await handle.resources(place))
    machine.launch.is_being_deleted = True
    handle.commit()
    await handle.delete(place, gc.first_to_go(compute))
