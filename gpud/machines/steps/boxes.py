"""The steps of a box: a machine that is reached over SSH and is in no cloud that gpud can ask."""

import re

from msgspec.structs import replace

from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.machines.observed import Step
from gpud.machines.steps.stop import guard_allows
from gpud.remote.shell import exec_login_shell

GOING_DOWN_S = 5 * 60
_STATUS = "gpud: status "


async def look(handle: MachineHandle) -> None:
    """Silence alone proves nothing, so it counts as stopped only after its stop command."""
    machine, observed, now = handle.machine, handle.observed, handle.services.clock()
    instance, stop = machine.instance, machine.stop
    assert instance
    observed.online_since, observed.listed_at = observed.online_since or now, now
    notes = []
    if instance.state == "stopped":
        machine.stop = None
        if observed.live_report:
            machine.instance, machine.status.since = replace(instance, state="running"), now
            notes.append(Event("started", "it answers again"))
    elif stop and stop.accepted_at and observed.link_error:
        machine.instance, machine.status.since = replace(instance, state="stopped"), now
        machine.stop = None
        text = f"{stop.reason}; its stop command ran, and it no longer answers"
        machine.status.stop_reason = replace(stop.reason, text=text)
        notes.append(Event("stopped", f"stopped: {machine.status.stop_reason}"))
    elif stop and stop.accepted_at and now - stop.accepted_at > GOING_DOWN_S:
        notes.append(_fail(handle, "its stop command ran, and it still answers"))
    if machine.request:
        machine.request.accepted = True
    handle.commit(*notes)


async def stop(handle: MachineHandle) -> None:
    machine = handle.machine
    request, command = machine.stop, machine.adoption and machine.adoption.stop_command
    assert request and command
    if request.accepted_at:
        handle.pause(Step.STOP, GOING_DOWN_S)
        return
    if not await guard_allows(handle, request):
        return
    if not (handle.link and handle.observed.live_report):
        handle.commit(_fail(handle, "it cannot be reached to run its stop command"))
        return
    request.accepted_at = handle.services.clock()
    handle.commit(Event("stopping", f"stopping: {request.reason}"))
    script = f'{{ ({exec_login_shell(command)}) 2>&1; echo "{_STATUS}$?"; }} | tail -n 20'
    output = await handle.link.run(script) or ""
    # With no status, or a signal's, the command has taken the connection down with the box.
    failed = re.search(rf"{_STATUS}([0-9]{{1,3}})$", output)
    if failed and 0 < int(failed[1]) < 128:
        said = output[: failed.start()].strip()[-200:]
        handle.commit(_fail(handle, f"its stop command ended with status {failed[1]}: {said}"))
    handle.invalidate()


def _fail(handle: MachineHandle, why: str) -> Event:
    handle.machine.stop = None
    handle.pause(Step.ASK_IDLE_STOP, GOING_DOWN_S)
    return Event("failed", why.rstrip(": "))
