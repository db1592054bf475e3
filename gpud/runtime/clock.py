"""The daemon's time of day, which stays right when this computer's clock is set.

It has three sources: the computer's clock, its uptime, which nobody can set, and the clocks of the
VMs, which their clouds keep right. A step back of the computer's clock is ignored. A step forward
may be a sleep or a shutdown, so it is followed, and then taken back if a VM contradicts it.
"""

import math
from collections.abc import Callable

from msgspec import Struct

from gpud.runtime.events import Topic
from gpud.store.database import Store

STEP_S = 2  # A smaller change of the computer's clock is ordinary drift.
AGREES_WITHIN_S = 60
CONFIRMATION_WAIT_S = 20  # A step forward waits this long for a VM to contradict it.

_KEY = "clock"


class Correction(Struct, frozen=True):
    """The daemon's time was wrong, and has been moved by `step_s`."""

    step_s: float
    now: float
    wrong_since: float  # This is by the old time. Timestamps from before it are right.

    @property
    def was_always_wrong(self) -> bool:
        return self.wrong_since == -math.inf

    def of(self, instant: float) -> float:
        """Converts a past timestamp to the corrected time."""
        return min(instant + self.step_s * (instant >= self.wrong_since), self.now)


class _Saved(Struct, frozen=True):
    uptime: float
    wall: float
    now: float
    proven: float | None
    unchecked_since: float | None


class Clock:
    def __init__(
        self, wall: Callable[[], float], uptime: Callable[[], float], store: Store
    ) -> None:
        self.corrected: Topic[[Correction]] = Topic()
        self.skew_s = 0.0  # The computer's clock is behind by this much.
        self._wall, self.uptime, self._store = wall, uptime, store
        wall_now, up_s = wall(), uptime()
        self._booted_at = wall_now - up_s  # This is by the computer's clock.
        self._proven_at_boot: float | None = None
        self._unchecked_since: float | None = wall_now
        self._confirmation_ends_s = 0.0
        if saved := store.recall(_KEY, _Saved):
            # At least this much time has passed, even if the computer has rebooted.
            passed_s = up_s - saved.uptime if up_s >= saved.uptime else up_s
            self._booted_at = saved.wall + passed_s - up_s
            self._proven_at_boot = saved.proven and saved.proven + passed_s - up_s
            self.skew_s, self._unchecked_since = saved.now - saved.wall, saved.unchecked_since

    def __call__(self) -> float:
        wall_now, up_s = self._wall(), self.uptime()
        step_s, self._booted_at = wall_now - up_s - self._booted_at, wall_now - up_s
        if abs(step_s) > STEP_S:
            self.skew_s -= step_s
            if self.skew_s < -STEP_S:
                self._confirmation_ends_s = up_s + CONFIRMATION_WAIT_S
            self.skew_s = self.skew_s if self.skew_s > STEP_S else 0
            self._unchecked_since = wall_now + self.skew_s
        return wall_now + self.skew_s

    def proven(self) -> float:
        """Returns a time that has certainly come. Waits before a deletion are measured by it."""
        now = self()
        return now if self._proven_at_boot is None else min(now, self._floor())

    @property
    def awaits_confirmation(self) -> bool:
        """Whether the clock has just stepped forward, and no VM has yet had time to confirm it."""
        return self._unchecked_since is not None and self.uptime() < self._confirmation_ends_s

    def save(self) -> None:
        now, up_s = self(), self.uptime()
        proven = self._proven_at_boot and self._proven_at_boot + up_s
        saved = _Saved(up_s, now - self.skew_s, now, proven, self._unchecked_since)
        self._store.remember(_KEY, saved)

    def check_against_vm(self, vm_now: float) -> bool:
        """Returns True if the time was corrected. A VM alone cannot overrule a checked time."""
        now = self()
        wall_now, floor = now - self.skew_s, self._floor()
        if abs(vm_now - wall_now) < min(abs(vm_now - now), AGREES_WITHIN_S):
            right = wall_now
        elif abs(vm_now - now) < AGREES_WITHIN_S:
            right = now
        elif self._unchecked_since is not None and vm_now > floor - AGREES_WITHIN_S:
            right = vm_now
        else:
            return False
        is_before_floor = right < floor - AGREES_WITHIN_S
        # A time is proven only if both the computer and the VM have reached it.
        proven = right if is_before_floor else max(floor, min(vm_now, wall_now))
        self._proven_at_boot = proven - self.uptime()
        # Only the time beyond the proven floor never passed. The rest was merely misdated.
        if is_before_floor:
            self._correct(now, floor, is_checked=False)
            now, self._unchecked_since = floor, -math.inf
        return self._correct(now, right, is_checked=True)

    def check_against_cloud(self, has_passed: float) -> bool:
        """Moves an unchecked clock up to the time of a past cloud event, and returns True if so."""
        now = self()
        is_behind = self._unchecked_since is not None and has_passed > now + AGREES_WITHIN_S
        return is_behind and self._correct(now, has_passed, is_checked=False)

    def follow_computer_back(self) -> None:
        """Undoes an unchecked step forward if the computer's clock went back and no VM is up."""
        now = self()
        if self._unchecked_since is not None and self._floor() - STEP_S < now - self.skew_s < now:
            self._correct(now, now - self.skew_s, is_checked=False)

    def _floor(self) -> float:
        at_boot = self._proven_at_boot
        return -math.inf if at_boot is None else at_boot + self.uptime()

    def _correct(self, now: float, right: float, is_checked: bool) -> bool:
        since, self._unchecked_since = self._unchecked_since, None if is_checked else right
        if abs(right - now) < STEP_S:
            return False
        skew_s = self.skew_s + right - now
        self.skew_s = skew_s if abs(skew_s) > STEP_S else 0
        self.corrected.publish(Correction(right - now, right, math.inf if since is None else since))
        self.save()
        return True
