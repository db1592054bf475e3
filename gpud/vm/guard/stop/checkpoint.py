"""Asks the user's own programs for a checkpoint, and waits for it. A job's runner asks the job."""

from __future__ import annotations

import fcntl
import os
import signal
import time
from contextlib import suppress

from gpud.vm.common.host import Host, read_json, write_json
from gpud.vm.guard.activity.classify import Classifier
from gpud.vm.guard.activity.sensor import Reading
from gpud.vm.guard.tasks import Task
from gpud.vm.processes.parents import HeldParents, innermost
from gpud.vm.processes.process import JOB, SHELL, Process, ancestors, still_alive
from gpud.vm.processes.signals import (
    EXIT_TIMEOUT_S,
    SHUTDOWN_TIMEOUT_S,
    handles,
    leaders,
    send_and_wake,
)

SCAN_TIMEOUT_S = 2
SIGNALLED = "signalled.json"
SIGNAL_REPEATED_AFTER_S = 300


class Checkpoint:
    """Sends each program the first of the signals that it handles. Use it on one thread only."""

    def __init__(
        self, host: Host, processes: dict[int, Process], work: set[int], *numbers: int
    ) -> None:
        self._host = host
        # What a program has started since its signal, such as an upload, is part of its checkpoint.
        saving = {pid for _, pid, _ in _signalled_lately(host)}
        work = work - {x.pid for x in processes.values() if saving & set(ancestors(x, processes))}
        handled = {
            each: number
            for number in reversed(numbers)
            for each in leaders(processes, number)
            if each.pid in work and handles(each, number)
        }
        programs = innermost(list(handled), processes)
        self._parents = HeldParents(processes, programs, work)
        self.pids = _signal_once(host, {each: handled[each] for each in programs})

    def is_over(self) -> bool:
        """Whether the programs have ended, and their scripts, whose traps may copy files."""
        self._parents.end_finished(self._terminate)
        is_running = still_alive([*self.pids, *self._parents.pids])
        return not (is_running or self._parents.is_output_in_transit)

    def wait(self, deadline: float) -> None:
        while not self.is_over() and time.monotonic() < deadline:
            time.sleep(0.1)
        self._parents.release()

    def _terminate(self, parent: Process) -> None:
        self.pids += _signal_once(self._host, {parent: signal.SIGTERM}, is_parent=True)


class Terminator:
    """Ends the user's work before a stop. Each step blocks, so run it in a task."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.reading: Reading | None = None  # This is the latest sample.
        self._asked: set[tuple[int, str]] = set()

    def has_work(self) -> bool:
        processes, work = find_work(self._host, self.reading)
        return bool(still_alive([pid for pid in work if not processes[pid].part_of]))

    def let_checkpoint(self) -> None:
        processes, work = find_work(self._host, self.reading)
        checkpoint = Checkpoint(self._host, processes, work, signal.SIGTERM)
        checkpoint.wait(time.monotonic() + SHUTDOWN_TIMEOUT_S)
        self._asked = {processes[pid].key for pid in checkpoint.pids}

    def end_remaining(self) -> None:
        """Ends the other processes last, as a checkpoint may need its workers and pipes."""
        processes, work = find_work(self._host, self.reading)
        rest = [x for x in processes.values() if x.pid in work and x.key not in self._asked]
        pids, deadline = send_and_wake(rest, signal.SIGTERM), time.monotonic() + EXIT_TIMEOUT_S
        while still_alive(pids) and time.monotonic() < deadline:
            time.sleep(0.1)


def _signal_once(host: Host, numbers: dict[Process, int], is_parent: bool = False) -> list[int]:
    """Signals those not signalled lately, and gives the pids of all that have had a signal.

    A notice or a stop is followed by a shutdown, and a second signal could abort a checkpoint.
    """
    lock = os.open(host.run(), os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        record = _signalled_lately(host)
        pids, identities = {row[1] for row in record}, {row[2] for row in record}
        for each, number in numbers.items():
            if each.pid not in pids and (is_parent or _identity(each) not in identities):
                send_and_wake([each], number)
                record.append((time.monotonic(), each.pid, _identity(each)))
        with suppress(OSError):
            write_json(host.run(SIGNALLED), record, durable=False)
    finally:
        os.close(lock)
    signalled = {pid for _, pid, _ in record}
    return [each.pid for each in numbers if each.pid in signalled]


def _signalled_lately(host: Host) -> list[tuple[float, int, str]]:
    """Gives the time, pid and identity of each process that was signalled lately."""
    since = time.monotonic() - SIGNAL_REPEATED_AFTER_S
    return [row for row in read_json(host.run(SIGNALLED)) or [] if row[0] > since]


def _identity(process: Process) -> str:
    """A name that a program shares with its forked workers, so that they count as signalled."""
    is_script = SHELL.fullmatch(process.name)
    return f"{process.pid}" if is_script else f"{process.session} {process.label}"


def find_work(
    host: Host, reading: Reading | None, timeout_s: float = SCAN_TIMEOUT_S
) -> tuple[dict[int, Process], set[int]]:
    """The user's processes, and which of them are work. A job's are left to its runner.

    The latest sample misses what has just started, and a new scan what has lost its parent.
    """
    each = list(reading.processes) if reading else []
    work = set(reading.user_pids) if reading else set()
    scan = Task(lambda: Classifier(host).take())
    scan.wait(timeout_s)
    if snapshot := scan.result:
        earlier = {process.pid: process.words for process in each}
        # A process that has exec'd another program since the sample is judged again.
        work -= {latest.pid for latest in snapshot.each if latest.words != earlier.get(latest.pid)}
        each += snapshot.each
        work.update(program.pid for program in snapshot.programs if program.part_of != JOB)
    return {process.pid: process for process in each}, work
