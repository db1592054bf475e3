"""The step that runs a recipe, and installs a driver, on a new instance."""

from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Failure, StopRequest
from gpud.machines.observed import Step
from gpud.machines.requests import give_up
from gpud.policy.stop_reasons import StopReason
from gpud.remote.setup_command import read_state, setup_command

LONGEST_PAUSE_S = 2
UNREADABLE_TRIES = 30


async def set_up(handle: MachineHandle) -> None:
    machine, observed, request = handle.machine, handle.observed, handle.machine.request
    assert request and handle.link
    run_id = f"{request.asked_at:.3f}".replace(".", "")
    command = setup_command(
        machine.spec.recipe, machine.launch.needs_driver, run_id, observed.setup_offset
    )
    output = await handle.link.run(command)
    handle.pause(Step.SET_UP, min(2 * observed.poll_s, LONGEST_PAUSE_S))
    if output is None:
        return  # The VM may be rebooting for its driver.
    try:
        found = read_state(output)
    except ValueError:
        observed.unreadable_setups += 1
        if observed.unreadable_setups > UNREADABLE_TRIES:
            _fail(handle, f"it gave no sign of starting: {output[-200:]}")
        return
    observed.setup_offset, observed.setup_phase = found.offset, found.phase
    observed.set_up_at, observed.unreadable_setups = handle.clock(), 0
    handle.show(found.log)
    if found.log:
        handle.pause(Step.SET_UP, 0.05)  # There may be more log to show before the outcome.
    elif found.state == "done":
        machine.spec.recipe, machine.launch.needs_driver = None, False
        observed.link_changed_at = handle.clock()  # The GPU's deadline starts again from here.
        handle.commit(Event("guard", "it is set up"))
    elif found.state == "failed" and machine.request is request:
        _fail(handle, found.phase)


def _fail(handle: MachineHandle, why: str) -> None:
    machine, report = handle.machine, handle.observed.live_report
    if (request := machine.request) is None:
        return
    reason = StopReason("not_ready", f"its set-up failed: {why.rstrip('.')}")
    # The set-up is activity too, so "busy" means a person only if one has had access.
    is_in_use = report and (report.hold_s or (machine.status.used and report.activity == "busy"))
    if request.started and report and not is_in_use:
        machine.stop = StopRequest(asked_at=handle.clock(), reason=reason, boot=report.boot)
    then = "It is being stopped, and its disk is kept." if machine.stop else "It is still running."
    give_up(handle, request, Failure("not_ready", f"It is not ready, as {reason}.", then))
