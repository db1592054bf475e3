"""Looks over all the machines together, once a minute and soon after any change."""

import logging

from gpud.images.saves import ImageSaves
from gpud.machines.reconciler import Reconciler
from gpud.machines.services import REVIEW
from gpud.money.enforcer import SOONEST_REVIEW_S, BudgetEnforcer
from gpud.money.history import History
from gpud.policy.scheduler import PolicyScheduler

EVERY_S = 60
GATHER_S = 0.05  # This lets a burst of changes share one review.

log = logging.getLogger(__name__)


class Review:
    def __init__(self, reconciler: Reconciler, history: History, enforcer: BudgetEnforcer) -> None:
        self._reconciler = reconciler
        self._services = reconciler.services
        self._history, self._enforcer = history, enforcer
        self.policies = PolicyScheduler(self._services)
        self._image_saves = ImageSaves(reconciler)
        self._services.timers.every(REVIEW, EVERY_S, self._run, first_s=GATHER_S)

    def run_soon(self, *_: object) -> None:
        self._services.review_within(GATHER_S)

    def _run(self) -> None:
        self._reconciler.notice_sleep()
        clock, machines = self._services.clock, self._reconciler.everything()
        if not any(each.machine.may_be_billing for each in machines):
            clock.follow_computer_back()
        elif clock.awaits_confirmation:  # A VM is about to say whether that time has really passed.
            self._services.review_within(SOONEST_REVIEW_S)
            return
        self._history.count(machines)
        if self._services.accounts.leadership.only_watches:
            return
        shared = self._enforcer.budgets.shared()
        self._enforcer.warn_of(shared)
        for handle in machines:
            try:
                # A recovered machine has only a stand-in policy, which must not be acted on.
                if handle.machine.is_policy_unknown:
                    self._enforcer.enforce_budgets(handle, shared)
                    continue
                self.policies.follow_settings(handle)
                self._enforcer.enforce_budgets(handle, shared)
                self.policies.start_on_schedule(handle)
                self.policies.park_on_time(handle)
                self._image_saves.review_machine(handle)
                self._enforcer.remind_of_scratch(handle)
                self._history.review(handle)
            except Exception:
                log.exception("reviewing %s failed", handle.machine.name)
        self._image_saves.review()
