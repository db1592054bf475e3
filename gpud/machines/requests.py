"""Makes start requests, and decides whether one that cannot be met yet waits or gives up."""

from gpud.clouds.errors import CloudError
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Failure, Machine, StartRequest
from gpud.machines.observed import Step
from gpud.runtime.backoff import poll_pause_s
from gpud.util.durations import format_duration

START_WINDOW_S = 15 * 60
LONGEST_MOVE_S = 6 * 3600
REFUSALS_KEPT = 3
LONGEST_GAP_S = 60


def start_request(now: float, accounts: dict[str, str], wait_s: float | None) -> StartRequest:
    ends = now + (wait_s or START_WINDOW_S)
    return StartRequest(
        asked_at=now, round_at=now, expires_at=ends, waits=bool(wait_s), accounts=accounts
    )


def keep_waiting(handle: MachineHandle, step: Step, copying_since: float) -> None:
    """Pauses for a copy under way, and extends the request, which a large copy would outlast."""
    now, request = handle.clock(), handle.machine.request
    handle.pause(step, poll_pause_s(handle.observed.poll_s, (now - copying_since) / 20))
    if request and now < request.expires_at:
        longer = min(now + START_WINDOW_S, request.asked_at + LONGEST_MOVE_S)
        request.expires_at = max(request.expires_at, longer)
    handle.commit()


async def expire(handle: MachineHandle) -> None:
    request = handle.machine.request
    assert request
    waited = format_duration(request.expires_at - request.asked_at)
    causes = request.refusals or [each.message for each in handle.observed.retries.values()]
    cause = " ".join([f"Nothing could be started within {waited}.", *causes[-1:]])
    give_up(handle, request, Failure("other", cause))


def note_refusal(machine: Machine, zone: str, error: CloudError) -> Event:
    refusal = str(error) if zone in str(error) else f"{zone}: {error}"
    if machine.request:
        machine.request.refusals = [*machine.request.refusals, refusal][-REFUSALS_KEPT:]
    return Event("refused", refusal)


def end_round(handle: MachineHandle, request: StartRequest, failure: Failure) -> None:
    """Waits for another round or gives up, once every offer has been tried."""
    if not request.waits:
        give_up(handle, request, failure)
        return
    now = handle.clock()
    request.is_stranded = False
    is_first_round = request.round_at == request.asked_at
    request.round_at = now + min(30 * handle.observed.poll_s, LONGEST_GAP_S)
    waiting = f"waiting up to {format_duration(request.expires_at - now)} for room"
    handle.commit(*[Event("waiting", waiting)] if is_first_round else [])


def give_up(handle: MachineHandle, request: StartRequest, failure: Failure) -> None:
    machine = handle.machine
    if machine.request is not request:
        handle.commit()
        return
    machine.goal = None
    machine.status.failure = failure
    # A job or a pool goes on to another offer, and says so itself if it has to give up.
    handle.commit(Event("waiting" if machine.purpose.made_for else "failed", str(failure)))
