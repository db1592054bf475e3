"""Gets the machine ready for a stop, a step at a time, and answers the daemon or stops it."""

from __future__ import annotations

import math
from typing import Any, Callable, Generator, NamedTuple

from gpud.vm.common.power import RETRY_S, Power
from gpud.vm.common.text import clip
from gpud.vm.guard.activity.rule import Sample
from gpud.vm.guard.activity.terminals import TypingMeter
from gpud.vm.guard.countdowns import Countdown
from gpud.vm.guard.job_manager import JobManager
from gpud.vm.guard.notifier import STOP_POST_TIMEOUT_S, Notifier
from gpud.vm.guard.scratch.status import ScratchStatus
from gpud.vm.guard.stop.checkpoint import Terminator
from gpud.vm.guard.tasks import Task
from gpud.vm.processes.process import Process

# An attached daemon has this long to stop the VM. It may be a laptop that has gone to sleep.
DAEMON_GRACE_S = 60
# A machine that still runs this long after getting ready was not stopped for that reason.
STOP_EXPECTED_WITHIN_S = 300
PROGRESS_EVERY_S = 2

_Steps = Generator[None, None, None]


class Question(NamedTuple):
    id: int
    send: Callable[[dict[str, Any]], None]
    reason: str | None = None  # None means the stop that the guard reported as due.
    force: bool = False

    def answer(self, go: bool, reason: str, **facts: bool) -> None:
        self.send({"type": "answer", "id": self.id, "go": go, "reason": clip(reason), **facts})


class _Refusal(Exception):
    pass


