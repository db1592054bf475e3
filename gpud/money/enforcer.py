"""Looks over all the machines together: the ledger, budgets, schedules, policies and hints."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Iterator

from gpud.errors import GpudError, UsageError
from gpud.images.model import SavedImage
from gpud.images.saves import ImageSaves
from gpud.machines import intents, updates
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler
from gpud.money import hints
from gpud.money.budgets import Budgets, BudgetStatus
from gpud.money.ledger import Ledger
from gpud.policy.schedule import instants
from gpud.policy.stop_reasons import StopReason
from gpud.remote.messages import SetAllowance
from gpud.runtime.clock import Correction
from gpud.util.wording import dollars

REVIEW_EVERY_S = 60
GATHER_S = 0.05  # lets a burst of changes share one review
RECORD_EVERY_S = 5 * 60
PAGES_AT_ONCE = 100
LATE_START_S = 30 * 60  # a start time that was slept through is still kept this late
BUDGET_GRACE_S = 6 * 60  # longer than the guard's warning
ALERT_AGAIN_S = 3600

log = logging.getLogger(__name__)


class Enforcer:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._services = reconciler.services
        self.ledger = Ledger(self._services)
        self.budgets = Budgets(self._services, self.ledger.tables, reconciler.everything)
        self._image_care = ImageSaves(reconciler)
        self._next_review_at = 0.0
        self._soon: asyncio.TimerHandle | None = None
        self._fetches: dict[str, tuple[float, asyncio.Task[None]]] = {}
        self._spent_since: dict[str, float] = {}
        self._parked_at: dict[str, float] = {}
        self._reminded_at: dict[str, float] = {}

    def note_change(self, handle: MachineHandle) -> None:
        try:
            self.ledger.update([handle])
        except Exception:
            log.exception("counting %s failed", handle.machine.name)  # and must not fail its step
        if handle.machine.stop:  # the last chance until its next boot
            self._fetch_record(handle)
        self.review_soon()

    def note_image_change(self, image: SavedImage, note: Event | None) -> None:
        self.review_soon()
        self.ledger.update_images([image])
        if note:
            self._services.announce(note)

    def note_correction(self, correction: Correction) -> None:
        self.ledger.correct(correction)
        for times in (self._spent_since, self._parked_at, self._reminded_at):
            times.update({key: correction.of(at) for key, at in times.items()})
        self._fetches = {key: (0, fetching) for key, (_, fetching) in self._fetches.items()}
        self._reconciler.note_correction(correction)
        self.review_soon()

    def close(self) -> None:
        if self._soon:
            self._soon.cancel()
        for _, fetching in self._fetches.values():
            fetching.cancel()

    def review_soon(self) -> None:
        if self._soon is None:
            self._soon = asyncio.get_running_loop().call_later(GATHER_S, self.review)

    def review_if_due(self) -> None:
        if not 0 < self._next_review_at - self._services.clock() <= REVIEW_EVERY_S:
            self.review()

    def review(self) -> None:
        if self._soon:
            self._soon.cancel()
        self._soon = None
        self._reconciler.notice_sleep()
        clock, machines = self._services.clock, self._reconciler.everything()
        if not any(each.machine.may_be_billing for each in machines):
            clock.follow_computer_back()
        elif clock.is_in_doubt:
            self._next_review_at = 0
            return  # A VM is about to say whether that much time has really passed.
        now = clock()
        self._next_review_at = now + REVIEW_EVERY_S
        self._count(machines)
        if self._services.accounts.leadership.only_watches:
            return
        shared = self.budgets.shared()
        self._warn_of(shared)
        for handle in machines:
            try:
                if handle.machine.is_policy_unknown:  # what stands in for it must not be acted on
                    self._keep_budgets(handle, shared)
                    continue
                self._follow_settings(handle)
                self._keep_budgets(handle, shared)
                self._start_on_schedule(handle, now)
                self._park_on_time(handle, now)
                self._image_care.look_after(handle)
                self._remind(handle, now)
                if now - self._fetches.get(handle.machine.id, (0,))[0] > RECORD_EVERY_S:
                    self._fetch_record(handle)
            except Exception:
                log.exception("reviewing %s failed", handle.machine.name)
        self._image_care.review()

    async def bring_up_to_date(self, machines: Iterable[MachineHandle], timeout_s: float) -> None:
        machines = list(machines)
        self._count(machines)
        if fetching := list(filter(None, map(self._fetch_record, machines))):
            await asyncio.wait(fetching, timeout=timeout_s)

    def _count(self, machines: list[MachineHandle]) -> None:
        self.ledger.update(machines)
        self.ledger.update_images(self._services.images.everything())

    def _park_on_time(self, handle: MachineHandle, now: float) -> None:
        machine = handle.machine
        after_s, disk = machine.spec.policy.park_after_s, machine.disk
        if not (after_s and disk) or disk.is_parked or machine.adoption or not machine.is_at_rest:
            return
        if now - max(machine.status.since, self._parked_at.get(machine.id, 0)) > after_s:
            self._parked_at[machine.id] = now  # a failure is tried again after as long
            with _unless_refused(handle, "its policy could not park it"):
                intents.ask_park(handle, "its policy parks it")

    def _follow_settings(self, handle: MachineHandle) -> None:
        machine, settings = handle.machine, self._services.settings()
        if handle.settings_followed is settings:
            return
        handle.wake_up.set()  # its route, schedule or webhook may have changed
        # If its named policy is no longer in the settings, it keeps what it has.
        with contextlib.suppress(UsageError):
            policy = settings.policy(machine.spec.policy_name, machine.spec.own_policy)
            if intents.adopt_policy(machine, policy, self._services.clock()):
                handle.commit(Event("policy", f"the settings changed: it {policy.describe()}"))
        handle.settings_followed = settings

    def _keep_budgets(self, handle: MachineHandle, shared: list[BudgetStatus]) -> None:
        machine, now = handle.machine, self._services.clock()
        own = self.budgets.own(machine)
        self._warn_of(own)
        allowance = self.budgets.allowance(shared + own)
        if machine.would_lose_disk or machine.is_box or not machine.may_be_billing:
            allowance = SetAllowance(None)
        handle.observed.is_budget_spent = allowance.run_s == 0
        if handle.link:
            handle.link.stand(allowance)
        if allowance.run_s:  # look again in time to warn at 80%
            self._next_review_at = min(self._next_review_at, now + allowance.run_s / 10)

        # The guard warns and stops. This is for a machine whose guard cannot be told to.
        if allowance.run_s != 0 or handle.observed.live_report or machine.may_hold_scratch_files:
            self._spent_since.pop(machine.id, None)
        elif now - self._spent_since.setdefault(machine.id, now) > BUDGET_GRACE_S:
            intents.ask_stop(handle, StopReason("budget", allowance.reason))

    def _warn_of(self, statuses: list[BudgetStatus]) -> None:
        store = self._services.store
        for status in statuses:
            if not status.spent or status.spent < 0.8 * status.limit:
                continue
            key, stage = (
                f"warned/{status.fix}",
                f"{status.began} {status.limit} {status.is_spent}",
            )
            if store.recall(key, str) != stage:
                store.remember(key, stage)
                outcome = "Running machines stop" if status.is_spent else "At 100%, machines stop"
                message = (
                    f"{dollars(status.spent)} of {status.title} is spent. "
                    f"{outcome} after a warning, and keep their disks."
                )
                self._services.announce(Event("budget", message))

    def _start_on_schedule(self, handle: MachineHandle, now: float) -> None:
        machine = handle.machine
        if not machine.spec.policy.start_at:
            return
        zone, after = (
            self._services.settings().zone(),
            max(machine.spec.scheduled_until, now - LATE_START_S),
        )
        due = instants(machine.spec.policy.start_at, zone, after, now + REVIEW_EVERY_S)
        if due and due[-1] > now:
            self._next_review_at = min(self._next_review_at, due.pop())
        if not due or (machine.instance and not handle.observed.listed_at):
            return
        updates.note_schedule_checked(handle, now)
        if machine.disk and machine.place and machine.is_at_rest:
            accounts = {machine.place.cloud: machine.place.account}
            price = machine.spec.accepted_price
            with _unless_refused(handle, "its schedule could not start it"):
                intents.ask_up(handle, accounts, price, LATE_START_S, "its schedule starts it")

    def _remind(self, handle: MachineHandle, now: float) -> None:
        machine, report = handle.machine, handle.observed.live_report
        if not (handle.alert and report and report.scratch_short_gb):
            self._reminded_at.pop(machine.id, None)
        elif now - self._reminded_at.setdefault(machine.id, now) >= ALERT_AGAIN_S:
            self._reminded_at[machine.id] = now
            handle.commit(Event("warning", handle.alert))
        if machine.is_at_rest and now - machine.status.since > 86400:
            compute_cost = self.ledger.tables.spent("", machine.id).compute
            updates.note_hint(handle, hints.stopped_hint(machine, compute_cost, now))
        elif handle.link is None:
            updates.note_hint(handle, None)

    def _fetch_record(self, handle: MachineHandle) -> asyncio.Task[None] | None:
        if not (handle.link and handle.observed.live_report):
            return None
        _, fetching = self._fetches.get(handle.machine.id, (0, None))
        if fetching is None or fetching.done():
            fetching = asyncio.create_task(self._take_record(handle))
            self._fetches[handle.machine.id] = self._services.clock(), fetching
        return fetching

    async def _take_record(self, handle: MachineHandle) -> None:
        machine = handle.machine
        for _ in range(PAGES_AT_ONCE):
            after = self.ledger.minutes_until(machine)
            page = await handle.link.history(after) if handle.link and after is not None else None
            if page is None or not self.ledger.take_record(machine, page.minutes):
                break
        if not handle.is_forgotten:
            last_hour = self.ledger.tables.minutes(
                machine.id, self._services.clock() - hints.WINDOW_S
            )
            updates.note_hint(handle, hints.running_hint(machine, last_hour))


@contextlib.contextmanager
def _unless_refused(handle: MachineHandle, what: str) -> Iterator[None]:
    try:
        yield
    except GpudError as error:
        handle.commit(Event("failed", f"{what}: {error}"))
