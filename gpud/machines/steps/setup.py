"""The step that runs a recipe, and installs a driver, on a new instance."""

from gpud.machines.handle import Tracked
from gpud.machines.model import Failure, Note, StopRequest
from gpud.machines.observed import Step
from gpud.machines.requests import give_up
from gpud.policy.stop_reasons import StopReason
from gpud.remote.setup_command import read_state, setup_command

LONGEST_PAUSE_S = 2
UNREADABLE_TRIES = 30


async def set_up(tracked: Tracked) -> None:
    machine, seen, world = tracked.machine, tracked.seen, tracked.world
    request = machine.request
    assert request and tracked.link
    run_id = f"{request.asked_at:.3f}".replace(".", "")
    command = setup_command(machine.recipe, machine.needs_driver, run_id, seen.setup_offset)
    output = await tracked.link.run(command)
    tracked.pause(Step.SET_UP, min(2 * seen.poll_s, LONGEST_PAUSE_S))
    if output is None:
        return  # as when it reboots for its driver
    try:
        found = read_state(output)
    except ValueError:
        seen.unreadable_setups += 1
        if seen.unreadable_setups > UNREADABLE_TRIES:
            _fail(tracked, f"it gave no sign of starting: {output[-200:]}")
        return
    seen.setup_offset, seen.setup_phase, seen.set_up_at = found.offset, found.phase, world.clock()
    seen.unreadable_setups = 0
    tracked.show(found.log)
    if found.log:
        tracked.pause(Step.SET_UP, 0.05)  # there may be more to show before the outcome
    elif found.state == "done":
        machine.recipe, machine.needs_driver = None, False
        seen.link_changed_at = world.clock()  # its GPU gets the whole time to answer
        tracked.commit(Note("guard", "it is set up"))
    elif found.state == "failed" and machine.request is request:
        _fail(tracked, found.phase)


def _fail(tracked: Tracked, why: str) -> None:
    machine, report = tracked.machine, tracked.seen.live_report
    if (request := machine.request) is None:
        return
    reason = StopReason("not_ready", f"its set-up failed: {why.rstrip('.')}")
    # The set-up is activity too, so that tells of a person only if one has had the way in.
    is_in_use = report and (report.hold_s or (machine.used and report.activity == "busy"))
    if request.started and report and not is_in_use:
        machine.stop = StopRequest(asked_at=tracked.world.clock(), reason=reason, boot=report.boot)
    then = "It is being stopped, and its disk is kept." if machine.stop else "It is still running."
    give_up(tracked, request, Failure("not_ready", f"It is not ready, as {reason}.", then))
