"""The steps of a box: a machine that is reached over SSH and is in no cloud that gpud can ask."""

import re

from msgspec.structs import replace

from gpud.machines.handle import Tracked
from gpud.machines.model import Note
from gpud.machines.observed import Step
from gpud.machines.steps.stop import guard_allows
from gpud.remote.shell import exec_login_shell

GOING_DOWN_S = 5 * 60
_STATUS = "gpud: status "


async def look(tracked: Tracked) -> None:
    """Silence alone proves nothing, so it counts as stopped only after its stop command."""
    machine, seen, now = tracked.machine, tracked.seen, tracked.world.clock()
    instance, stop = machine.instance, machine.stop
    assert instance
    seen.online_since, seen.listed_at = seen.online_since or now, now
    notes = []
    if instance.state == "stopped":
        machine.stop = None
        if seen.live_report:
            machine.instance, machine.since = replace(instance, state="running"), now
            notes.append(Note("started", "it answers again"))
    elif stop and stop.accepted_at and seen.trouble:
        machine.instance, machine.since = replace(instance, state="stopped"), now
        machine.stop = None
        text = f"{stop.reason}; its stop command ran, and it no longer answers"
        machine.stop_reason = replace(stop.reason, text=text)
        notes.append(Note("stopped", f"stopped: {machine.stop_reason}"))
    elif stop and stop.accepted_at and now - stop.accepted_at > GOING_DOWN_S:
        notes.append(_fail(tracked, "its stop command ran, and it still answers"))
    if machine.request:
        machine.request.accepted = True
    tracked.commit(*notes)


async def stop(tracked: Tracked) -> None:
    machine = tracked.machine
    request, command = machine.stop, machine.adoption and machine.adoption.stop_command
    assert request and command
    if request.accepted_at:
        tracked.pause(Step.STOP, GOING_DOWN_S)
        return
    if not await guard_allows(tracked, request):
        return
    if not (tracked.link and tracked.seen.live_report):
        tracked.commit(_fail(tracked, "it cannot be reached to run its stop command"))
        return
    request.accepted_at = tracked.world.clock()
    tracked.commit(Note("stopping", f"stopping: {request.reason}"))
    script = f'{{ ({exec_login_shell(command)}) 2>&1; echo "{_STATUS}$?"; }} | tail -n 20'
    output = await tracked.link.run(script) or ""
    # With no status, or a signal's, the command has taken the connection down with the box.
    failed = re.search(rf"{_STATUS}([0-9]{{1,3}})$", output)
    if failed and 0 < int(failed[1]) < 128:
        said = output[: failed.start()].strip()[-200:]
        tracked.commit(_fail(tracked, f"its stop command ended with status {failed[1]}: {said}"))
    tracked.stir()


def _fail(tracked: Tracked, why: str) -> Note:
    tracked.machine.stop = None
    tracked.pause(Step.ASK_IDLE_STOP, GOING_DOWN_S)
    return Note("failed", why.rstrip(": "))
