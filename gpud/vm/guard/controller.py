"""Acts on samples and on the daemon's messages: counts down, warns, alerts and stops."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from typing import Any, Callable

from gpud.vm.common.holds import Holds
from gpud.vm.common.host import Host, Launch, read_json, write_json
from gpud.vm.common.power import Power
from gpud.vm.common.text import clip, spell
from gpud.vm.guard.activity.rule import Count, Sample, Verdict, decide_idle_stop
from gpud.vm.guard.activity.sensor import Reading
from gpud.vm.guard.banner import Banner
from gpud.vm.guard.config import (
    COUNT_FILE,
    Allowance,
    Config,
    amount,
    boot_began,
    forget_other_instances,
)
from gpud.vm.guard.countdowns import Countdown, Countdowns, MachineState
from gpud.vm.guard.history import History
from gpud.vm.guard.inventory.responder import InventoryResponder
from gpud.vm.guard.job_manager import JobManager
from gpud.vm.guard.job_visits import JobVisits
from gpud.vm.guard.notifier import Notifier, slow_work_alert
from gpud.vm.guard.reports import MOST_ITEMS, Reporter
from gpud.vm.guard.scratch.status import ScratchStatus
from gpud.vm.guard.stop.checkpoint import Terminator
from gpud.vm.guard.stop.preemption import Preemption
from gpud.vm.guard.stop.self_stop_check import SelfStopCheck
from gpud.vm.guard.stop.stopper import Question, Stopper

SLOWEST_SAMPLING_S = 5.0
FASTEST_SAMPLING_S = 0.5
SAMPLES_PER_WAIT = 30
# A restarted guard waits this long to stop, as it needs two samples to see CPU use.
SETTLING_S = 2
# An alert that still applies is repeated this often. A GPU may be unreadable for a whole job.
REPEATED_EVERY_S = {"power": 3600, "scratch": 3600, "restore": 3600, "gpu": 86400, "slow": 86400}


class Controller:
    """Holds the guard's state. Callers pass in monotonic times, so tests can fake the clock."""

    def __init__(
        self, host: Host, launch: Launch, now: float, wall_clock: Callable[[], float] = time.time
    ) -> None:
        forget_other_instances(host, launch)
        self._wall_clock = wall_clock
        self._began = boot_began(host, now)
        self._count, near_since, self._alerted_at = _resume(host, now)
        self.config = config = Config(host, launch)
        self.history = History(host, launch, now)
        self._allowance = Allowance(host, launch, now)
        self._holds = Holds(host)
        self._countdowns = Countdowns(config, self._allowance, self._began, near_since)
        self._notifier = Notifier(config)
        self._scratch = ScratchStatus(config, now)
        self._power = power = Power(host, launch)
        self._self_stop = SelfStopCheck(config, power, now)
        self._terminator = Terminator(host)
        self._jobs = jobs = JobManager(config)
        self.job_visits = JobVisits(host)
        self.stopper = Stopper(power, self._notifier, self._scratch, self._terminator, jobs, now)
        self.preemption = Preemption(config, self._notifier, power, jobs)
        self.inventory = InventoryResponder(config)
        self._reporter = Reporter(host, launch)
        self._banner = Banner(config)

        self._reading: Reading | None = None
        self._verdict = Verdict("unknown", "it has not been measured yet")
        self._next_stop: Countdown | None = None
        self._alerts: dict[str, str] = {}
        self._judged_at = now
        self._judged_with: object = None

    @property
    def pause_s(self) -> float:
        """The time from one sample to the next."""
        until_stop_s = self._next_stop and self._next_stop.stops_in_s
        return min(self._usual_pause_s, until_stop_s or math.inf)

    @property
    def is_waiting(self) -> bool:
        """Whether a task is under way, so that `advance` should be called often."""
        parts = self.stopper, self._scratch, self._self_stop, self.inventory
        return any(part.is_waiting for part in parts)

    def report(self) -> dict[str, Any] | None:
        """Builds the report for the daemon, or gives None before the first sample."""
        if self._reading is None:
            return None
        is_preempted = self.preemption.is_noticed
        return self._reporter.report(
            self._reading,
            self._verdict,
            None if is_preempted else self._next_stop,
            next(iter(self._alerts.values()), None),
            policy_revision=self.config.waits.revision,
            can_stop=self._self_stop.problem is None,
            hold_s=self._holds.left_s(self._judged_at),
            is_preempted=is_preempted,
            scratch_short_gb=self._scratch.short_gb,
            is_restoring_scratch=self._scratch.work is not None,
            has_stop_request=self.stopper.has_request,
            is_in_use=self._is_in_use(self._reading),
            jobs=sorted(self._jobs.running)[:MOST_ITEMS],
        )

    def observe(self, reading: Reading, begun_at: float, now: float) -> None:
        self.job_visits.note_sample(reading, begun_at)
        self._notifier.processes = reading.processes
        self.preemption.reading = self._terminator.reading = reading
        reading = reading._replace(sample=self.stopper.without_hook(reading.sample))
        self._scratch.note_sample(now, self._usual_pause_s)
        self._reading = reading
        self._judge(now)
        self.stopper.note_sample(reading.sample, begun_at)
        self.history.note(self._verdict, reading.gpus, reading.cpu_percent, now, self._wall_clock())
        self.config.save()
        self._allowance.save(now, at_once=self.stopper.is_stopping)
        with suppress(OSError):
            state = [self._count, self._countdowns.near_since, self._alerted_at]
            write_json(self.config.host.run(COUNT_FILE), state, durable=False)

    def advance(self, now: float) -> bool:
        """Collects the results of background tasks. True if there is a change to report."""
        self._notifier.tick()
        self._self_stop.tick(self._is_due, now)
        self.stopper.advance(now)
        self.inventory.advance(now)
        self._scratch.tick(now, self.stopper.is_stopping)
        self._jobs.tick(self._may_start_jobs)
        self.job_visits.note_running(self._jobs.running, now)
        has_news = self._reading is not None and self._judged_with != self._circumstances()
        if has_news:
            self._judge(now)
        return has_news

    def stop_if_due(self, daemon_is_attached: bool, now: float) -> None:
        """Starts a stop that is due. Call this only straight after `observe`."""
        if not self._self_stop.is_impossible:
            self.stopper.stop_if_due(daemon_is_attached, now)

    def set_policy(self, message: dict[str, Any], now: float) -> None:
        wall = self._wall_clock()
        self.config.take(message, wall - (now - self._began), wall)
        self._judge(now)

    def set_allowance(self, message: dict[str, Any], now: float) -> None:
        self._allowance.take(message, now)
        self._judge(now)

    def hold(self, message: dict[str, Any], question: Question, now: float) -> None:
        pid, seconds = message.get("pid"), amount(message.get("seconds"))
        if type(pid) is int and pid > 0 and self._holds.hold_around(pid, str(message.get("name"))):
            text = "it is held while that runs"
        elif pid is None and seconds is not None:
            self._holds.hold_for(seconds, now)
            text = f"it is held for {spell(seconds)}" if seconds else "the timed hold is over"
        else:
            question.answer(False, "that hold cannot be taken")
            return
        self._judge(now)
        stop = self._next_stop
        if stop and stop.kind == "budget" and stop.stops_in_s < (seconds or 0):
            text += f", but a budget still stops it in {spell(stop.stops_in_s)}: {stop.reason}"
        question.answer(True, text)

    def ask_job(self, message: dict[str, Any], now: float) -> dict[str, Any]:
        reply = self._jobs.answer(message, self._may_start_jobs)
        self.job_visits.note_running(self._jobs.running, now)
        if self._jobs.work and self._judged_with != self._circumstances():
            self._judge(now)  # A job that has just started must call off a stop that was due.
        return reply

    @property
    def _may_start_jobs(self) -> bool:
        """False while the machine is going down, and until the scratch files are back."""
        is_ending = self.preemption.is_noticed or self.stopper.is_stopping
        return bool(self._reading) and not (
            is_ending or self._power.is_prepared or self._scratch.work
        )

    def _is_in_use(self, reading: Reading) -> bool:
        holders = self._holds.pids
        is_held = any(each.pid in holders and not each.part_of for each in reading.processes)
        return reading.is_in_use or is_held or self._holds.left_s(self._judged_at) is not None

    @property
    def _usual_pause_s(self) -> float:
        by_policy = min(self.config.waits.in_use, default=math.inf) / SAMPLES_PER_WAIT
        return min(max(by_policy, FASTEST_SAMPLING_S), SLOWEST_SAMPLING_S)

    @property
    def _is_due(self) -> bool:
        return self._next_stop is not None and self._next_stop.stops_in_s == 0

    def _circumstances(self) -> object:
        scratch = self._scratch
        about_scratch = scratch.work, scratch.restore_problem, scratch.blocked, scratch.short_gb
        return about_scratch, self._self_stop.problem, self.preemption.is_noticed, self._jobs.work

    def _judge(self, now: float) -> None:
        if self._reading is None:
            return
        is_first = self._judged_with is None
        self._judged_at, self._judged_with = now, self._circumstances()
        if self.preemption.is_noticed and not is_first:
            if not self.stopper.is_preparing:  # A scratch save that is under way may still finish.
                self.stopper.note_due_stop(None, "the cloud is preempting it", now)
            return
        hold, sample = self._holds.reason(now), self._reading.sample
        verdict = self._apply_rule(sample, hold, now)
        wall, holds_state = self._wall_clock(), bool(sample.programs or sample.gpu_holder)
        state = MachineState(now, wall, verdict, bool(hold), self._count.quiet_since, holds_state)
        warned = set(self._countdowns.near_since)
        countdowns = self._countdowns.decide_stops(state)
        near = [countdown for countdown in countdowns if countdown.is_near]
        if self._scratch.blocked:  # No stop can come now, and each is warned of again once one can.
            countdowns, self._countdowns.near_since = [], {}
        elif near and set(self._countdowns.near_since) - warned:
            self._scratch.check_room()
            if not self.stopper.is_preparing:
                self._notifier.warn(near[0].kind, near[0].warning)
        self._next_stop = countdowns[0] if countdowns else None
        why_not = self._scratch.refusal if self._scratch.blocked else verdict.reason
        self.stopper.note_due_stop(self._next_stop if self._is_due else None, why_not, now)
        self._alert(sample, bool(near), now)
        restoring = self._scratch.work and f"Please wait: {self._scratch.work}."
        self._banner.show(restoring or self._scratch.restore_problem)

    def _apply_rule(self, sample: Sample, hold: str | None, now: float) -> Verdict:
        restoring, was_used = self._scratch.work or self.inventory.work, self._count.used
        if other_work := restoring or self._jobs.work or hold:
            sample = sample._replace(work=other_work, slow_program=None)
        sample = sample._replace(scratch=self._scratch.blocked)
        self._count, self._verdict = decide_idle_stop(self._count, sample, self.config.waits, now)
        if restoring:  # gpud's own work must not count as use, or the shortest wait would follow.
            self._count = self._count._replace(used=was_used)
        return self._verdict

    def _alert(self, sample: Sample, is_near: bool, now: float) -> None:
        alerts, scratch, verdict = {}, self._scratch, self._verdict
        # The rule gives one alert, about either the GPU or scratch files that block an idle stop.
        is_about_gpu = bool(sample.doubt and verdict.alert and sample.doubt in verdict.alert)
        if self._self_stop.problem and (self._is_due or self._power.failure is not None):
            alerts["power"] = f"It cannot stop itself: {self._self_stop.problem}"
        if scratch.blocked and (is_near or (verdict.alert and not is_about_gpu)):
            alerts["scratch"] = (
                f"It should stop but stays up and is billed, because {scratch.refusal}. "
                "Grow the disk, delete the files, or mark scratch as disposable."
            )
        if scratch.restore_problem:
            alerts["restore"] = scratch.restore_problem
        if verdict.alert and is_about_gpu:
            alerts["gpu"] = verdict.alert
        if self._count.slow_program:
            alerts["slow"] = slow_work_alert(self._count.slow_program, self.config)
        self._alerts = alerts
        for kind, text in alerts.items():
            if now >= self._alerted_at.get(kind, -math.inf) + REPEATED_EVERY_S[kind]:
                self._alerted_at[kind] = now
                self._notifier.announce("alert", clip(text))


def _resume(host: Host, now: float) -> tuple[Count, dict[str, float], dict[str, float]]:
    """The count, warnings and alerts of an earlier guard in this boot, if there was one."""
    try:
        fields, near_since, alerted_at = read_json(host.run(COUNT_FILE))
        count = Count(*fields)
        deadline = max(count.deadline, now + SETTLING_S)
        count = count._replace(deadline=deadline, programs=tuple(count.programs))
        return count, near_since, alerted_at
    except (TypeError, ValueError):
        return Count.begin(now), {}, {}
