"""Finds where a policy would have stopped a recorded machine, and what followed."""

from dataclasses import dataclass

from gpud.policy.model import Policy
from gpud.policy.replay.recordings import Recording
from gpud.util.durations import format_duration
from gpud.vm.common.waits import Waits
from gpud.vm.guard.activity.rule import Count, decide_idle_stop


@dataclass
class Stop:
    at_s: float  # Times count from the start of the recording.
    reason: str
    work_resumed: bool = False
    resumed_at_s: float | None = None
    saved_s: float = 0  # This is the recorded time until work resumed or the recording ended.


@dataclass
class Replay:
    stops: list[Stop]
    recorded_s: float
    holes_s: float


def replay(recording: Recording, policy: Policy) -> Replay:
    """A stopped machine is taken to start again when the recording next shows work."""
    waits = Waits(policy.finished_s, policy.attended_s, policy.holding_s, policy.unknown_s)
    result = Replay([], 0, 0)
    count, stop, previous = Count.begin(0), None, 0.0
    for now, sample in recording.samples:
        gap_s, previous = now - previous, now
        if gap_s > recording.longest_gap_s:
            result.holes_s += gap_s
        else:
            result.recorded_s += gap_s
            count = count._replace(sampled_at=now)  # A slow log's usual pace is not a hole.
            if stop:
                stop.saved_s += gap_s
        if stop and sample.work:
            stop.work_resumed, stop.resumed_at_s = True, now
            count, stop = Count.begin(now), None
        if not stop:
            count, verdict = decide_idle_stop(count, sample, waits, now)
            if verdict.is_due:
                wait = format_duration(verdict.wait_s or 0)
                stop = Stop(now, f"idle for {wait}: {verdict.reason}")
                result.stops.append(stop)
    return result
