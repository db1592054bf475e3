"""Runs each machine's steps, one at a time, in a task of its own."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from gpud.clouds.errors import CloudError, LoginFailed, OutcomeUnknown, Throttled
from gpud.errors import GpudError, UsageError, suggestion
from gpud.machines import requests
from gpud.machines.clock_correction import correct_times
from gpud.machines.decide import LOOK_EVERY_S, Wait, next_step, pending_steps
from gpud.machines.handle import Tracked, World
from gpud.machines.health import alert_for
from gpud.machines.links import drop_link, keep_link
from gpud.machines.model import Machine, Note
from gpud.machines.observed import Setback, Step
from gpud.machines.steps import (
    boxes,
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
from gpud.runtime.clock import Correction
from gpud.store.backlog import DiskFull
from gpud.util.durations import format_duration

LONGEST_BACKOFF_S = 60
SLEEP_GAP_S = 30
LOGOUT_REPEATED_AFTER_S = 3600

log = logging.getLogger(__name__)

_ACTIONS: dict[Step, Callable[[Tracked], Awaitable[None]]] = {
    Step.LOOK: refresh.look,
    Step.LOOK_AT_DISK: drift.look_at_disk,
    Step.FIND_PRICE: drift.find_price,
    Step.LET_IN: restore_access.let_in,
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
    Step.ASK_IDLE_STOP: stop.ask_idle_stop,
    Step.AIM_STOP: stop.aim_stop,
    Step.STOP: stop.stop,
    Step.POWER_OFF: stop.power_off,
    Step.DROP_STOP: stop.drop_stop,
    Step.RETIRE: stop.retire,
    Step.TIDY: cleanup.tidy,
    Step.LOOK_AGAIN: cleanup.look_again,
    Step.FORGET: cleanup.forget,
}
_BOX_ACTIONS = _ACTIONS | {Step.LOOK: boxes.look, Step.STOP: boxes.stop}


class Reconciler:
    def __init__(self, world: World) -> None:
        self.world = world
        self._tracked: dict[str, Tracked] = {}
        self._last_beat = world.clock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._logout_notices: dict[tuple[str, str], tuple[str, float]] = {}

    def start(self) -> None:
        for machine in self.world.store.machines():
            self.track(Tracked(machine, self.world))

    def track(self, tracked: Tracked) -> None:
        self._tracked[tracked.machine.name] = tracked
        task = asyncio.create_task(self._drive(tracked))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Safe at any point, as a crash is: what was in flight is settled at the next start."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def everything(self) -> list[Tracked]:
        return [self._tracked[name] for name in sorted(self._tracked) if self.get(name)]

    def get(self, name: str) -> Tracked | None:
        tracked = self._tracked.get(name)
        return None if tracked is None or tracked.is_forgotten else tracked

    def named(self, name: str) -> Tracked:
        if tracked := self.get(name):
            return tracked
        hint = suggestion(name, list(self._tracked)) or " `gpud status` lists them."
        raise UsageError(f'No machine is called "{name[:64]}".{hint}')

    def notice_sleep(self) -> None:
        """Called every few seconds, so a gap means that the computer slept or its clock was set."""
        now = self.world.clock()
        gap_s, self._last_beat = now - self._last_beat, now
        if -1 < gap_s < SLEEP_GAP_S:
            return
        self._look_afresh(now)
        message = f"awake after {format_duration(abs(gap_s))}; asking the clouds again"
        self.world.announce(Note("daemon", message))

    def note_correction(self, correction: Correction) -> None:
        self._last_beat = correction.now
        self._look_afresh(correction.now)
        for tracked in self.everything():
            correct_times(tracked.machine, correction)
            tracked.commit()
        way = "forward" if correction.step_s > 0 else "back"
        message = f"its time was wrong, and goes {way} by {format_duration(abs(correction.step_s))}"
        self.world.announce(Note("daemon", message))

    def _look_afresh(self, now: float) -> None:
        """All that was seen is out of date, and no connection can be trusted."""
        for tracked in self.everything():
            drop_link(tracked)
            tracked.seen.awake_since = now
            tracked.seen.listed_at = tracked.seen.reported_at = 0
            tracked.seen.not_before.clear()
            tracked.stir()

    def announce_logout(self, cloud: str, account: str, error: LoginFailed) -> None:
        """One notice for the account, however many of its machines there are."""
        billing = [
            each.machine.name
            for each in self.everything()
            if (place := each.machine.place_to_watch)
            and (place.cloud, place.account) == (cloud, account)
            and each.machine.may_be_billing
        ]
        still = f" Still billing: {', '.join(billing)}." if billing else ""
        text, now = f"{error}{still}", self.world.clock()
        # A login without MFA fails each write, and seems mended by each read in between.
        said, said_at = self._logout_notices.get((cloud, account), ("", now))
        if text != said or now >= said_at + LOGOUT_REPEATED_AFTER_S:
            self._logout_notices[cloud, account] = text, now
            self.world.announce(Note("alert", text))

    async def _drive(self, tracked: Tracked) -> None:
        try:
            while not tracked.is_forgotten:
                tracked.nudge.clear()
                try:
                    self.notice_sleep()
                    wait = await advance(tracked)
                except Exception:
                    # One bad record must not leave this machine, or any other, unwatched.
                    log.exception("tending %s failed", tracked.machine.name)
                    wait = Wait(self.world.clock() + LONGEST_BACKOFF_S)
                if wait is None:
                    await asyncio.sleep(0)
                    continue
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(wait.until - self.world.clock(), LOOK_EVERY_S)):
                        await tracked.nudge.wait()
        finally:
            drop_link(tracked)
            if self._tracked.get(tracked.machine.name) is tracked:
                del self._tracked[tracked.machine.name]


async def advance(tracked: Tracked) -> Wait | None:
    """Take the machine's next step, or say how long there is none to take."""
    machine, seen, clock = tracked.machine, tracked.seen, tracked.world.clock
    seen.only_watches = tracked.world.accounts.keeping.only_watches
    keep_link(tracked)
    step = next_step(machine, seen, clock())
    if isinstance(step, Wait):
        _raise_alert(tracked, machine)
        return step
    try:
        await (_BOX_ACTIONS if machine.is_box else _ACTIONS)[step](tracked)
    except (CloudError, DiskFull) as error:
        log.warning("%s: %s failed: %s", machine.name, step.name, error)
        _back_off(tracked, step, error)
    except Exception as error:
        log.exception("%s: %s failed", machine.name, step.name)
        tracked.roll_back()
        _back_off(tracked, step, GpudError(f"gpud itself failed ({error!r}); see its log."))
    else:
        seen.setbacks.pop(step, None)
        # An alert may be over with the next wait far off, and `up` shows one as it returns.
        if tracked.alert or step is Step.READY:
            _raise_alert(tracked, machine)
    return None


