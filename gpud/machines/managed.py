"""Makes the machines of jobs and pools, and says whether a machine is ready for a job."""

import itertools
import secrets
from typing import Literal

from msgspec.structs import replace

from gpud.machines import gc, intents
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Machine, MadeFor, Purpose
from gpud.machines.reconciler import Reconciler
from gpud.machines.services import Services
from gpud.policy.keys import WAITS
from gpud.settings.policies import Value

BRIEF_WAIT_S = 2 * 60  # The guard stops a machine this long after its job ends.
LASTING_USE_S = 7
PARKED_AFTER = "1d"

Readiness = Literal["ready", "changing", "unreachable", "at rest"]


def readiness_of(handle: MachineHandle) -> Readiness:
    machine, report = handle.machine, handle.observed.live_report
    if machine.goal or machine.stop:
        return "changing"
    if machine.is_at_rest:
        is_known = machine.instance is None or handle.observed.listed_at
        return "at rest" if is_known else "changing"
    if machine.phase != "running":
        return "changing"
    return "unreachable" if report is None else "changing" if report.is_preempted else "ready"


def is_in_use(handle: MachineHandle) -> bool:
    """Use must outlast one sample, which can catch one of gpud's own commands as it starts."""
    observed = handle.observed
    since = observed.in_use_since if may_be_in_use(handle) else None
    return since is not None and observed.reported_at - since >= LASTING_USE_S


def may_be_in_use(handle: MachineHandle) -> bool:
    report = handle.observed.report  # The last report still counts if the link has just dropped.
    return report is not None and handle.shows_use(report)


def make_machine(
    reconciler: Reconciler,
    template: Machine,
    name: str,
    made_for: MadeFor,
    group: str | None = None,
) -> MachineHandle:
    """Stores a new machine, which launches nothing until it is asked to start."""
    names = (name + f"-{n}" * (n > 1) for n in itertools.count(1))
    now = reconciler.services.clock()
    machine = template.copy()
    machine.id = f"m{secrets.token_hex(6)}"
    machine.name = next(each for each in names if reconciler.get(each) is None)
    machine.created_at = machine.spec.scheduled_until = now
    machine.purpose = Purpose(made_for=made_for, group=group)
    handle = MachineHandle(machine, reconciler.services)
    handle.is_made_here = True
    handle.commit(Event("asked", f"made for {made_for}"))
    reconciler.track(handle)
    return handle


def job_keys(services: Services, warm_s: float = 0) -> dict[str, Value]:
    """Returns the policy keys of a machine that is only for jobs."""
    usual_s = services.settings().policy(None, {}).finished_s or BRIEF_WAIT_S
    return {"start_at": "off", "finished": f"{max(min(usual_s, BRIEF_WAIT_S), warm_s):.0f}s"}


def set_keys(services: Services, machine: Machine, keys: dict[str, Value]) -> None:
    """Replaces the machine's own policy keys. The caller commits."""
    machine.spec.own_policy = keys
    policy = services.settings().policy(machine.spec.policy_name, keys)
    intents.adopt_policy(machine, policy, services.clock())


def park_when_unused(handle: MachineHandle) -> None:
    """Has a disk that is kept unasked parked soon, which costs least. The caller commits."""
    machine = handle.machine
    if machine.spec.policy.park_after_s is None:
        set_keys(handle.services, machine, machine.spec.own_policy | {"park_after": PARKED_AFTER})


def hand_over(handle: MachineHandle) -> None:
    """Makes an ordinary machine of one that its job or its pool has left behind."""
    machine = handle.machine
    if machine.purpose.made_for is None:
        return
    machine.purpose = Purpose(kept_by=str(machine.purpose.made_for))
    if (disk := machine.disk) and not (machine.instance or machine.attempt or machine.request):
        # These copies were made for regions that turned out to be full.
        gc.discard_copies(machine, disk, disk.copies.keys() - {disk.place.region})
    if machine.offer and machine.spec.requirements.market == "any":  # A deadline allows any market.
        machine.spec.requirements = replace(machine.spec.requirements, market=machine.offer.market)
        machine.spec.accepted_price = min(machine.spec.accepted_price, machine.offer.price_per_hour)
    own = {key: value for key, value in machine.spec.own_policy.items() if key not in WAITS}
    set_keys(handle.services, machine, own)
    handle.commit()
    handle.wake_up.set()
