"""The idle rule: a pure function of samples, a policy and a monotonic clock."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpud.vm.common.waits import Waits

# Anything may have run in a longer gap between samples, so the count starts again after one.
LONGEST_GAP_S = 120
LONGEST_WARNING_S = 300
MOST_REMEMBERED_PROGRAMS = 256


class Sample(NamedTuple):
    """What the sensor saw at one moment. Each text is a few plain words."""

    work: str | None = None  # This says what was active since the previous sample.
    visited: bool = False  # Someone may have logged in and out since the previous sample.
    logged_in: bool = False
    # A stop would lose these programs' state. The best to name is first.
    programs: tuple[str, ...] = ()
    gpu_holder: str | None = None  # This program holds GPU memory.
    doubt: str | None = None  # This says why a GPU that might be in use cannot be read.
    scratch: str | None = None  # A stop would erase the files in this path.
    slow_program: str | None = None  # This program's slow progress is the only work.


class Count(NamedTuple):
    """What the rule carries from one sample to the next. Every boot begins a new one."""

    sampled_at: float
    quiet_since: float
    deadline: float = math.inf
    used: bool = False
    programs: tuple[str, ...] = ()  # These were seen since the last work.
    slow_since: float | None = None  # Slow progress has been the only work since this time.
    # This is set once slow progress has outlasted the holding wait.
    slow_program: str | None = None

    @classmethod
    def begin(cls, now: float) -> Count:
        return cls(sampled_at=now, quiet_since=now)


class Verdict(NamedTuple):
    activity: str  # This is "busy", "idle" or "unknown".
    reason: str
    stops_in_s: float | None = None  # This is None while no countdown runs.
    wait_s: float | None = None  # The wait that is being counted down has this length.
    alert: str | None = None
    # This is "finished", "attended", "holding" or "unknown", or None if busy.
    wait: str | None = None

    @property
    def is_due(self) -> bool:
        return self.stops_in_s == 0

    @property
    def is_near(self) -> bool:
        """Whether it is time for a warning."""
        if self.stops_in_s is None or self.wait_s is None:
            return False
        return self.stops_in_s <= _warning_s(self.wait_s)


def decide_idle_stop(
    count: Count, sample: Sample, waits: Waits, now: float
) -> tuple[Count, Verdict]:
    used = count.used or any((sample.work, sample.logged_in, sample.programs, sample.gpu_holder))
    alert = sample.doubt and f"gpud cannot tell whether the GPU is in use: {sample.doubt}"

    # A program that a loop starts over and over counts only the first time.
    remembered = tuple(dict.fromkeys(sample.programs + count.programs))
    remembered = remembered[: max(MOST_REMEMBERED_PROGRAMS, len(sample.programs))]
    new = [program for program in sample.programs if program not in count.programs]
    count = _with_slow_work(count, sample, waits, now)
    restarted = count._replace(sampled_at=now, quiet_since=now, deadline=math.inf, used=used)
    if sample.work:
        verdict = Verdict("busy", sample.work, alert=alert)
        return restarted._replace(programs=sample.programs), verdict
    if new or sample.visited:
        reason = f"{new[0]} has just started" if new else "someone has just logged in or out"
        return restarted._replace(programs=remembered), Verdict("busy", reason, alert=alert)

    if now - count.sampled_at > LONGEST_GAP_S:
        count = Count.begin(now)
    has_just_gone_quiet = count.sampled_at == count.quiet_since
    activity = "unknown" if sample.doubt else "idle"
    wait, wait_s, reason = _wait(sample, waits, used)
    count = count._replace(sampled_at=now, used=used, programs=remembered)
    if wait_s is None:
        reason = f"{reason}, and that wait is off" if waits.in_use else "idle stops are off"
        return count._replace(deadline=math.inf), Verdict(activity, reason, alert=alert, wait=wait)
    if sample.scratch:
        reason = f"a stop would erase the files in {sample.scratch}"
        if now >= count.quiet_since + wait_s - _warning_s(wait_s):
            alert = f"It is idle but stays up, because {reason}. Move or delete them."
        return count._replace(deadline=math.inf), Verdict(activity, reason, alert=alert, wait=wait)

    # A wait runs from the last work. If a shorter wait now applies, that one runs from now.
    least_s = _warning_s(wait_s) if has_just_gone_quiet else wait_s
    deadline = max(count.quiet_since + wait_s, min(count.deadline, now + least_s))
    verdict = Verdict(activity, reason, max(deadline - now, 0), wait_s, alert, wait)
    return count._replace(deadline=deadline), verdict


def _with_slow_work(count: Count, sample: Sample, waits: Waits, now: float) -> Count:
    """Names a slow program for an alert, once a quiet machine would have stopped."""
    if sample.slow_program and sample.work:
        since = now if count.slow_since is None else count.slow_since
        has_lasted = waits.holding_s is not None and now - since >= waits.holding_s
        named = (count.slow_program or sample.slow_program) if has_lasted else None
        return count._replace(slow_since=since, slow_program=named)
    is_about_to_stop = count.deadline - now <= _warning_s(waits.holding_s or 0)
    if sample.work or is_about_to_stop or not sample.programs:
        return count._replace(slow_since=None, slow_program=None)
    return count


def _warning_s(wait_s: float) -> float:
    return min(LONGEST_WARNING_S, wait_s / 2)


def _wait(sample: Sample, waits: Waits, used: bool) -> tuple[str, float | None, str]:
    """Gives the name, length and reason of the longest wait that applies."""
    applying = []
    if sample.doubt:
        applying.append(("unknown", waits.unknown_s, f"the GPU cannot be read ({sample.doubt})"))
    if sample.gpu_holder:
        applying.append(("holding", waits.holding_s, f"{sample.gpu_holder} still holds GPU memory"))
    if sample.programs:
        reason = f"{sample.programs[0]} is quiet but still running"
        applying.append(("holding", waits.holding_s, reason))
    if sample.logged_in:
        applying.append(("attended", waits.attended_s, "someone is logged in but quiet"))
    if not used:
        applying.append(("attended", waits.attended_s, "no work has been seen since it started"))
    return max(
        applying,
        key=lambda wait: math.inf if wait[1] is None else wait[1],
        default=("finished", waits.finished_s, "work has ended"),
    )
