"""Records what a command wants of a machine. The reconciler then carries it out."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpud.errors import GpudError
from gpud.machines import gc
from gpud.machines.handle import MachineHandle
from gpud.machines.health import why_unstoppable
from gpud.machines.model import (
    LAUNCH_CALLED_OFF,
    Event,
    Machine,
    MoveRequest,
    ParkRequest,
    RemoveRequest,
    StartRequest,
    StopRequest,
    Terms,
)
from gpud.machines.requests import LONGEST_MOVE_S, start_request
from gpud.policy import stop_reasons
from gpud.policy.model import Policy
from gpud.policy.stop_reasons import StopReason
from gpud.settings.policies import Value
from gpud.util.logins import redacted
from gpud.util.wording import adopted_stays


def ask_up(
    handle: MachineHandle,
    accounts: dict[str, str],
    price: float,
    wait_s: float | None,
    message: str = "asked to bring it up",
) -> None:
    machine, now = handle.machine, handle.clock()
    require_startable(handle)
    earlier = machine.request
    if not (earlier and earlier.moves_disk):  # During a move, `up` only waits for that move.
        _call_off_stop(machine)
        machine.spec.accepted_price = price
        machine.goal = request = start_request(now, accounts, wait_s)
        if earlier:
            request.started, request.accepted = earlier.started, earlier.accepted
    machine.status.failure = machine.disposal = machine.status.kept_files = None
    machine.status.restarts = 0
    if not machine.is_running:
        machine.status.since = now
    _record(handle, message)


def ask_up_on(
    handle: MachineHandle, accounts: dict[str, str], only: tuple[str, ...], message: str
) -> None:
    """Starts a resting machine on one of the offers in `only`, or on any if that is empty."""
    machine, now = handle.machine, handle.clock()
    require_startable(handle)
    instance, offer = machine.instance, machine.offer
    is_elsewhere = only and offer and offer.label not in only and not machine.adoption
    machine.goal = request = start_request(now, accounts, None)
    request.only = only
    request.replaces = instance.tags.token if instance and is_elsewhere else None
    machine.status.failure, machine.status.since = None, now
    machine.disposal = None
    _record(handle, message)


def require_startable(handle: MachineHandle) -> None:
    machine, leadership = handle.machine, handle.services.accounts.leadership
    instance, name = machine.instance, machine.name
    leadership.require()
    require_kept(machine)
    if instance is None:
        handle.services.require_all_found(machine.disk.place.cloud if machine.disk else None)
    if machine.adoption is None or (machine.is_running and not machine.stop):
        return
    if not machine.provider.controls_power:
        raise GpudError(f"gpud cannot start {name}. Start it yourself, and gpud will see that.")
    if instance is None:
        raise GpudError(
            f"{name}'s VM has gone. If its disk is left, `gpud image save {name} IMAGE` makes an "
            f"image to start a machine from. `gpud release {name}` forgets it."
        )
    if not instance.can_start:
        raise GpudError(f"Only its cloud can start {name} again, which it does once there is room.")


def require_kept(machine: Machine) -> None:
    if machine.removing:
        raise GpudError(f"{machine.name} is being removed. Wait for that, or use another name.")


def _call_off_stop(machine: Machine) -> None:
    """Drops the stop request, unless the cloud may already have received it."""
    if machine.stop and machine.stop.accepted_at is None and not machine.stop.is_being_sent:
        machine.stop = None


def ask_move(handle: MachineHandle, terms: Terms, wait_s: float | None) -> None:
    machine, now, report = handle.machine, handle.clock(), handle.observed.live_report
    require_replaceable(handle)
    assert machine.disk
    machine.goal = MoveRequest(
        asked_at=now,
        round_at=now,
        expires_at=now + (wait_s or LONGEST_MOVE_S),
        waits=bool(wait_s),
        accounts=machine.disk.place.accounts,
        terms=terms,
        replaces=machine.instance.tags.token if machine.instance else None,
    )
    if machine.instance and not machine.stop:
        boot = report.boot if report else None
        machine.stop = StopRequest(asked_at=now, reason=stop_reasons.MOVE, boot=boot)
    machine.status.failure = machine.disposal = None
    _record(handle, "asked to move it")


def ask_park(handle: MachineHandle, message: str = "asked to park it") -> None:
    machine = handle.machine
    require_replaceable(handle)
    if machine.may_be_billing or machine.request or machine.disk is None:
        raise GpudError(f"Only a stopped machine can be parked. Run `gpud stop {machine.name}`.")
    if not machine.disk.is_parked:
        machine.goal = ParkRequest()
        _record(handle, message)


def require_replaceable(handle: MachineHandle) -> None:
    """Raises unless the instance may be deleted, which both a move and parking do."""
    machine, leadership = handle.machine, handle.services.accounts.leadership
    leadership.require()
    require_kept(machine)
    if machine.adoption:
        raise GpudError(
            f"That would delete {machine.name}'s VM, which gpud did not create. To take its "
            f"files elsewhere: `gpud image save {machine.name} IMAGE`, then `gpud up --image`."
        )
    if machine.disk and not machine.instance:
        handle.services.require_all_found(machine.disk.place.cloud)
    if machine.instance and not machine.instance.disk_outlives:
        raise GpudError(f"{machine.name}'s disk is set to be deleted along with its instance.")


def ask_stop(
    handle: MachineHandle, reason: StopReason = stop_reasons.ASKED, force: bool = False
) -> None:
    machine, now = handle.machine, handle.clock()
    handle.services.accounts.leadership.require()
    if machine.would_lose_disk:
        if machine.adoption:
            raise GpudError(f"gpud does not stop {machine.name}, as {why_unstoppable(machine)}.")
        raise GpudError(
            f"The cloud cannot stop {machine.name} without destroying its disk. "
            f"Copy off what you need, then run `gpud rm {machine.name}`."
        )
    if machine.removing or (machine.stop and not (machine.stop.idle or machine.request or force)):
        handle.observed.not_before.clear()  # A repeat retries at once, as the login may be new.
        handle.wake_up.set()
        return
    report = handle.observed.live_report
    handle.observed.worked_at = now  # Whatever was written since the last pull must be pulled too.
    machine.spec.scheduled_until = now  # A start time that has passed must not undo this stop.
    had_request = machine.request is not None
    machine.drop_goal(StartRequest)
    if machine.instance or machine.attempt:
        # This applies even if it was last seen stopped, as it may have started since.
        boot = report.boot if report else None
        machine.stop = StopRequest(asked_at=now, reason=reason, force=force, boot=boot)
    elif had_request and not machine.disk:
        machine.status.failure = LAUNCH_CALLED_OFF
    _record(handle, "asked to stop it")


def adopt_policy(machine: Machine, policy: Policy, now: float) -> bool:
    """Makes a changed policy the machine's next revision, or returns False. The caller commits."""
    if replace(policy, revision=machine.spec.policy.revision) == machine.spec.policy:
        return False
    if policy.start_at != machine.spec.policy.start_at:
        machine.spec.scheduled_until = now
    if machine.status.used and policy.pull != machine.spec.policy.pull:
        machine.status.has_missed_pull = True
    machine.spec.policy = replace(policy, revision=machine.spec.policy.revision + 1)
    return True