def _back_off(tracked: Tracked, step: Step, error: GpudError) -> None:
    earlier = tracked.seen.setbacks.get(step)
    count = earlier.count + 1 if earlier else 1
    since = earlier.since if earlier else tracked.world.clock()
    passing, is_login = (
        isinstance(error, Throttled | OutcomeUnknown),
        isinstance(error, LoginFailed),
    )
    # One text for as long as one kind of failure lasts, as a cloud's can hold a request id.
    is_same = earlier and (earlier.passing, earlier.is_login) == (passing, is_login)
    message = earlier.message if earlier and is_same else str(error)
    tracked.seen.setbacks[step] = Setback(message, count, since, passing, is_login)
    tracked.pause(step, min(tracked.seen.poll_s * 2 ** min(count - 1, 10), LONGEST_BACKOFF_S))


def _raise_alert(tracked: Tracked, machine: Machine) -> None:
    seen, now = tracked.seen, tracked.world.clock()
    for step in seen.setbacks.keys() - pending_steps(machine, seen, now):
        del seen.setbacks[step]
    alert = alert_for(machine, seen, now)
    if alert != tracked.alert:
        tracked.alert = alert
        tracked.world.publish(machine.name, [])
        is_login = any(each.is_login for each in seen.setbacks.values())
        if alert and not is_login and tracked.may_warn():
            is_guards = seen.report is not None and seen.report.alert is not None
            tracked.commit(Note("warning" if is_guards else "alert", alert))
