"""Enforces the budgets: it warns, and tells each guard how long its machine may still run."""

from gpud.machines import intents
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.machines.services import Services
from gpud.money.budgets import Budgets, BudgetStatus
from gpud.policy.stop_reasons import StopReason
from gpud.remote.messages import SetAllowance
from gpud.runtime.clock import Correction
from gpud.util.wording import dollars

GRACE_S = 6 * 60  # This is longer than the guard's own warning.
SOONEST_REVIEW_S = 5
ALERT_AGAIN_S = 3600


class BudgetEnforcer:
    def __init__(self, services: Services, budgets: Budgets) -> None:
        self._services = services
        self.budgets = budgets
        self._spent_since: dict[str, float] = {}
        self._reminded_at: dict[str, float] = {}

    def note_correction(self, correction: Correction) -> None:
        for times in (self._spent_since, self._reminded_at):
            times.update({key: correction.of(at) for key, at in times.items()})

    def enforce_budgets(self, handle: MachineHandle, shared: list[BudgetStatus]) -> None:
        machine, now = handle.machine, self._services.clock()
        own = self.budgets.own(machine)
        self.warn_of(own)
        allowance = self.budgets.allowance(shared + own)
        if machine.would_lose_disk or not (machine.provider.is_priced and machine.may_be_billing):
            allowance = SetAllowance(None)
        handle.observed.is_budget_spent = allowance.run_s == 0
        if handle.link:
            handle.link.send_and_repeat(allowance)
        if allowance.run_s:  # The next review must come in time to warn at 80%.
            self._services.review_within(max(allowance.run_s / 10, SOONEST_REVIEW_S))

        # The guard decides the stop. A silent machine is stopped here, unless that erases files.
        if allowance.run_s != 0 or handle.observed.live_report or machine.may_hold_scratch_files:
            self._spent_since.pop(machine.id, None)
        elif now - self._spent_since.setdefault(machine.id, now) > GRACE_S:
            intents.ask_stop(handle, StopReason("budget", allowance.reason))

    def warn_of(self, statuses: list[BudgetStatus]) -> None:
        store = self._services.store
        for status in statuses:
            key, stage = f"warned/{status.fix}", f"{status.began} {status.limit} {status.is_spent}"
            is_near = status.spent and status.spent >= 0.8 * status.limit
            if is_near and store.recall(key, str) != stage:
                store.remember(key, stage)
                outcome = "Running machines stop" if status.is_spent else "At 100%, machines stop"
                message = (
                    f"{dollars(status.spent)} of {status.title} is spent. "
                    f"{outcome} after a warning, and keep their disks."
                )
                self._services.announce(Event("budget", message))

    def remind_of_scratch(self, handle: MachineHandle) -> None:
        """Scratch files that do not fit on the disk keep a machine billing past any budget."""
        machine, report, now = handle.machine, handle.observed.live_report, self._services.clock()
        if not (handle.alert and report and report.scratch_short_gb):
            self._reminded_at.pop(machine.id, None)
        elif now - self._reminded_at.setdefault(machine.id, now) >= ALERT_AGAIN_S:
            self._reminded_at[machine.id] = now
            handle.commit(Event("warning", handle.alert))
