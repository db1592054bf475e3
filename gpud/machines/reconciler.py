"""Runs each machine's steps, one at a time, in a task of its own."""

import logging
from collections.abc import Awaitable, Callable

from gpud.clouds.errors import CloudError, LoginFailed, OutcomeUnknown, Throttled
from gpud.errors import GpudError, UsageError, suggestion
from gpud.machines import requests
from gpud.machines.clock_correction import correct_times
from gpud.machines.decide import REFRESH_EVERY_S, Wait, next_step, pending_steps
from gpud.machines.handle import MachineHandle
from gpud.machines.health import alert_for
from gpud.machines.links import drop_link, keep_link
from gpud.machines.model import Event
from gpud.machines.observed import RetryState, Step
from gpud.machines.services import Services
from gpud.machines.steps import (
    cleanup,
    disk_copy,
    drift,
    launch,
    refresh,
    restore_access,
    setup,
    start,
    stop,
    sync,
)
from gpud.runtime.backoff import backoff_s
from gpud.runtime.clock import Correction
from gpud.runtime.record_loop import run_steps
from gpud.store.backlog import DiskFull
from gpud.util.durations import format_duration

LONGEST_BACKOFF_S = 60
SLEEP_GAP_S = 30
LOGOUT_REPEATED_AFTER_S = 3600

log = logging.getLogger(__name__)

_ACTIONS: dict[Step, Callable[[MachineHandle], Awaitable[None]]] = {
    Step.REFRESH: refresh.refresh,
    Step.REFRESH_DISK: drift.refresh_disk,
    Step.FIND_PRICE: drift.find_price,
    Step.AUTHORIZE_KEY: restore_access.authorize_key,
    Step.KEEP_KEY: restore_access.keep_key,
    Step.READ_POLICY: restore_access.read_policy,
    Step.LAUNCH: launch.launch,
    Step.RESEND: launch.resend,
    Step.DROP_ATTEMPT: launch.drop_attempt,
    Step.SAVE_DISK: disk_copy.save_disk,
    Step.EXPIRE: requests.expire,
    Step.START: start.start,
    Step.PIN_HOST_KEYS: start.pin_host_keys,
    Step.SET_UP: setup.set_up,
    Step.PUSH: sync.push,
    Step.PULL: sync.pull,
    Step.PARK: disk_copy.park,
    Step.READY: start.mark_ready,
    Step.FAIL_BOOT: start.fail_boot,
    Step.CHECK_DISK: disk_copy.check_disk,
    Step.GROW_DISK: stop.grow_disk,
    Step.ASK_DUE_STOP: stop.ask_due_stop,
    Step.AIM_STOP: stop.aim_stop,
    Step.STOP: stop.stop,
    Step.POWER_OFF: stop.power_off,
    Step.DROP_STOP: stop.drop_stop,
    Step.RETIRE: stop.retire,
    Step.CLEAN_UP: cleanup.clean_up,
    Step.RECHECK_LOST_LAUNCH: cleanup.recheck_lost_launch,
    Step.FORGET: cleanup.forget,
}


