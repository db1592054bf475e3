"""Sees one job through its attempts, in a process that needs neither the guard nor the daemon.

It imports all that it needs at its start, as a new guard may replace its archive.
"""

from __future__ import annotations

import json
import math
import os
import select
import shutil
import signal
import sys
import time
from contextlib import suppress
from typing import Any, Callable

from gpud.vm.common.host import Host, Launch, read_launch, read_text
from gpud.vm.common.systemd import start_transient_unit
from gpud.vm.common.text import clip
from gpud.vm.jobs.files import EndRequest, JobFiles, Order
from gpud.vm.jobs.log import Log
from gpud.vm.jobs.process_tree import ProcessTree
from gpud.vm.jobs.worker import Worker
from gpud.vm.processes.process import still_alive
from gpud.vm.processes.signals import EXIT_TIMEOUT_S, SHUTDOWN_TIMEOUT_S
from gpud.vm.setup.files import flush_disk

SAVED_EVERY_S = 5
# A shutdown ends the command and reaches this process in either order, and is no failure.
LEFT_RUNNING = (
    "the command has ended, so the programs that it left in the background are stopped. "
    "To let them finish, end the command with `wait`"
)
SHUTDOWN_LAG_S = 0.2
SHUTDOWN_LAG_AFTER_SIGNAL_S = 1
CLEANUP_TIMEOUT_S = 20
COPY_TIMEOUT_S = 3600
MOST_KILLS = 5  # A process that is stuck in a driver outlives any number of kills.
_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_REQUESTS = 0  # The guard's requests come on standard input.
_FAST_POLL_S = 0.05


