"""Decides when to stop the machine: for idleness, the longest run, the schedule or the budget."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

from gpud.vm.common.text import clip, spell
from gpud.vm.guard.activity.rule import LONGEST_WARNING_S, Verdict
from gpud.vm.guard.config import Allowance, Config

_ADVICE = {
    "idle": "Press Enter to keep it up.",
    "schedule": "`gpud hold 2h` postpones that.",
    "longest_run": "`gpud hold 2h` postpones that.",
    "budget": "Save your work, or raise the budget.",
}


class Countdown(NamedTuple):
    kind: str
    stops_in_s: float
    reason: str  # The stop would be recorded with this reason.
    forecast: str  # The reason as it reads before the stop.
    is_near: bool  # It is time for the stop's warning.
    warning: str
    ends_work: bool = False  # The stop comes even in the middle of work.

    @classmethod
    def of(cls, kind: str, stops_in_s: float, reason: str, is_near: bool, why: str) -> Countdown:
        warning = f"this machine stops in {spell(stops_in_s)}: {why}. {_ADVICE[kind]}"
        forecast = reason if kind == "idle" else why
        return cls(kind, stops_in_s, clip(reason), clip(forecast), is_near, warning)


class MachineState(NamedTuple):
    now: float
    wall: float
    verdict: Verdict
    is_held: bool
    quiet_since: float
    holds_state: bool  # A program is still there, however quiet.


class Countdowns:
    def __init__(
        self, config: Config, allowance: Allowance, began: float, near_since: dict[str, float]
    ) -> None:
        self._config = config
        self._allowance = allowance
        self._began = began
        self.near_since = near_since  # This holds when each kind of stop's warning began.

    def decide_stops(self, state: MachineState) -> list[Countdown]:
        """Lists the countdowns, soonest first. Of those due, the hardest to call off is first."""
        countdowns, near_since = [], {}
        for kind, due_at, warning_s, reason in self._deadlines(state):
            is_near = due_at - state.now <= warning_s
            if is_near:  # A stop gets its whole warning, however late it became known.
                # Only a budget with time left cuts its warning short, so that it is not overspent.
                is_cut_short = kind == "budget" and due_at > state.now
                begins_at = due_at - warning_s if is_cut_short else state.now
                near_since[kind] = self.near_since.get(kind, begins_at)
                due_at = max(due_at, near_since[kind] + warning_s)
            why = self._allowance.forecast if kind == "budget" else reason
            countdown = Countdown.of(kind, max(due_at - state.now, 0), reason, is_near, why)
            countdowns.append(countdown._replace(ends_work=kind != "schedule" or self._is_forced))
        verdict = state.verdict
        if verdict.stops_in_s is not None:
            reason = f"idle for {spell(verdict.wait_s or 0)}: {verdict.reason}"
            countdowns.append(
                Countdown.of("idle", verdict.stops_in_s, reason, verdict.is_near, verdict.reason)
            )
            if verdict.is_near:
                near_since["idle"] = self.near_since.get("idle", state.now)
        self.near_since = near_since
        return sorted(countdowns, key=lambda countdown: countdown.stops_in_s)

    @property
    def _is_forced(self) -> bool:
        return self._config.text("scheduled_stop") == "force"

    def _deadlines(self, state: MachineState) -> Iterator[tuple[str, float, float, str]]:
        config = self._config
        warning_s = min(LONGEST_WARNING_S, min(config.waits.in_use, default=math.inf) / 2)
        if (spent_at := self._allowance.spent_at(state.now, state.wall)) is not None:
            yield "budget", spent_at, warning_s, self._allowance.reason
        if state.is_held:
            return
        if run_s := config.seconds("longest_run_s"):
            reason = f"it has reached its longest run of {spell(run_s)}"
            yield "longest_run", self._began + run_s, min(warning_s, run_s / 2), reason
        instants = (instant - state.wall + state.now for instant in config.stop_times)
        if (due_at := next((each for each in instants if each >= self._began), None)) is None:
            return
        if self._is_forced:
            yield "schedule", due_at, warning_s, "it is time for its scheduled stop"
        elif state.verdict.activity == "idle":
            # A pause in the work is not its end, and should not set off a warning either.
            quiet_s = config.waits.holding_s if state.holds_state else 2 * warning_s
            if quiet_s is None:
                return
            reason = "its scheduled stop has come, and nothing is working"
            yield "schedule", max(due_at, state.quiet_since + quiet_s), warning_s, reason