def transfers_differ(one: Policy, other: Policy) -> bool:
    return (one.push, one.pull) != (other.push, other.pull)


def set_policy(
    handle: MachineHandle, name: str | None, own: dict[str, Value], login: Mapping[str, str]
) -> None:
    """Whoever changes the pushes or pulls also lends the login for their buckets."""
    machine, spec = handle.machine, handle.machine.spec
    policy = handle.services.settings().policy(name, own)
    if transfers_differ(policy, spec.policy):
        spec.sync_login = redacted(login)
    spec.policy_name, spec.own_policy = name, own
    adopt_policy(machine, policy, handle.clock())
    handle.commit(Event("policy", f"its policy changed: it {machine.policy_in_force.describe()}"))
    handle.wake_up.set()


def ask_removal(handle: MachineHandle, is_unasked: bool = False) -> None:
    """Unless a person asked, only `evidence` may remove a machine that can hold work."""
    machine = handle.machine
    handle.services.accounts.leadership.require()
    if machine.adoption:
        raise GpudError(adopted_stays(machine.name))
    machine.status.since = handle.clock()
    saves = (x for x in handle.services.images.everything() if x.is_under_way and x.is_of(machine))
    awaited_images = [each.id for each in saves if not each.is_automatic]
    machine.goal, machine.stop = RemoveRequest(awaited_images), None
    machine.disposal = machine.disposal if is_unasked else None
    for place in gc.places_of(machine):
        gc.schedule_cleanup(machine, place)
    _record(handle, "nothing exists only on it, so it goes" if is_unasked else "asked to remove it")


def cancel_up(handle: MachineHandle) -> None:
    """Puts things back as they were before `up`, without ever deleting work."""
    machine = handle.machine
    request = machine.request
    if request is None:
        return
    # A record from a backup may show a machine as unused that has since been worked on.
    if not machine.status.used and (handle.is_made_here or not machine.holds_a_disk):
        ask_removal(handle)
    elif request.started or machine.attempt:
        ask_stop(handle)
    else:
        machine.goal = None
        if machine.stop and machine.stop.reason.kind == "move":
            _call_off_stop(machine)
        _record(handle, "called off")


def _record(handle: MachineHandle, message: str) -> None:
    handle.commit(Event("asked", message))
    handle.observed.not_before.clear()
    handle.invalidate()
