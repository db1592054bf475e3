"""Finds the user's work and signals it, so that it can write a checkpoint before the end."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import sys
import time
from contextlib import suppress

from gpud.guard.census import Census
from gpud.guard.holds import birth
from gpud.guard.host import Host, read_json, read_text, write_json
from gpud.guard.orders import Orders
from gpud.guard.processes import JOB, SHELL, Process, script_of
from gpud.guard.sensor import Reading
from gpud.guard.tasks import Task

CENSUS_PATIENCE_S = 2
CHECKPOINT_PATIENCE_S = 30
EXIT_PATIENCE_S = 3
SIGNALLED = "signalled.json"
SIGNAL_REPEATED_AFTER_S = 300
_PTRACE_SEIZE, _PTRACE_INTERRUPT = 0x4206, 0x4207
# Each would pass the signal on, so that it came twice, or would soon kill what it had started.
_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed(\.launcher\.launch)?"
    r"|horovodrun|mpirun|mpiexec|orterun|prterun|uv|poetry|timeout|sudo|docker(-init)?|tini"
)
_SIGNALS = {name: getattr(signal, f"SIG{name}") for name in ("TERM", "INT", "HUP", "USR1", "USR2")}


def preempt_signal(orders: Orders) -> int | None:
    return _SIGNALS.get(orders.text("preempt_signal") or "TERM")


class Ending:
    """Ends the user's work before a stop. Each step waits, and so belongs in a task."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.reading: Reading | None = None  # the latest
        self._asked: set[tuple[int, str]] = set()

    def let_checkpoint(self) -> None:
        processes, work = look(self._host, self.reading)
        programs = [each for each in leaders(processes) if each.pid in work]
        end_scripts(programs, signal.SIGTERM)
        asked = signal_once(self._host, programs, signal.SIGTERM)
        self._asked = {processes[pid].key for pid in asked}
        wait_for(asked, time.monotonic() + CHECKPOINT_PATIENCE_S)

    def end_the_rest(self) -> None:
        """Only now, as a checkpoint may need a program's workers, pipes and terminal."""
        processes, work = look(self._host, self.reading)
        rest = [x for x in processes.values() if x.pid in work and x.key not in self._asked]
        send(rest, signal.SIGTERM)
        wait_for(send(rest, signal.SIGCONT), time.monotonic() + EXIT_PATIENCE_S)


def look(
    host: Host, reading: Reading | None, patience_s: float = CENSUS_PATIENCE_S
) -> tuple[dict[int, Process], set[int]]:
    """The user's processes, and which of them are work. A job's are left to its runner.

    The latest sample lacks what has just started, and a new census what has lost its parent.
    """
    each = list(reading.processes) if reading else []
    work = set(reading.user_pids) if reading else set()
    census = Task(lambda: Census(host).take())
    census.wait(patience_s)
    if crowd := census.result:
        earlier = {process.pid: process.words for process in each}
        # One that has become another program since, such as a login's shell, is judged anew.
        work -= {process.pid for process in crowd.each if process.words != earlier.get(process.pid)}
        each += crowd.each
        work.update(program.pid for program in crowd.programs if program.part_of != JOB)
    return {process.pid: process for process in each}, work


def send(processes: list[Process], number: int) -> list[int]:
    pids = [process.pid for process in processes]
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
    return pids


def signal_once(host: Host, programs: list[Process], number: int) -> list[int]:
    """Signals those that have a handler, and gives them with those that were signalled lately.

    A notice or a stop is followed by a shutdown, and a second signal could abort a checkpoint.
    """
    lock = os.open(host.run(), os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        now, record = time.monotonic(), read_json(host.run(SIGNALLED)) or []
        record = [row for row in record if now < row[0] + SIGNAL_REPEATED_AFTER_S]
        # A forked worker that has outlived its program has its session and name, and its handler.
        lately = {(session, label) for _, _, session, label in record}
        fresh = [x for x in programs if (x.session, x.label) not in lately and handles(x, number)]
        send(fresh, number)
        record += [[now, each.pid, each.session, each.label] for each in fresh]
        with suppress(OSError):
            write_json(host.run(SIGNALLED), record, durable=False)
    finally:
        os.close(lock)
    signalled = {row[1] for row in record}
    return [each.pid for each in programs if each.pid in signalled]


def end_scripts(programs: list[Process], number: int) -> None:
    """A script would take its program's exit as the cue for the next step.

    One whose end would also end its container, or hang up its terminal, is frozen for now.
    """
    for script in programs:
        if not SHELL.fullmatch(script.name) or handles(script, number):
            continue
        if script.in_container:
            send([script], signal.SIGSTOP)
        elif not script.terminal or _freeze_until_this_thread_ends(script.pid):
            send([script], number)


def _freeze_until_this_thread_ends(pid: int) -> bool:
    """It is stopped as by a debugger, because tmux undoes a STOP at once."""
    if sys.platform != "linux":
        return False
    import ctypes

    ptrace = ctypes.CDLL(None).ptrace
    return not any(ptrace(step, pid, None, None) for step in (_PTRACE_SEIZE, _PTRACE_INTERRUPT))


def wait_for(pids: list[int], deadline: float) -> None:
    while time.monotonic() < deadline and any(birth(pid) is not None for pid in pids):
        time.sleep(0.1)


def leaders(processes: dict[int, Process]) -> list[Process]:
    """Not a program's own workers, nor what holds a terminal open: their end would abort it.

    Launchers are passed over for the programs beneath them.
    """
    carriers: set[int] = set()
    for process in processes.values():
        above = processes.get(process.parent) if process.terminal else None
        while above and above.pid not in carriers:
            carriers.add(above.pid)
            above = processes.get(above.parent)

    def leads(process: Process) -> bool:
        parent = processes.get(process.parent)
        is_worker = (parent and parent.words == process.words) or any(
            word.startswith("from multiprocessing.") for word in process.words
        )
        names = process.name, os.path.basename(script_of(process.words))
        return not (is_worker or process.pid in carriers or any(map(_LAUNCHER.fullmatch, names)))

    return list(filter(leads, processes.values()))


def handles(process: Process, number: int) -> bool:
    """Any other would only die sooner, and might take a pipe or a terminal from one that does."""
    caught = re.search(r"SigCgt:\s+(\w+)", read_text(f"/proc/{process.pid}/status"))
    if caught is None:
        return not SHELL.fullmatch(process.name)
    return bool(int(caught[1], 16) >> (number - 1) & 1)