class Reconciler:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._handles: dict[str, MachineHandle] = {}
        self._last_beat = services.clock()
        self._logout_notices: dict[tuple[str, str], tuple[str, float]] = {}

    def start(self) -> None:
        for machine in self.services.store.machines():
            self.track(MachineHandle(machine, self.services))

    def track(self, handle: MachineHandle) -> None:
        self._handles[handle.machine.name] = handle
        self.services.tasks.start(self._drive(handle))

    def everything(self) -> list[MachineHandle]:
        return [self._handles[name] for name in sorted(self._handles) if self.get(name)]

    def get(self, name: str) -> MachineHandle | None:
        handle = self._handles.get(name)
        return None if handle is None or handle.is_forgotten else handle

    def named(self, name: str) -> MachineHandle:
        if handle := self.get(name):
            return handle
        hint = suggestion(name, list(self._handles)) or " `gpud status` lists them."
        raise UsageError(f'No machine is called "{name[:64]}".{hint}')

    def notice_sleep(self) -> None:
        """Called every few seconds, so a gap means that the computer slept or its clock was set."""
        now = self.services.clock()
        gap_s, self._last_beat = now - self._last_beat, now
        if -1 < gap_s < SLEEP_GAP_S:
            return
        self._drop_observations(now)
        message = f"awake after {format_duration(abs(gap_s))}; asking the clouds again"
        self.services.announce(Event("daemon", message))

    def note_correction(self, correction: Correction) -> None:
        self._last_beat = correction.now
        self._drop_observations(correction.now)
        for handle in self.everything():
            correct_times(handle.machine, correction)
            handle.commit()
        way = "forward" if correction.step_s > 0 else "back"
        message = f"its time was wrong, and goes {way} by {format_duration(abs(correction.step_s))}"
        self.services.announce(Event("daemon", message))

    def _drop_observations(self, now: float) -> None:
        """Drops every observation and link, which a sleep or a clock change has made stale."""
        for handle in self.everything():
            drop_link(handle)
            handle.observed.awake_since = now
            handle.observed.listed_at = handle.observed.reported_at = 0
            handle.observed.not_before.clear()
            handle.invalidate()

    def announce_logout(self, cloud: str, account: str, error: LoginFailed) -> None:
        """Gives one notice for the account, however many machines it has."""
        billing = [
            each.machine.name
            for each in self.everything()
            if (place := each.machine.place_to_watch)
            and (place.cloud, place.account) == (cloud, account)
            and each.machine.may_be_billing
        ]
        still = f" Still billing: {', '.join(billing)}." if billing else ""
        text, now = f"{error}{still}", self.services.clock()
        # A login without MFA fails each write but passes each read, so notices would repeat.
        said, said_at = self._logout_notices.get((cloud, account), ("", now))
        if text != said or now >= said_at + LOGOUT_REPEATED_AFTER_S:
            self._logout_notices[cloud, account] = text, now
            self.services.announce(Event("alert", text))

    async def _drive(self, handle: MachineHandle) -> None:
        async def step() -> float:
            self.notice_sleep()
            wait = await advance(handle)
            return min(wait.until - self.services.clock(), REFRESH_EVERY_S) if wait else 0

        try:
            name, roll_back = handle.machine.name, handle.stored.roll_back
            # A fault pauses it only briefly, because a person may be asking for a stop.
            await run_steps(name, step, lambda: handle.is_forgotten, handle.wake_up, roll_back, 1)
        finally:
            drop_link(handle)
            if self._handles.get(handle.machine.name) is handle:
                del self._handles[handle.machine.name]


async def advance(handle: MachineHandle) -> Wait | None:
    """Takes the machine's next step, or returns how long to wait for one."""
    machine, observed, clock = handle.machine, handle.observed, handle.clock
    observed.only_watches = handle.services.accounts.leadership.only_watches
    keep_link(handle)
    step = next_step(machine, observed, clock())
    if isinstance(step, Wait):
        _raise_alert(handle)
        return step
    try:
        await _ACTIONS[step](handle)
    except (CloudError, DiskFull) as error:
        log.warning("%s: %s failed: %s", machine.name, step.name, error)
        _back_off(handle, step, error)
    except Exception as error:
        log.exception("%s: %s failed", machine.name, step.name)
        handle.stored.roll_back()
        _back_off(handle, step, GpudError(f"gpud itself failed ({error!r}); see its log."))
    else:
        observed.retries.pop(step, None)
        # An ended alert is cleared now, as the next wait may be far off and `up` shows alerts.
        if handle.alert or step is Step.READY:
            _raise_alert(handle)
    return None


def _back_off(handle: MachineHandle, step: Step, error: GpudError) -> None:
    earlier = handle.observed.retries.get(step)
    count = handle.observed.failures(step) + 1
    since = earlier.since if earlier else handle.clock()
    passing = isinstance(error, Throttled | OutcomeUnknown)
    is_login = isinstance(error, LoginFailed)
    # The first message is kept while one kind of failure lasts, as request ids differ.
    is_same = earlier and (earlier.passing, earlier.is_login) == (passing, is_login)
    message = earlier.message if earlier and is_same else str(error)
    handle.observed.retries[step] = RetryState(message, count, since, passing, is_login)
    handle.pause(step, backoff_s(count, handle.observed.poll_s, LONGEST_BACKOFF_S))


def _raise_alert(handle: MachineHandle) -> None:
    machine, observed, now = handle.machine, handle.observed, handle.clock()
    for step in observed.retries.keys() - pending_steps(machine, observed, now):
        del observed.retries[step]
    alert = alert_for(machine, observed, now)
    if alert != handle.alert:
        handle.alert = alert
        handle.services.changed.publish(machine.name, [])
        is_login = any(each.is_login for each in observed.retries.values())
        if alert and not is_login and handle.may_warn():
            is_guards = observed.report is not None and observed.report.alert is not None
            handle.commit(Event("warning" if is_guards else "alert", alert))
