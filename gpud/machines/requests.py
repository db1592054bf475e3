"""What becomes of a start request that cannot be fulfilled yet."""

from gpud.clouds.errors import CloudError
from gpud.machines.handle import Tracked
from gpud.machines.model import Failure, Machine, Note, StartRequest
from gpud.machines.observed import Step
from gpud.util.durations import format_duration

START_WINDOW_S = 15 * 60
LONGEST_MOVE_S = 6 * 3600
REFUSALS_KEPT = 3
LONGEST_GAP_S = 60


def keep_waiting(tracked: Tracked, step: Step, copying_since: float) -> None:
    """Come back to a copy that is under way. A large one takes longer than a request lasts."""
    now, request = tracked.world.clock(), tracked.machine.request
    tracked.pause(step, min(max(tracked.seen.poll_s, (now - copying_since) / 20), LONGEST_GAP_S))
    if request and now < request.expires_at:
        longer = min(now + START_WINDOW_S, request.asked_at + LONGEST_MOVE_S)
        request.expires_at = max(request.expires_at, longer)
    tracked.commit()


async def expire(tracked: Tracked) -> None:
    request = tracked.machine.request
    assert request
    waited = format_duration(request.expires_at - request.asked_at)
    causes = request.refusals or [each.message for each in tracked.seen.setbacks.values()]
    cause = " ".join([f"Nothing could be started within {waited}.", *causes[-1:]])
    give_up(tracked, request, Failure("other", cause))


def note_refusal(machine: Machine, zone: str, error: CloudError) -> Note:
    refusal = str(error) if zone in str(error) else f"{zone}: {error}"
    if machine.request:
        machine.request.refusals = [*machine.request.refusals, refusal][-REFUSALS_KEPT:]
    return Note("refused", refusal)


def end_round(tracked: Tracked, request: StartRequest, failure: Failure) -> None:
    """Every offer has had its turn: wait and go round again, or give up."""
    if not request.waits:
        give_up(tracked, request, failure)
        return
    now = tracked.world.clock()
    request.is_stranded = False
    is_first_round = request.round_at == request.asked_at
    request.round_at = now + min(30 * tracked.seen.poll_s, LONGEST_GAP_S)
    waiting = Note("waiting", f"waiting up to {format_duration(request.expires_at - now)} for room")
    tracked.commit(*[waiting] if is_first_round else [])


def give_up(tracked: Tracked, request: StartRequest, failure: Failure) -> None:
    machine = tracked.machine
    if machine.request is not request:
        tracked.commit()
        return
    machine.request = None
    machine.failure = failure
    # A job or a pool goes on to another offer, and says so itself if it has to give up.
    tracked.commit(Note("waiting" if machine.made_for else "failed", str(failure)))
