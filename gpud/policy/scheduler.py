"""Applies the parts of a policy that need the daemon: edited settings, start times and parking."""

import contextlib
from collections.abc import Iterator

from gpud.errors import GpudError, UsageError
from gpud.machines import intents, updates
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.machines.services import Services
from gpud.policy.schedule import instants
from gpud.runtime.clock import Correction
from gpud.settings import Settings

LOOK_AHEAD_S = 60
LATE_START_S = 30 * 60  # A start time that was slept through is still kept this late.


class PolicyScheduler:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._settings_followed: dict[str, Settings] = {}
        self._parked_at: dict[str, float] = {}

    def note_correction(self, correction: Correction) -> None:
        self._parked_at = {key: correction.of(at) for key, at in self._parked_at.items()}

    def follow_settings(self, handle: MachineHandle) -> None:
        machine, settings = handle.machine, self._services.settings()
        if self._settings_followed.get(machine.id) is settings:
            return
        handle.wake_up.set()  # The machine's route, schedule or webhook may have changed.
        # A machine whose named policy is no longer in the settings keeps the policy that it has.
        with contextlib.suppress(UsageError):
            policy = settings.policy(machine.spec.policy_name, machine.spec.own_policy)
            if intents.adopt_policy(machine, policy, self._services.clock()):
                handle.commit(Event("policy", f"the settings changed: it {policy.describe()}"))
        self._settings_followed[machine.id] = settings

    def start_on_schedule(self, handle: MachineHandle) -> None:
        machine, spec, now = handle.machine, handle.machine.spec, self._services.clock()
        if not spec.policy.start_at:
            return
        zone = self._services.settings().zone()
        after = max(spec.scheduled_until, now - LATE_START_S)
        due = instants(spec.policy.start_at, zone, after, now + LOOK_AHEAD_S)
        if due and due[-1] > now:
            self._services.review_within(due.pop() - now)
        if not due or (machine.instance and not handle.observed.listed_at):
            return
        updates.note_schedule_checked(handle, now)
        if machine.disk and machine.place and machine.is_at_rest:
            accounts, price = machine.place.accounts, spec.accepted_price
            with _unless_refused(handle, "its schedule could not start it"):
                intents.ask_up(handle, accounts, price, LATE_START_S, "its schedule starts it")

    def park_on_time(self, handle: MachineHandle) -> None:
        machine, now = handle.machine, self._services.clock()
        after_s, disk = machine.spec.policy.park_after_s, machine.disk
        if not (after_s and disk) or disk.is_parked or machine.adoption or not machine.is_at_rest:
            return
        if now - max(machine.status.since, self._parked_at.get(machine.id, 0)) > after_s:
            self._parked_at[machine.id] = now  # A failure is tried again after the same wait.
            with _unless_refused(handle, "its policy could not park it"):
                intents.ask_park(handle, "its policy parks it")


@contextlib.contextmanager
def _unless_refused(handle: MachineHandle, what: str) -> Iterator[None]:
    try:
        yield
    except GpudError as error:
        handle.commit(Event("failed", f"{what}: {error}"))
