"""Moves the times in a machine's record after the daemon's clock has been corrected."""

from msgspec import Struct

from gpud.machines.gc import LOST_LAUNCH_WAIT_S
from gpud.machines.model import Machine
from gpud.runtime.clock import Correction


def correct_times(machine: Machine, correction: Correction) -> None:
    """A time that was left in the future would hold up a stop, a start or a removal until then."""
    _correct(machine.status, ("since", "saved_at"), correction)
    _correct(machine.spec, ("scheduled_until",), correction)
    launch_times = "sent_at", "accepted_at", "start_called_at", "missing_since"
    _correct(machine.launch, launch_times, correction)
    _correct(machine.stop, ("asked_at", "accepted_at"), correction)
    _correct(machine.disposal, ("asked_at",), correction)
    _correct(machine.status.growth, ("asked_at",), correction)
    _correct(machine.attempt, ("called_at",), correction)
    machine.created_at = min(machine.created_at, correction.now)
    cleanup, latest = machine.cleanup, correction.now + LOST_LAUNCH_WAIT_S
    cleanup.unlisted = {token: correction.of(at) for token, at in cleanup.unlisted.items()}
    cleanup.lost_launches_until = min(cleanup.lost_launches_until, latest)
    if request := machine.request:
        lasts_s = request.expires_at - request.asked_at
        _correct(request, ("asked_at", "round_at"), correction)
        request.expires_at = request.asked_at + lasts_s


def _correct(record: Struct | None, fields: tuple[str, ...], correction: Correction) -> None:
    for field in fields if record else ():
        if instant := getattr(record, field):
            setattr(record, field, correction.of(instant))