class Stopper:
    """Runs a stop as a generator that `advance` steps without blocking. Times are monotonic."""

    def __init__(
        self,
        power: Power,
        notifier: Notifier,
        scratch: ScratchStatus,
        terminator: Terminator,
        jobs: JobManager,
        now: float,
    ) -> None:
        self._power = power
        self._notifier = notifier
        self._scratch = scratch
        self._terminator = terminator
        self._jobs = jobs
        self._now = now
        self._sample, self._sampled_at = Sample(), -math.inf
        self._due: Countdown | None = None
        self._due_since = math.inf
        self._why_not = "it has not been measured yet"

        self._steps: _Steps | None = None
        self._questions: list[Question] = []
        self._request: Question | None = None  # It stands after its answer, until it is called off.
        self._task: Task | None = None
        self._doing = ""
        self._progress_at = math.inf
        self._is_final = False  # It is too late to call the stop off.
        self._before_hook: tuple[Sample, TypingMeter] | None = None
        self.wants_sample = False

        # A stop that is tried again is not announced again, and repeats no hook or signal.
        self._has_run_hook = self._has_signalled = self._has_announced = False
        self._was_asked_for = self._had_work = False
        self._ready_at = -math.inf
        self._withdraw_at = now + STOP_EXPECTED_WITHIN_S if power.is_prepared else math.inf

    @property
    def is_preparing(self) -> bool:
        return self._steps is not None

    @property
    def is_waiting(self) -> bool:
        return self._task is not None

    @property
    def is_stopping(self) -> bool:
        return self.is_preparing or self._now < self._ready_at + STOP_EXPECTED_WITHIN_S

    @property
    def has_request(self) -> bool:
        return self._request is not None

    def without_hook(self, sample: Sample) -> Sample:
        """Ignores all new work but typing while the hook runs, as it may start any program."""
        if self._before_hook is None:
            return sample
        before, typing = self._before_hook
        work = "someone is typing" if typing.is_typing(self._logins()) else before.work
        return before._replace(work=work, visited=sample.visited)

    def note_sample(self, sample: Sample, begun_at: float) -> None:
        self._sample, self._sampled_at = sample, begun_at

    def note_due_stop(self, due: Countdown | None, why_not: str, now: float) -> None:
        if self._due and not due and not self._was_asked_for and not self.is_preparing:
            self._reset_attempt()
        self._due, self._why_not = due, why_not
        self._due_since = min(self._due_since, now) if due else math.inf

    def ask(self, question: Question, now: float) -> None:
        self._questions.append(question)
        if question.reason is not None:
            self._request = question
        self.advance(now)

    def call_off(self, now: float) -> None:
        """Drops the stop that was asked for, unless the power is already being cut."""
        if self._request and not (self._is_final and self._steps):
            self._request, self._why_not = None, "it is wanted again"
            self._ready_at, self._withdraw_at = -math.inf, now
            self.advance(now)

    def stop_if_due(self, daemon_is_attached: bool, now: float) -> None:
        """Begins a stop once the daemon has had its chance. Call it right after a sample."""
        if not self._steps and now >= self._own_stop_at(daemon_is_attached):
            self._begin(now, is_fresh=True)
            self.advance(now)

    def _own_stop_at(self, daemon_is_attached: bool) -> float:
        if self._request:
            if self._power.is_shutting_down:
                return math.inf
            # A daemon also detaches once the cloud has taken its stop, so the grace always holds.
            return self._ready_at + (RETRY_S if self._is_final else DAEMON_GRACE_S)
        grace_s = DAEMON_GRACE_S if daemon_is_attached else 0
        if self._is_final:  # The guard's own last attempt did not end the boot.
            return max(self._due_since + grace_s, self._ready_at + RETRY_S)
        return max(self._due_since, self._ready_at) + grace_s

    def advance(self, now: float) -> None:
        self._now = now
        if self._questions and not self._steps:
            self._begin(now, is_fresh=False)
        if self._steps is None:
            if now >= self._withdraw_at:
                self._withdraw_at = math.inf
                self._was_asked_for, self._request = False, None
                self._reset_attempt()
                Task(self._power.withdraw)
            return
        try:
            next(self._steps)
        except StopIteration:
            self._end()
        except _Refusal as refusal:
            self._refuse(str(refusal))
        if self._doing and now >= self._progress_at:
            self._progress_at = now + PROGRESS_EVERY_S
            text = clip((self._task and self._task.progress) or self._doing)
            for question in self._questions:
                question.send({"type": "progress", "id": question.id, "text": text})

    def _refuse(self, why: str) -> None:
        if self._task:
            self._task.cancel()
        text = f"the stop is called off: {why}."
        if self._has_announced and not self._was_asked_for:
            self._notifier.announce("alert", text)
        elif self._doing:
            self._notifier.tell(text)
        self._request = None
        self._reset_attempt()
        self._answer(False, why)
        self._end()

    def _reset_attempt(self) -> None:
        self._has_run_hook = self._has_signalled = self._has_announced = False

    def _begin(self, now: float, is_fresh: bool) -> None:
        self._is_final, self._progress_at = False, now
        self._steps = self._prepare(is_fresh)

    def _end(self) -> None:
        self._steps = self._task = self._before_hook = None
        self._doing = ""

    def _prepare(self, is_fresh: bool) -> _Steps:
        if self._questions:
            yield from self._await(scan := Task(self._terminator.has_work), "")
            self._had_work = bool(scan.result or self._jobs.work)
        if not is_fresh:
            yield from self._next_sample(at_once=True)
        self._check()
        if self._scratch.needs_saving:
            yield from self._make_sure_of_room()
        kind, reason = self._cause()
        programs = self._sample.programs
        hook = not self._has_run_hook and self._notifier.start_hook("before_stop", kind, reason)
        if hook:
            yield from self._run_hook(hook)
        if self._scratch.needs_saving and not self._scratch.blocked:
            yield from self._save()
        if self._doing:
            yield from self._next_sample(at_once=not hook)
        self._check()
        if self._ends_work() and self._jobs.work:
            yield from self._await(Task(self._jobs.stop_all), "waiting for its jobs to end")
        if self._ends_work() and self._scratch.can_save and not self._has_signalled:
            yield from self._end_work_and_save()
        yield from self._commit(programs)

    def _make_sure_of_room(self) -> _Steps:
        """Checks that the scratch files fit, so that no hook runs for a stop that cannot happen."""
        measure = self._scratch.start_measure()
        yield from self._await(measure, "measuring the scratch files")
        self._scratch.note_measure(measure, self._now)
        self._check_scratch()

    def _run_hook(self, hook: Task) -> _Steps:
        self._has_run_hook = True
        self._before_hook = self._sample, TypingMeter(self._logins())
        yield from self._await(hook, "running the before_stop command")
        self._notifier.note_failure("before_stop", hook)
        # This sample still covers the hook's last moments.
        yield from self._next_sample(at_once=True)
        self._before_hook = None

    def _save(self) -> _Steps:
        save = self._scratch.start_save()
        yield from self._await(save, "saving the scratch files")
        if save.error:
            self._scratch.note_failure(save, self._now)
            self._check_scratch()

    def _end_work_and_save(self) -> _Steps:
        """This follows a first save, which has shown that the stop will not be refused."""
        self._has_signalled = True
        for step in (self._terminator.let_checkpoint, self._terminator.end_remaining):
            yield from self._await(Task(step), "waiting for your programs to end")
        if self._scratch.needs_saving:
            yield from self._make_sure_of_room()
            if not self._scratch.blocked:
                yield from self._save()

    def _commit(self, programs: tuple[str, ...]) -> _Steps:
        kind, reason = self._cause()
        self._was_asked_for = self._asked_reason() is not None
        text, post = f"this machine is stopping now ({reason}).", None
        if self._was_asked_for:
            self._notifier.tell(text)
        elif not self._has_announced:
            post = self._notifier.announce("stop", text)
        self._has_announced = True

        def get_ready() -> None:
            self._power.prepare(kind, reason, programs)
            if post:
                post.wait(STOP_POST_TIMEOUT_S)

        yield from self._await(Task(get_ready), "")
        self._ready_at, self._withdraw_at = self._now, self._now + STOP_EXPECTED_WITHIN_S
        self._check()
        if self._questions:
            self._answer(True, reason)
            return
        self._is_final = True
        command = self._notifier.start_hook("stop_command", *self._cause())
        yield from self._await(command or Task(self._power.off), "")
        if command:
            self._power.failure = command.error and f"its stop command failed ({command.error})"
            # The stop command may take effect slowly.
            self._ready_at = self._now + STOP_EXPECTED_WITHIN_S

    def _await(self, task: Task, doing: str) -> _Steps:
        self._task = task
        if doing and not self._doing and not self._has_announced:
            self._notifier.tell(f"this machine is getting ready to stop ({self._cause()[1]}).")
        self._doing = doing or self._doing
        while not task.is_done:
            yield
            if doing:
                self._check()
        self._task = None

    def _next_sample(self, at_once: bool) -> _Steps:
        """Waits for a new sample, unless the stop was requested, since nvidia-smi may hang."""
        asked_at = self._now
        self.wants_sample = at_once and self._asked_reason() is None
        while self._sampled_at <= asked_at and self._asked_reason() is None:
            yield

    def _check(self) -> None:
        if not self._due and self._asked_reason() is None:
            raise _Refusal(self._why_not)

    def _check_scratch(self) -> None:
        if self._scratch.blocked and not (self._request and self._request.force):
            raise _Refusal(self._scratch.refusal)

    def _asked_reason(self) -> str | None:
        return clip(self._request.reason or "") if self._request else None

    def _ends_work(self) -> bool:
        return self._asked_reason() is not None or bool(self._due and self._due.ends_work)

    def _cause(self) -> tuple[str, str]:
        self._check()
        reason = self._asked_reason()
        if reason is None and self._due:
            return self._due.kind, self._due.reason
        return "asked", reason or ""

    def _answer(self, go: bool, reason: str) -> None:
        for question in self._questions:
            question.answer(go, reason, may_write=go and (self._had_work or self._has_run_hook))
        self._questions = []

    def _logins(self) -> list[Process]:
        """The top-level processes only, as a hook may type into tmux or an editor."""
        pids = {process.pid for process in self._notifier.processes}
        return [process for process in self._notifier.processes if process.parent not in pids]