class Runner:
    def __init__(self, host: Host, launch: Launch, job: JobFiles) -> None:
        self._host = host
        self._launch = launch
        self._job = job
        self._record = job.record()
        self._tree = ProcessTree(host, job.key)
        self._log: Log | None = None
        self._readers: dict[int, Callable[[bytes], None]] = {_REQUESTS: self._read_requests}
        self._worker: int | None = None  # This is the worker's pid while it lives.
        self._is_group = False
        self._status = 0
        # This holds a refusal or an interruption that the worker reported.
        self._outcome: dict[str, Any] = {}
        self._counted_at: float | None = None  # This is set only while the command runs.
        self._save_at = 0.0
        self._sent: set[int] = set()
        self._signalled: list[int] = []
        self._kill_at = math.inf
        self._is_shutting_down = self._has_finished = self._is_cleaning_up = False

        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        self._readers[woken] = self._read_signals
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (*_SHUTDOWN_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)

    def run(self) -> None:
        try:
            self._log = Log(self._job.log)
            order = Order.read(self._job.order())
            self._is_group = bool(order.group)
            if self._is_group:
                self._job.wipe_order()
            self._job.flush()
            _leave_the_guards_unit(self._host)
            while not self._attempt(order):
                self._change(state="preparing", attempts=self._record.attempts + 1)
        except Exception as error:
            sys.excepthook(*sys.exc_info())
            self._end_remaining()
            cause = getattr(error, "strerror", None) or type(error).__name__
            self._end("failed", f"it could not be run: {cause}")

    def sweep(self) -> None:
        """Ends the programs of a runner that was killed, and closes its record."""
        self._end_remaining()
        self._end(self._record.ending or "interrupted", "gpud's process that ran it was killed")

    def _attempt(self, order: Order) -> bool:
        """Runs one attempt. True if no retry follows."""
        assert self._log
        worker = Worker(self._host, self._launch, order, self._job, self._tree.mark)
        self._outcome, self._has_finished = {}, False
        self._turn(0)
        if not self._record.ending:
            if self._record.attempts > 1:
                self._log.say(f"attempt {self._record.attempts} begins")
            self._supervise(worker, leaves_containers=bool(order.docker))
        if self._record.ending or self._outcome.get("interrupted"):
            self._end(self._record.ending or "interrupted", "")
        elif "refusal" in self._outcome:
            self._log.say(self._outcome["refusal"])
            self._end("failed", self._outcome["refusal"])
        elif self._status == 0:
            self._end("succeeded", "", 0)
        elif self._record.failures >= order.retries:
            self._end("failed", "", self._status)
        else:
            self._log.say(f"it failed with status {self._status}, and is tried again")
            self._record = self._record._replace(failures=self._record.failures + 1)
            return False
        return True

    def _supervise(self, worker: Worker, leaves_containers: bool) -> None:
        self._fork(lambda: worker.run(self._record.attempts), worker)
        while self._is_awaited() and time.monotonic() < self._kill_at:
            is_ending = self._kill_at < math.inf or self._signalled
            self._turn(_FAST_POLL_S if is_ending else SAVED_EVERY_S)
        self._count_time()
        self._counted_at = None
        if not self._record.ending:
            self._has_finished = self._status == 0 and not self._outcome
            lag_s = SHUTDOWN_LAG_AFTER_SIGNAL_S if self._status > 128 else SHUTDOWN_LAG_S
            self._wait(lambda: not self._is_shutting_down, lag_s)
            self._wait(lambda: bool(still_alive(self._signalled)), self._kill_at - time.monotonic())
        if self._has_finished and self._log and not leaves_containers and self._tree.members():
            self._log.say(LEFT_RUNNING)
        self._end_remaining()
        if leaves_containers:
            self._fork(worker.clean_up, worker, is_heard=False)
            # A job that will run again leaves the copying of its container's files to that attempt.
            self._wait(lambda: self._worker is not None and not self._will_resume, COPY_TIMEOUT_S)
            self._wait(lambda: self._worker is not None, CLEANUP_TIMEOUT_S)
            self._end_remaining()
        # This waits for the last of the job's output.
        self._wait(lambda: len(self._readers) > 2, 1)
        self._counted_at = None

    @property
    def _will_resume(self) -> bool:
        return self._is_shutting_down or self._record.ending in ("interrupted", "stopped")

    def _is_awaited(self) -> bool:
        """Whether the worker runs, or after a signal, a program that may be checkpointing."""
        return bool(still_alive(self._signalled)) if self._signalled else self._worker is not None

    def _fork(self, work: Callable[[], int], worker: Worker, is_heard: bool = True) -> None:
        assert self._log
        (output, output_end), (events, events_end) = os.pipe(), os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SHUTDOWN_SIGNALS)
        pid = os.fork()
        if pid == 0:
            worker.run_in_fork(work, output_end, events_end)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(output_end)
        os.close(events_end)
        self._readers[output] = self._log.write
        self._readers[events] = self._read_events if is_heard else lambda _: None
        self._worker, self._is_cleaning_up = pid, not is_heard

    def _end_remaining(self) -> None:
        left_s = self._kill_at - time.monotonic()
        is_cancelled = self._record.ending == "cancelled"
        timeout_s = left_s if is_cancelled else min(left_s, EXIT_TIMEOUT_S)
        asking = [(signal.SIGTERM, timeout_s)] if timeout_s > 0 else []
        for number, wait_s in (*asking, *[(signal.SIGKILL, 1)] * MOST_KILLS):
            if not (rest := self._tree.signal_all(number)):
                break
            self._wait(lambda: bool(still_alive(rest)), wait_s)
        self._turn(0)

    def _wait(self, is_waiting: Callable[[], bool], longest_s: float) -> None:
        deadline = time.monotonic() + longest_s
        while is_waiting() and time.monotonic() < deadline:
            self._turn(_FAST_POLL_S)

    def _turn(self, timeout_s: float) -> None:
        for reader in select.select(list(self._readers), [], [], timeout_s)[0]:
            if data := os.read(reader, 1 << 16):
                self._readers[reader](data)
            else:
                del self._readers[reader]
                os.close(reader)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._worker:
                    self._worker = None
                    if not self._is_cleaning_up:
                        self._status = _as_a_shell_gives_it(ended[1])
        self._tree.parents.end_finished()
        if self._counted_at and time.monotonic() >= self._save_at:
            self._count_time()

    def _read_events(self, data: bytes) -> None:
        for event in map(json.loads, data.splitlines()):
            if "phase" in event:
                self._change(phase=clip(event["phase"]))
            elif "running" in event:
                self._counted_at = time.monotonic()
                self._change(state="running", phase="")
            else:
                self._outcome = event

    def _read_signals(self, numbers: bytes) -> None:
        """Notes a shutdown, in which systemd sends the job its own TERM, as a stop of the job."""
        if set(numbers) & set(_SHUTDOWN_SIGNALS) and not self._is_shutting_down:
            self._is_shutting_down = True
            self._sent.add(signal.SIGTERM)
            self._signalled = self._signalled or list(self._tree.members())
            self._kill_at = min(self._kill_at, time.monotonic() + SHUTDOWN_TIMEOUT_S)
            self._change(ending=self._record.ending or "stopped", durable=True)

    def _read_requests(self, data: bytes) -> None:
        for request in (EndRequest(*json.loads(line)) for line in data.splitlines()):
            if self._has_finished and not self._record.ending:
                return
            if request.timeout_s is not None:
                self._kill_at = min(self._kill_at, time.monotonic() + request.timeout_s)
            if request.signal and request.signal not in self._sent:
                self._sent.add(request.signal)
                self._signalled += self._signal(request.signal)
            earlier = self._record
            # A cloud's shutdown can arrive before its preemption notice.
            has_shut_down = self._is_shutting_down and earlier.ending == "stopped"
            overrules = (request.is_notice and has_shut_down) or request.ending == "cancelled"
            ending = request.ending if overrules else earlier.ending or request.ending
            had_notice = earlier.had_notice or request.is_notice
            if (ending, had_notice) != (earlier.ending, earlier.had_notice):
                self._change(ending=ending, had_notice=had_notice, durable=True)
            if not request.is_notice:
                self._job.wipe_order()

    def _signal(self, number: int) -> list[int]:
        if self._record.state == "preparing":
            return self._tree.signal_all(signal.SIGTERM)
        if self._is_group and self._worker:
            os.kill(self._worker, number)
            return [self._worker]
        return self._tree.signal_command(number)

    def _count_time(self) -> None:
        if self._counted_at:
            now = time.monotonic()
            self._change(ran_s=self._record.ran_s + now - self._counted_at)
            self._counted_at, self._save_at = now, now + SAVED_EVERY_S

    def _change(self, durable: bool = False, **changes: Any) -> None:
        self._record = self._record._replace(**changes)
        with suppress(OSError):
            self._job.save(self._record, durable)

    def _end(self, state: str, phase: str, exit_code: int | None = None) -> None:
        flush_disk()
        self._change(state=state, phase=clip(phase), exit_code=exit_code)
        self._job.flush()
        shutil.rmtree(self._job.private, ignore_errors=True)
        if state != "interrupted":
            self._job.wipe_order()


def _as_a_shell_gives_it(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _leave_the_guards_unit(host: Host) -> None:
    """Moves to a scope of its own, as Ubuntu restarts the guard's unit after library upgrades.

    With Delegate, one process that is killed for memory does not stop the whole scope.
    """
    properties = f"PIDs au 1 {os.getpid()}", "Delegate b true", f"TasksMax t {2**64 - 1}"
    scope = f"gpud-job-{os.getpid()}.scope"
    with suppress(OSError):
        start_transient_unit(host, scope, "fail", *map(str.split, properties))
        deadline = time.monotonic() + 2  # systemd moves the process a moment later.
        while time.monotonic() < deadline and "/gpud.service" in read_text("/proc/self/cgroup"):
            time.sleep(0.01)


def run_job(host: Host, duty: str, key: str) -> None:
    launch = read_launch(host)
    assert launch
    runner = Runner(host, launch, JobFiles(host, key))
    if duty == "sweep":
        runner.sweep()
    else:
        runner.run()
